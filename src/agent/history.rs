//! A transcript, and the ways in which it changes other than by growing.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Session;
use super::journal::Journal;
use super::ledger::OpenBatch;
use crate::error::Error;
use crate::message::{self, Message, Usage, now_ms};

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
    pub fn record(&mut self, messages: &[Message], journal: Option<&Journal>) {
        Arc::make_mut(&mut self.messages).extend_from_slice(messages);
        self.usage = messages.iter().fold(self.usage, |sum, message| sum + message.usage());
        if let Some(journal) = journal {
            self.ids.extend(messages.iter().map(|message| journal.message(message)));
        }
    }

    fn position(&self, message: &Message) -> Result<usize, Error> {
        let position = self.messages.iter().rposition(|it| it.identity() == message.identity());
        position.ok_or_else(|| Error::not_found("the message is no longer in the transcript"))
    }

    fn context_tokens(&self) -> u64 {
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

    /// Puts a summary in place of the messages before `first_kept`, during a run too. The store keeps
    /// them. Returns the id of `first_kept`'s entry, if there is a store.
    pub fn summarize(
        &self,
        first_kept: &Message,
        summary: Summary,
    ) -> Result<Option<String>, Error> {
        let history = &mut self.state().history;
        let (at, tokens) = (history.position(first_kept)?, history.context_tokens());
        if first_kept.as_tool_result().is_some() {
            return Err(Error::invalid("a summary must not part a result from its call"));
        }
        let Summary { text, details, usage } = summary;
        let kept_id = history.ids.get(at).map(|id| id.to_string());
        let fields = json!({ "summary": text, "firstKeptEntryId": kept_id, "tokensBefore": tokens, "details": details, "usage": usage });
        let message = message::summary(&fields["summary"], &fields["tokensBefore"], now_ms());
        Arc::make_mut(&mut history.messages).splice(..at, [message]);
        if let Some(journal) = self.journal() {
            history.ids.splice(..at, [journal.note("compaction", fields)]);
        }
        history.compacted = history.messages.len();
        let overhead = history.overhead.get_or_insert_default();
        (history.usage, **overhead) = (history.usage + usage, **overhead + usage);
        Ok(kept_id)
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
            journal.note(
                "context_edit",
                json!({ "targetId": history.ids.remove(at), "replacement": null }),
            );
        }
        Ok(())
    }
}
