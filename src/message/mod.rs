//! The transcript's messages: plain data that serialises to Pi's JSON.

mod approval;
mod assistant;
mod content;
mod foreign;
mod read;
mod size;
mod usage;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use approval::{Approval, Verdict};
pub use assistant::{AssistantMessage, RetryNotice, StopReason};
pub(crate) use content::text_of;
pub use content::{Block, Content, Target, ToolCall};
pub(crate) use foreign::summary;
pub(crate) use size::{BYTES_PER_TOKEN, IMAGE_TOKENS, json_size};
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

    /// The texts and images of a user's message, a result or a custom message.
    pub(crate) fn content(&self) -> &[Content] {
        match self {
            Self::User(message) => &message.content,
            Self::ToolResult(message) => &message.content,
            Self::Custom(message) => &message.content,
            Self::Assistant(_) | Self::Other(_) => &[],
        }
    }

    /// A copy with other [`content`](Self::content).
    pub(crate) fn with_content(&self, content: Vec<Content>) -> Self {
        let mut copy = self.clone();
        match &mut copy {
            Self::User(message) => Arc::make_mut(message).content = content,
            Self::ToolResult(message) => Arc::make_mut(message).content = content,
            Self::Custom(message) => Arc::make_mut(message).content = content,
            Self::Assistant(_) | Self::Other(_) => {}
        }
        copy
    }

    /// The text of the summary, if this message stands for the earlier part of a conversation.
    pub fn as_summary(&self) -> Option<&str> {
        match self {
            Self::Other(json) if json["role"] == "compactionSummary" => json["summary"].as_str(),
            _ => None,
        }
    }

    /// Whether the two are clones of one message, and not merely equal.
    pub fn is(&self, other: &Self) -> bool {
        self.identity() == other.identity()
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

    /// Whether it is more than the application's note to itself.
    pub(crate) fn is_spoken(&self) -> bool {
        match self {
            Self::Custom(custom) => !custom.content.is_empty(),
            Self::Other(_) => !self.text().is_empty(),
            _ => true,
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
    /// The whole text, if it was too long and `content` has only a part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncut: Option<Arc<Uncut>>,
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
            uncut: None,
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

    pub(crate) fn text_bytes(&self) -> usize {
        self.content.iter().filter_map(Content::as_text).map(str::len).sum()
    }

    /// The answer to a call whose outcome nobody saw.
    pub(crate) fn interrupted(call: &ToolCall) -> Self {
        let text =
            "The call was interrupted and has no result. It may or may not have taken effect.";
        Self { is_error: true, ..Self::new(call, [Content::text(text)]) }
    }
}

/// The whole text of a result that was too long to show the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Uncut {
    /// What the model asks for it by.
    pub id: String,
    /// The file that the model was told of, if the agent can read files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    /// The text.
    pub text: Arc<str>,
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
    /// The kind of the messages in which the loop tells a model that it gave no answer, or that it
    /// is repeating itself.
    pub const REMINDER: &str = "reminder";

    pub(crate) fn reminder(text: &str) -> Self {
        Self { display: false, ..Self::new(Self::REMINDER, Value::Null).with_text(text) }
    }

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
