//! Kinds of subagent, which a task can name.

use std::path::Path;

use super::document::Document;
use crate::{BoxError, Error, Thinking};

/// A kind of subagent: its instructions, and what it works with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Definition {
    /// What a task calls it.
    pub name: String,
    /// When to use it.
    pub description: String,
    /// Added to the parent's system prompt.
    pub instructions: String,
    /// It gets those of these tools that its parent has. Case does not matter.
    pub tools: Option<Vec<String>>,
    /// Its model, if that is not its parent's.
    pub model: Option<String>,
    /// Its thinking level, if that is not its parent's.
    pub thinking: Option<Thinking>,
}

impl Definition {
    /// A subagent that differs from its parent in nothing yet.
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        let (instructions, tools, model, thinking) = Default::default();
        let (name, description) = (name.into(), description.into());
        Self { name, description, instructions, tools, model, thinking }
    }

    /// Reads a Markdown file. The front matter has the fields, and the body the instructions.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::read(path)
            .map_err(|cause| Error::config(path.display().to_string()).with_cause(cause))
    }

    /// Sets [`instructions`](Self::instructions).
    #[must_use]
    pub fn with_instructions(self, instructions: impl Into<String>) -> Self {
        Self { instructions: instructions.into(), ..self }
    }

    /// Sets [`tools`](Self::tools).
    #[must_use]
    pub fn with_tools<const N: usize>(self, tools: [&str; N]) -> Self {
        Self { tools: Some(tools.map(Into::into).into()), ..self }
    }

    /// Sets [`model`](Self::model).
    #[must_use]
    pub fn with_model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    pub(super) fn read(path: &Path) -> Result<Self, BoxError> {
        let document = Document::read(path)?;
        let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let thinking = document.word("thinking")?.map(|level| level.to_lowercase().parse());
        Ok(Self {
            name: document.word("name")?.unwrap_or_else(stem),
            description: document.description()?,
            tools: document.names("tools"),
            model: document.word("model")?.filter(|model| model != "inherit"),
            thinking: thinking.transpose()?,
            instructions: document.body,
        })
    }
}
