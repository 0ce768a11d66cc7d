//! A transcript, and the ways in which it changes other than by growing.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Session;
use super::journal::Journal;
use super::ledger::OpenBatch;
use super::overlong::Cuts;
use crate::error::Error;
use crate::message::{self, Message, Usage, now_ms};
use crate::store::replay::Replayed;

#[derive(Default)]
pub(super) struct History {
    pub messages: Arc<Vec<Message>>,
    /// The entry of each message, if there is a store.
    pub ids: Vec<Arc<str>>,
    pub open: Option<OpenBatch>,
    /// How many messages are from before the last summary, and so counted a longer context.
    pub compacted: usize,
    /// Of all the messages that there have been, and of summaries.
    pub usage: Usage,
    /// Of the summaries since the current run began.
    pub overhead: Option<Box<Usage>>,
    /// The latest prompt and the steering since, if a run of this process took them.
    prompt: Vec<Message>,
    pub cuts: Cuts,
    /// Whether a tool or a hook has ended a run since the last message.
    pub was_stopped: bool,
}

/// What stands for the older part of a transcript. See [`Session::summarize`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// What the model is shown.
    pub text: String,
    /// Data for the application.
    pub details: Value,
    /// What it took to write.
    pub usage: Usage,
}

impl History {
    pub fn replayed(replayed: Replayed) -> Self {
        let Replayed { messages, ids, compacted, usage, customs, was_stopped, .. } = replayed;
        let was_stopped = was_stopped || super::ledger::tools_ended_the_run(&messages, &customs);
        let open = OpenBatch::find(&messages, customs);
        let cuts = Cuts::of(&messages);
        Self {
            messages: Arc::new(messages),
            ids,
            open,
            compacted,
            usage,
            cuts,
            was_stopped,
            ..Self::default()
        }
    }

    /// A copy to try changes on.
    pub fn unstored_copy(&self) -> Self {
        Self { messages: self.messages.clone(), prompt: self.prompt.clone(), ..Self::default() }
    }

    pub fn record(&mut self, messages: &[Message], journal: Option<&Journal>) {
        Arc::make_mut(&mut self.messages).extend_from_slice(messages);
        self.usage = messages.iter().fold(self.usage, |sum, message| sum + message.usage());
        self.cuts.add(messages);
        self.was_stopped &= !messages.iter().any(Message::is_spoken);
        if let Some(journal) = journal {
            self.ids.extend(messages.iter().map(|message| journal.message(message)));
        }
    }

    pub fn note_stop(&mut self, journal: Option<&Journal>) {
        self.was_stopped = true;
        if let Some(journal) = journal {
            let end = crate::store::replay::END;
            journal.note("custom", json!({ "customType": end, "data": { "reason": "stopped" } }));
        }
    }

    /// Marks the user's part of `messages` as the latest prompt. They may bring a history before it.
    pub fn begin_prompt(&mut self, messages: &[Message]) {
        let last_reply = messages.iter().rposition(|it| it.as_assistant().is_some());
        let own = &messages[last_reply.map_or(0, |at| at + 1)..];
        self.prompt = own.iter().filter(|it| matches!(it, Message::User(_))).cloned().collect();
    }

    /// Adds steering to the latest prompt. It must not be in the transcript yet.
    pub fn extend_prompt(&mut self, steering: &[Message]) {
        self.prompt = [&self.latest_prompt(), steering].concat();
    }

    fn latest_prompt(&self) -> Vec<Message> {
        if !self.prompt.is_empty() {
            return self.prompt.clone();
        }
        self.messages
            .iter()
            .rfind(|it| matches!(it, Message::User(_)))
            .cloned()
            .into_iter()
            .collect()
    }

