//! The parts that messages are made of.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a user or a tool shows the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Content {
    /// Plain text.
    Text {
        /// The text.
        text: String,
    },
    /// A picture.
    Image {
        /// The file's bytes in base64.
        data: String,
        /// Such as `image/png`.
        mime_type: String,
    },
}

impl Content {
    /// Plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    /// A picture, from its bytes in base64.
    pub fn image(base64: impl Into<String>, mime_type: impl Into<String>) -> Self {
        Self::Image { data: base64.into(), mime_type: mime_type.into() }
    }

    /// The text, unless this is an image.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text { text } => Some(text),
            Self::Image { .. } => None,
        }
    }

    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Text { text: bytes } | Self::Image { data: bytes, .. } => bytes.len(),
        }
    }
}

/// The texts of `content`, a line apart.
pub(crate) fn text_of(content: &[Content]) -> String {
    content.iter().filter_map(Content::as_text).collect::<Vec<_>>().join("\n")
}

/// One part of a model's reply. Signatures are opaque, and go back only to the model that made them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[non_exhaustive]
pub enum Block {
    /// Text for the user.
    Text {
        /// The text.
        text: String,
        /// The provider's data about this text.
        #[serde(rename = "textSignature", default, skip_serializing_if = "Option::is_none")]
        signature: Option<String>,
    },
    /// The model's reasoning.
    Thinking {
        /// The readable part, which may be empty.
        #[serde(rename = "thinking")]
        text: String,
        /// The provider's proof or encrypted form of the reasoning.
        #[serde(rename = "thinkingSignature", default, skip_serializing_if = "Option::is_none")]
        signature: Option<String>,
        /// Whether the provider withheld the text.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        redacted: bool,
    },
    /// A request to run a tool.
    ToolCall(Arc<ToolCall>),
    /// A call or a result of a tool that the vendor runs. It goes back only to the model that made it.
    Hosted {
        /// The block in the vendor's own JSON.
        data: Arc<Value>,
    },
}

impl Block {
    /// Unsigned text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), signature: None }
    }

    /// The text, if this is a text block.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text { text, .. } => Some(text),
            _ => None,
        }
    }

    /// The call, if this is one.
    pub fn as_tool_call(&self) -> Option<&Arc<ToolCall>> {
        match self {
            Self::ToolCall(call) => Some(call),
            _ => None,
        }
    }
}

impl From<ToolCall> for Block {
    fn from(call: ToolCall) -> Self {
        Self::ToolCall(Arc::new(call))
    }
}

/// A tool call as the model wrote it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolCall {
    /// Unique within its reply.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object, before validation and coercion. Empty if the model wrote no valid object.
    pub arguments: Value,
    /// Why the model's arguments could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments_error: Option<String>,
    /// The provider's data about this call.
    #[serde(rename = "thoughtSignature", default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// For hooks: where a gateway such as `mcp` sends it. Not part of the JSON.
    #[serde(skip)]
    pub target: Option<Box<Target>>,
    /// Whether parsing changed how a number was written, so that it must not be coerced to text.
    #[serde(skip)]
    pub(crate) respelt: bool,
}

/// A tool behind a gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// Who has it.
    pub server: String,
    /// Its name there.
    pub tool: String,
}

impl ToolCall {
    /// An unsigned call.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: Value) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments,
            arguments_error: None,
            signature: None,
            target: None,
            respelt: false,
        }
    }
}
