//! Writes a replacement in the file's own spelling, where the model could not see that spelling.
//!
//! Only whole lines, and the words at either end of a changed line, are taken from the file. Matching
//! any finer would find likenesses that are chance.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

const UNREADABLE: char = char::REPLACEMENT_CHARACTER;

/// The text that an edit replaces.
pub(super) struct Original<'a> {
    pub file: &'a [u8],
    /// As the model wrote it.
    pub text: &'a str,
    /// Where each of its characters begins in the file, and where the last one ends.
    pub in_file: Vec<usize>,
    pub line_end: &'a str,
    /// Whether `text` has lost the spaces at its line ends.
    pub loose: bool,
}

/// A word or a single other character, and its bytes in the file.
type Token<'a> = (&'a str, &'a [u8]);

impl Original<'_> {
    /// `None` if `new` has unreadable characters whose bytes cannot be told.
    pub fn respell(&self, new: &str) -> Option<Vec<u8>> {
        let mut characters = 0;
        let tokens = words(self.text).map(|word| {
            let start = self.in_file[characters];
            characters += word.chars().count();
            (word, &self.file[start..self.in_file[characters]])
        });
        let tokens: Vec<Token<'_>> = tokens.collect();
        let old_lines: Vec<_> = tokens.split_inclusive(|token| token.0 == "\n").collect();
        let new_lines: Vec<_> = new.split_inclusive('\n').collect();
        let sources = sources(&tokens);

        let key = |line: &str| match line.strip_suffix('\n') {
            Some(line) if self.loose => format!("{}\n", line.trim_end()),
            _ => line.to_owned(),
        };
        let [old_keys, new_keys] =
            [self.text, new].map(|text| text.split_inclusive('\n').map(key).collect::<Vec<_>>());
        let deadline = Instant::now() + Duration::from_secs(2);
        let mut bytes = Vec::new();
        for op in
            capture_diff_slices_deadline(Algorithm::Myers, &old_keys, &new_keys, Some(deadline))
        {
            let (tag, old, new) = op.as_tag_tuple();
            // Of two lines that look alike but are not, the diff may have dropped either.
            let is_doubtful = |at: usize| {
                old_keys[at].contains(UNREADABLE)
                    && new_keys.contains(&old_keys[at])
                    && old_lines[at].iter().any(|token| sources.get(token.0) == Some(&None))
            };
            if tag != DiffTag::Equal && old.clone().any(is_doubtful) {
                return None;
            }
            for (offset, line) in new_lines[new.clone()].iter().enumerate() {
                let counterpart =
                    if old.len() == new.len() { old_lines[old.start + offset] } else { &[] };
                match tag {
                    DiffTag::Equal => bytes.extend(counterpart.iter().flat_map(|token| token.1)),
                    _ => bytes.extend(self.changed_line(line, counterpart, &sources)?.concat()),
                }
            }
        }
        Some(bytes)
    }

    fn changed_line<'a>(
        &'a self,
        line: &'a str,
        old: &[Token<'a>],
        sources: &Sources<'a>,
    ) -> Option<Vec<&'a [u8]>> {
        let new: Vec<_> = words(line).collect();
        let alike = |(old, new): &(&Token<'_>, &&str)| old.0 == **new;
        let start = old.iter().zip(&new).take_while(alike).count();
        let end =
            old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(alike).count();
        let removed = &old[start..old.len() - end];
        if removed.iter().any(|token| sources.get(token.0) == Some(&None) && new.contains(&token.0))
        {
            return None;
        }
        let middle = new[start..new.len() - end].iter().map(|&word| match word {
            "\n" => Some(self.line_end.as_bytes()),
            _ if !word.contains(UNREADABLE) => Some(word.as_bytes()),
            _ => sources
                .get(word)
                .copied()
                .unwrap_or_else(|| str::from_utf8(self.file).is_ok().then_some(word.as_bytes())),
        });
        let kept =
            |tokens: &[Token<'a>]| tokens.iter().map(|token| Some(token.1)).collect::<Vec<_>>();
        kept(&old[..start]).into_iter().chain(middle).chain(kept(&old[old.len() - end..])).collect()
    }
}

/// The bytes of each word with an unreadable character, or `None` if two such words look alike.
type Sources<'a> = HashMap<&'a str, Option<&'a [u8]>>;

fn sources<'a>(tokens: &[Token<'a>]) -> Sources<'a> {
    let mut sources = Sources::new();
    for &(word, bytes) in tokens.iter().filter(|token| token.0.contains(UNREADABLE)) {
        sources.entry(word).or_insert(Some(bytes)).take_if(|known| *known != bytes);
    }
    sources
}

fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?.len_utf8();
        let length =
            text.find(|c: char| !c.is_alphanumeric() && c != UNREADABLE).unwrap_or(text.len());
        let word;
        (word, text) = text.split_at(length.max(first));
        Some(word)
    })
}
