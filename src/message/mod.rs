//! The transcript's messages: plain data that serialises to Pi's JSON.

mod approval;
mod assistant;
mod content;
mod foreign;
mod read;
mod usage;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use approval::{Approval, Verdict};
pub use assistant::{AssistantMessage, RetryNotice, StopReason};
pub(crate) use content::text_of;
pub use content::{Block, Content, Target, ToolCall};
pub(crate) use foreign::summary;
pub use usage::{Cost, Usage};

/// One entry of a transcript. Immutable and shared, so a clone costs a reference count.
///
/// A string converts into a user message.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "role", rename_all = "camelCase")]
pub enum Message {
    /// From the user.
    User(Arc<UserMessage>),
    /// From the model.
    Assistant(Arc<AssistantMessage>),
    /// The answer to one tool call.
    ToolResult(Arc<ToolResultMessage>),
    /// Of a kind that the application defines.
    Custom(Arc<CustomMessage>),
    /// JSON with another role, which is kept whole. A model is shown Pi's `compactionSummary`,
    /// `branchSummary` and `bashExecution` as their [`text`](Self::text), and no other.
    #[serde(untagged)]
    Other(Arc<Value>),
}

impl Message {
    /// A user's text.
    pub fn user(text: impl Into<String>) -> Self {
        UserMessage::new([Content::text(text)]).into()
    }

    /// The message's text, without images, thinking or calls.
    pub fn text(&self) -> String {
        match self {
            Self::User(message) => message.text(),
            Self::Assistant(message) => message.text(),
            Self::ToolResult(message) => message.text(),
            Self::Custom(message) => text_of(&message.content),
            Self::Other(json) => foreign::text(json),
        }
    }

    /// The reply, if this is one.
    pub fn as_assistant(&self) -> Option<&Arc<AssistantMessage>> {
        match self {
            Self::Assistant(message) => Some(message),
            _ => None,
        }
    }

    /// The result, if this is one.
    pub fn as_tool_result(&self) -> Option<&Arc<ToolResultMessage>> {
        match self {
            Self::ToolResult(message) => Some(message),
            _ => None,
        }
    }

    /// What a reply used, or what a tool or other work reported having used.
    pub fn usage(&self) -> Usage {
        match self {
            Self::Assistant(message) => message.usage,
            Self::ToolResult(message) => message.usage.as_deref().copied().unwrap_or_default(),
            Self::Custom(message) => message.usage.as_deref().copied().unwrap_or_default(),
            _ => Usage::default(),
        }
    }

    /// About how many tokens it adds to a request: one for every four bytes, and 1,200 for an image.
    pub fn estimated_tokens(&self) -> u64 {
        let content =
            |parts: &[Content]| parts.iter().map(|it| it.as_text().map_or(4800, str::len)).sum();
        let block = |block: &Block| match block {
            Block::Text { text, .. } | Block::Thinking { text, .. } => text.len(),
            Block::ToolCall(call) => call.name.len() + call.arguments.to_string().len(),
        };
        let bytes: usize = match self {
            Self::User(message) => content(&message.content),
            Self::Assistant(reply) if reply.failed() => 0,
            Self::Assistant(reply) => reply.content.iter().map(block).sum(),
            Self::ToolResult(result) => content(&result.content) + result.tool_name.len(),
            Self::Custom(message) => content(&message.content),
            Self::Other(json) => foreign::text(json).len(),
        };
        bytes.div_ceil(4) as u64
    }

    /// Tells one shared message from another for as long as both are alive.
    pub(crate) fn identity(&self) -> usize {
        match self {
            Self::User(message) => Arc::as_ptr(message).addr(),
            Self::Assistant(message) => Arc::as_ptr(message).addr(),
            Self::ToolResult(message) => Arc::as_ptr(message).addr(),
            Self::Custom(message) => Arc::as_ptr(message).addr(),
            Self::Other(message) => Arc::as_ptr(message).addr(),
        }
    }
}

/// What a user said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UserMessage {
    /// Texts and images.
    #[serde(deserialize_with = "read::text_or_list")]
    pub content: Vec<Content>,
    /// Unix milliseconds.
    #[serde(default)]
    pub timestamp: u64,
}

impl UserMessage {
    /// A message written now.
    pub fn new(content: impl IntoIterator<Item = Content>) -> Self {
        Self { content: content.into_iter().collect(), timestamp: now_ms() }
    }

    /// The texts, a line apart.
    pub fn text(&self) -> String {
        text_of(&self.content)
    }
}

/// The answer to one tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolResultMessage {
    /// The call that it answers.
    pub tool_call_id: String,
    /// The tool that the call named.
    pub tool_name: String,
    /// What the model is shown.
    #[serde(deserialize_with = "read::text_or_list")]
    pub content: Vec<Content>,
    /// Data for the application. The model never sees it.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub details: Value,
    /// Whether the call failed.
    #[serde(default)]
    pub is_error: bool,
    /// Tokens that the tool itself spent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Box<Usage>>,
    /// Milliseconds that the tool ran, if it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    /// Unix milliseconds.
    #[serde(default)]
    pub timestamp: u64,
}

impl ToolResultMessage {
    /// A successful answer to `call`.
    pub fn new(call: &ToolCall, content: impl IntoIterator<Item = Content>) -> Self {
        Self {
            tool_call_id: call.id.clone(),
            tool_name: call.name.clone(),
            content: content.into_iter().collect(),
            details: Value::Null,
            is_error: false,
            usage: None,
            duration_ms: None,
            timestamp: now_ms(),
        }
    }

    /// The texts, a line apart.
    pub fn text(&self) -> String {
        text_of(&self.content)
    }

    /// The answer to a call whose outcome nobody saw.
    pub(crate) fn interrupted(call: &ToolCall) -> Self {
        let text =
            "The call was interrupted and has no result. It may or may not have taken effect.";
        Self { is_error: true, ..Self::new(call, [Content::text(text)]) }
    }
}

/// A message of the application's own kind, such as a note, a status or a retrieved document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CustomMessage {
    /// The application's name for the kind.
    #[serde(rename = "customType")]
    pub kind: String,
    /// What the model is shown, as if from the user. If empty, the model sees nothing.
    #[serde(default, deserialize_with = "read::text_or_list")]
    pub content: Vec<Content>,
    /// Whether a user interface should show it.
    #[serde(default)]
    pub display: bool,
    /// Data for the application. The model never sees it.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub details: Value,
    /// Tokens spent on what it reports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Box<Usage>>,
    /// Unix milliseconds.
    #[serde(default)]
    pub timestamp: u64,
}

impl CustomMessage {
    /// A message that the model does not see.
    pub fn new(kind: impl Into<String>, details: Value) -> Self {
        let (kind, content) = (kind.into(), Vec::new());
        Self { kind, content, display: true, details, usage: None, timestamp: now_ms() }
    }

    /// Adds text for the model.
    #[must_use]
    pub fn with_text(mut self, text: impl Into<String>) -> Self {
        self.content.push(Content::text(text));
        self
    }
}

macro_rules! into_message {
    ($($from:ty => $convert:expr,)*) => {$(
        impl From<$from> for Message {
            fn from(value: $from) -> Self {
                $convert(value.into())
            }
        }
    )*};
}

into_message! {
    UserMessage => Self::User,
    AssistantMessage => Self::Assistant,
    ToolResultMessage => Self::ToolResult,
    CustomMessage => Self::Custom,
    &str => |text: String| Self::user(text),
    &String => |text: String| Self::user(text),
    String => |text: String| Self::user(text),
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, millis)
}
