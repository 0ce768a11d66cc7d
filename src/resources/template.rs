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
    /// `${@:N:L}` filled in. What the arguments hold is never expanded again. A body
    /// that has no place for them is followed by them.
    pub fn expand(&self, typed: &str) -> String {
        let mut unplaced = typed.trim();
        let (arguments, mut expanded, mut rest) = (split(typed), String::new(), self.body.as_str());
        while let Some((before, after)) = rest.split_once('$') {
            let (value, after) = placeholder(after, &arguments)
                .inspect(|_| unplaced = "")
                .unwrap_or(("$".into(), after));
            expanded.extend([before, &value]);
            rest = after;
        }
        expanded.extend([rest, if unplaced.is_empty() { "" } else { "\n\n" }, unplaced]);
        expanded
    }
}

/// The value of the placeholder that `text` begins with, and what follows it.
fn placeholder<'a>(text: &'a str, arguments: &[String]) -> Option<(String, &'a str)> {
    let named = |name: &str| match name {
        "@" | "ARGUMENTS" => Some(arguments.join(" ")),
        number => Some(
            arguments
                .get(number.parse::<usize>().ok()?.checked_sub(1)?)
                .cloned()
                .unwrap_or_default(),
        ),
    };
    let Some(braced) = text.strip_prefix('{') else {
        let word = ["@", "ARGUMENTS"].into_iter().find(|word| text.starts_with(word)).map(str::len);
        let (name, rest) = text
            .split_at(word.unwrap_or_else(|| text.bytes().take_while(u8::is_ascii_digit).count()));
        return Some((named(name)?, rest));
    };
    let (inside, rest) = braced.split_at(braced.find(['}', '\n'])?);
    let value = if let Some((name, default)) = inside.split_once(":-") {
        Some(named(name)?).filter(|value| !value.is_empty()).unwrap_or_else(|| default.to_owned())
    } else if let Some(range) = inside.strip_prefix("@:") {
        let (first, length) = range
            .split_once(':')
            .map_or((range, Ok(usize::MAX)), |(first, length)| (first, length.parse()));
        let chosen = arguments
            .iter()
            .skip(first.parse::<usize>().ok()?.saturating_sub(1))
            .take(length.ok()?);
        chosen.cloned().collect::<Vec<_>>().join(" ")
    } else {
        named(inside)?
    };
    Some((value, rest.strip_prefix('}')?))
}

/// Splits at white space, except inside quotes. People type prose here, so an apostrophe within a
/// word, a quote that is never closed, a backslash and a `#` are all just text.
fn split(mut text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut in_word = false;
    while let Some(c) = text.chars().next() {
        text = &text[c.len_utf8()..];
        if c.is_whitespace() {
            in_word = false;
            continue;
        }
        let mut word = if in_word { words.pop() } else { None }.unwrap_or_default();
        let opens = c == '"' || c == '“' || (c == '\'' && !word.ends_with(char::is_alphanumeric));
        match opens.then(|| text.split_once(if c == '“' { '”' } else { c })).flatten() {
            Some((quoted, rest)) => {
                word += quoted;
                text = rest;
            }
            None => word.push(c),
        }
        words.push(word);
        in_word = true;
    }
    words
}
