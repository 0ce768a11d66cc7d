//! Cuts the results of any one reply that together take too much of the window.

use super::draft::Draft;
use super::tokens;
use crate::agent::overlong::{Cutter, NOTE_BYTES};
use crate::message::{BYTES_PER_TOKEN, Message};

/// Every result keeps this much, so that the model can tell what it was.
const LEAST_KEPT: usize = 120;

/// A reply's results may take a quarter of `room`. The newest, which the model has not seen, may
/// also take what the rest of the history leaves of three quarters.
pub(super) fn cut(draft: &mut Draft, messages: &[Message], room: u64, cutter: &Cutter) -> usize {
    let is_result = |message: &Message| message.as_tool_result().is_some();
    let batches = messages.chunk_by(|a, b| is_result(a) && is_result(b));
    let mut batches: Vec<_> = batches.filter(|batch| is_result(&batch[0])).collect();
    let Some(newest) = batches.pop() else { return 0 };

    let share = room / 4;
    let excess: u64 = batches.iter().map(|batch| tokens(batch).saturating_sub(share)).sum();
    let rest = tokens(messages) - tokens(newest) - excess;
    let older: usize = batches.iter().map(|batch| cut_batch(draft, batch, share, cutter)).sum();
    older + cut_batch(draft, newest, share.max((room - share).saturating_sub(rest)), cutter)
}

fn cut_batch(draft: &mut Draft, batch: &[Message], share: u64, cutter: &Cutter) -> usize {
    let results = || batch.iter().filter_map(|message| Some((message, message.as_tool_result()?)));
    let bytes = usize::try_from(share).unwrap_or(usize::MAX).saturating_mul(BYTES_PER_TOKEN);
    let longest =
        longest_allowed(results().map(|(_, result)| result.text_bytes()).collect(), bytes);
    let keep = longest.saturating_sub(NOTE_BYTES).max(LEAST_KEPT);
    let mut changed = 0;
    // A cut must save clearly more than its note adds.
    for (message, result) in
        results().filter(|(_, it)| it.text_bytes() > keep.saturating_add(2 * NOTE_BYTES))
    {
        draft.replace(message, cutter.cut(result, keep).into());
        changed += 1;
    }
    changed
}

/// The length to cut the longest to so that all fit in `bytes`. Short results stay whole.
fn longest_allowed(mut lengths: Vec<usize>, mut bytes: usize) -> usize {
    lengths.sort_unstable();
    for (done, &length) in lengths.iter().enumerate() {
        let even_share = bytes / (lengths.len() - done);
        if length > even_share {
            return even_share;
        }
        bytes -= length;
    }
    usize::MAX
}
