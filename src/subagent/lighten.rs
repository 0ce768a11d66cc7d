//! A child's events without their bulk, which they repeat and which its parent does not need.

use std::sync::Arc;

use crate::message::ToolResultMessage;
use crate::{Content, Event, Message};

/// Over this, `agent_end` does not repeat the run's messages.
const MAX_REPEATED_TOKENS: u64 = 250_000;

pub(super) fn lighten(mut event: Event) -> Event {
    match &mut event {
        Event::ToolExecutionEnd { result, .. } => lighten_result(result),
        Event::MessageStart { message } | Event::MessageEnd { message } => lighten_message(message),
        Event::TurnEnd { tool_results, .. } => tool_results.iter_mut().for_each(lighten_result),
        Event::AgentEnd { messages, .. } => {
            messages.iter_mut().for_each(lighten_message);
            if messages.iter().map(Message::estimated_tokens).sum::<u64>() > MAX_REPEATED_TOKENS {
                messages.clear();
            }
        }
        _ => {}
    }
    event
}

fn lighten_message(message: &mut Message) {
    if let Message::ToolResult(result) = message {
        lighten_result(result);
    }
}

fn lighten_result(result: &mut Arc<ToolResultMessage>) {
    let is_image = |part: &Content| part.as_text().is_none();
    if result.uncut.is_some() || result.content.iter().any(is_image) {
        let result = Arc::make_mut(result);
        result.uncut = None;
        for image in result.content.iter_mut().filter(|part| is_image(part)) {
            *image = Content::text("[An image]");
        }
    }
}
