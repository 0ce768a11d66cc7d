//! How prompts and queued messages get into the transcript.

use std::sync::Arc;
use std::time::Duration;

use super::batch::Batch;
use super::driver::Driver;
use super::hook::guarded;
use super::inbox::{Lane, Waiting};
use super::session::State;
use super::status::Progress;
use super::{Hook, Input, RunSetup, Status, Verdict};
use crate::error::{Error, ErrorKind};
use crate::message::{Content, Message, UserMessage};
use crate::tool::Context;

/// The messages that open a run. A string, a message, a list of messages and a list of
/// [`Content`] all convert into it.
#[derive(Clone, Debug, PartialEq)]
pub struct Prompt(pub Vec<Message>);

impl<M: Into<Message>> From<M> for Prompt {
    fn from(message: M) -> Self {
        Self(vec![message.into()])
    }
}

impl From<Vec<Message>> for Prompt {
    fn from(messages: Vec<Message>) -> Self {
        Self(messages)
    }
}

impl From<Vec<Content>> for Prompt {
    fn from(content: Vec<Content>) -> Self {
        UserMessage::new(content).into()
    }
}

pub(super) enum Start {
    Prompt(Prompt),
    /// A prompt that the `input` hooks have passed already.
    Vetted(Prompt),
    Resume,
    Retry,
    Finish,
    /// An approval's id, and the verdict.
    Decide(String, Verdict),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Opening {
    Plain,
    /// The prompt was this turn's share of a queue.
    FromQueue,
    Consumed,
    /// The first turn has its reply already, and goes on with its calls.
    Reopened,
}

impl Start {
    pub fn has_prompt(&self) -> bool {
        matches!(self, Self::Prompt(_) | Self::Vetted(_))
    }

    /// Refuses a run that has nothing to answer, and takes a prompt from the inbox if it needs one.
    pub fn begin(&self, state: &mut State) -> Result<Vec<Waiting>, Error> {
        let last = state.history.last_spoken();
        let reply = last
            .and_then(Message::as_assistant)
            .filter(|reply| reply.failed() || !reply.is_paused());
        let queued = state.inbox.first_waiting(Lane::ALL).is_some();
        let problem = match self {
            Self::Prompt(Prompt(messages)) if messages.is_empty() => "the prompt has no messages",
            Self::Finish if !matches!(state.history.status(), Status::Idle(_)) => {
                return Ok(Vec::new());
            }
            Self::Finish if queued => return Ok(state.inbox.take(Lane::ALL)),
            Self::Finish => "nothing is left to finish; give a prompt",
            Self::Resume if state.history.open.is_some() => return Ok(Vec::new()),
            Self::Resume
                if last.is_none() && state.inbox.first_waiting(&[Lane::Notice]).is_none() =>
            {
                "the transcript is empty"
            }
            Self::Resume if reply.is_some() && !queued => {
                "the model spoke last and nothing is queued; give a prompt, or retry after a failure"
            }
            Self::Retry if !reply.is_some_and(|reply| reply.failed()) => {
                "the transcript does not end with a failed reply"
            }
            Self::Resume if reply.is_some() || last.is_none() => {
                return Ok(state.inbox.take(Lane::ALL));
            }
            _ => return Ok(Vec::new()),
        };
        Err(Error::new(ErrorKind::NothingToResume, problem))
    }
}

/// The message as the `input` hooks leave it, unless one consumes it.
pub(crate) async fn vet(
    mut message: Message,
    hooks: &[Arc<dyn Hook>],
    cx: &Context,
    grace: impl Fn() -> Duration,
) -> Result<Option<Message>, Error> {
    for hook in hooks {
        if let Message::User(user) = &mut message
            && guarded("input", hook.input(Arc::make_mut(user), cx), cx, &grace).await?
                == Input::Consume
        {
            return Ok(None);
        }
    }
    Ok(Some(message))
}

impl super::Session {
    /// Like [`prompt`](Self::prompt), for a prompt that has been through [`vet`].
    #[cfg(feature = "temporal")]
    pub(crate) fn prompt_vetted(&self, messages: Vec<Message>) -> super::Run {
        super::Run::start(self, self.agent(), Start::Vetted(Prompt(messages)))
    }
}

impl Driver {
    /// Claims the stored conversation, and finds out whether this run has anything to do in it.
    pub(super) async fn accept(&mut self, start: &Start) -> Result<(), Error> {
        self.scope.wait_for_store(self.session.0.lifecycle.flush(true)).await?;
        if let Some(journal) = self.session.journal() {
            if journal.is_behind() {
                self.scope.wait_for_store(Box::pin(self.session.reload(true))).await?;
            }
            let state = &mut self.session.state();
            state.inbox.store_new();
            self.borrowed = start.begin(state)?;
        }
        if let Start::Decide(id, verdict) = start {
            self.session.note_verdict(id, verdict.clone())?;
            self.scope.wait_for_store(self.session.flush()).await?;
        }
        Ok(())
    }

