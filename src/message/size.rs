//! How large messages are, without encoding them.

use serde_json::Value;

use super::{Block, Content, Message, foreign};

pub(crate) const BYTES_PER_TOKEN: usize = 4;
pub(crate) const IMAGE_TOKENS: usize = 1200;

impl Message {
    /// About how many tokens it adds to a request: one for every four bytes, and 1,200 for an image.
    pub fn estimated_tokens(&self) -> u64 {
        let part = |part: &Content| part.as_text().map_or(IMAGE_TOKENS * BYTES_PER_TOKEN, str::len);
        let content = |parts: &[Content]| parts.iter().map(part).sum();
        let block = |block: &Block| match block {
            Block::Text { text, .. } | Block::Thinking { text, .. } => text.len(),
            Block::ToolCall(call) => call.id.len() + call.name.len() + json_size(&call.arguments),
            Block::Hosted { data } => json_size(data),
        };
        let bytes: usize = match self {
            Self::User(message) => content(&message.content),
            Self::Assistant(reply) if reply.failed() => 0,
            Self::Assistant(reply) => reply.content.iter().map(block).sum(),
            Self::ToolResult(result) => content(&result.content) + result.tool_name.len(),
            Self::Custom(message) => content(&message.content),
            Self::Other(json) => foreign::text(json).len(),
        };
        bytes.div_ceil(BYTES_PER_TOKEN) as u64
    }
}

/// Near the length of the JSON text, without reading any string.
pub(crate) fn json_size(json: &Value) -> usize {
    match json {
        Value::String(text) => text.len() + 3,
        Value::Array(items) => 2 + items.iter().map(json_size).sum::<usize>(),
        Value::Object(fields) => {
            2 + fields.iter().map(|(key, value)| key.len() + 3 + json_size(value)).sum::<usize>()
        }
        Value::Number(number) => match number.as_i64() {
            Some(whole) => whole.unsigned_abs().checked_ilog10().unwrap_or(0) as usize + 3,
            None => 24,
        },
        Value::Bool(_) | Value::Null => 6,
    }
}
