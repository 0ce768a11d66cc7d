//! Results that are too long to show. Each is cut, keeps its whole text, and says how to read the
//! rest: in a file if the agent has the workspace's `read`, and otherwise with a tool of ours.

mod files;
mod pager;

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::Session;
use super::builder::Config;
use crate::message::{Content, Message, ToolResultMessage, Uncut};
use files::SavedFiles;
pub(super) use pager::PAGER;

/// About how long the note in a cut result is.
pub(super) const NOTE_BYTES: usize = 280;
const KEPT_PAST_A_SUMMARY: usize = 8;

/// Cuts the results of one session.
#[derive(Clone)]
pub(super) struct Cutter {
    files: Option<Arc<SavedFiles>>,
}

impl Cutter {
    pub fn new(session: &Session, config: &Config) -> Self {
        Self { files: config.reads_files().then(|| session.local()) }
    }

    /// The result with at most `keep` bytes of its text, and a note. It may write a file.
    pub fn cut(&self, result: &ToolResultMessage, keep: usize) -> ToolResultMessage {
        let text = match &result.uncut {
            Some(uncut) => uncut.text.clone(),
            None => result.text().into(),
        };
        let id = id_of(&text);
        // The pager does not need a disk.
        let file = self.files.as_ref().and_then(|files| files.save(&text).ok());

        // The end often says how things turned out.
        let head = text.floor_char_boundary(keep - keep / 8);
        let tail = text.ceil_char_boundary(text.len().saturating_sub(keep - head)).max(head);
        let how_to_read = match &file {
            Some(file) => {
                let line = memchr::memchr_iter(b'\n', &text.as_bytes()[..head]).count() + 1;
                let file = file.display();
                format!(
                    "All of it is in the file {file} for `read`, where the gap begins at offset={line}"
                )
            }
            None => format!("To see them, call `{}` with id={id}, offset={head}", pager::NAME),
        };
        let shown = format!(
            "{}\n\n[Truncated: the output has {} bytes, and {} are left out here. {how_to_read}.]\n\n{}",
            &text[..head],
            text.len(),
            tail - head,
            &text[tail..],
        );
        let images = result.content.iter().filter(|part| part.as_text().is_none()).cloned();
        ToolResultMessage {
            content: [Content::text(shown)].into_iter().chain(images).collect(),
            uncut: Some(Arc::new(Uncut { id, file, text })),
            ..result.clone()
        }
    }
}

/// The same in every run, so that recorded requests match.
fn id_of(text: &str) -> String {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    format!("r{:012x}", hasher.finish() >> 16)
}

/// The cut results that a conversation has had.
#[derive(Default)]
pub(super) struct Cuts {
    /// These outlive a summary, which paging through one may well bring about.
    newest: VecDeque<Arc<Uncut>>,
    without_file: bool,
}

impl Cuts {
    pub fn of(messages: &[Message]) -> Self {
        let mut cuts = Self::default();
        cuts.add(messages);
        cuts
    }

    pub fn add(&mut self, messages: &[Message]) {
        messages.iter().filter_map(uncut).for_each(|uncut| self.keep(uncut.clone()));
    }

    fn keep(&mut self, uncut: Arc<Uncut>) {
        self.without_file |= uncut.file.is_none();
        self.newest.retain(|kept| kept.id != uncut.id);
        self.newest.push_front(uncut);
        self.newest.truncate(KEPT_PAST_A_SUMMARY);
    }

    pub fn need_the_pager(&self, config: &Config) -> bool {
        self.without_file || (!self.newest.is_empty() && !config.reads_files())
    }
}

fn uncut(message: &Message) -> Option<&Arc<Uncut>> {
    message.as_tool_result()?.uncut.as_ref()
}

impl Session {
    /// Keeps the whole of a text that a tool has cut by itself, and gives the note that tells the model
    /// how to read it. The newest eight are kept, and only in memory.
    pub fn set_aside(&self, text: impl Into<Arc<str>>) -> String {
        let text = text.into();
        let id = id_of(&text);
        let note = format!("[To read all of it, call `{}` with id={id}, offset=0.]", pager::NAME);
        self.state().history.cuts.keep(Arc::new(Uncut { id, file: None, text }));
        note
    }

    /// The newest whole text that `matches`.
    fn find_uncut(&self, matches: impl Fn(&Uncut) -> bool) -> Option<Arc<Uncut>> {
        let history = &self.state().history;
        let in_transcript = history.messages.iter().rev().filter_map(uncut);
        history.cuts.newest.iter().chain(in_transcript).find(|it| matches(it)).cloned()
    }
}
