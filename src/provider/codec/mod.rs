//! Wire formats. A codec holds what is particular to one format, and does no I/O.

mod anthropic;
mod chat;
mod failure;
mod gemini;
mod responses;
mod schema;
mod settings;
mod shape;
mod write;

use std::borrow::Cow;
use std::fmt::Debug;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::model::{Host, Server};
use super::repair::{IdRule, Part};
use super::{Delta, Model, Request, Thinking};
use crate::error::Error;
use crate::message::{Content, Cost, ToolResultMessage, Usage};
use crate::queue::Queue;
pub(super) use anthropic::AnthropicMessages;
pub(super) use chat::ChatCompletions;
pub(super) use failure::classify;
pub(super) use gemini::Gemini;
pub(super) use responses::Responses;
pub(super) use settings::Settings;

/// How long a server should keep a prompt in its cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Cache {
    /// Nothing is asked of the server, which may still cache by itself.
    Off,
    /// Some minutes.
    #[default]
    Short,
    /// An hour or more. Anthropic charges more for writing it.
    Long,
}

/// How servers of one format differ, whatever the model.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(super) struct Dialect {
    pub cache: Cache,
    pub server: Server,
    pub host: Host,
}

/// A request body is `{`, the options, the preamble, the history's parts, and `]}`.
pub(super) trait Codec: Debug + Send + Sync {
    /// Pi's name for the format.
    fn api(&self) -> &'static str;

    /// What follows the base URL.
    fn url(&self, base: &str, model: &str) -> String;

    /// The header that carries the key, and what comes before the key in it.
    fn key_header(&self) -> (&'static str, &'static str) {
        ("authorization", "Bearer ")
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// A header that lists the features which this request needs turned on, and those features.
    fn features(&self, _model: &Model, _request: &Request) -> Option<(&'static str, &'static str)> {
        None
    }

    fn ids(&self) -> IdRule;

    /// The small fields, which are built for every request.
    fn options(&self, model: &Model, request: &Request, dialect: Dialect) -> Map<String, Value>;

    /// Writes the tools and the system prompt, and opens the list that holds the history.
    fn preamble(&self, out: &mut Vec<u8>, model: &Model, request: &Request, dialect: Dialect);

    /// Writes a part as items of that list, each after a comma.
    fn part(&self, out: &mut Vec<u8>, part: &Part, model: &Model);

    /// The text that marks the prompt as cacheable up to a part that [asks](Part::asks), and how
    /// many bytes before the part's end it goes.
    fn cache_mark(&self, _dialect: Dialect) -> Option<(&'static str, usize)> {
        None
    }

    fn decoder(&self) -> Box<dyn Decoder>;
}

/// Turns one reply's events into deltas.
pub(super) trait Decoder: Send {
    /// Adds an event's deltas to `out`. After [`DecodeError::Json`] nothing has changed.
    fn event(&mut self, name: &str, data: &str, out: &mut Queue<Delta>) -> Result<(), DecodeError>;

    /// About how much it has put by for later deltas.
    fn held_bytes(&self) -> usize {
        0
    }

    /// Whether the reply is complete even if no further event comes.
    fn may_end(&self) -> bool {
        false
    }

    /// Adds the last deltas of a reply that [may end](Self::may_end).
    fn end(&mut self, _out: &mut Queue<Delta>) -> Result<(), Error> {
        Ok(())
    }

