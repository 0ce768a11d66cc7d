//! A prompt's run, and the runs that answer the background work which it started.

use crate::{EndReason, Event, Outcome, Prompt, Run, RunError, Session};

pub(super) struct Runs<'a> {
    session: &'a Session,
    run: Run,
    /// Whether the host has put an end to it, by an abort or its turn limit.
    stopped: bool,
}

impl<'a> Runs<'a> {
    pub fn new(session: &'a Session, prompt: impl Into<Prompt>) -> Self {
        let run = session.prompt(prompt);
        Self { session, stopped: run.refusal().is_some(), run }
    }

    pub async fn next(&mut self) -> Option<Event> {
        loop {
            match self.run.next().await {
                Some(event) => {
                    if let Event::AgentEnd { reason, .. } = &event {
                        self.stopped |= matches!(reason, EndReason::Aborted | EndReason::TurnLimit);
                    }
                    return Some(event);
                }
                None if self.stopped => return None,
                None => self.run = self.session.next_run().await?,
            }
        }
    }

    /// That of the last run.
    pub async fn result(self) -> Result<Outcome, RunError> {
        self.run.await
    }
}
