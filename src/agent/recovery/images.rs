//! Puts a note in place of images that a server refuses.

use std::collections::VecDeque;
use std::ops::Range;

use super::draft::Draft;
use crate::message::{BYTES_PER_TOKEN, Content, IMAGE_TOKENS, Message};
use crate::provider::{Complaint, Model, Request};

const REFUSED: &str = "[An image was left out: the server refused the request that held it.]";
const TOO_MANY: &str = "[An image was left out: the server does not take so many.]";
/// With more new images than this, they are not tried one by one.
const MOST_SUSPECTS: usize = 4;

/// Looks for the image that a server refuses, which it does not name. Images are numbered from the
/// oldest.
#[derive(Default)]
pub(super) struct Search(Option<Suspects>);

struct Suspects {
    /// As they were before the first try.
    draft: Draft,
    messages: Vec<Message>,
    untried: VecDeque<Range<usize>>,
}

impl Search {
    /// Leaves out the next suspects in place of the last: each image that the model has not had yet,
    /// then all of those, and then every image.
    pub fn next(
        &mut self,
        draft: &mut Draft,
        messages: &[Message],
        model: &Model,
        complaint: &Complaint,
    ) -> usize {
        let suspects = self.0.get_or_insert_with(|| Suspects {
            draft: draft.clone(),
            messages: messages.into(),
            untried: suspects(messages, model, complaint),
        });
        let Some(images) = suspects.untried.pop_front() else { return 0 };
        *draft = suspects.draft.clone();
        leave_out(draft, &suspects.messages, images, REFUSED)
    }
}

fn suspects(messages: &[Message], model: &Model, complaint: &Complaint) -> VecDeque<Range<usize>> {
    let was_accepted =
        |it: &Message| it.as_assistant().is_some_and(|it| !it.failed() && model.wrote(it));
    let accepted = count(&messages[..messages.iter().rposition(was_accepted).unwrap_or(0)]);
    let all = count(messages);
    let new = accepted..all;
    let mut suspects = VecDeque::new();
    if complaint.says_text_only() {
        suspects.push_back(0..all);
    } else if complaint.names_no_cause() {
        suspects.push_back(new);
    } else {
        if (2..=MOST_SUSPECTS).contains(&new.len()) {
            suspects.extend(new.clone().map(|image| image..image + 1));
        }
        suspects.push_back(new);
        if accepted > 0 {
            suspects.push_back(0..all);
        }
    }
    suspects.retain(|images| !images.is_empty());
    suspects
}

/// Keeps only the newest images: half of the `most` that the server takes, or else half of them all.
/// That leaves room for more before the next refusal.
pub(super) fn thin_out(draft: &mut Draft, messages: &[Message], most: Option<u64>) -> usize {
    let all = count(messages);
    let kept = match most {
        Some(most) if most < all as u64 => (most as usize).div_ceil(2),
        _ => all / 2,
    };
    leave_out(draft, messages, 0..all - kept, TOO_MANY)
}

/// Whether images are most of a request that is too large, in bytes or else in tokens.
pub(super) fn are_the_bulk(request: &Request, in_bytes: bool) -> bool {
    let count = count(request.messages());
    let image_tokens = (count * IMAGE_TOKENS) as u64;
    let text_tokens = request.estimated_tokens().saturating_sub(image_tokens);
    let data = request.messages().iter().flat_map(images).map(Content::size).sum::<usize>();
    if in_bytes {
        (data / BYTES_PER_TOKEN) as u64 > text_tokens
    } else {
        image_tokens > text_tokens
    }
}

fn leave_out(draft: &mut Draft, messages: &[Message], numbers: Range<usize>, note: &str) -> usize {
    let mut next = 0;
    let mut changed = 0;
    for message in messages {
        let first = next;
        next += images(message).count();
        if first.max(numbers.start) >= next.min(numbers.end) {
            continue;
        }
        let mut content = message.content().to_vec();
        let own = content.iter_mut().filter(|part| part.as_text().is_none());
        for (image, _) in own.zip(first..).filter(|(_, number)| numbers.contains(number)) {
            *image = Content::text(note);
        }
        draft.replace(message, message.with_content(content));
        changed += 1;
    }
    changed
}

fn images(message: &Message) -> impl Iterator<Item = &Content> {
    message.content().iter().filter(|part| part.as_text().is_none())
}

fn count(messages: &[Message]) -> usize {
    messages.iter().flat_map(images).count()
}
