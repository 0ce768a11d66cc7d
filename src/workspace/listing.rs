//! Output that keeps its head, within the limits.

use super::{MAX_BYTES, MAX_LINES};

#[derive(Default)]
pub(super) struct Listing {
    text: String,
    lines: usize,
    full: bool,
}

impl Listing {
    /// Adds a line, and says whether it fitted. After one that did not, none does.
    pub fn push(&mut self, line: &str) -> bool {
        self.full |= self.lines == MAX_LINES || self.text.len() + line.len() >= MAX_BYTES;
        if !self.full {
            self.text.extend([line, "\n"]);
            self.lines += 1;
        }
        !self.full
    }

    /// `cut_at` is the call's own limit, if that left something out.
    pub fn finish(mut self, if_empty: &str, cut_at: Option<usize>) -> String {
        match cut_at {
            _ if self.full || cut_at == Some(MAX_LINES) => {
                self.text +=
                    &format!("\n[Cut at {MAX_LINES} lines or {MAX_BYTES} bytes. Ask for less.]")
            }
            Some(limit) => {
                self.text +=
                    &format!("\n[Stopped at the limit of {limit}. Raise `limit`, or ask for less.]")
            }
            None if self.lines == 0 => self.text += if_empty,
            None => drop(self.text.pop()),
        }
        self.text
    }
}

impl<S: AsRef<str>> FromIterator<S> for Listing {
    fn from_iter<I: IntoIterator<Item = S>>(lines: I) -> Self {
        let mut listing = Self::default();
        lines.into_iter().all(|line| listing.push(line.as_ref()));
        listing
    }
}
