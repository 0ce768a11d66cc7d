//! Where a tool works, for tools that work on files.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// The folders of a tool, as real paths. A subagent gets those of its parent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folders {
    /// Where relative paths start.
    pub cwd: PathBuf,
    /// Roots that may be read and written.
    pub writable: Vec<PathBuf>,
    /// Roots that may be read.
    pub readable: Vec<PathBuf>,
}

impl Folders {
    /// The same roots, with another working folder inside them.
    pub fn enter(self, folder: impl AsRef<Path>) -> Result<Self, Error> {
        let refusal = || Error::config(format!("cannot work in {}", folder.as_ref().display()));
        let cwd = self.cwd.join(&folder).canonicalize();
        let cwd = cwd.map_err(|cause| refusal().with_cause(cause))?;
        if !self.writable.iter().chain(&self.readable).any(|root| cwd.starts_with(root)) {
            return Err(refusal().with_cause("it is outside the workspace"));
        }
        if !cwd.is_dir() {
            return Err(refusal().with_cause("it is not a folder"));
        }
        Ok(Self { cwd, ..self })
    }
}