    /// Puts `summary` in place of the messages before `cut`, but for the latest prompt. Returns the id of
    /// the first entry that stays.
    pub fn fold(
        &mut self,
        cut: usize,
        summary: Summary,
        journal: Option<&Journal>,
    ) -> Option<String> {
        let prompt = self.latest_prompt();
        let stays = |at: &usize| prompt.iter().any(|it| it.is(&self.messages[*at]));
        let kept: Vec<_> = (0..cut).filter(stays).collect();
        let first_kept = kept.first().copied().unwrap_or(cut);
        let first_kept_id = self.ids.get(first_kept).map(|id| id.to_string());

        let Summary { text, details, usage } = summary;
        let fields = json!({
            "summary": text, "firstKeptEntryId": first_kept_id, "tokensBefore": self.context_tokens(),
            "details": details, "usage": usage,
        });
        let summary = message::summary(&fields["summary"], &fields["tokensBefore"], now_ms());
        if let Some(journal) = journal {
            let id = journal.note("compaction", fields);
            // The entry can only say where the kept part begins, so the gaps in it are hidden.
            for at in (first_kept..cut).filter(|at| !kept.contains(at)) {
                journal.edit(&self.ids[at], Value::Null);
            }
            let ids: Vec<_> = kept.iter().map(|&at| self.ids[at].clone()).collect();
            self.ids.splice(..cut, [id].into_iter().chain(ids));
        }
        let messages: Vec<_> = kept.iter().map(|&at| self.messages[at].clone()).collect();
        Arc::make_mut(&mut self.messages).splice(..cut, [summary].into_iter().chain(messages));
        self.compacted = self.messages.len();
        let overhead = self.overhead.get_or_insert_default();
        **overhead = **overhead + usage;
        self.usage = self.usage + usage;
        first_kept_id
    }

    /// Gives a message other content. The store keeps the original.
    pub fn replace(&mut self, at: usize, new: Message, journal: Option<&Journal>) {
        if let Some(journal) = journal {
            let mut replacement = match &new {
                Message::Assistant(reply) => json!({ "content": reply.content }),
                other => json!({ "content": other.content() }),
            };
            // The original has the text itself.
            if let Some(uncut) = new.as_tool_result().and_then(|result| result.uncut.as_ref()) {
                replacement["uncut"] = json!({ "id": uncut.id, "file": uncut.file });
            }
            journal.edit(&self.ids[at], replacement);
        }
        if let Some(prompt) = self.prompt.iter_mut().find(|it| it.is(&self.messages[at])) {
            *prompt = new.clone();
        }
        Arc::make_mut(&mut self.messages)[at] = new;
    }

    pub fn position(&self, message: &Message) -> Result<usize, Error> {
        let position = self.messages.iter().rposition(|it| it.is(message));
        position.ok_or_else(|| Error::not_found("the message is no longer in the transcript"))
    }

    pub fn context_tokens(&self) -> u64 {
        let counted = |(at, message): (usize, &Message)| {
            let tokens = message.as_assistant().filter(|it| !it.failed())?.usage.total_tokens();
            (tokens > 0).then_some((at + 1, tokens))
        };
        let last = self.messages.iter().enumerate().skip(self.compacted).rev().find_map(counted);
        let (from, tokens) = last.unwrap_or_default();
        self.messages[from..]
            .iter()
            .map(Message::estimated_tokens)
            .fold(tokens, u64::saturating_add)
    }
}

impl Session {
    /// The size of the transcript: what the last reply counted, and an estimate for what came after.
    pub fn context_tokens(&self) -> u64 {
        self.state().history.context_tokens()
    }

    /// The user's latest prompt, and the steering that came after it. No summary replaces these.
    pub fn latest_prompt(&self) -> Vec<Message> {
        self.state().history.latest_prompt()
    }

    /// Puts a summary in place of the messages before `first_kept`, during a run too. The
    /// [latest prompt](Self::latest_prompt) stays, and the store keeps the others.
    ///
    /// Returns the id of the first entry that stays, if there is a store.
    pub fn summarize(
        &self,
        first_kept: &Message,
        summary: Summary,
    ) -> Result<Option<String>, Error> {
        let history = &mut self.state().history;
        let at = history.position(first_kept)?;
        if first_kept.as_tool_result().is_some() {
            return Err(Error::invalid("a summary must not part a result from its call"));
        }
        Ok(history.fold(at, summary, self.journal().map(Arc::as_ref)))
    }

    /// Takes a message out of the transcript, during a run too. The store keeps it.
    pub fn hide(&self, message: &Message) -> Result<(), Error> {
        let history = &mut self.state().history;
        let at = history.position(message)?;
        if history
            .open
            .as_ref()
            .is_some_and(|open| at + 1 + open.recorded.len() >= history.messages.len())
        {
            return Err(Error::invalid("the message belongs to calls that are still open"));
        }
        Arc::make_mut(&mut history.messages).remove(at);
        history.compacted -= usize::from(at < history.compacted);
        if let Some(journal) = self.journal() {
            journal.edit(&history.ids.remove(at), Value::Null);
        }
        Ok(())
    }
}
