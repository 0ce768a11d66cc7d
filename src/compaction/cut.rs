//! Where the kept part of a transcript begins.

use crate::Message;

/// A place to cut a transcript.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    /// The first message to keep.
    pub at: usize,
    /// About how many tokens a summary would replace.
    pub replaced: u64,
}

/// The cut that keeps about `keep` tokens beside the `prompt`. `None` if nothing new would go.
pub(super) fn find(messages: &[Message], prompt: &[Message], keep: u64) -> Option<Cut> {
    let replaceable = |message: &Message| {
        let stays = message.as_summary().is_some() || prompt.iter().any(|it| it.is(message));
        if stays { 0 } else { message.estimated_tokens() }
    };
    let first = messages.iter().position(|message| replaceable(message) > 0)? + 1;
    let keep = keep.min(messages.iter().map(Message::estimated_tokens).sum::<u64>() / 2);
    let mut cut = None;
    let mut tokens = 0;
    let mut awaits_call = false;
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
    let at = cut?;
    Some(Cut { at, replaced: messages[..at].iter().map(replaceable).sum() })
}
