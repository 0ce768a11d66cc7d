//! What awaiting a run gives.

use std::fmt;
use std::ops::Deref;

use crate::error::{Error, ErrorKind};
use crate::event::EndReason;
use crate::message::{AssistantMessage, Message, Usage};

/// What a run produced.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// All that it added to the transcript, its prompt included.
    pub messages: Vec<Message>,
    /// Why it ended.
    pub reason: EndReason,
    /// What summaries took.
    pub(super) overhead: Option<Box<Usage>>,
}

impl Outcome {
    /// The last reply.
    pub fn reply(&self) -> Option<&AssistantMessage> {
        self.messages.iter().rev().find_map(Message::as_assistant).map(|reply| &**reply)
    }

    /// The last reply's text.
    pub fn text(&self) -> String {
        self.reply().map(AssistantMessage::text).unwrap_or_default()
    }

    /// The usage of every reply, failed attempts included, and of tools and summaries.
    pub fn usage(&self) -> Usage {
        (Usage::of(&self.messages) + self.overhead.as_deref().copied().unwrap_or_default())
            .unless_unpriced(&self.messages)
    }
}

/// A run that did not reach its answer. It dereferences to the [`Error`].
#[derive(Clone, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct RunError {
    /// What went wrong.
    pub error: Error,
    /// What the run produced all the same.
    pub outcome: Outcome,
}

impl RunError {
    pub(crate) fn new(error: Error, messages: Vec<Message>) -> Self {
        let reason = match error.kind() {
            ErrorKind::Aborted => EndReason::Aborted,
            ErrorKind::Paused => EndReason::Paused,
            ErrorKind::Truncated => EndReason::Truncated,
            ErrorKind::TurnLimit => EndReason::TurnLimit,
            _ => EndReason::Failed,
        };
        Self { error, outcome: Outcome { messages, reason, overhead: None } }
    }
}

impl Deref for RunError {
    type Target = Error;

    fn deref(&self) -> &Error {
        &self.error
    }
}

// Short, because `main` and `unwrap` print it, and a transcript can be long and private.
impl fmt::Debug for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl From<RunError> for Error {
    fn from(failed: RunError) -> Self {
        failed.error
    }
}
