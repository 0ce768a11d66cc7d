//! Corrects a model's facts from what its server has refused.

use std::sync::Arc;

use super::Config;
use crate::error::{Error, ErrorKind};
use crate::message::Message;
use crate::provider::codec::Settings;
use crate::provider::{
    Complaint, Facts, HistoryCache, Model, Request, Temperature, Thinking, ThinkingStyle,
};

/// A lower number in a refusal is something else than a limit on tokens.
const SMALLEST_LIMIT: u64 = 512;
const OUTPUT_LIMIT: &[&str] = &[
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxoutputtokens",
    "max_new_tokens",
    "completion tokens",
    "output tokens",
    "in the completion",
    "in the output",
];

/// What the refused request asked for.
#[derive(Clone, Copy)]
struct Sent {
    thinking: Thinking,
    output_limit: Option<u64>,
}

/// The window that an overflow names, if it is lower than what was known.
pub(super) fn stated_window(facts: &Facts, request: &Request, error: &Error) -> Option<u64> {
    if error.kind() != ErrorKind::ContextOverflow {
        return None;
    }
    let complaint = Complaint::new(&error.to_string());
    let counts_tokens = complaint.mentions(&["token"]) && !complaint.mentions(&["bytes"]);
    let is_lower = |window: &u64| facts.context_window.is_none_or(|known| *window < known);
    let window = complaint.stated_limit(u64::MAX).filter(is_lower)?;
    // It stays for good, so a guess from the wording alone is not enough.
    let is_sure =
        complaint.is_known_overflow() || complaint.compares_a_size_near(request.estimated_tokens());
    (is_sure && counts_tokens && window >= SMALLEST_LIMIT).then_some(window)
}

/// The overflow that a server did not report, if it has `counted` far fewer tokens than it was sent.
pub(super) fn silent_cut(model: &Model, request: &Request, counted: u64) -> Option<Error> {
    /// Ollama's, unless it has been given another.
    const DEFAULT_WINDOW: u64 = 4096;
    if !model.facts.quirks.cuts_prompts || counted == 0 {
        return None;
    }
    let replies = request.messages().iter().filter_map(Message::as_assistant);
    let earlier =
        replies.filter(|reply| model.wrote(reply)).map(|reply| reply.usage.prompt_tokens());
    // The window is at least the most that has fitted, and is usually a power of two.
    let window = earlier.fold(counted, u64::max).checked_next_power_of_two()?.max(DEFAULT_WINDOW);
    let sent = request.estimated_tokens();
    let message = format!(
        "the server cut a prompt of about {sent} tokens to fit a context window of {window}"
    );
    (sent > window && counted < sent / 2).then(|| Error::new(ErrorKind::ContextOverflow, message))
}

/// The endpoint's settings with the fact that `error` contradicts put right. `None` if there is no
/// such fact, or if the request would be the same, as when a `body_field` caused the refusal.
pub(super) fn corrected(
    config: &Arc<Config>,
    request: &Request,
    error: &Error,
) -> Option<Arc<Config>> {
    let complaint = Complaint::new(&error.to_string());
    let sent = Sent {
        thinking: Settings::new(&config.model.facts, request).thinking,
        output_limit: config.output_limit(request),
    };
    let corrected = match error.kind() {
        ErrorKind::Rejected => config.with_facts(|facts| correct(facts, &complaint, sent)),
        ErrorKind::ContextOverflow if complaint.mentions(OUTPUT_LIMIT) => {
            config.with_facts(|facts| facts.quirks.output_limit_must_fit = true)
        }
        _ => return None,
    };
    let body = |config| HistoryCache::default().body(config, request, None).concat();
    let differs = corrected.model != config.model && body(&corrected) != body(config);
    differs.then_some(corrected)
}

