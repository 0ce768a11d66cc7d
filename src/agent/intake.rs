//! How prompts and queued messages get into the transcript.

use std::sync::Arc;

use super::batch::Batch;
use super::driver::Driver;
use super::queues::Lane;
use super::session::State;
use super::{Input, RunSetup, Verdict};
use crate::error::{Error, ErrorKind};
use crate::message::{Content, CustomMessage, Message, UserMessage};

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
    Resume,
    Retry,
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
    /// Refuses a run that has nothing to answer, and takes a prompt from the queues if it needs one.
    pub fn begin(&self, state: &mut State) -> Result<Option<(Lane, Vec<Message>)>, Error> {
        let last = last_spoken(state);
        let reply = last
            .and_then(Message::as_assistant)
            .filter(|reply| reply.failed() || !reply.is_paused());
        let queued = state.queues.first_waiting(Lane::ALL).is_some();
        let problem = match self {
            Self::Prompt(Prompt(messages)) if messages.is_empty() => "the prompt has no messages",
            Self::Resume if state.history.open.is_some() => return Ok(None),
            Self::Resume
                if last.is_none() && state.queues.first_waiting(&[Lane::Notice]).is_none() =>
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
                return Ok(state.queues.take(Lane::ALL));
            }
            _ => return Ok(None),
        };
        Err(Error::new(ErrorKind::NothingToResume, problem))
    }
}

/// The last message that is more than the application's note to itself.
fn last_spoken(state: &State) -> Option<&Message> {
    let silent = |custom: &CustomMessage| custom.content.is_empty();
    state.history.messages.iter().rfind(|message| match message {
        Message::Custom(custom) => !silent(custom),
        Message::Other(_) => !message.text().is_empty(),
        _ => true,
    })
}

/// A value of a run whose prompt the `input` hooks have passed already. It holds the session's id,
/// because a child's run gets its parent's values.
#[derive(Clone)]
pub(crate) struct Vetted(pub String);

impl Driver {
    fn is_vetted(&self) -> bool {
        self.scope.cx.get().is_some_and(|Vetted(id)| id == self.session.id())
    }

    /// Claims the stored conversation, and finds out whether this run has anything to do in it.
    pub(super) async fn accept(&mut self, start: &Start) -> Result<(), Error> {
        self.session.0.lifecycle.flush(true).await?;
        if let Some(journal) = self.session.journal() {
            if journal.is_behind() {
                Box::pin(self.session.reload(true)).await?;
            }
            self.borrowed = start.begin(&mut self.session.state())?;
        }
        if let Start::Decide(id, verdict) = start {
            self.session.note_verdict(id, verdict.clone())?;
            self.session.flush().await?;
        }
        Ok(())
    }

    /// Takes the run's first messages through the hooks that come before a run, and records them.
    pub(super) async fn open(&mut self, start: Start) -> Result<Opening, Error> {
        self.session.0.lifecycle.start(&self.scope.cx).await?;
        let goes_on = !matches!(start, Start::Prompt(_));
        let (messages, opening) = match start {
            Start::Prompt(Prompt(messages)) if self.is_vetted() => (Some(messages), Opening::Plain),
            Start::Prompt(Prompt(messages)) => (Some(self.vet(messages).await?), Opening::Plain),
            Start::Resume if self.borrowed.is_some() => {
                let messages = self.borrow(Lane::ALL).await?;
                let steered = matches!(self.borrowed, Some((Lane::Redirect | Lane::Steering, _)));
                (Some(messages), if steered { Opening::FromQueue } else { Opening::Plain })
            }
            Start::Resume | Start::Retry | Start::Decide(..) => (None, Opening::Plain),
        };
        if messages.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Opening::Consumed);
        }
        let mut messages = messages.unwrap_or_default();
        let lane = self.borrowed.as_ref().map(|(lane, _)| *lane);
        let is_prompt = !messages.is_empty() && !matches!(lane, Some(Lane::Notice));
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
        self.borrowed = None;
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
        Ok(opening)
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
                if let Some((lane, _)) = self.borrowed.take() {
                    self.watchdog.reset();
                    let history = &mut self.session.state().history;
                    match lane {
                        Lane::Redirect | Lane::Steering => history.extend_prompt(&messages),
                        Lane::FollowUp => history.begin_prompt(&messages),
                        Lane::Notice => {}
                    }
                }
                self.record(messages);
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
        self.session.state().queues.first_waiting(Lane::ALL).is_some()
    }

    /// Takes from the queues until the hooks keep something.
    async fn borrow(&mut self, lanes: &[Lane]) -> Result<Vec<Message>, Error> {
        loop {
            self.borrowed =
                self.borrowed.take().or_else(|| self.session.state().queues.take(lanes));
            let Some((_, taken)) = self.borrowed.clone() else { return Ok(Vec::new()) };
            let kept = self.vet(taken).await?;
            if !kept.is_empty() {
                return Ok(kept);
            }
            self.borrowed = None;
        }
    }

    async fn vet(&mut self, messages: Vec<Message>) -> Result<Vec<Message>, Error> {
        let (scope, mut kept) = (&self.scope, Vec::with_capacity(messages.len()));
        'messages: for mut message in messages {
            for hook in &scope.config().hooks {
                if let Message::User(user) = &mut message {
                    let asked = hook.input(Arc::make_mut(user), &scope.cx);
                    if scope.guard("input", asked).await? == Input::Consume {
                        continue 'messages;
                    }
                }
            }
            kept.push(message);
        }
        Ok(kept)
    }
}
