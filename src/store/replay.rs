//! From a conversation's entries to what its model sees, by Pi's rules.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Entry;
use crate::error::{BoxError, Error};
use crate::message::{self, Message, Usage, millis};

/// The `customType`s of our entries: the steps of a reply's calls, queued messages, and a run's end.
pub(crate) const STEP: &str = "pi-agent";
pub(crate) const INBOX: &str = "pi-agent-inbox";
pub(crate) const END: &str = "pi-agent-end";

/// The state at the end of one branch.
#[derive(Default)]
pub(crate) struct Replayed {
    pub messages: Vec<Message>,
    /// The entry of each message.
    pub ids: Vec<Arc<str>>,
    /// How many of the messages are from before the last compaction.
    pub compacted: usize,
    /// Of the whole branch, which is more than its messages' if some were summarised.
    pub usage: Usage,
    pub thinking_level: Value,
    /// The `custom` entries since the last reply.
    pub customs: Vec<Value>,
    /// The entry and the data of each message that is still queued.
    pub inbox: Vec<(Arc<str>, Value)>,
    /// Whether a run was stopped after the last message.
    pub was_stopped: bool,
}

impl Replayed {
    /// A crash may have cut off the note that a queued message was taken.
    fn delivered(&mut self, entry: &Entry) {
        if let Some(message @ (Message::User(_) | Message::Custom(_))) = entry.message()
            && !self.inbox.is_empty()
            && let json = json!(message)
            && let Some(at) = self.inbox.iter().position(|(_, data)| data["message"] == json)
        {
            self.inbox.remove(at);
        }
    }

    fn take_custom(&mut self, entry: &Entry, is_recent: bool) -> Result<(), BoxError> {
        // Most are old steps, which need not be parsed.
        let has = |word: &str| entry.json().contains(word);
        if !is_recent && !has(INBOX) && (self.inbox.is_empty() || !has("\"branch\"")) {
            return Ok(());
        }
        let mut custom: Value = entry.read()?;
        match (custom["customType"].as_str(), custom["data"]["taken"].as_array()) {
            (Some(INBOX), Some(taken)) => {
                self.inbox.retain(|(id, _)| taken.iter().all(|it| *it != **id))
            }
            (Some(INBOX), None) => self.inbox.push((entry.shared_id(), custom["data"].take())),
            (Some(END), _) => self.was_stopped = true,
            (Some(STEP), _) if custom["data"]["step"] == "branch" => self.inbox.clear(),
            _ => {}
        }
        self.customs.extend(is_recent.then_some(custom));
        Ok(())
    }
}

/// The entries from a root to `leaf`, by default the last. A parent always comes before its child.
pub(crate) fn branch(entries: Vec<Entry>, leaf: Option<&str>) -> Result<Vec<Entry>, BoxError> {
    let mut path: Vec<Entry> = Vec::with_capacity(entries.len());
    for entry in entries.into_iter().rev() {
        if path
            .last()
            .map_or(leaf.is_none_or(|id| id == entry.id()), |it| it.parent_id() == Some(entry.id()))
        {
            path.push(entry);
        }
    }
    match (path.last(), leaf) {
        (Some(entry), _) if let Some(parent) = entry.parent_id() => {
            Err(format!("entry `{}` follows `{parent}`, which is missing", entry.id()).into())
        }
        (None, Some(leaf)) => {
            Err(Error::not_found(format!("it has no entry `{leaf:.100}`")).into())
        }
        _ => Ok(path.into_iter().rev().collect()),
    }
}

