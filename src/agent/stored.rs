//! A session's stored conversation: holding it, catching up with it, branching and forking it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Session;
use super::history::History;
use super::journal::{Journal, Loaded};
use super::session::State;
use crate::error::Error;
use crate::store::Entry;
use crate::store::replay::{self, Replayed};

impl State {
    fn take_up(&mut self, mut replayed: Replayed) {
        self.thinking =
            serde_json::from_value(replayed.thinking_level.take()).unwrap_or(self.thinking);
        self.history = History::replayed(replayed);
    }
}

impl Session {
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
        if journal.is_behind() {
            self.reload(false).await?;
        }
        self.state().inbox.store_new();
        if journal.is_saved() { Ok(()) } else { journal.flush(false).await }
    }

    /// Takes over what the store has. Only a run itself may do so during that run.
    pub(super) async fn reload(&self, is_for_run: bool) -> Result<(), Error> {
        let Some(journal) = self.journal() else { return Ok(()) };
        let (mark, entries) = (journal.mark(), journal.load().await?);
        let loaded = Loaded::of(&entries);
        if loaded.last != mark.known {
            if journal.is_saved() {
                self.state().inbox.check_against(&entries);
            }
            let (_, mut replayed) = rebuild(journal, entries, None)?;
            let mut state = self.state();
            // To go on would send the prompt without its conversation.
            if is_for_run && loaded.last.is_none() && !state.history.messages.is_empty() {
                return Err(journal.failure("go on with", "it is gone from the store".into()));
            }
            if (is_for_run || state.phase.is_idle()) && journal.catch_up(loaded, mark) {
                state.inbox.take_up(std::mem::take(&mut replayed.inbox));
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
        state.inbox.store_again();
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
