//! Notices a model that gives no answer or gets nowhere, tells it so, and then ends the run.

mod no_answer;
mod repeats;

use super::Turn;
use super::builder::Config;
use crate::error::{Error, ErrorKind};
use crate::message::{AssistantMessage, CustomMessage, Message, StopReason};
use no_answer::NoAnswer;
use repeats::Repeats;

#[derive(Default)]
pub(super) struct Watchdog {
    /// Whether the last reply was no answer, and the model has been asked again.
    pub has_asked_again: bool,
    cut_in_a_row: usize,
    repeats: Repeats,
}

impl Watchdog {
    /// Fails a reply that is no answer although the model was asked again.
    pub fn check_reply(&self, reply: &AssistantMessage, config: &Config) -> Result<(), Error> {
        if self.has_asked_again
            && let Some(problem) = NoAnswer::of(reply, &config.specs)
        {
            let message = format!("the model gave no answer, even when asked again: {problem}");
            return Err(Error::new(ErrorKind::NoAnswer, message));
        }
        Ok(())
    }

    /// After a turn without calls: the message that asks again, if the reply was no answer.
    pub fn after_answer(&mut self, reply: &AssistantMessage, config: &Config) -> Option<Message> {
        let is_checked = config.requires_answer && !reply.is_paused();
        let Some(problem) = NoAnswer::of(reply, &config.specs).filter(|_| is_checked) else {
            self.reset();
            return None;
        };
        self.has_asked_again = true;
        Some(CustomMessage::reminder(problem.advice()).into())
    }

    /// After a turn with calls: a warning for the model, or the error that ends the run.
    pub fn after_calls(
        &mut self,
        turn: &Turn<'_>,
        config: &Config,
    ) -> Result<Option<Message>, Error> {
        self.has_asked_again = false;
        if turn.message.stop_reason != StopReason::Length {
            self.cut_in_a_row = 0;
            return self.repeats.check(turn, config.max_repeats);
        }
        self.cut_in_a_row += 1;
        if self.cut_in_a_row < config.max_cut_calls {
            return Ok(None);
        }
        let message =
            format!("the output limit cut the model's calls {} times in a row", self.cut_in_a_row);
        Err(Error::new(ErrorKind::Stuck, message))
    }

    /// A new message from the user is a fresh start.
    pub fn reset(&mut self) {
        *self = Self::default();
    }
}
