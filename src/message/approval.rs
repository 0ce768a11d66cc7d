//! What a person is asked about a call, and answers.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A call for which a hook has answered [`Decision::Ask`](crate::Decision::Ask).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Approval {
    /// Stands for this call with these arguments, and for nothing else.
    pub id: String,
    /// The call's id.
    pub call_id: String,
    /// The tool, which for a gateway such as `mcp` is the inner one.
    pub tool: String,
    /// What it would run with.
    pub arguments: Value,
    /// What the hook said.
    pub reason: String,
}

/// The answer to an [`Approval`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The call runs.
    Approve,
    /// It runs with these arguments, which are validated and shown to the hooks.
    ApproveWith(Value),
    /// It does not, and the model is told this reason.
    Deny(String),
}
