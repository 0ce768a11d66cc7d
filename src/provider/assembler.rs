//! Builds a reply from its deltas, at a constant cost for each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Map, Value};
use tokio::time::Instant;

use super::{Delta, Finish, Model};
use crate::error::{Error, ErrorKind};
use crate::event::{Event, Update};
use crate::loose::{Brackets, Surrogates};
use crate::message::{AssistantMessage, Block, StopReason, ToolCall, millis};

/// Charged against the size limit, so that an endless stream of nothing ends too.
const DELTA_OVERHEAD: usize = 8;
const BLOCK_OVERHEAD: usize = 1024;

/// How an id begins that the server did not give.
pub(super) const MADE_UP_ID: &str = "auto_";

pub(crate) struct Assembler {
    message: AssistantMessage,
    /// Beside `message.content`.
    drafts: Vec<Draft>,
    /// From the provider's block numbers to places in the content.
    open: HashMap<usize, usize>,
    latest: Option<(usize, usize)>,
    ids: HashSet<String>,
    /// Blocks before this have been looked at by `next_complete_call`.
    offered: usize,
    model: Model,
    size: usize,
    limit: usize,
    asked: Instant,
    /// The reply's place in its transcript.
    position: usize,
}

#[derive(Default)]
struct Draft {
    closed: bool,
    json: String,
    brackets: Brackets,
    /// Whether the call's arguments reflect all of `json`.
    parsed: bool,
}

impl Assembler {
    pub fn new(model: Model, limit: usize, asked: Instant, position: usize) -> Self {
        let Model { api, provider, id, .. } = model.clone();
        let blank = AssistantMessage::new([], StopReason::Pending);
        Self {
            message: AssistantMessage { api, provider, model: id, ..blank },
            drafts: Vec::new(),
            open: HashMap::new(),
            latest: None,
            ids: HashSet::new(),
            offered: 0,
            model,
            size: 0,
            limit,
            asked,
            position,
        }
    }

    pub fn message(&self) -> &AssistantMessage {
        &self.message
    }

    /// Takes in a delta. Those that start, end or restart a reply are the caller's to act on.
    pub fn apply(&mut self, delta: Delta, emit: &mut impl FnMut(Event)) -> Result<(), Error> {
        self.charge(&delta)?;
        match delta {
            Delta::Text { block, text: delta } => {
                let index = self.place(block, || Block::text(""), emit);
                let Block::Text { text, .. } = &mut self.message.content[index] else {
                    return Err(misplaced("text", block));
                };
                text.push_str(&delta);
                emit(self.event(Update::TextDelta { index, delta }));
            }
            Delta::Thinking { block, text: delta } => {
                let index = self.place(block, || thinking(None), emit);
                let Block::Thinking { text, .. } = &mut self.message.content[index] else {
                    return Err(misplaced("thinking", block));
                };
                text.push_str(&delta);
                emit(self.event(Update::ThinkingDelta { index, delta }));
            }
            Delta::RedactedThinking { block, data } => {
                self.open_block(block, thinking(Some(data)), emit);
            }
            Delta::Hosted { block, json } => {
                let data =
                    serde_json::from_str(&json).map_err(|_| misplaced("broken JSON", block))?;
                self.open_block(block, Block::Hosted { data }, emit);
            }
            Delta::ToolCall { block, id, name } => self.begin_call(block, id, name, emit),
            Delta::Arguments { block, json: delta } => {
                let is_call = |&index: &usize| self.message.content[index].as_tool_call().is_some();
                let index = self.find(block).filter(is_call);
                let index = index.ok_or_else(|| misplaced("arguments", block))?;
                let draft = &mut self.drafts[index];
                draft.json.push_str(&delta);
                draft.brackets.feed(&delta);
                draft.parsed = draft.parsed && delta.trim().is_empty();
                emit(self.event(Update::ToolCallDelta { index, delta }));
            }
            Delta::Signature { block, signature: new } => {
                let index = self.place(block, || thinking(None), emit);
                *match &mut self.message.content[index] {
                    Block::Text { signature, .. } | Block::Thinking { signature, .. } => signature,
                    Block::ToolCall(call) => &mut Arc::make_mut(call).signature,
                    Block::Hosted { .. } => return Err(misplaced("a signature", block)),
                } = Some(new);
            }
            Delta::Whole { block, text } => return self.complete(block, text, emit),
            Delta::BlockEnd { block } => {
                self.latest = None;
                if let Some(index) = self.open.remove(&block) {
                    self.close(index, emit);
                }
            }
            Delta::Usage(mut usage) => {
                usage.cost = self.model.cost(&usage);
                self.message.usage = usage;
            }
            Delta::ResponseId(id) => self.message.response_id = Some(id),
            Delta::Start(_) | Delta::End(_) | Delta::Restart { .. } => {}
        }
        Ok(())
    }

