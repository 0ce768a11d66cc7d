//! A command's output: its end in memory, and its beginning on disk if it is too long to show.

use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};

use tempfile::NamedTempFile;

use super::spill::{MAX_FILE_BYTES, Spill};
use super::{MAX_BYTES, MAX_LINES};
use crate::{ToolOutput, json};

pub(super) struct Tail<'a> {
    spill: &'a Spill,
    recent: Vec<u8>,
    total: u64,
    saved: Option<io::Result<NamedTempFile>>,
    /// Of what has been saved.
    hasher: DefaultHasher,
}

impl<'a> Tail<'a> {
    pub fn new(spill: &'a Spill) -> Self {
        Self { spill, recent: Vec::new(), total: 0, saved: None, hasher: DefaultHasher::new() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.save(bytes, self.total);
        self.total += bytes.len() as u64;
        self.recent.extend_from_slice(bytes);
        if self.recent.len() > 4 * MAX_BYTES {
            self.start_saving();
            self.recent.drain(..self.recent.len() - 2 * MAX_BYTES);
        }
    }

    /// The last lines that fit, and whether any is missing before them.
    pub fn text(&self) -> (String, bool) {
        let all = crate::text::decode(&self.recent);
        let lengths = all.split_inclusive('\n').rev().take(MAX_LINES).scan(0, |length, line| {
            *length += line.len();
            Some(*length)
        });
        let (fitting, too_long): (Vec<_>, Vec<_>) =
            lengths.partition(|&length| length <= MAX_BYTES);
        // Whole lines, unless those would leave most of the room empty.
        let length = fitting
            .last()
            .copied()
            .filter(|&length| too_long.is_empty() || length > MAX_BYTES / 2)
            .unwrap_or(MAX_BYTES);
        let start = all.ceil_char_boundary(all.len().saturating_sub(length));
        (all[start..].to_owned(), start > 0)
    }

    pub fn finish(mut self, failure: Option<String>) -> ToolOutput {
        let (text, cut) = self.text();
        let mut output = ToolOutput::default();
        let note = cut.then(|| {
            self.start_saving();
            let keep = |file| self.spill.keep(file, self.hasher.finish());
            let rest = match self.saved.take().map(|saved| saved.and_then(keep)) {
                Some(Ok(path)) => {
                    output.details = json!({ "fullOutputPath": path.to_string_lossy() });
                    let part = if self.total > MAX_FILE_BYTES {
                        format!("The first {MAX_FILE_BYTES} are")
                    } else {
                        "All of it is".into()
                    };
                    format!("{part} in {}", path.display())
                }
                Some(Err(error)) => format!("The rest could not be saved: {error}"),
                None => String::new(),
            };
            format!("[This is the end of {} bytes of output. {rest}]", self.total)
        });
        output.is_error = failure.is_some();
        let parts: Vec<_> = Some(text)
            .filter(|text| !text.is_empty())
            .into_iter()
            .chain(note)
            .chain(failure)
            .collect();
        output.content.push(crate::Content::text(if parts.is_empty() {
            "[No output.]".into()
        } else {
            parts.join("\n")
        }));
        output
    }

    fn start_saving(&mut self) {
        if self.saved.is_none() {
            self.saved = Some(self.spill.create());
            let so_far = std::mem::take(&mut self.recent);
            self.save(&so_far, 0);
            self.recent = so_far;
        }
    }

    fn save(&mut self, bytes: &[u8], offset: u64) {
        let room = MAX_FILE_BYTES.saturating_sub(offset).min(bytes.len() as u64) as usize;
        let Some(Ok(file)) = &mut self.saved else { return };
        self.hasher.write(&bytes[..room]);
        if let Err(error) = file.write_all(&bytes[..room]) {
            self.saved = Some(Err(error));
        }
    }
}
