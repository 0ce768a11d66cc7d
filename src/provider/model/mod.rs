//! What is known about a model. Nothing outside this folder looks at a model's name.

#[rustfmt::skip]
pub(super) mod catalog;
mod facts;
mod lookup;
mod name;
mod prices;
mod row;
mod rules;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::message::{AssistantMessage, Cost, Usage};
pub use facts::{Facts, Quirks, Temperature, ThinkingStyle};
pub(super) use lookup::{Host, Server};
pub use prices::{PriceTier, Prices};

/// A model's identity, prices and abilities. Cheap to clone.
///
/// An [`Endpoint`](super::Endpoint) fills it in from a built-in catalog.
///
/// ```
/// use pi_agent::{Endpoint, Provider};
///
/// let model = Endpoint::anthropic("claude-sonnet-5-6").model();
/// assert_eq!(model.facts.context_window, Some(1_000_000));
/// assert!(model.prices.is_some());
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Model {
    /// The wire format, such as `anthropic-messages`.
    pub api: Arc<str>,
    /// Who serves it.
    pub provider: Arc<str>,
    /// Its name in requests.
    pub id: Arc<str>,
    /// The usual prices. Without them a cost is unknown, unless the server reports it.
    pub prices: Option<Prices>,
    /// What it can do, and how it must be asked.
    pub facts: Arc<Facts>,
    /// Whether a [`Budget`](super::Budget) counts its requests.
    pub budgeted: bool,
    /// Whether a [`RateLimit`](super::RateLimit) paces them.
    pub rate_limited: bool,
}

impl Model {
    /// A model of which nothing but the name is known.
    pub fn new(api: &str, provider: &str, id: &str) -> Self {
        Self {
            api: api.into(),
            provider: provider.into(),
            id: id.into(),
            prices: None,
            facts: Arc::default(),
            budgeted: false,
            rate_limited: false,
        }
    }

    /// Changes the facts of this value. Its clones keep theirs.
    pub fn facts_mut(&mut self) -> &mut Facts {
        Arc::make_mut(&mut self.facts)
    }

    /// The prices of a request whose prompt has this many tokens.
    pub fn prices_for(&self, prompt_tokens: u64) -> Option<Prices> {
        let usual = self.prices?;
        let reached = self.facts.price_tiers.iter().filter(|tier| prompt_tokens > tier.above);
        Some(reached.max_by_key(|tier| tier.above).map_or(usual, |tier| tier.prices))
    }

    /// What one reply cost: what the server reported, or else what the prices give.
    pub fn cost(&self, usage: &Usage) -> Option<Cost> {
        usage.cost.or_else(|| Some(self.prices_for(usage.prompt_tokens())?.cost(usage)))
    }

    pub(crate) fn wrote(&self, reply: &AssistantMessage) -> bool {
        (&self.id, &self.provider, &self.api) == (&reply.model, &reply.provider, &reply.api)
    }
}
