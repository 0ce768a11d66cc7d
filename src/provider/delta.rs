//! What a provider's stream says.

use super::Model;
use crate::error::Error;
use crate::message::{RetryNotice, Usage};

/// One step of a reply.
///
/// `block` is any number that the provider chooses. Its first use opens a block, and blocks keep
/// the order in which they were opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Delta {
    /// The server has accepted the request, and this model answers. Optional.
    Start(Model),
    /// The server's id for the reply.
    ResponseId(String),
    /// More text.
    Text { block: usize, text: String },
    /// More reasoning.
    Thinking { block: usize, text: String },
    /// Reasoning that the provider shows only in encrypted form.
    RedactedThinking { block: usize, data: String },
    /// A whole block of a tool that the vendor runs, in the vendor's own JSON.
    Hosted { block: usize, json: String },
    /// Opens a call, or names one that was opened without a name. An empty or repeated id is
    /// replaced.
    ToolCall { block: usize, id: String, name: String },
    /// More of an open call's JSON text.
    Arguments { block: usize, json: String },
    /// An open block's whole text or arguments, which replace what was streamed.
    Whole { block: usize, text: String },
    /// Sets a block's signature. A new block is thinking without text.
    Signature { block: usize, signature: String },
    /// The block is complete. Optional: the reply's end closes every block.
    BlockEnd { block: usize },
    /// The totals so far, which replace any earlier ones.
    Usage(Usage),
    /// The reply is complete.
    End(Finish),
    /// This attempt failed with `error`, and a fresh reply follows on the same stream.
    Restart { error: Error, notice: RetryNotice },
}

impl Delta {
    /// Text in block 0, which is all that a plain answer needs before its end.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { block: 0, text: text.into() }
    }

    /// The bytes that it adds to a reply.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Text { text, .. }
            | Self::Thinking { text, .. }
            | Self::RedactedThinking { data: text, .. }
            | Self::Hosted { json: text, .. }
            | Self::Arguments { json: text, .. }
            | Self::Signature { signature: text, .. } => text.len(),
            Self::ToolCall { id, name, .. } => id.len() + name.len(),
            _ => 0,
        }
    }
}

/// How a reply came to a proper end. Its calls run in every case but `Length`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model had said all.
    Stop,
    /// The model waits for tool results.
    ToolUse,
    /// The output limit cut it.
    Length,
    /// The server wants the reply sent back, to go on with it.
    Pause,
}