    /// The next call in the reply's order, once it has a name and its JSON has closed.
    pub fn next_complete_call(&mut self) -> Option<Arc<ToolCall>> {
        loop {
            let index = self.offered;
            if let Block::ToolCall(call) = self.message.content.get(index)? {
                let draft = &self.drafts[index];
                if call.name.is_empty() || !(draft.closed || draft.brackets.closed()) {
                    return None;
                }
                self.offered += 1;
                return self.parse_call(index);
            }
            self.offered += 1;
        }
    }

    /// Closes every block, and the message with them.
    pub fn finish(
        mut self,
        end: Result<Finish, &Error>,
        emit: &mut impl FnMut(Event),
    ) -> AssistantMessage {
        (0..self.drafts.len()).for_each(|index| self.close(index, emit));
        let mut message = self.message;
        message.stop_reason = match end {
            Ok(Finish::Stop | Finish::Pause) => StopReason::Stop,
            Ok(Finish::ToolUse) => StopReason::ToolUse,
            Ok(Finish::Length) => StopReason::Length,
            Err(error) if error.kind() == ErrorKind::Aborted => StopReason::Aborted,
            Err(_) => StopReason::Error,
        };
        message.end_turn = matches!(end, Ok(Finish::Pause)).then_some(false);
        message.duration_ms = Some(millis(self.asked.elapsed()));
        message.error_message = end.err().map(Error::to_string);
        message
    }

    /// Streams what is missing from a block, or if it went another way, starts it over.
    fn complete(
        &mut self,
        block: usize,
        whole: String,
        emit: &mut impl FnMut(Event),
    ) -> Result<(), Error> {
        let index = self.find(block).ok_or_else(|| misplaced("an ending", block))?;
        let draft = &mut self.drafts[index];
        let (so_far, more): (_, fn(usize, String) -> Delta) = match &mut self.message.content[index]
        {
            Block::Text { text, .. } => (text, |block, text| Delta::Text { block, text }),
            Block::Thinking { text, .. } => (text, |block, text| Delta::Thinking { block, text }),
            Block::ToolCall(_) => (&mut draft.json, |block, json| Delta::Arguments { block, json }),
            Block::Hosted { .. } => return Err(misplaced("an ending", block)),
        };
        match whole.strip_prefix(so_far.as_str()) {
            Some("") => Ok(()),
            Some(missing) => self.apply(more(block, missing.into()), emit),
            None => {
                self.size += whole.len();
                (*so_far, draft.parsed) = (whole, false);
                Ok(())
            }
        }
    }

