//! Prompt templates: `/name arguments` in place of a longer prompt.

use std::path::{Path, PathBuf};

use super::document::Document;
use crate::BoxError;

/// A Markdown file in a `prompts` folder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Template {
    /// The file's name without `.md`.
    pub name: String,
    /// From the front matter, or else the first line.
    pub description: String,
    /// What a user interface can show for the arguments.
    pub argument_hint: Option<String>,
    /// The file.
    pub path: PathBuf,
    /// The text after the front matter.
    pub body: String,
}

impl Template {
    pub(super) fn read(path: &Path) -> Result<Self, BoxError> {
        let document = Document::read(path)?;
        let (description, argument_hint, body) =
            (document.prose("description")?, document.prose("argument-hint")?, document.body);
        if body.is_empty() {
            return Err("it has no text".into());
        }
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let name = stem.trim_end_matches(".prompt").to_owned();
        let description =
            description.unwrap_or_else(|| body.lines().next().unwrap_or_default().to_owned());
        Ok(Self { name, description, argument_hint, path: path.to_owned(), body })
    }

    /// The body with `$1`, `$@`, `$ARGUMENTS`, `${1:-default}`, `${@:-default}`, `${@:N}` and
    /// `${@:N:L}` filled in. What the arguments hold is never expanded again, and those that have no
    /// place follow the body. A backslash before a placeholder keeps it as text.
    pub fn expand(&self, typed: &str) -> String {
        let (starts, words): (Vec<_>, Vec<_>) = split(typed.trim()).into_iter().unzip();
        let mut arguments =
            Arguments { typed: typed.trim(), placed: vec![false; words.len()], words, starts };
        let (mut expanded, mut rest) = (String::new(), self.body.as_str());
        while let Some((before, after)) = rest.split_once('$') {
            let found = placeholder(after).filter(|_| !self.is_price(after));
            rest = match (found, before.strip_suffix('\\')) {
                (Some((place, rest)), None) => {
                    expanded.extend([before, &arguments.take(&place)]);
                    rest
                }
                (found, unescaped) => {
                    expanded.extend([found.and(unescaped).unwrap_or(before), "$"]);
                    after
                }
            };
        }
        let unplaced = arguments.unplaced();
        expanded.extend([rest, if unplaced.is_empty() { "" } else { "\n\n" }, &unplaced]);
        expanded
    }

    /// Whether the text after a `$` is such as `50` or `1.99`, or a `5` in a body without a `$4`.
    fn is_price(&self, after: &str) -> bool {
        let digits = after.bytes().take_while(u8::is_ascii_digit).count();
        let Ok(number) = after[..digits].parse::<u64>() else { return false };
        let is_digit = |c: char| c.is_ascii_digit();
        let has_decimals =
            after[digits..].strip_prefix(['.', ',']).is_some_and(|it| it.starts_with(is_digit));
        let has_lower =
            || ["$", "${"].iter().any(|it| self.body.contains(&format!("{it}{}", number - 1)));
        has_decimals || (number > 1 && !has_lower())
    }
}

/// Which arguments go in a placeholder.
struct Place<'a> {
    /// Counted from 0.
    first: usize,
    count: usize,
    as_typed: bool,
    default: &'a str,
}

struct Arguments<'a> {
    typed: &'a str,
    words: Vec<String>,
    /// Where each word begins in `typed`.
    starts: Vec<usize>,
    placed: Vec<bool>,
}

impl Arguments<'_> {
    fn take(&mut self, place: &Place<'_>) -> String {
        let end = place.first.saturating_add(place.count).min(self.words.len());
        let range = place.first.min(end)..end;
        self.placed[range.clone()].fill(true);
        match &self.words[range] {
            [] => place.default.into(),
            [_, _, ..] if place.as_typed => self.typed.into(),
            words => words.join(" "),
        }
    }

    fn unplaced(&self) -> String {
        let first =
            self.placed.iter().position(|is_placed| !is_placed).unwrap_or(self.placed.len());
        if !self.placed[first..].contains(&true) {
            return self.starts.get(first).map_or("", |&start| &self.typed[start..]).into();
        }
        let left = self.words.iter().zip(&self.placed).filter(|(_, is_placed)| !**is_placed);
        left.map(|(word, _)| word.as_str()).collect::<Vec<_>>().join(" ")
    }
}

/// The placeholder that `text` begins with, and what follows it.
fn placeholder(text: &str) -> Option<(Place<'_>, &str)> {
    let named = |name: &str, default| match name {
        "@" | "ARGUMENTS" => {
            Some(Place { first: 0, count: usize::MAX, as_typed: name != "@", default })
        }
        number => {
            let first = number.parse::<usize>().ok()?.checked_sub(1)?;
            Some(Place { first, count: 1, as_typed: false, default })
        }
    };
    let Some(braced) = text.strip_prefix('{') else {
        let word = ["@", "ARGUMENTS"].into_iter().find(|word| text.starts_with(word)).map(str::len);
        let (name, rest) = text
            .split_at(word.unwrap_or_else(|| text.bytes().take_while(u8::is_ascii_digit).count()));
        return Some((named(name, "")?, rest));
    };
    let (inside, rest) = braced.split_at(braced.find(['}', '\n'])?);
    let place = if let Some((name, default)) = inside.split_once(":-") {
        named(name, default)?
    } else if let Some(range) = inside.strip_prefix("@:") {
        let (first, count) = range
            .split_once(':')
            .map_or((range, Ok(usize::MAX)), |(first, count)| (first, count.parse()));
        let first = first.parse::<usize>().ok()?.saturating_sub(1);
        Place { first, count: count.ok()?, as_typed: false, default: "" }
    } else {
        named(inside, "")?
    };
    Some((place, rest.strip_prefix('}')?))
}

/// Splits at white space, except inside quotes. People type prose here, so an apostrophe within a
/// word, a quote that is never closed, a backslash and a `#` are all just text. Each word comes
/// with the place where it begins.
fn split(typed: &str) -> Vec<(usize, String)> {
    let (mut text, mut words) = (typed, Vec::new());
    let mut in_word = false;
    while let Some(c) = text.chars().next() {
        let here = typed.len() - text.len();
        text = &text[c.len_utf8()..];
        if c.is_whitespace() {
            in_word = false;
            continue;
        }
        let (start, mut word) =
            if in_word { words.pop() } else { None }.unwrap_or((here, String::new()));
        let opens = c == '"' || c == '“' || (c == '\'' && !word.ends_with(char::is_alphanumeric));
        match opens.then(|| text.split_once(if c == '“' { '”' } else { c })).flatten() {
            Some((quoted, rest)) => {
                word += quoted;
                text = rest;
            }
            None => word.push(c),
        }
        words.push((start, word));
        in_word = true;
    }
    words
}
