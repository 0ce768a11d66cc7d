//! Leaves out the oldest turns, when nothing gentler has made a request fit.

use std::collections::BTreeSet;

use super::draft::Draft;
use crate::message::{BYTES_PER_TOKEN, Message};

const NOTE: &str = "[Earlier messages no longer fit in the context window, and were left out.";
const MOST_TOOLS_NAMED: usize = 12;

/// Keeps `prompt`, any earlier summary, and the newest turns that fit in half of `room`. That leaves
/// space for many turns before the next time.
pub(super) fn leave_out(
    draft: &mut Draft,
    transcript: &[Message],
    prompt: &[Message],
    room: u64,
) -> usize {
    let size = |message: &Message| {
        let stays = message.as_summary().is_some() || prompt.iter().any(|it| it.is(message));
        if stays { 0 } else { draft.current(message).estimated_tokens() }
    };
    let already =
        draft.left_out.as_ref().and_then(|(last, _)| transcript.iter().position(|it| it.is(last)));
    let already = already.map_or(0, |last| last + 1);

    // The newest turn may take more, since the model has not seen its results.
    let mut allowed = room - room / 8;
    let mut cut = transcript.len();
    let mut kept = 0;
    for (at, message) in transcript.iter().enumerate().skip(already).rev() {
        kept += size(message);
        if kept > allowed {
            break;
        }
        if message.as_tool_result().is_none() && size(message) > 0 {
            cut = at;
            allowed = room / 2;
        }
    }
    let summary = transcript.iter().find_map(Message::as_summary).unwrap_or_default();
    let summary = summary.split(NOTE).next().unwrap_or_default();
    let most = usize::try_from(room / 4).unwrap_or(usize::MAX).saturating_mul(BYTES_PER_TOKEN);
    let shortened = &summary[..summary.floor_char_boundary(most)];

    let count =
        transcript[already.min(cut)..cut].iter().filter(|message| size(message) > 0).count();
    let is_summary_long = summary.len() - shortened.len() > NOTE.len() && draft.left_out.is_none();
    let Some(last) = cut.checked_sub(1).filter(|_| count > 0 || is_summary_long) else { return 0 };
    let text = format!("{}\n\n{}", shortened.trim_end(), note(&transcript[..cut]));
    draft.left_out = Some((transcript[last].clone(), text.trim_start().into()));
    count.max(1)
}

/// Names only the tools. Arguments and results may hold what a hook keeps from the model.
fn note(left_out: &[Message]) -> String {
    let results = left_out.iter().filter_map(Message::as_tool_result).filter(|it| !it.is_error);
    let tools: BTreeSet<_> = results.map(|result| result.tool_name.as_str()).collect();
    if tools.is_empty() {
        return format!("{NOTE}]");
    }
    let tools: Vec<_> = tools.into_iter().take(MOST_TOOLS_NAMED).collect();
    format!(
        "{NOTE} Calls of these tools ran in them, so check before you repeat one: {}.]",
        tools.join(", ")
    )
}
