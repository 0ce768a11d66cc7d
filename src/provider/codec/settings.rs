//! A request's options, as its model can take them.

use crate::provider::{Facts, Options, Request, Temperature, Thinking};

/// The least that an output limit is lowered to, to fit the window.
const SMALLEST_FITTED_LIMIT: u64 = 256;

#[derive(Clone, Copy)]
pub(in crate::provider) struct Settings {
    /// [`Thinking::Default`] if nothing is to be sent.
    pub thinking: Thinking,
    /// The level in tokens, unless it is off or the default.
    pub budget: Option<u32>,
    /// Of the answer and the thinking together.
    pub output_limit: Option<u32>,
    pub temperature: Option<f64>,
}

impl Settings {
    pub fn new(facts: &Facts, request: &Request) -> Self {
        let mut thinking = facts.nearest_level(request.options.thinking);
        let must_not_think = facts.quirks.no_tools_while_thinking && !request.tools.is_empty();
        if must_not_think && facts.thinking_levels.contains(&Thinking::Off) {
            thinking = Thinking::Off;
        }
        let thinks = match thinking {
            Thinking::Default => facts.thinks_by_default,
            level => level > Thinking::Off,
        };
        let options = Options { thinking, ..request.options };
        let temperature = match facts.temperature {
            Temperature::Always => options.temperature,
            Temperature::UnlessThinking if !thinks => options.temperature,
            Temperature::UnlessThinking | Temperature::Never => None,
        };
        let output_limit = options.output_limit().map(|limit| {
            let limit = allowed_output(limit, facts, request);
            request.reserved_output().map_or(limit, |reserved| limit.min(reserved))
        });
        Self { thinking, budget: options.thinking_budget(), output_limit, temperature }
    }
}

/// `limit`, or less if the model or its window has no room for so much.
pub(super) fn allowed_output(limit: u32, facts: &Facts, request: &Request) -> u32 {
    let mut limit = limit.min(facts.max_output.unwrap_or(u32::MAX));
    if facts.quirks.output_limit_must_fit
        && let Some(window) = facts.context_window
    {
        // A quarter more, because this is an estimate and the server counts.
        let prompt = request.estimated_tokens() / 4 * 5;
        let room = window.saturating_sub(prompt).max(SMALLEST_FITTED_LIMIT);
        limit = limit.min(room.try_into().unwrap_or(u32::MAX));
    }
    limit
}
