//! What a tool answers.

use std::fmt;

use serde_json::Value;

use crate::error::{BoxError, Chain};
use crate::message::{Content, Usage, text_of};

/// A tool's answer. Strings, JSON values, [`Content`] and `()` convert into it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ToolOutput {
    /// What the model is shown.
    pub content: Vec<Content>,
    /// Data for the application. The model never sees it.
    pub details: Value,
    /// Whether the call failed.
    pub is_error: bool,
    /// Asks to end the run without another request. It does if every result of the batch asks.
    pub terminate: bool,
    /// Tokens that the tool itself spent, which count towards the run's.
    pub usage: Option<Box<Usage>>,
    /// Has the text cut at this length, if that is below the agent's own limit. The whole is kept,
    /// and the model can page through it.
    pub max_bytes: Option<u32>,
}

impl ToolOutput {
    /// A successful answer.
    pub fn new(content: impl Into<Self>) -> Self {
        content.into()
    }

    /// A failure, with what the model should know about it.
    pub fn error(content: impl Into<Self>) -> Self {
        Self { is_error: true, ..content.into() }
    }

    /// Sets [`details`](Self::details).
    #[must_use]
    pub fn with_details(self, details: Value) -> Self {
        Self { details, ..self }
    }

    /// Sets [`usage`](Self::usage).
    #[must_use]
    pub fn with_usage(self, usage: Usage) -> Self {
        Self { usage: Some(Box::new(usage)), ..self }
    }

    /// Sets [`max_bytes`](Self::max_bytes).
    #[must_use]
    pub fn with_max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: u32::try_from(bytes).ok(), ..self }
    }

    /// Sets [`terminate`](Self::terminate).
    #[must_use]
    pub fn terminating(self) -> Self {
        Self { terminate: true, ..self }
    }

    /// The texts, a line apart.
    pub fn text(&self) -> String {
        text_of(&self.content)
    }
}

impl From<Vec<Content>> for ToolOutput {
    fn from(content: Vec<Content>) -> Self {
        Self { content, ..Self::default() }
    }
}

impl From<Content> for ToolOutput {
    fn from(content: Content) -> Self {
        vec![content].into()
    }
}

impl From<String> for ToolOutput {
    fn from(text: String) -> Self {
        Content::text(text).into()
    }
}

impl From<&str> for ToolOutput {
    fn from(text: &str) -> Self {
        Content::text(text).into()
    }
}

impl From<Value> for ToolOutput {
    fn from(json: Value) -> Self {
        json.to_string().into()
    }
}

impl From<()> for ToolOutput {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl From<ToolError> for ToolOutput {
    fn from(error: ToolError) -> Self {
        Self::error(error.to_string())
    }
}

/// A failed call. The model reads its text, causes included, and the run goes on.
///
/// Any error or string converts into it, so `?` works inside a tool.
#[derive(Debug)]
pub struct ToolError(BoxError);

impl ToolError {
    /// From a message or another error.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self(error.into())
    }
}

impl<E: Into<BoxError>> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Chain(&*self.0).fmt(f)
    }
}
