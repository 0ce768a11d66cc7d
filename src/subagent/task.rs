//! What a child is asked to do.

use std::path::PathBuf;
use std::time::Duration;

use crate::Thinking;

/// One child's work. A string converts into it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Task {
    pub(super) text: String,
    pub(super) agent: Option<String>,
    pub(super) cwd: Option<PathBuf>,
    pub(super) tools: Option<Vec<String>>,
    pub(super) thinking: Option<Thinking>,
    pub(super) timeout: Option<Duration>,
}

impl Task {
    /// The child sees this text, and nothing of its parent's conversation.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Names its [`Definition`](super::Definition).
    pub fn agent(self, name: impl Into<String>) -> Self {
        Self { agent: Some(name.into()), ..self }
    }

    /// Sets its working folder, which must be inside the parent's roots.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(folder.into()), ..self }
    }

    /// Names its work tools, which the parent must have. `[]` means none.
    pub fn tools<const N: usize>(self, names: [&str; N]) -> Self {
        Self { tools: Some(names.map(Into::into).into()), ..self }
    }

    /// Sets its thinking level, which is otherwise the parent's.
    pub fn thinking(self, level: Thinking) -> Self {
        Self { thinking: Some(level), ..self }
    }

    /// Stops it after this long.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

impl<T: Into<String>> From<T> for Task {
    fn from(text: T) -> Self {
        Self::new(text)
    }
}
