//! A model's reply.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Block, ToolCall, Usage, now_ms};

/// One reply of a model, complete or not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AssistantMessage {
    /// Text, thinking and calls, in the order that they began.
    pub content: Vec<Block>,
    /// The wire format, such as `anthropic-messages`.
    pub api: Arc<str>,
    /// Who serves the model.
    pub provider: Arc<str>,
    /// The model that was asked.
    pub model: Arc<str>,
    /// What the reply used.
    #[serde(default)]
    pub usage: Usage,
    /// Why it ended.
    pub stop_reason: StopReason,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_message: Option<String>,
    /// The server's id for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub response_id: Option<String>,
    /// `Some(false)` if the server paused the turn and wants it sent back to go on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_turn: Option<bool>,
    /// Milliseconds from the request to the reply's end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    /// Set if it failed and another attempt follows. Not part of the JSON.
    #[serde(skip)]
    pub retry: Option<RetryNotice>,
    /// Unix milliseconds.
    #[serde(default)]
    pub timestamp: u64,
}

impl AssistantMessage {
    /// A reply from no particular model, for a history written in code.
    pub fn new(content: impl IntoIterator<Item = Block>, stop_reason: StopReason) -> Self {
        Self {
            content: content.into_iter().collect(),
            api: Arc::default(),
            provider: Arc::default(),
            model: Arc::default(),
            usage: Usage::default(),
            stop_reason,
            error_message: None,
            response_id: None,
            end_turn: None,
            duration_ms: None,
            retry: None,
            timestamp: now_ms(),
        }
    }

    /// The text blocks, joined.
    pub fn text(&self) -> String {
        self.content.iter().filter_map(Block::as_text).collect()
    }

    /// The calls, in order.
    pub fn tool_calls(&self) -> impl Iterator<Item = &Arc<ToolCall>> {
        self.content.iter().filter_map(Block::as_tool_call)
    }

    /// Whether the reply never finished. Its calls do not run, and it is left out of requests.
    pub fn failed(&self) -> bool {
        !matches!(self.stop_reason, StopReason::Stop | StopReason::Length | StopReason::ToolUse)
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.end_turn == Some(false)
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum StopReason {
    /// The model had said all.
    Stop,
    /// The output limit cut it.
    Length,
    /// The model waits for tool results.
    ToolUse,
    /// The request or the stream failed.
    Error,
    /// The run was aborted or dropped.
    Aborted,
    /// It has not ended yet.
    #[serde(other)]
    Pending,
}

/// Announces another attempt after a failed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryNotice {
    /// Which retry comes next, from 1.
    pub attempt: u32,
    /// How many retries are allowed.
    pub max_attempts: u32,
    /// The wait before it.
    pub delay: Duration,
}
