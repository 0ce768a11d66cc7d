//! Token counts and what they cost.

use std::iter::Sum;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::Message;

/// Tokens used by a reply, a tool or a whole run. Usages add up with `+` and `sum`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "UsageJson", into = "UsageJson")]
pub struct Usage {
    /// Prompt tokens that were neither read from nor written to the cache.
    pub input: u64,
    /// Generated tokens, reasoning included.
    pub output: u64,
    /// Prompt tokens read from the cache.
    pub cache_read: u64,
    /// Prompt tokens written to the cache.
    pub cache_write: u64,
    /// The part of `output` spent on reasoning, where the server says.
    pub reasoning: u64,
    /// `None` if any of the tokens has no known price.
    pub cost: Option<Cost>,
}

impl Usage {
    /// The usage of all these messages. Its cost is unknown if any reply's is, even if that reply
    /// came without a count.
    pub fn of(messages: &[Message]) -> Self {
        messages.iter().map(Message::usage).sum::<Self>().unless_unpriced(messages)
    }

    pub(crate) fn unless_unpriced(self, messages: &[Message]) -> Self {
        let mut replies = messages.iter().filter_map(Message::as_assistant);
        let unknown = replies.any(|reply| reply.usage.cost.is_none() && !reply.content.is_empty());
        Self { cost: self.cost.filter(|_| !unknown), ..self }
    }

    /// All prompt and output tokens.
    pub fn total_tokens(&self) -> u64 {
        self.prompt_tokens().saturating_add(self.output)
    }

    /// All prompt tokens, cached or not.
    pub fn prompt_tokens(&self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let cost = match (self.cost, other.cost) {
            (Some(a), Some(b)) => Some(a + b),
            (known, None) if other.total_tokens() == 0 => known,
            (None, known) if self.total_tokens() == 0 => known,
            _ => None,
        };
        Self {
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            reasoning: self.reasoning.saturating_add(other.reasoning),
            cost,
        }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), Add::add)
    }
}

/// US dollars, by kind of token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cost {
    /// For uncached prompt tokens.
    pub input: f64,
    /// For generated tokens.
    pub output: f64,
    /// For reading the cache.
    pub cache_read: f64,
    /// For writing the cache.
    pub cache_write: f64,
    /// For everything.
    pub total: f64,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input + other.input,
            output: self.output + other.output,
            cache_read: self.cache_read + other.cache_read,
            cache_write: self.cache_write + other.cache_write,
            total: self.total + other.total,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UsageJson {
    input: u64,
    output: u64,
    cache_read: u64,
    cache_write: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<u64>,
    total_tokens: u64,
    cost: Option<CostJson>,
}

/// Pi's readers need numbers here, so an unknown cost is zeros with a flag.
#[derive(Serialize, Deserialize)]
struct CostJson {
    #[serde(flatten)]
    cost: Cost,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unknown: bool,
}

impl From<Usage> for UsageJson {
    fn from(usage: Usage) -> Self {
        let Usage { input, output, cache_read, cache_write, reasoning, cost } = usage;
        Self {
            input,
            output,
            cache_read,
            cache_write,
            reasoning: (reasoning > 0).then_some(reasoning),
            total_tokens: usage.total_tokens(),
            cost: Some(CostJson { cost: cost.unwrap_or_default(), unknown: cost.is_none() }),
        }
    }
}

impl From<UsageJson> for Usage {
    fn from(json: UsageJson) -> Self {
        let UsageJson { input, output, cache_read, cache_write, reasoning, cost, .. } = json;
        let cost = cost.filter(|json| !json.unknown).map(|json| json.cost);
        Self { input, output, cache_read, cache_write, reasoning: reasoning.unwrap_or(0), cost }
    }
}
