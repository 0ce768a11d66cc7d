//! What a provider is asked.

use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::repair::{IdRule, Repair};
use super::{HistoryCache, Model, Tabs};
use crate::error::Error;
use crate::message::{AssistantMessage, BYTES_PER_TOKEN, Message};
use crate::tool::ToolSpec;

/// One request for a reply. Cheap to clone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The system prompt, which may be empty.
    pub system: Arc<str>,
    /// The tools on offer.
    pub tools: Arc<[ToolSpec]>,
    /// How to answer.
    pub options: Options,
    /// The conversation's id, which helps a server to find its prompt cache.
    pub session_id: Arc<str>,
    /// Fires on an abort. The loop then takes only the deltas that are ready, and drops the stream.
    pub cancellation: CancellationToken,
    pub(crate) messages: Arc<Vec<Message>>,
    /// The last good reply as the model gave it, whatever hooks have done to the history since.
    #[cfg_attr(not(feature = "websocket"), expect(dead_code))]
    pub(crate) latest_reply: Option<Arc<AssistantMessage>>,
    pub(crate) encoded: HistoryCache,
    pub(crate) tabs: Tabs,
}

impl Request {
    /// A request outside any session.
    pub fn new(messages: impl IntoIterator<Item = impl Into<Message>>) -> Self {
        Self {
            system: Arc::default(),
            tools: Arc::default(),
            options: Options::default(),
            session_id: Arc::default(),
            cancellation: CancellationToken::new(),
            messages: Arc::new(messages.into_iter().map(Into::into).collect()),
            latest_reply: None,
            encoded: HistoryCache::default(),
            tabs: Tabs::default(),
        }
    }

    /// The history as it stands, failed replies and custom messages included.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// About how many tokens its prompt has. See [`Message::estimated_tokens`].
    pub fn estimated_tokens(&self) -> u64 {
        self.preamble_tokens() + self.messages.iter().map(Message::estimated_tokens).sum::<u64>()
    }

    /// The estimate for the system prompt and the tools.
    pub(crate) fn preamble_tokens(&self) -> u64 {
        let bytes = self.system.len() + self.tools.iter().map(ToolSpec::size).sum::<usize>();
        (bytes / BYTES_PER_TOKEN) as u64
    }

    /// The output that a budget or a rate limit has reserved, which no endpoint may go beyond.
    pub(super) fn reserved_output(&self) -> Option<u32> {
        if self.tabs.is_empty() { None } else { self.options.output_limit() }
    }

    /// Edits this request's history. The transcript does not change.
    pub fn messages_mut(&mut self) -> &mut Vec<Message> {
        Arc::make_mut(&mut self.messages)
    }

    /// The history as a strict server wants it, for a provider with a wire format of its own.
    ///
    /// It has only user, assistant and result messages, and none is blank or failed. Each call has
    /// a unique, plain id, and one result right after its reply. Another model's thinking and
    /// signatures are gone. [`Endpoint`](super::Endpoint) sends the same.
    pub fn repaired_messages(&self, model: &Model) -> Vec<Message> {
        let mut repair = Repair::new(model.clone(), IdRule::STRICTEST);
        let segments = repair.segments(&self.messages, 0, true);
        segments.into_iter().flat_map(|(_, parts)| parts).flat_map(|part| part.messages()).collect()
    }
}

/// How the model should answer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// How hard it should think.
    pub thinking: Thinking,
    /// The token budget of each level, for models that take a budget.
    pub thinking_budgets: ThinkingBudgets,
    /// The most tokens in the answer. A thinking budget comes on top.
    pub max_tokens: Option<u32>,
    /// The sampling temperature.
    pub temperature: Option<f64>,
}

impl Options {
    /// The most tokens of answer and thinking together, if the answer has a limit.
    pub fn output_limit(&self) -> Option<u32> {
        Some(self.max_tokens?.saturating_add(self.thinking_budget().unwrap_or(0)))
    }

    /// The token budget of the chosen level, unless that is off or the default.
    pub fn thinking_budget(&self) -> Option<u32> {
        let ThinkingBudgets { minimal, low, medium, high } = self.thinking_budgets;
        match self.thinking {
            Thinking::Default | Thinking::Off => None,
            Thinking::Minimal => Some(minimal),
            Thinking::Low => Some(low),
            Thinking::Medium => Some(medium),
            Thinking::High | Thinking::XHigh | Thinking::Max => Some(high),
        }
    }
}

/// How hard a model thinks before it answers. A model gets the nearest level that it takes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the levels are a scale")]
pub enum Thinking {
    /// No level is sent, so the model does what it does by default.
    #[default]
    #[schemars(skip)]
    Default,
    /// No thinking, or the lowest level if the model always thinks.
    Off,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

impl Thinking {
    /// Every level that a request can ask for, from the lowest.
    pub const LEVELS: [Self; 7] =
        [Self::Off, Self::Minimal, Self::Low, Self::Medium, Self::High, Self::XHigh, Self::Max];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Off => "off",
            Self::Minimal => "minimal",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::XHigh => "xhigh",
            Self::Max => "max",
        }
    }
}

impl FromStr for Thinking {
    type Err = Error;

    fn from_str(level: &str) -> Result<Self, Error> {
        serde_json::from_value(level.into())
            .map_err(|error| Error::config("not a thinking level").with_cause(error))
    }
}

/// Thinking tokens by level. The levels above `high` use its figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThinkingBudgets {
    /// 1,024 by default.
    pub minimal: u32,
    /// 2,048 by default.
    pub low: u32,
    /// 8,192 by default.
    pub medium: u32,
    /// 16,384 by default.
    pub high: u32,
}

impl Default for ThinkingBudgets {
    fn default() -> Self {
        Self { minimal: 1024, low: 2048, medium: 8192, high: 16384 }
    }
}