pub(crate) fn replay(path: &[Entry]) -> Result<Replayed, BoxError> {
    let (mut state, mut edits, mut compaction) = (Replayed::default(), HashMap::new(), None);
    let last_reply =
        path.iter().rposition(|it| it.message().is_some_and(|it| it.as_assistant().is_some()));
    for (at, entry) in path.iter().enumerate() {
        match entry.kind() {
            "message" => {
                state.usage = state.usage + entry.message().map(Message::usage).unwrap_or_default();
                state.was_stopped &= !entry.message().is_some_and(Message::is_spoken);
                state.delivered(entry);
            }
            "custom" => state.take_custom(entry, Some(at) > last_reply)?,
            "thinking_level_change" => {
                state.thinking_level = entry.read::<Value>()?["thinkingLevel"].take()
            }
            "context_edit" => {
                let mut edit: Value = entry.read()?;
                edits.insert(
                    edit["targetId"].as_str().unwrap_or_default().to_owned(),
                    edit["replacement"].take(),
                );
            }
            "compaction" | "branch_summary" | "usage" => {
                let fields: Value = entry.read()?;
                state.usage =
                    state.usage + Usage::deserialize(&fields["usage"]).unwrap_or_default();
                compaction = (entry.kind() == "compaction").then_some((at, fields)).or(compaction);
            }
            _ => {}
        }
    }

    let add = |state: &mut Replayed, entry: &Entry, message: Option<Message>| {
        let shown = match (message, edits.get(entry.id())) {
            (None, _) | (_, Some(Value::Null)) => None,
            (Some(message), Some(edit)) => Some(edited(&message, edit)?),
            (message, None) => message,
        };
        state.ids.extend(shown.as_ref().map(|_| entry.shared_id()));
        state.messages.extend(shown);
        Ok::<_, serde_json::Error>(())
    };
    let mut rest = path;
    if let Some((at, fields)) = compaction {
        let summary =
            message::summary(&fields["summary"], &fields["tokensBefore"], unix_ms(&fields));
        add(&mut state, &path[at], Message::deserialize(&fields["systemMessage"]).ok())?;
        add(&mut state, &path[at], Some(summary))?;
        for entry in path[..at].iter().skip_while(|entry| fields["firstKeptEntryId"] != entry.id())
        {
            let is_system =
                |message: &Message| matches!(message, Message::Other(it) if it["role"] == "system");
            add(&mut state, entry, message_of(entry)?.filter(|it| !is_system(it)))?;
        }
        (state.compacted, rest) = (state.messages.len(), &path[at + 1..]);
    }
    for entry in rest {
        add(&mut state, entry, message_of(entry)?)?;
    }
    Ok(state)
}

fn message_of(entry: &Entry) -> Result<Option<Message>, BoxError> {
    let (role, names) = match entry.kind() {
        "branch_summary" => ("branchSummary", ["summary", "fromId"].as_slice()),
        "custom_message" => ("custom", ["customType", "content", "display", "details"].as_slice()),
        _ => return Ok(entry.message().cloned()),
    };
    let (fields, mut message): (Value, _) = (entry.read()?, json!({ "role": role }));
    for name in names.iter().filter(|name| !fields[name].is_null()) {
        message[name] = fields[name].clone();
    }
    message["timestamp"] = json!(unix_ms(&fields));
    let damaged = |error| format!("entry `{}` is damaged: {error}", entry.id());
    Ok(Some(serde_json::from_value(message).map_err(damaged)?))
}

fn edited(message: &Message, edit: &Value) -> Result<Message, serde_json::Error> {
    let content = &edit["content"];
    let mut json = json!(message);
    if let Some(result) = message.as_tool_result() {
        // Any other edit may be there to take text away, so the model must not page through it.
        json["uncut"] = Value::Null;
        if edit["uncut"].is_object() {
            json["uncut"] = edit["uncut"].clone();
            json["uncut"]["text"] = match &result.uncut {
                Some(uncut) => json!(uncut.text),
                None => json!(result.text()),
            };
        }
    }
    json["content"] =
        content.as_str().map_or(content.clone(), |text| json!([{ "type": "text", "text": text }]));
    serde_json::from_value(json)
}

fn unix_ms(fields: &Value) -> u64 {
    let time = fields["timestamp"].as_str().and_then(|text| humantime::parse_rfc3339(text).ok());
    time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).map_or(0, millis)
}
