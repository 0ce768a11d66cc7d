//! Reads the usual chunk by comparing it with the last one, not by parsing it.
//!
//! A server wraps each word of a reply in the same 300 bytes. Once a chunk is known to hold nothing
//! but one piece of text, a chunk that differs from it only in that text means the same. Any other
//! chunk is parsed in full, so this changes the cost of decoding and never its result.

use std::ops::Range;

use serde::de::IgnoredAny;

use super::REASONING_FIELDS;
use super::chunk::{Change, Chunk, Fragment, Function, text};

/// Fields that servers fill with random letters, to hide the length of the text.
const PADDING_FIELDS: [&str; 2] = [r#","obfuscation":""#, r#","p":""#];
const CALL_INDEX: &str = r#""tool_calls":[{"index":"#;

/// What the one piece of text in a chunk is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Piece {
    Content,
    /// In the field of this name.
    Reasoning(&'static str),
    /// Of the call with this index.
    Arguments(i64),
}

#[derive(Default)]
pub(super) struct Shapes {
    known: Option<Shape>,
    misses: usize,
}

/// A chunk is a head and a call's index if it has those, a middle, a JSON string, and a tail.
struct Shape {
    piece: Piece,
    /// The three parts, end to end.
    parts: String,
    middle: Range<usize>,
}

impl Shapes {
    pub fn read(&mut self, data: &str) -> Option<(Piece, String)> {
        let read = self.known.as_ref()?.read(data)?;
        self.misses = 0;
        Some(read)
    }

    /// Learns from a chunk that had to be parsed, ever more rarely while that does not pay.
    pub fn learn(&mut self, data: &str, chunk: &Chunk<'_>) {
        let Some((piece, _)) = only_piece(chunk) else { return };
        self.misses += 1;
        if self.misses.is_power_of_two() {
            self.known = Shape::of(data, piece);
        }
    }
}

impl Shape {
    fn of(data: &str, piece: Piece) -> Option<Self> {
        let (head, rest, key) = match piece {
            Piece::Content => ("", data, "content"),
            Piece::Reasoning(field) => ("", data, field),
            Piece::Arguments(_) => {
                let (head, rest) = data.split_at(data.find(CALL_INDEX)? + CALL_INDEX.len());
                (head, split_digits(rest).1, "arguments")
            }
        };
        let key = ["\"", key, "\":"].concat();
        let (middle, rest) = rest.split_at(rest.find(&key)? + key.len());
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let tail = rest.get(values.byte_offset()..)?;

        // The parser confirms that the gaps are where they seem to be.
        let (index, expected) =
            if head.is_empty() { ("", piece) } else { ("7919", Piece::Arguments(7919)) };
        let probe = [head, index, middle, r#""\u0001""#, tail].concat();
        let confirmed =
            only_piece(&serde_json::from_str(&probe).ok()?) == Some((expected, "\u{1}"));
        let parts = [head, middle, unpadded(tail)].concat();
        confirmed.then_some(Self { piece, parts, middle: head.len()..head.len() + middle.len() })
    }

    fn read(&self, data: &str) -> Option<(Piece, String)> {
        let (head, rest) = self.parts.split_at(self.middle.start);
        let (middle, tail) = rest.split_at(self.middle.len());
        let (piece, rest) = match self.piece {
            Piece::Arguments(_) => {
                let (index, rest) = split_digits(data.strip_prefix(head)?);
                (Piece::Arguments(serde_json::from_str(index).ok()?), rest)
            }
            piece => (piece, data),
        };
        let literal = unpadded(rest.strip_prefix(middle)?).strip_suffix(tail)?;
        let text: String = serde_json::from_str(literal).ok()?;
        (!text.is_empty()).then_some((piece, text))
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// A chunk up to the start of its padding, if it ends with some.
fn unpadded(data: &str) -> &str {
    let cut = data
        .strip_suffix("\"}")
        .map(|rest| rest.trim_end_matches(|c: char| c.is_ascii_alphanumeric()));
    cut.filter(|cut| PADDING_FIELDS.iter().any(|field| cut.ends_with(field))).unwrap_or(data)
}

/// The chunk's text, if it has exactly one and says nothing else.
fn only_piece<'a>(chunk: &'a Chunk<'_>) -> Option<(Piece, &'a str)> {
    let Chunk { id: _, choices: Some(choice), usage: None, error: None } = chunk else {
        return None;
    };
    let Some(Change {
        content,
        refusal: None,
        reasoning_content,
        reasoning,
        reasoning_text,
        reasoning_details: None,
        tool_calls,
        function_call: None,
    }) = &choice.delta
    else {
        return None;
    };
    let arguments = match tool_calls.as_deref().unwrap_or_default() {
        [] => None,
        [
            Some(Fragment {
                index: Some(index),
                id: None,
                function: Some(Function { name: None, arguments }),
                extra_content: None,
            }),
        ] => Some((Piece::Arguments(*index), arguments.as_str()?)),
        _ => return None,
    };
    let thoughts = REASONING_FIELDS.into_iter().zip([reasoning_content, reasoning, reasoning_text]);
    let thoughts =
        thoughts.filter_map(|(field, thought)| Some((Piece::Reasoning(field), text(thought)?)));
    let mut pieces =
        thoughts.chain(content.as_str().map(|text| (Piece::Content, text))).chain(arguments);
    let ends =
        choice.usage.is_some() || choice.error.is_some() || text(&choice.finish_reason).is_some();
    pieces.next().filter(|_| pieces.next().is_none() && !ends && !content.is_other())
}
