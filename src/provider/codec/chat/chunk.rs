//! A Chat Completions chunk, parsed without building a tree.
//!
//! Rare fields are boxed, so that the usual chunk is small to move.

use serde::Deserialize;
use serde_json::Value;

use super::REASONING_FIELDS;
use crate::loose::{Loose, first};
use crate::provider::codec::shape::{Kind, Piece};

pub(super) type Rare<T> = Option<Box<T>>;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Chunk<'a> {
    pub id: Rare<Loose<'a>>,
    #[serde(deserialize_with = "first")]
    pub choices: Option<Choice<'a>>,
    pub usage: Rare<Value>,
    pub error: Rare<Loose<'a>>,
    /// Groq's own place for the usage, and for why it stopped early.
    pub x_groq: Rare<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Choice<'a> {
    pub delta: Option<Change<'a>>,
    pub finish_reason: Rare<Loose<'a>>,
    pub usage: Rare<Value>,
    pub error: Rare<Loose<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Change<'a> {
    pub content: Loose<'a>,
    pub refusal: Rare<Loose<'a>>,
    pub reasoning_content: Rare<Loose<'a>>,
    pub reasoning: Rare<Loose<'a>>,
    pub reasoning_text: Rare<Loose<'a>>,
    pub reasoning_details: Rare<Value>,
    pub tool_calls: Option<Vec<Option<Fragment<'a>>>>,
    pub function_call: Rare<Function<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Fragment<'a> {
    pub index: Option<u64>,
    pub id: Rare<Loose<'a>>,
    pub function: Option<Function<'a>>,
    pub extra_content: Rare<Loose<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Function<'a> {
    pub name: Rare<Loose<'a>>,
    pub arguments: Loose<'a>,
}

pub(super) fn text<'a>(field: &'a Rare<Loose<'_>>) -> Option<&'a str> {
    field.as_deref()?.as_str()
}

/// The field that a chunk's one piece of text is in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Content,
    Reasoning(&'static str),
    /// Of the call whose index is the piece's number.
    Arguments,
}

impl Kind for Field {
    const NUMBERS: &[&str] = &[r#""tool_calls":[{"index":"#];

    fn field(self) -> &'static str {
        match self {
            Self::Content => "content",
            Self::Reasoning(field) => field,
            Self::Arguments => "arguments",
        }
    }

    fn only_piece(data: &str) -> Option<Piece<Self>> {
        let Chunk { id: _, choices: Some(choice), usage: None, error: None, x_groq: None } =
            serde_json::from_str(data).ok()?
        else {
            return None;
        };
        let Some(Change {
            content: content @ (Loose::Absent | Loose::Text(_)),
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
        let (index, arguments) = match tool_calls.as_deref().unwrap_or_default() {
            [] => (0, None),
            [
                Some(Fragment {
                    index: Some(index),
                    id: None,
                    function: Some(Function { name: None, arguments }),
                    extra_content: None,
                }),
            ] => (*index, Some((Self::Arguments, arguments.as_str()?))),
            _ => return None,
        };
        let thoughts =
            REASONING_FIELDS.into_iter().zip([reasoning_content, reasoning, reasoning_text]);
        let thoughts =
            thoughts.filter_map(|(field, thought)| Some((Self::Reasoning(field), text(thought)?)));
        let mut pieces =
            thoughts.chain(content.as_str().map(|text| (Self::Content, text))).chain(arguments);
        let ends = choice.usage.is_some()
            || choice.error.is_some()
            || text(&choice.finish_reason).is_some();
        let (kind, text) = pieces.next().filter(|_| pieces.next().is_none() && !ends)?;
        Some(Piece { kind, text: text.into(), numbers: [index, 0, 0, 0] })
    }
}
