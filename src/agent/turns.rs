//! The loop.

use super::batch::Settled;
use super::driver::Driver;
use super::inbox::Lane;
use super::intake::{Opening, Start};
use super::{Next, Turn};
use crate::error::{Error, ErrorKind};
use crate::event::{EndReason, Event};
use crate::message::StopReason;

impl Driver {
    /// Runs turns until nothing is left to answer.
    ///
    /// A step that fails inside a turn does not return early. It notes the failure and the turn
    /// winds up as usual, so that every start has its end and every call its result.
    pub(super) async fn turns(&mut self, start: Start) -> Result<EndReason, Error> {
        let opening = self.open(start).await?;
        if opening == Opening::Consumed {
            return Ok(EndReason::Consumed);
        }
        let mut number = 0;
        loop {
            number += 1;
            self.emit(Event::TurnStart).await;
            self.announce().await;
            if number == 1 && opening == Opening::Plain {
                self.admit(Lane::URGENT).await;
                self.announce().await;
            }

            let message = match self.batch.as_ref().and_then(|reopened| reopened.reply.clone()) {
                Some(reply) => reply,
                None => self.stream_reply().await,
            };
            let Settled { results: tool_results, terminate, paused } = self.run_calls().await;
            if paused {
                self.emit(Event::TurnEnd { message, tool_results }).await;
                return self.failure.take().map_or_else(|| self.paused(), Err);
            }
            let error = self.failure.clone();
            let turn = Turn {
                number,
                message: &message,
                tool_results: &tool_results,
                error: error.as_ref(),
            };
            let next = self.finish_turn(&turn, terminate).await;
            let is_unanswered =
                message.failed() || message.is_paused() || self.watchdog.has_asked_again;
            let unfinished = (!tool_results.is_empty() && !terminate) || is_unanswered;
            let truncated = message.stop_reason == StopReason::Length;
            self.emit(Event::TurnEnd { message, tool_results }).await;

            if let Some(error) = self.failure.take() {
                return Err(error);
            }
            let insists = match next {
                Next::End => return Ok(EndReason::Stopped),
                Next::AsUsual => None,
                Next::Retry => Some(Vec::new()),
                Next::Continue(messages) => Some(messages),
            };
            let must_go_on = unfinished || insists.is_some();
            self.record(insists.unwrap_or_default());
            if number >= self.scope.config().max_turns && (must_go_on || self.has_queued()) {
                self.announce().await;
                let error = format!("the run had more to do after its limit of {number} turns");
                return Err(self.interruption().unwrap_or(Error::new(ErrorKind::TurnLimit, error)));
            }
            let mut admitted = self.admit(if unfinished { Lane::URGENT } else { Lane::ALL }).await;
            while !admitted && !must_go_on && !self.close_inbox() {
                admitted = self.admit(Lane::ALL).await;
            }
            if !admitted && !must_go_on {
                return match self.interruption() {
                    Some(error) if self.has_queued() => Err(error),
                    _ if terminate => Ok(EndReason::Stopped),
                    _ if truncated => {
                        Err(Error::new(ErrorKind::Truncated, "the output limit cut the answer"))
                    }
                    _ => Ok(EndReason::Completed),
                };
            }
        }
    }

    /// A pause is no failure, unless the conversation ends with this run and is stored nowhere.
    fn paused(&self) -> Result<EndReason, Error> {
        if self.session.0.one_shot && self.scope.journal.is_none() {
            let message = "a call needs an approval that nobody could give: use a session, a store or \
                an approver";
            return Err(Error::new(ErrorKind::Paused, message));
        }
        Ok(EndReason::Paused)
    }
}
