//! One conversation: its transcript, its queues and its one run at a time.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use http::Extensions;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::history::History;
use super::inbox::{Inbox, Lane};
use super::intake::Start;
use super::ledger::OpenBatch;
use super::lifecycle::Lifecycle;
use super::notices::Notices;
use super::status::Phase;
use super::{Agent, Prompt, QueueMode, Queued, Run};
use crate::error::{Error, ErrorKind};
use crate::message::{Message, Usage};
use crate::provider::{HistoryCache, Model, Provider, Thinking};
use crate::sync::{lock, until};

/// A handle to one conversation. Clones share it, so any task can steer or abort its run.
#[derive(Clone)]
pub struct Session(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub agent: Agent,
    pub id: Arc<str>,
    pub encoded: HistoryCache,
    /// Whether the session ends with its first run.
    pub one_shot: bool,
    pub lifecycle: Arc<Lifecycle>,
    state: Mutex<State>,
    changed: Notify,
}

pub(super) struct State {
    pub history: History,
    pub inbox: Inbox,
    pub notices: Notices,
    locals: Extensions,
    pub provider: Arc<dyn Provider>,
    pub thinking: Thinking,
    pub phase: Phase,
    /// Keeps the current turn's calls from starting.
    pub skip: Option<CancellationToken>,
}

impl Session {
    pub(super) fn new(agent: Agent, id: Arc<str>, one_shot: bool) -> Self {
        let config = &agent.0;
        let lifecycle = Lifecycle::new(agent.clone(), id.clone());
        let state = Mutex::new(State {
            history: History::default(),
            inbox: Inbox::new(
                config.steering_mode,
                config.follow_up_mode,
                lifecycle.journal.clone(),
            ),
            notices: Notices::default(),
            locals: Extensions::new(),
            provider: config.provider.clone(),
            thinking: config.options.thinking,
            phase: Phase::default(),
            skip: None,
        });
        let (encoded, changed) = Default::default();
        Self(Arc::new(Shared { agent, id, encoded, one_shot, lifecycle, state, changed }))
    }

    /// Claims the session at once, and returns a run that works as it is polled.
    ///
    /// If another run has the session, this one fails with [`ErrorKind::Busy`].
    pub fn prompt(&self, prompt: impl Into<Prompt>) -> Run {
        Run::start(self, self.agent(), Start::Prompt(prompt.into()))
    }

    /// Continues without a new prompt: from calls that a pause or a crash left open, from a message
    /// that has no reply yet, or else from a queued message.
    pub fn resume(&self) -> Run {
        Run::start(self, self.agent(), Start::Resume)
    }

    /// Asks again after a reply that failed or was aborted.
    pub fn retry(&self) -> Run {
        Run::start(self, self.agent(), Start::Retry)
    }

    /// Takes the conversation to its answer from wherever it [stands](Self::status): it resumes, or
    /// after a failed reply asks again.
    ///
    /// If it is idle and nothing is queued, the run fails with [`ErrorKind::NothingToResume`]. Unlike
    /// [`resume`](Self::resume), that is also so after a tool or a hook has ended a run.
    pub fn finish(&self) -> Run {
        Run::start(self, self.agent(), Start::Finish)
    }

    /// Ends the current run, if there is one: signals its request and tools, and cancels those that
    /// outlast the grace period. Finished work, partial text and the queues are kept.
    pub fn abort(&self) {
        self.change(|state| {
            state.notices.halt();
            state.phase.abort();
        });
    }

    /// Empties the transcript and the queues, and stops background work. Refused during a run.
    pub fn reset(&self) -> Result<(), Error> {
        let mut state = self.idle_state()?;
        state.history = History::default();
        state.inbox.remove(|_| true);
        state.notices.open = None;
        let _dropped_outside_the_lock = std::mem::take(&mut state.locals);
        self.0.encoded.clear();
        self.journal().iter().for_each(|journal| journal.branch(None));
        drop(state);
        Ok(())
    }

    /// Adds messages to the transcript without asking the model. Refused during a run.
    ///
    /// Calls that wait are answered as not run, unless the model sees none of the messages.
    pub fn append(
        &self,
        messages: impl IntoIterator<Item = impl Into<Message>>,
    ) -> Result<(), Error> {
        let messages: Vec<_> = messages.into_iter().map(Into::into).collect();
        let history = &mut self.idle_state()?.history;
        let goes_on = messages.iter().any(Message::is_spoken);
        let closing = history.open.take_if(|_| goes_on).map(OpenBatch::close).unwrap_or_default();
        if messages.iter().any(|message| matches!(message, Message::User(_))) {
            history.begin_prompt(&[]);
        }
        history.record(&[closing, messages].concat(), self.journal().map(Arc::as_ref));
        Ok(())
    }

    /// Changes the model from the next request on, during a run too.
    pub fn set_provider(&self, provider: impl Provider) -> Result<(), Error> {
        provider.check()?;
        let _dropped_outside_the_lock =
            std::mem::replace(&mut self.state().provider, Arc::new(provider));
        Ok(())
    }