fn correct(facts: &mut Facts, complaint: &Complaint, sent: Sent) {
    let quirks = &mut facts.quirks;
    if complaint.mentions(&["block_binding", "thinking-binding"])
        && !complaint.mentions(&["bound to"])
    {
        quirks.binds_thinking = false;
    } else if complaint.is_about_stale_reasoning() {
        quirks.binds_thinking |= complaint.mentions(&["bound to"]);
        quirks.signs_calls |= complaint.mentions(&["missing"]);
    } else if complaint.says_text_only() {
        facts.images = false;
    } else if complaint.mentions(&["eager_input_streaming"]) {
        quirks.no_eager_arguments = true;
    } else if complaint.mentions(&["'user' after role 'tool'"]) {
        quirks.no_user_after_tool = true;
    } else if complaint.mentions(&["reasoning_content"]) {
        quirks.wants_reasoning_back =
            complaint.mentions(&["must be passed", "missing", "required"]);
    } else if complaint.mentions(&["temperature"]) {
        correct_temperature(facts, complaint, sent);
    } else if complaint.mentions(OUTPUT_LIMIT) && !complaint.mentions(&["budget"]) {
        correct_output_limit(facts, complaint, sent);
    } else if complaint.mentions(&["tools"]) && complaint.mentions(&["reasoning_effort"]) {
        quirks.no_tools_while_thinking = true;
    } else if complaint.mentions(&["encrypted_content", "'include'"]) {
        facts.thinking_levels.clear();
    } else if complaint.mentions(&["think", "reasoning", "effort"]) {
        correct_thinking(facts, complaint, sent.thinking);
    }
}

fn correct_temperature(facts: &mut Facts, complaint: &Complaint, sent: Sent) {
    let is_unsupported =
        ["support", "deprecated", "not permitted", "not allowed", "thinking", "only"];
    // A value out of range is the caller's mistake, and says nothing about the model.
    if complaint.mentions(&is_unsupported) && !complaint.mentions(&["range", "between"]) {
        let thinks = sent.thinking > Thinking::Off;
        facts.temperature = if thinks { Temperature::UnlessThinking } else { Temperature::Never };
    }
}

fn correct_output_limit(facts: &mut Facts, complaint: &Complaint, sent: Sent) {
    let is_unknown = ["unsupported", "not supported", "unknown", "unrecognized", "not permitted"];
    let cap = sent.output_limit.and_then(|limit| complaint.stated_limit(limit));
    if let Some(cap) = cap.filter(|&cap| cap >= SMALLEST_LIMIT) {
        facts.max_output = cap.try_into().ok();
    } else if complaint.mentions(&is_unknown) {
        facts.quirks.max_completion_tokens = !facts.quirks.max_completion_tokens;
    }
}

fn correct_thinking(facts: &mut Facts, complaint: &Complaint, sent: Thinking) {
    let is_named = |level: &Thinking| match level {
        Thinking::Off => complaint.has_word("none") || complaint.has_word("disabled"),
        level => complaint.has_word(level.name()),
    };
    let others = Thinking::LEVELS.into_iter().filter(|level| *level != sent && is_named(level));
    let others: Vec<_> = others.collect();
    let asks_for_a_level = complaint.mentions(&["adaptive", "thinking level", "thinking_level"]);
    let knows_no_levels = complaint.mentions(&[
        "unknown",
        "unrecognized",
        "not permitted",
        "unsupported parameter",
        "not support think",
        "not support reason",
    ]);
    if sent == Thinking::Default {
        // No level was sent, so no other would help.
    } else if sent == Thinking::Off
        && complaint.mentions(&["between_tools"])
        && !facts.quirks.off_is_between_tools
    {
        facts.quirks.off_is_between_tools = true;
    } else if others.len() > 1 {
        facts.thinking_levels = others;
    } else if is_named(&sent) || (sent == Thinking::Off && !knows_no_levels) {
        facts.thinking_levels.retain(|level| *level != sent);
    } else if facts.thinking_style == ThinkingStyle::Adaptive && asks_for_a_level {
        facts.thinking_style = ThinkingStyle::Budget;
    } else if complaint.mentions(&["adaptive", "thinking.type.enabled", "thinking budget"]) {
        facts.thinking_style = ThinkingStyle::Adaptive;
    } else if knows_no_levels || complaint.mentions(&["support"]) {
        facts.thinking_levels.clear();
    }
}