    /// Takes the run's first messages through the hooks that come before a run, and records them.
    pub(super) async fn open(&mut self, start: Start) -> Result<Opening, Error> {
        self.session.0.lifecycle.start(&self.scope.cx).await?;
        let goes_on = !start.has_prompt();
        let is_vetted = matches!(start, Start::Vetted(_));
        let (messages, opening) = match start {
            Start::Prompt(Prompt(own)) | Start::Vetted(Prompt(own)) => {
                (Some(self.after_left_overs(own, is_vetted).await?), Opening::Plain)
            }
            _ if !self.borrowed.is_empty() => {
                let messages = self.borrow(Lane::ALL).await?;
                let steered = matches!(self.borrowed_lane(), Some(Lane::Redirect | Lane::Steering));
                (Some(messages), if steered { Opening::FromQueue } else { Opening::Plain })
            }
            _ => (None, Opening::Plain),
        };
        if messages.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Opening::Consumed);
        }
        let mut messages = messages.unwrap_or_default();
        let is_prompt = !messages.is_empty() && self.borrowed_lane() != Some(Lane::Notice);
        let scope = &self.scope;
        if !scope.config().hooks.is_empty() {
            // From here on, a summary may replace the prompt before this one.
            if is_prompt {
                self.session.state().history.begin_prompt(&messages);
            }
            let mut setup =
                RunSetup { system: self.system.to_string(), messages, context_window: None };
            for hook in &scope.config().hooks {
                scope.guard("before_run", hook.before_run(&mut setup, &scope.cx)).await?;
            }
            self.system = setup.system.into();
            self.hooks_window = setup.context_window;
            messages = setup.messages;
        }
        if is_prompt {
            self.session.state().history.begin_prompt(&messages);
        }
        let open = self.session.state().history.open.take();
        match open {
            Some(open) if open.is_ours && goes_on => {
                self.limit_results(&self.session.model());
                self.batch = Some(Batch::reopen(&self.scope, &self.session, open));
                return Ok(Opening::Reopened);
            }
            Some(open) => self.record(open.close()),
            None => {}
        }
        self.record(messages);
        self.keep_borrowed();
        Ok(opening)
    }

    /// What an earlier run left queued was said first, so it goes before the prompt.
    async fn after_left_overs(
        &mut self,
        prompt: Vec<Message>,
        is_vetted: bool,
    ) -> Result<Vec<Message>, Error> {
        let prompt =
            self.vet(prompt.into_iter().map(|message| (message, is_vetted)).collect()).await?;
        if prompt.is_empty() {
            return Ok(prompt);
        }
        self.borrowed = self.session.state().inbox.take_left_over();
        Ok([self.vet_borrowed().await?, prompt].concat())
    }

    /// Records one turn's share of the first of `lanes` that has any, and says whether there was one.
    /// A run that is ending leaves the queues alone, because it would not answer them.
    pub(super) async fn admit(&mut self, lanes: &[Lane]) -> bool {
        if self.interruption().is_some() {
            return false;
        }
        let borrowed = self.borrow(lanes).await;
        match self.interruption().map_or(borrowed, Err) {
            Ok(messages) => {
                let any = !messages.is_empty();
                if let Some(lane) = self.borrowed_lane() {
                    self.watchdog.reset();
                    let history = &mut self.session.state().history;
                    match lane {
                        Lane::Redirect | Lane::Steering => history.extend_prompt(&messages),
                        Lane::FollowUp => history.begin_prompt(&messages),
                        Lane::Notice => {}
                    }
                }
                self.record(messages);
                self.keep_borrowed();
                any
            }
            Err(error) => {
                self.give_back();
                self.failure = Some(error);
                false
            }
        }
    }

    pub(super) fn has_queued(&self) -> bool {
        self.session.state().inbox.first_waiting(Lane::ALL).is_some()
    }

    /// Takes in no more messages, unless one has come that this run can still answer.
    pub(super) fn close_inbox(&self) -> bool {
        let is_interrupted = self.interruption().is_some();
        let mut state = self.session.state();
        let closes = is_interrupted || state.inbox.first_waiting(Lane::ALL).is_none();
        if closes {
            state.phase.advance(Progress::Ending);
        }
        closes
    }

    /// Takes from the inbox until the hooks keep something.
    async fn borrow(&mut self, lanes: &[Lane]) -> Result<Vec<Message>, Error> {
        loop {
            if self.borrowed.is_empty() {
                self.borrowed = self.session.state().inbox.take(lanes);
            }
            let kept = self.vet_borrowed().await?;
            if !kept.is_empty() || self.borrowed.is_empty() {
                return Ok(kept);
            }
            self.keep_borrowed();
        }
    }

    fn borrowed_lane(&self) -> Option<Lane> {
        self.borrowed.first().map(|it| it.lane)
    }

    /// Call it after they are recorded, so that a crash in between loses none.
    fn keep_borrowed(&mut self) {
        if !self.borrowed.is_empty() {
            self.session.state().inbox.forget(&std::mem::take(&mut self.borrowed));
        }
    }

    async fn vet_borrowed(&mut self) -> Result<Vec<Message>, Error> {
        self.vet(self.borrowed.iter().map(|it| (it.message.clone(), it.is_vetted)).collect()).await
    }

    /// Each message comes with whether it has been vetted already.
    async fn vet(&mut self, messages: Vec<(Message, bool)>) -> Result<Vec<Message>, Error> {
        let (scope, mut kept) = (&self.scope, Vec::with_capacity(messages.len()));
        for (message, is_vetted) in messages {
            let hooks = if is_vetted { &[][..] } else { &scope.config().hooks };
            kept.extend(vet(message, hooks, &scope.cx, || scope.grace_left()).await?);
        }
        Ok(kept)
    }
}
