//! Removes the signed parts of replies, which a server refuses once what came before them has changed.

use std::sync::Arc;

use super::draft::Draft;
use crate::message::{AssistantMessage, Block, Message};

/// Removes all of them, because each later one was signed on top of the one that was refused.
pub(super) fn remove(draft: &mut Draft, messages: &[Message]) -> usize {
    let mut changed = 0;
    for message in messages {
        let Some(reply) = message.as_assistant().filter(|reply| !reply.failed()) else { continue };
        let content: Vec<_> = reply.content.iter().filter_map(unsigned).collect();
        if content != reply.content {
            draft.replace(message, AssistantMessage { content, ..(**reply).clone() }.into());
            changed += 1;
        }
    }
    changed
}

fn unsigned(block: &Block) -> Option<Block> {
    match block {
        Block::Thinking { .. } | Block::Hosted { .. } => None,
        Block::Text { text, .. } => Some(Block::text(text)),
        Block::ToolCall(call) => {
            let mut call = call.clone();
            if call.signature.is_some() {
                Arc::make_mut(&mut call).signature = None;
            }
            Some(Block::ToolCall(call))
        }
    }
}