    /// Changes the thinking level from the next request on. It is stored with the conversation.
    pub fn set_thinking(&self, level: Thinking) {
        let mut state = self.state();
        if let Some(journal) =
            self.journal().filter(|_| std::mem::replace(&mut state.thinking, level) != level)
        {
            journal.note("thinking_level_change", serde_json::json!({ "thinkingLevel": level }));
        }
        state.thinking = level;
    }

    /// Changes how many steering messages a turn takes.
    pub fn set_steering_mode(&self, mode: QueueMode) {
        *self.state().inbox.mode(Lane::Steering) = mode;
    }

    /// Changes how many follow-ups a turn takes.
    pub fn set_follow_up_mode(&self, mode: QueueMode) {
        *self.state().inbox.mode(Lane::FollowUp) = mode;
    }

    /// Removes and returns the waiting redirects and steering messages.
    pub fn clear_steering(&self) -> Vec<Message> {
        self.clear(&[Lane::Redirect, Lane::Steering])
    }

    /// Removes and returns the waiting follow-ups.
    pub fn clear_follow_ups(&self) -> Vec<Message> {
        self.clear(&[Lane::FollowUp])
    }

    fn clear(&self, lanes: &[Lane]) -> Vec<Message> {
        let cleared = self.state().inbox.remove(|it| lanes.contains(&it.lane));
        // Or a crash would bring them back.
        if !cleared.is_empty() {
            self.0.lifecycle.flush_in_background();
        }
        cleared
    }

    /// The conversation's id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The agent that it belongs to.
    pub fn agent(&self) -> &Agent {
        &self.0.agent
    }

    /// The provider that the next request goes to.
    pub fn provider(&self) -> Arc<dyn Provider> {
        self.state().provider.clone()
    }

    /// Its model.
    pub fn model(&self) -> Model {
        self.provider().model()
    }

    /// The session's own value of type `T`, made on first use and kept until a reset. It is
    /// not stored, and must not hold a `Session`, which would then live for ever.
    pub fn local<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.state().locals.get_or_insert_default::<Arc<T>>().clone()
    }

    /// The thinking level of the next request.
    pub fn thinking(&self) -> Thinking {
        self.state().thinking
    }

    /// How many steering messages a turn takes.
    pub fn steering_mode(&self) -> QueueMode {
        *self.state().inbox.mode(Lane::Steering)
    }

    /// How many follow-ups a turn takes.
    pub fn follow_up_mode(&self) -> QueueMode {
        *self.state().inbox.mode(Lane::FollowUp)
    }

    /// The transcript: the current branch, with any summary in place of what it replaced.
    pub fn messages(&self) -> Vec<Message> {
        self.state().history.messages.to_vec()
    }

    /// The usage of the whole conversation, summaries and what they replaced included.
    pub fn usage(&self) -> Usage {
        let history = &self.state().history;
        history.usage.unless_unpriced(&history.messages)
    }

    /// What is waiting in the queues.
    pub fn queued(&self) -> Queued {
        self.state().inbox.snapshot()
    }

    /// Whether a run has the session. It does until its stream has ended or it is dropped.
    pub fn is_running(&self) -> bool {
        !self.state().phase.is_idle()
    }

    /// Waits until no run has the session. Something else must be polling that run.
    pub async fn idle(&self) {
        self.until(|state| state.phase.is_idle()).await;
    }

    /// Waits for the tasks of a dropped run to end, and stores whatever has not been stored.
    pub async fn flush(&self) -> Result<(), Error> {
        self.0.lifecycle.flush(false).await
    }

    /// Stops background work, flushes, and calls the `session_end` hooks. Refused during a run.
    ///
    /// A later run starts the session anew, on the same transcript.
    pub async fn close(&self) -> Result<(), Error> {
        drop(self.idle_state()?);
        self.end().await
    }

    pub(super) async fn end(&self) -> Result<(), Error> {
        self.end_notifiers().await;
        self.0.lifecycle.end().await
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(super) fn idle_state(&self) -> Result<MutexGuard<'_, State>, Error> {
        const BUSY: &str = "the session has a run: queue the message, or first read that run to its end or drop it";
        Some(self.state())
            .filter(|state| state.phase.is_idle())
            .ok_or_else(|| Error::new(ErrorKind::Busy, BUSY))
    }

    pub(super) fn record(&self, messages: &[Message]) {
        self.state().history.record(messages, self.journal().map(Arc::as_ref));
    }

    pub(super) fn release(&self, run: &crate::Context) {
        self.change(|state| {
            if state.phase.release(run) {
                state.skip = None;
            }
        });
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.0.changed.notify_waiters();
    }

    pub(super) async fn until(&self, holds: impl Fn(&State) -> bool) {
        until(&self.0.changed, || holds(&self.state()).then_some(())).await;
    }

    pub(super) fn room_in(&self, lane: Lane) -> Result<MutexGuard<'_, State>, Error> {
        let (state, limit) = (self.state(), self.0.agent.0.max_queued);
        if state.inbox.count(lane) >= limit {
            return Err(Error::new(
                ErrorKind::QueueFull,
                format!("the queue is at its limit of {limit} messages"),
            ));
        }
        Ok(state)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.lifecycle.end_in_background();
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", &self.id()).finish_non_exhaustive()
    }
}
