//! What a model can do, and how it must be asked.

use serde::{Deserialize, Serialize};

use super::PriceTier;
use crate::provider::Thinking;

/// A model's abilities and limits. Codecs, budgets and compaction read these.
///
/// The default describes an unknown model: no known limits, and everything allowed.
/// [`Endpoint::facts`](crate::Endpoint::facts) changes any of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Facts {
    /// The most tokens in a prompt and its reply together.
    pub context_window: Option<u64>,
    /// The most tokens in a reply, thinking included. A higher limit is lowered to this.
    pub max_output: Option<u32>,
    /// The levels that it takes. Empty if it does not think, and without [`Thinking::Off`] if it
    /// always does.
    pub thinking_levels: Vec<Thinking>,
    /// Whether it thinks when no level is set.
    pub thinks_by_default: bool,
    /// How the Anthropic and Gemini formats ask it to think.
    pub thinking_style: ThinkingStyle,
    /// Whether it takes images. If not, a line of text stands for each.
    pub images: bool,
    /// When it takes a temperature. At other times none is sent.
    pub temperature: Temperature,
    /// The prices that replace [`Model::prices`](super::Model::prices) for long prompts.
    pub price_tiers: Vec<PriceTier>,
    /// Where it departs from its wire format.
    pub quirks: Quirks,
}

impl Default for Facts {
    fn default() -> Self {
        Self {
            context_window: None,
            max_output: None,
            thinking_levels: Thinking::LEVELS.into(),
            thinks_by_default: false,
            thinking_style: ThinkingStyle::Budget,
            images: true,
            temperature: Temperature::Always,
            price_tiers: Vec::new(),
            quirks: Quirks::default(),
        }
    }
}

impl Facts {
    /// The level that the model is sent when `wanted` is asked for: the nearest that it takes, and
    /// the higher of two as near. [`Thinking::Default`] means that none is sent.
    pub fn nearest_level(&self, wanted: Thinking) -> Thinking {
        if wanted == Thinking::Default || self.thinking_levels.contains(&wanted) {
            return wanted;
        }
        let thinking = self.thinking_levels.iter().filter(|&&level| level > Thinking::Off);
        let distance = |level: Thinking| ((level as u8).abs_diff(wanted as u8), level < wanted);
        thinking.copied().min_by_key(|&level| distance(level)).unwrap_or_default()
    }
}

/// How a Claude or Gemini model is asked to think.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ThinkingStyle {
    /// With a number of tokens, as models before Claude 4.6 and Gemini 3 need.
    Budget,
    /// With a level of effort, leaving the amount to the model.
    Adaptive,
}

/// When a model takes a temperature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Temperature {
    /// In any request.
    Always,
    /// Only while it does not think.
    UnlessThinking,
    /// In no request.
    Never,
}

/// The ways in which a model or its server departs from its wire format. Each is off by default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quirks {
    /// The server is known to refuse a prompt that is over the window, so no turn has to be left
    /// out before it has done so.
    pub refuses_overflow: bool,
    /// The server cuts a prompt that is over its window, and does not say so.
    pub cuts_prompts: bool,
    /// The server refuses an output limit that does not fit in the window beside the prompt.
    pub output_limit_must_fit: bool,
    /// A user message right after a tool's result is refused, so a short reply goes between them.
    pub no_user_after_tool: bool,
    /// Anthropic: thinking is bound to all that came before it, so the server is asked to drop the
    /// blocks that no longer match.
    pub binds_thinking: bool,
    /// Anthropic: thinking is turned off by the type `between_tools`, and not by `disabled`.
    pub off_is_between_tools: bool,
    /// Anthropic: the server does not know `eager_input_streaming`.
    pub no_eager_arguments: bool,
    /// Chat Completions: the output limit is called `max_completion_tokens`.
    pub max_completion_tokens: bool,
    /// Chat Completions: tools are refused while the model thinks, so thinking is off beside them.
    pub no_tools_while_thinking: bool,
    /// Chat Completions: every reply must go back with a `reasoning_content`, even an empty one.
    pub wants_reasoning_back: bool,
    /// Chat Completions: the prompt is cached only if the request has a `cache_control`.
    pub caches_on_request: bool,
    /// Responses: `instructions` are never cached, so the system prompt opens the input.
    pub system_in_input: bool,
    /// Gemini: a call without a signature is refused, so another model's gets a stand-in.
    pub signs_calls: bool,
    /// Gemini: a result's images go inside its `functionResponse`.
    pub images_in_results: bool,
}