    fn charge(&mut self, delta: &Delta) -> Result<(), Error> {
        self.size += DELTA_OVERHEAD + delta.size();
        if self.size > self.limit {
            let message = format!("the reply is over the limit of {} bytes", self.limit);
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        Ok(())
    }

    fn event(&self, update: Update) -> Event {
        Event::MessageUpdate { update, usage: self.message.usage }
    }

    fn find(&self, block: usize) -> Option<usize> {
        match self.latest {
            Some((latest, index)) if latest == block => Some(index),
            _ => self.open.get(&block).copied(),
        }
    }

    fn place(
        &mut self,
        block: usize,
        new: impl FnOnce() -> Block,
        emit: &mut impl FnMut(Event),
    ) -> usize {
        self.find(block).unwrap_or_else(|| self.open_block(block, new(), emit))
    }

    fn open_block(&mut self, block: usize, content: Block, emit: &mut impl FnMut(Event)) -> usize {
        let index = self.drafts.len();
        let start = match &content {
            Block::Text { .. } => Some(Update::TextStart { index }),
            Block::Thinking { .. } => Some(Update::ThinkingStart { index }),
            Block::ToolCall(call) => {
                Some(Update::ToolCallStart { index, id: call.id.clone(), name: call.name.clone() })
            }
            Block::Hosted { .. } => None,
        };
        if let Some(start) = start {
            emit(self.event(start));
        }
        self.message.content.push(content);
        self.drafts.push(Draft::default());
        self.open.insert(block, index);
        self.latest = Some((block, index));
        self.size += BLOCK_OVERHEAD;
        index
    }

    fn begin_call(
        &mut self,
        block: usize,
        mut id: String,
        name: String,
        emit: &mut impl FnMut(Event),
    ) {
        if let Some(index) = self.find(block)
            && let Block::ToolCall(call) = &mut self.message.content[index]
        {
            if call.name != name {
                Arc::make_mut(call).name = name;
            }
            return;
        }
        if id.is_empty() || !self.ids.insert(id.clone()) {
            // The same in every run of a conversation, so that recorded requests match.
            id = format!("{MADE_UP_ID}{}_{}", self.position, self.drafts.len());
            while !self.ids.insert(id.clone()) {
                id.push('x');
            }
        }
        self.open_block(block, ToolCall::new(id, name, Value::Object(Map::new())).into(), emit);
    }

    fn parse_call(&mut self, index: usize) -> Option<Arc<ToolCall>> {
        let Block::ToolCall(call) = &mut self.message.content[index] else { return None };
        let draft = &mut self.drafts[index];
        if !std::mem::replace(&mut draft.parsed, true) {
            let call = Arc::make_mut(call);
            let parsed = parse_arguments(&draft.json);
            call.arguments_error = parsed.as_ref().err().cloned();
            call.arguments = Value::Object(parsed.unwrap_or_default());
            call.respelt = has_float(&call.arguments) && respells_a_number(&draft.json);
        }
        Some(call.clone())
    }

    fn close(&mut self, index: usize, emit: &mut impl FnMut(Event)) {
        if std::mem::replace(&mut self.drafts[index].closed, true) {
            return;
        }
        self.parse_call(index);
        self.drafts[index].json = String::new();
        emit(self.event(match &self.message.content[index] {
            Block::Text { text, .. } => Update::TextEnd { index, content: text.clone() },
            Block::Thinking { text, .. } => Update::ThinkingEnd { index, content: text.clone() },
            Block::ToolCall(call) => Update::ToolCallEnd { index, call: call.clone() },
            Block::Hosted { .. } => return,
        }));
    }
}

fn thinking(encrypted: Option<String>) -> Block {
    Block::Thinking { text: String::new(), redacted: encrypted.is_some(), signature: encrypted }
}

fn misplaced(what: &str, block: usize) -> Error {
    Error::new(
        ErrorKind::Protocol,
        format!("the provider sent {what} for block {block}, which takes none"),
    )
}

fn parse_arguments(json: &str) -> Result<Map<String, Value>, String> {
    if json.trim().is_empty() {
        return Ok(Map::new());
    }
    let parsed = serde_json::from_str(json).or_else(|error| {
        Surrogates::default().mend(json).map_or(Err(error), |mended| serde_json::from_str(&mended))
    });
    match parsed {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(Value::Null) => Ok(Map::new()),
        Ok(_) => Err(format!("expected an object, found: {json:.200}")),
        Err(error) => Err(format!("{error}, in: {json:.200}")),
    }
}

fn has_float(json: &Value) -> bool {
    match json {
        Value::Array(items) => items.iter().any(has_float),
        Value::Object(fields) => fields.values().any(has_float),
        other => other.is_f64(),
    }
}

/// It also finds numbers inside strings, which errs on the safe side.
fn respells_a_number(json: &str) -> bool {
    let mut words = json.split(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c));
    words.any(|word| {
        word.parse::<serde_json::Number>().is_ok_and(|number| number.to_string() != word)
    })
}
