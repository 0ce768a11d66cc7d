//! A Chat Completions chunk, parsed without building a tree.
//!
//! Rare fields are boxed, so that the usual chunk is small to move.

use serde::Deserialize;
use serde_json::Value;

use crate::provider::json::{Loose, first};

pub(super) type Rare<T> = Option<Box<T>>;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct Chunk<'a> {
    pub id: Rare<Loose<'a>>,
    #[serde(deserialize_with = "first")]
    pub choices: Option<Choice<'a>>,
    pub usage: Rare<Value>,
    pub error: Rare<Loose<'a>>,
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
    pub index: Option<i64>,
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
