//! Applies replacements to a file's text, changing only what they ask to change.
//!
//! The model edits the text that `read` showed it, in which line ends are LF. So matching is done in
//! such a view. Whatever a replacement leaves as it was is copied from the file's own text, not from
//! the model's spelling of it.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use schemars::JsonSchema;
use serde::Deserialize;

use super::respell::Original;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Replacement {
    /// The text to replace, exactly as it stands in the file.
    pub old_text: String,
    /// What takes its place.
    pub new_text: String,
}

pub(super) fn splice(file: &str, edits: &[&Replacement]) -> Result<String, String> {
    let lf = |text: &str| text.replace("\r\n", "\n");
    let mut left: Vec<_> = edits
        .iter()
        .zip(1..)
        .map(|(it, number)| (lf(&it.old_text), lf(&it.new_text), number))
        .collect();
    let failed = |number: usize, miss: Miss| format!("the `oldText` of edit {number} {miss}");
    let mut changes = Vec::new();
    for loose in [false, true] {
        if left.is_empty() {
            break;
        }
        let view = View::of(file, loose);
        let wanted: Vec<_> = left.iter().map(|(old, ..)| view.as_seen(old)).collect();
        let starts = view.find(&wanted).map_err(|(at, miss)| failed(left[at].2, miss))?;
        for (((old, new, number), wanted), start) in
            std::mem::take(&mut left).into_iter().zip(wanted).zip(starts)
        {
            match start.map(|start| view.change(start, &wanted, &old, &new)) {
                Some((range, text)) => changes.push((range, text, number)),
                None if loose => return Err(failed(number, Miss::Absent)),
                None => left.push((trim_line_ends(&old), new, number)),
            }
        }
    }
    changes.sort_by_key(|(range, ..)| range.start);
    let (mut spliced, mut copied, mut previous) = (String::with_capacity(file.len()), 0, 0);
    for (range, text, number) in changes {
        let between = file
            .get(copied..range.start)
            .ok_or_else(|| format!("edits {previous} and {number} overlap; join them"))?;
        spliced.extend([between, &text]);
        (copied, previous) = (range.end, number);
    }
    spliced.push_str(&file[copied..]);
    Ok(spliced)
}

#[derive(Debug, thiserror::Error)]
enum Miss {
    #[error("is empty")]
    Empty,
    #[error("is not in the file; read the file again, and copy the text exactly")]
    Absent,
    #[error("occurs more than once, first on lines {0} and {1}; include more of its surroundings")]
    Ambiguous(usize, usize),
}

struct View<'a> {
    file: &'a str,
    text: String,
    /// Offsets in the text and in the file, wherever the distance between the two changes.
    anchors: Vec<(usize, usize)>,
    /// Whether spaces at line ends are gone, and typographic characters are plain.
    loose: bool,
}

impl<'a> View<'a> {
    fn of(file: &'a str, loose: bool) -> Self {
        let mut at = 0;
        let mut view =
            Self { file, text: String::with_capacity(file.len()), anchors: vec![(0, 0)], loose };
        let mut push = |text: &str, length_in_file: usize| {
            view.text.push_str(text);
            at += length_in_file;
            if text.len() != length_in_file {
                view.anchors.push((view.text.len(), at));
            }
        };
        for whole in file.split_inclusive('\n') {
            let (line, ends) = split_line(whole, loose);
            if loose && !line.is_ascii() {
                line.chars().for_each(|c| push(plain(c).encode_utf8(&mut [0; 4]), c.len_utf8()));
            } else {
                push(line, line.len());
            }
            push(if ends { "\n" } else { "" }, whole.len() - line.len());
        }
        view
    }

    fn in_file(&self, offset: usize) -> usize {
        let (in_text, in_file) =
            self.anchors[self.anchors.partition_point(|anchor| anchor.0 <= offset) - 1];
        in_file + offset - in_text
    }

    fn as_seen(&self, old: &str) -> String {
        old.chars().map(|c| if self.loose { plain(c) } else { c }).collect()
    }

    /// Where each text is, in one pass however many there are. An error comes with its text's index.
    fn find(&self, wanted: &[String]) -> Result<Vec<Option<usize>>, (usize, Miss)> {
        if let Some(at) = wanted.iter().position(String::is_empty) {
            return Err((at, Miss::Empty));
        }
        // The default, a DFA, would take a kilobyte for each byte of a long text.
        let finder =
            AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(wanted);
        let mut starts = vec![None; wanted.len()];
        for found in finder.map_err(|_| (0, Miss::Absent))?.find_overlapping_iter(&self.text) {
            let at = found.pattern().as_usize();
            if let Some(first) = starts[at].replace(found.start()) {
                let line = |offset: usize| self.text[..offset].matches('\n').count() + 1;
                return Err((at, Miss::Ambiguous(line(first), line(found.start()))));
            }
        }
        Ok(starts)
    }

    /// The part of the file that `old`, seen as `wanted`, stands for, and what replaces it.
    fn change(&self, start: usize, wanted: &str, old: &str, new: &str) -> (Range<usize>, String) {
        let range = self.in_file(start)..self.in_file(start + wanted.len());
        let line_end = self.line_end_near(range.start);
        let spell = |text: &str| text.replace('\n', line_end);
        if !self.loose && self.file[range.clone()] == spell(old) {
            return (range, spell(new));
        }

        let offsets = wanted.char_indices().map(|(offset, _)| offset).chain([wanted.len()]);
        let in_file: Vec<_> = offsets.map(|offset| self.in_file(start + offset)).collect();
        let original =
            Original { file: self.file, text: old, in_file, line_end, loose: self.loose };
        (range, original.respell(new))
    }

    /// How the line at this place in the file ends, or else the one before.
    fn line_end_near(&self, offset: usize) -> &'static str {
        let next = self.file[offset..].find('\n').map(|found| offset + found);
        let end = next.or_else(|| self.file.rfind('\n'));
        if end.is_some_and(|end| self.file[..end].ends_with('\r')) { "\r\n" } else { "\n" }
    }
}

/// A line without its ending, and whether it had one.
fn split_line(whole: &str, trim: bool) -> (&str, bool) {
    let Some(line) = whole.strip_suffix('\n') else { return (whole, false) };
    (if trim { line.trim_end() } else { line.strip_suffix('\r').unwrap_or(line) }, true)
}

fn trim_line_ends(text: &str) -> String {
    let lines = text.split_inclusive('\n').map(|whole| split_line(whole, true));
    lines.flat_map(|(line, ends)| [line, if ends { "\n" } else { "" }]).collect()
}

pub(super) fn plain(c: char) -> char {
    match c {
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}' => ' ',
        other => other,
    }
}