    /// If the reply has ended unfinished: the body field that asks for its rest, and the tokens of
    /// output so far. The decoder is then ready for that response's events.
    fn continuation(&mut self) -> Option<(Map<String, Value>, u64)> {
        None
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum DecodeError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// The event reports a failure.
    #[error(transparent)]
    Failed(#[from] Error),
}

/// An object of the fields that are not null.
fn fields<const N: usize>(fields: [(&str, Value); N]) -> Map<String, Value> {
    let given = fields.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| (name.to_owned(), value)).collect()
}

/// A result as one string, for formats that take no more.
fn result_text(result: &ToolResultMessage) -> Cow<'_, str> {
    match result.content.as_slice() {
        [Content::Text { text }] => text.into(),
        [_, ..] if result.content.iter().all(|part| part.as_text().is_none()) => {
            "The result is an image, which follows.".into()
        }
        _ => result.text().into(),
    }
}

/// A result's images after a line that says whose they are, for where the result cannot hold them.
fn labelled_images(result: &ToolResultMessage) -> impl Iterator<Item = Content> {
    let mut images = result.content.iter().filter(|part| part.as_text().is_none()).peekable();
    let label = images.peek().map(|_| {
        Content::text(format!("Returned by `{}` (call {}):", result.tool_name, result.tool_call_id))
    });
    label.into_iter().chain(images.cloned())
}

/// Streamed counts are running totals: a number replaces the earlier one, and null keeps it.
fn update_counts<const N: usize>(counts: [(&mut u64, &Value); N]) {
    for (count, reported) in counts {
        *count = reported.as_u64().unwrap_or(*count);
    }
}

fn images_of(results: &[Arc<ToolResultMessage>]) -> Vec<Content> {
    results.iter().flat_map(|result| labelled_images(result)).collect()
}

/// An event that we do not know may hold anything, but one whose type begins with any of `known`
/// must parse.
fn skip_if_unknown(
    name: &str,
    data: &str,
    error: serde_json::Error,
    known: &[&str],
) -> Result<(), DecodeError> {
    let json: Value = serde_json::from_str(data).unwrap_or_default();
    match json["type"].as_str().unwrap_or(name) {
        "error" => Err(failure::in_event(data).into()),
        kind if known.iter().any(|start| kind.starts_with(start)) => Err(error.into()),
        _ => Ok(()),
    }
}

/// A level as both of OpenAI's formats spell it.
fn openai_effort(level: Thinking) -> Option<&'static str> {
    match level {
        Thinking::Default => None,
        Thinking::Off => Some("none"),
        level => Some(level.name()),
    }
}

/// What leads a conversation's requests to one prompt cache. Other servers cache without being
/// asked, and strict ones refuse fields that they do not know.
fn cache_fields(request: &Request, dialect: Dialect) -> Map<String, Value> {
    let name = match (dialect.cache, dialect.host, dialect.server) {
        (Cache::Off, ..) => return Map::new(),
        (_, Host::OpenAi, _) | (.., Server::Mistral) => "prompt_cache_key",
        (.., Server::OpenRouter) => "session_id",
        _ => return Map::new(),
    };
    let key = (!request.session_id.is_empty()).then(|| format!("{:.64}", request.session_id));
    let retention = (dialect.host == Host::OpenAi && dialect.cache == Cache::Long).then_some("24h");
    fields([(name, json!(key)), ("prompt_cache_retention", json!(retention))])
}

/// Usage as both of OpenAI's formats count it, with the cached tokens inside the prompt's.
#[derive(Default)]
struct OpenAiCounts {
    prompt: u64,
    usage: Usage,
}

impl OpenAiCounts {
    /// `prompt` and `output` are the format's words for the two.
    fn update(&mut self, json: &Value, prompt: &str, output: &str) -> Usage {
        let [tokens, details] = ["tokens", "tokens_details"]
            .map(|what| [prompt, output].map(|side| &json[format!("{side}_{what}")]));
        let usage = &mut self.usage;
        update_counts([
            (&mut self.prompt, tokens[0]),
            (&mut usage.output, tokens[1]),
            // DeepSeek and Kimi each have a field of their own.
            (&mut usage.cache_read, &json["prompt_cache_hit_tokens"]),
            (&mut usage.cache_write, &details[0]["cache_write_tokens"]),
            (&mut usage.reasoning, &details[1]["reasoning_tokens"]),
        ]);
        let cached = details[0]["cached_tokens"].as_u64().or(json["cached_tokens"].as_u64());
        usage.cache_read = cached.unwrap_or(usage.cache_read);
        // xAI and Gemini leave reasoning out of the output, and count it in the total.
        let total = json["total_tokens"].as_u64().unwrap_or(0);
        if self.prompt > 0 {
            usage.output = usage.output.max(total.saturating_sub(self.prompt));
        }
        usage.cost = reported_cost(json).or(usage.cost);
        usage.input =
            self.prompt.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
        *usage
    }
}

/// What the server says that it billed. It gives no parts.
fn reported_cost(usage: &Value) -> Option<Cost> {
    const XAI_TICKS_PER_DOLLAR: f64 = 1e10;
    let in_ticks = || Some(usage["cost_in_usd_ticks"].as_f64()? / XAI_TICKS_PER_DOLLAR);
    let mut total = usage["cost"].as_f64().or_else(in_ticks)?;
    // With the user's own key at a vendor, OpenRouter's `cost` is only its fee.
    if usage["is_byok"] == true {
        total += usage["cost_details"]["upstream_inference_cost"].as_f64().unwrap_or(0.0);
    }
    (total >= 0.0).then_some(Cost { total, ..Cost::default() })
}
