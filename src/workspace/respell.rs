//! Writes a replacement in the file's own spelling, where the model could not see that spelling.
//!
//! Only whole lines, and the words at either end of a changed line, are taken from the file. Matching
//! any finer would find likenesses that are chance.

use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// The text that an edit replaces.
pub(super) struct Original<'a> {
    pub file: &'a str,
    /// As the model wrote it.
    pub text: &'a str,
    /// Where each of its characters begins in the file, and where the last one ends.
    pub in_file: Vec<usize>,
    pub line_end: &'a str,
    /// Whether `text` has lost the spaces at its line ends.
    pub loose: bool,
}

/// A word or a single other character, and how the file spells it.
type Token<'a> = (&'a str, &'a str);

impl Original<'_> {
    pub fn respell(&self, new: &str) -> String {
        let mut characters = 0;
        let tokens = words(self.text).map(|word| {
            let start = self.in_file[characters];
            characters += word.chars().count();
            (word, &self.file[start..self.in_file[characters]])
        });
        let tokens: Vec<Token<'_>> = tokens.collect();
        let old_lines: Vec<_> = tokens.split_inclusive(|token| token.0 == "\n").collect();
        let new_lines: Vec<_> = new.split_inclusive('\n').collect();

        let key = |line: &str| match line.strip_suffix('\n') {
            Some(line) if self.loose => format!("{}\n", line.trim_end()),
            _ => line.to_owned(),
        };
        let [old_keys, new_keys] =
            [self.text, new].map(|text| text.split_inclusive('\n').map(key).collect::<Vec<_>>());
        let deadline = Instant::now() + Duration::from_secs(2);
        let mut text = String::new();
        for op in
            capture_diff_slices_deadline(Algorithm::Myers, &old_keys, &new_keys, Some(deadline))
        {
            let (tag, old, new) = op.as_tag_tuple();
            for (offset, line) in new_lines[new.clone()].iter().enumerate() {
                let counterpart =
                    if old.len() == new.len() { old_lines[old.start + offset] } else { &[] };
                match tag {
                    DiffTag::Equal => text.extend(counterpart.iter().map(|token| token.1)),
                    _ => text += &self.changed_line(line, counterpart),
                }
            }
        }
        text
    }

    fn changed_line(&self, line: &str, old: &[Token<'_>]) -> String {
        let new: Vec<_> = words(line).collect();
        let alike = |(old, new): &(&Token<'_>, &&str)| old.0 == **new;
        let start = old.iter().zip(&new).take_while(alike).count();
        let end =
            old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(alike).count();
        let middle = new[start..new.len() - end].iter();
        let middle = middle.map(|&word| if word == "\n" { self.line_end } else { word });
        let [before, after] =
            [&old[..start], &old[old.len() - end..]].map(|kept| kept.iter().map(|token| token.1));
        before.chain(middle).chain(after).collect()
    }
}

fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?.len_utf8();
        let length = text.find(|c: char| !c.is_alphanumeric()).unwrap_or(text.len());
        let word;
        (word, text) = text.split_at(length.max(first));
        Some(word)
    })
}
