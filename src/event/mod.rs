//! What a run reports while it works.

mod json;

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::message::{
    Approval, AssistantMessage, Content, Message, ToolCall, ToolResultMessage, Usage,
};

/// One step of a run. Cheap to clone, and serialises to a line of Pi's JSON mode.
///
/// Every start has its end, in this order:
///
/// ```text
/// AgentStart
///   TurnStart                                        one or more turns
///     MessageStart, MessageEnd                       each prompt or queued message
///     MessageStart, MessageUpdate..., MessageEnd     the reply; again after each failed attempt
///     ToolExecutionStart                             each call, in call order
///     ToolExecutionUpdate..., ToolExecutionEnd       each call, as it finishes
///     MessageStart, MessageEnd                       each result, in call order
///   TurnEnd
/// AgentEnd
/// ```
///
/// In a sequential batch, each call goes through all its events before the next one starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The run began.
    AgentStart,
    /// A turn began: one reply and its tool calls.
    TurnStart,
    /// A message began. A reply is still empty here.
    MessageStart {
        /// The message so far.
        message: Message,
    },
    /// The reply grew.
    MessageUpdate {
        /// What is new.
        update: Update,
        /// What the server has counted so far.
        usage: Usage,
    },
    /// A message is complete, and is in the transcript and the store.
    MessageEnd {
        /// The whole message.
        message: Message,
    },
    /// A call is being checked, and runs if it passes.
    ToolExecutionStart {
        /// The call as the model wrote it.
        call: Arc<ToolCall>,
    },
    /// A running tool reported progress.
    ToolExecutionUpdate {
        /// The call.
        call: Arc<ToolCall>,
        /// What the tool has to show so far.
        content: Vec<Content>,
        /// Its data for the application.
        details: Value,
    },
    /// A call has its answer.
    ToolExecutionEnd {
        /// The call.
        call: Arc<ToolCall>,
        /// The message that will enter the transcript.
        result: Arc<ToolResultMessage>,
        /// Whether the result asks to end the run.
        terminate: bool,
    },
    /// In place of its end: a call waits, and the run is about to end as paused. It starts again when
    /// the run goes on. In JSON it is a `tool_execution_end` with `"paused": true`.
    ToolExecutionPause {
        /// The call.
        call: Arc<ToolCall>,
        /// What it waits for. `None` if that is an earlier call.
        approval: Option<Arc<Approval>>,
    },
    /// The history was refused or would not fit, so the next request has it changed. The change is
    /// kept if the server accepts that request, and the store keeps the original.
    Recovery {
        /// What was done.
        step: RecoveryStep,
        /// How many messages it changed or left out.
        messages: usize,
    },
    /// What a hook has [emitted](crate::Context::emit), such as a `compaction_start`. It comes
    /// between any two other events, and serialises as it is.
    Custom(Arc<Value>),
    /// The turn is over. The queues are read after this event.
    TurnEnd {
        /// The turn's last reply.
        message: Arc<AssistantMessage>,
        /// One per call, in call order.
        tool_results: Vec<Arc<ToolResultMessage>>,
    },
    /// The run is over. Await the run for its outcome or its error.
    AgentEnd {
        /// All that the run added to the transcript, its prompt included.
        messages: Vec<Message>,
        /// Why it ended. Not part of the JSON.
        reason: EndReason,
        /// What awaiting the run fails with.
        error: Option<crate::Error>,
    },
}

impl Event {
    /// The new text, if this event adds to the reply's text.
    pub fn text_delta(&self) -> Option<&str> {
        match self {
            Self::MessageUpdate { update: Update::TextDelta { delta, .. }, .. } => Some(delta),
            _ => None,
        }
    }
}

/// A change to one block of the reply. Blocks may overlap.
///
/// `index` is the block's place in [`AssistantMessage::content`].
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the fields mean the same in every variant")]
pub enum Update {
    /// A text block began.
    TextStart { index: usize },
    /// More text.
    TextDelta { index: usize, delta: String },
    /// The block's whole text.
    TextEnd { index: usize, content: String },
    /// A thinking block began.
    ThinkingStart { index: usize },
    /// More reasoning.
    ThinkingDelta { index: usize, delta: String },
    /// The block's whole reasoning.
    ThinkingEnd { index: usize, content: String },
    /// A call began. A few servers send the name later, and it is empty here.
    ToolCallStart { index: usize, id: String, name: String },
    /// More of the arguments' JSON text.
    ToolCallDelta { index: usize, delta: String },
    /// The whole call.
    ToolCallEnd { index: usize, call: Arc<ToolCall> },
}

/// A change to the history that lets a conversation go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RecoveryStep {
    /// Thinking and signatures were removed from earlier replies.
    Reasoning,
    /// Notes were put in place of images.
    Images,
    /// Long results were cut. The model can page through them.
    Results,
    /// The oldest turns were left out, but not the user's latest prompt.
    OldestTurns,
}

/// Why a run ended. With the last four, awaiting it gives an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EndReason {
    /// The model answered and nothing was queued.
    Completed,
    /// A hook ended the run, or every result of the last batch asked to.
    Stopped,
    /// A hook consumed the prompt, so the model was not asked.
    Consumed,
    /// Calls wait for [approvals](crate::Session::approvals).
    Paused,
    /// The output limit cut the last answer.
    Truncated,
    /// There was more to do after the last permitted turn.
    TurnLimit,
    /// The run was aborted.
    Aborted,
    /// The run was refused, or a request, a hook or the store failed.
    Failed,
}
