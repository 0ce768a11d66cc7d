//! A prompt's run, and the runs that answer the background work which it started.

use crate::{EndReason, Error, ErrorKind, Event, Outcome, Prompt, Run, RunError, Session};

pub(super) struct Runs<'a> {
    session: &'a Session,
    run: Run,
    /// Over all the runs, so that jobs which start jobs do not go on for ever.
    turns: usize,
    /// Whether the host has put an end to it, by an abort or its turn limit.
    stopped: bool,
    failure: Option<RunError>,
}

impl<'a> Runs<'a> {
    pub fn new(session: &'a Session, prompt: impl Into<Prompt>) -> Self {
        let run = match prompt.into() {
            Prompt(none) if none.is_empty() => session.finish(),
            prompt => session.prompt(prompt),
        };
        Self { session, stopped: run.refusal().is_some(), run, turns: 0, failure: None }
    }

    pub async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.run.next().await {
                self.turns += usize::from(matches!(event, Event::TurnStart));
                self.stopped |= matches!(event, Event::AgentEnd { reason: EndReason::Aborted, .. });
                return Some(event);
            }
            if self.stopped || !self.session.expects_notice() {
                return None;
            }
            if self.turns >= self.session.agent().max_turns() {
                let error =
                    format!("background work was left after the limit of {} turns", self.turns);
                self.failure.get_or_insert(RunError::new(
                    Error::new(ErrorKind::TurnLimit, error),
                    Vec::new(),
                ));
                return None;
            }
            let ended = std::mem::replace(&mut self.run, self.session.next_run().await?);
            self.failure = self.failure.take().or(ended.await.err());
        }
    }

    /// The first failure, or else the last outcome.
    pub async fn result(self) -> Result<Outcome, RunError> {
        self.failure.map_or(self.run.await, Err)
    }
}
