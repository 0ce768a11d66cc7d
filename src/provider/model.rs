//! What is known about a model.

use std::sync::Arc;

use crate::message::{AssistantMessage, Cost, Usage};

/// A model's identity, and the facts about it that the host has supplied.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Model {
    /// The wire format, such as `anthropic-messages`.
    pub api: Arc<str>,
    /// Who serves it.
    pub provider: Arc<str>,
    /// Its name in requests.
    pub id: Arc<str>,
    /// Without prices, costs are unknown.
    pub prices: Option<Prices>,
    /// Whether a [`Budget`](super::Budget) counts its requests.
    pub budgeted: bool,
    /// Whether a [`RateLimit`](super::RateLimit) paces them.
    pub rate_limited: bool,
}

impl Model {
    /// A model without prices.
    pub fn new(api: &str, provider: &str, id: &str) -> Self {
        let (api, provider, id) = (api.into(), provider.into(), id.into());
        Self { api, provider, id, prices: None, budgeted: false, rate_limited: false }
    }

    pub(crate) fn wrote(&self, reply: &AssistantMessage) -> bool {
        (&self.id, &self.provider, &self.api) == (&reply.model, &reply.provider, &reply.api)
    }
}

/// US dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Prices {
    /// Uncached prompt tokens.
    pub input: f64,
    /// Generated tokens, reasoning included.
    pub output: f64,
    /// Prompt tokens read from the cache.
    pub cache_read: f64,
    /// Prompt tokens written to the cache.
    pub cache_write: f64,
}

impl Prices {
    /// What `usage` costs at these prices.
    pub fn cost(&self, usage: &Usage) -> Cost {
        let dollars = |tokens: u64, price: f64| tokens as f64 * price / 1e6;
        let (input, output) =
            (dollars(usage.input, self.input), dollars(usage.output, self.output));
        let cache_read = dollars(usage.cache_read, self.cache_read);
        let cache_write = dollars(usage.cache_write, self.cache_write);
        Cost {
            input,
            output,
            cache_read,
            cache_write,
            total: input + output + cache_read + cache_write,
        }
    }
}
