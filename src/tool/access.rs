//! What a call says about the company that it can keep.

use serde::{Deserialize, Serialize};

/// How a tool's calls share a batch with other calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExecutionMode {
    /// Overlaps the other calls, as far as its [`Access`] and the concurrency limit allow.
    #[default]
    Parallel,
    /// Makes its whole batch run one call at a time.
    Sequential,
    /// Waits for the calls before it, and the calls after it wait for it. Those on each side still
    /// overlap.
    Exclusive,
}

/// The keys that one call reads and writes.
///
/// Two calls conflict if one writes a key that the other reads or writes. Calls that conflict run
/// in the order that they were given, and all others overlap.
///
/// Keys nest like paths: `src` covers `src/a.rs`, and `.` covers every key. They are compared by
/// their segments, after `.` and `..` are resolved and without looking at any file system.
///
/// ```
/// # use pi_agent::Access;
/// let copy = Access::new().reads("drafts/a.md").writes("site/a.md");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub(crate) reads: Vec<String>,
    pub(crate) writes: Vec<String>,
}

impl Access {
    /// No keys: ordered only against exclusive and sequential calls.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a key that the call reads.
    #[must_use]
    pub fn reads(mut self, key: impl Into<String>) -> Self {
        self.reads.push(key.into());
        self
    }

    /// Adds a key that the call writes.
    #[must_use]
    pub fn writes(mut self, key: impl Into<String>) -> Self {
        self.writes.push(key.into());
        self
    }
}
