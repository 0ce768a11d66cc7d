//! A transcript, and the ways in which it changes other than by growing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::Session;
use super::journal::{Journal, Loaded};
use super::ledger::OpenBatch;
use super::session::State;
use crate::error::Error;
use crate::message::{self, Message, Usage, now_ms};
use crate::store::Entry;
use crate::store::replay::{self, Replayed};

#[derive(Default)]
pub(super) struct History {
    pub messages: Arc<Vec<Message>>,
    /// The entry of each message, if there is a store.
    pub ids: Vec<Arc<str>>,
    pub open: Option<OpenBatch>,
    /// How many messages are from before the last summary, and so counted a longer context.
    compacted: usize,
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

impl State {
    fn take_up(&mut self, replayed: Replayed) {
        let Replayed { messages, ids, compacted, usage, customs, thinking_level } = replayed;
        self.thinking = serde_json::from_value(thinking_level).unwrap_or(self.thinking);
        let (open, messages) = (OpenBatch::find(&messages, customs), Arc::new(messages));
        self.history = History { messages, ids, open, compacted, usage, overhead: None };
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

    /// All that is stored of the conversation, on every branch, oldest first.
    pub async fn entries(&self) -> Result<Vec<Entry>, Error> {
        self.flush().await?;
        self.stored()?.load().await
    }

    /// Goes back to an entry, so that what follows is a new branch. The old one stays in the store.
    /// Refused during a run.
    pub async fn branch(&self, entry: &str) -> Result<(), Error> {
        let (journal, was_held) = (self.stored()?, self.stored()?.is_held.swap(true, Relaxed));
        let branched = async {
            self.hold().await?;
            let (path, replayed) = rebuild(journal, self.entries().await?, Some(entry))?;
            self.idle_state().map(|mut state| self.go_on_from(&mut state, &path, replayed))
        };
        let branched = branched.await;
        journal.is_held.store(was_held, Relaxed);
        branched.and(self.flush().await)
    }

    /// A new conversation that has this one's branch up to an entry, by default the last.
    pub async fn fork(&self, entry: Option<&str>) -> Result<Self, Error> {
        let (path, replayed) = rebuild(self.stored()?, self.entries().await?, entry)?;
        let fork = self.agent().session();
        fork.stored()?.copy(path.clone());
        fork.go_on_from(&mut fork.state(), &path, replayed);
        fork.state().provider = self.provider();
        fork.flush().await.map(|()| fork)
    }

    /// Keeps other writers out until the session is closed or dropped, and not only during its runs.
    pub async fn hold(&self) -> Result<(), Error> {
        let Some(journal) = self.journal() else { return Ok(()) };
        journal.is_held.store(true, Relaxed);
        journal.flush(true).await.inspect_err(|_| journal.is_held.store(false, Relaxed))?;
        if journal.is_behind() { self.reload(false).await } else { Ok(()) }
    }

    /// Takes over what the store has. Only a run itself may do so during that run.
    pub(super) async fn reload(&self, is_for_run: bool) -> Result<(), Error> {
        let Some(journal) = self.journal() else { return Ok(()) };
        let (mark, entries) = (journal.mark(), journal.load().await?);
        let loaded = Loaded::of(&entries);
        if loaded.last != mark.known {
            let (_, replayed) = rebuild(journal, entries, None)?;
            let mut state = self.state();
            if (is_for_run || state.abort.is_none()) && journal.catch_up(loaded, mark) {
                state.take_up(replayed);
            }
        }
        Ok(())
    }

    pub(super) fn journal(&self) -> Option<&Arc<Journal>> {
        self.0.lifecycle.journal.as_ref()
    }

    fn go_on_from(&self, state: &mut State, path: &[Entry], replayed: Replayed) {
        state.take_up(replayed);
        state.history.open.iter_mut().for_each(|batch| batch.is_ours = false);
        self.journal().iter().for_each(|journal| journal.branch(path.last().map(Entry::shared_id)));
    }

    fn stored(&self) -> Result<&Arc<Journal>, Error> {
        self.journal().ok_or_else(|| Error::config("the agent has no store"))
    }
}

fn rebuild(
    journal: &Journal,
    entries: Vec<Entry>,
    leaf: Option<&str>,
) -> Result<(Vec<Entry>, Replayed), Error> {
    let rebuilt =
        replay::branch(entries, leaf).and_then(|path| replay::replay(&path).map(|it| (path, it)));
    rebuilt.map_err(|cause| journal.failure("load", cause))
}
