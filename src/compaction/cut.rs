//! Where the kept part of a transcript begins.

use crate::Message;

/// The first message to keep, so that about `keep` tokens stay. `None` if nothing new would go.
pub(super) fn find(messages: &[Message], keep: u64) -> Option<usize> {
    let is_new =
        |message: &Message| previous_summary(message).is_none() && message.estimated_tokens() > 0;
    let first = messages.iter().position(is_new)? + 1;
    let keep = keep.min(messages.iter().map(Message::estimated_tokens).sum::<u64>() / 2);
    let (mut cut, mut tokens, mut awaits_call) = (None, 0, false);
    for (at, message) in messages.iter().enumerate().skip(first).rev() {
        tokens += message.estimated_tokens();
        match message {
            Message::ToolResult(_) => awaits_call = true,
            Message::Assistant(reply) if !reply.failed() => awaits_call = false,
            _ => {}
        }
        if !awaits_call && message.estimated_tokens() > 0 {
            cut = Some(at);
        }
        if tokens >= keep && cut.is_some() {
            break;
        }
    }
    cut
}

pub(super) fn previous_summary(message: &Message) -> Option<&str> {
    match message {
        Message::Other(it) if it["role"] == "compactionSummary" => it["summary"].as_str(),
        _ => None,
    }
}
