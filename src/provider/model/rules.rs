//! The facts that the catalog lacks, by family and version. A rule holds for later versions too.

use super::lookup::Server;
use super::name::Name;
use super::{Facts, Temperature, ThinkingStyle};
use crate::provider::Thinking;

pub(super) fn apply(facts: &mut Facts, name: &Name<'_>, server: Server) {
    match server {
        Server::Anthropic => facts.temperature = Temperature::UnlessThinking,
        Server::Mistral => facts.quirks.no_user_after_tool = true,
        Server::DeepSeek => deepseek(facts),
        Server::Groq if facts.context_window.is_none() => {
            facts.thinking_levels =
                vec![Thinking::Off, Thinking::Low, Thinking::Medium, Thinking::High];
        }
        Server::Ollama => {
            facts.quirks.cuts_prompts = true;
            remove_levels(facts, &[Thinking::Minimal, Thinking::XHigh]);
        }
        _ => {}
    }
    match name.brand() {
        "claude" => claude(facts, name, server),
        "gpt" if !name.is("oss") => gpt(facts, name, server),
        "chatgpt" => facts.thinking_levels.clear(),
        "o1" | "o3" | "o4" => o_series(facts, server),
        "gemini" => gemini(facts, name),
        "gemma" if name.is_at_least((4, 0)) => facts.thinking_style = ThinkingStyle::Adaptive,
        "grok" => remove_levels(facts, &[Thinking::Minimal, Thinking::Max]),
        "deepseek" if server != Server::Mistral => deepseek(facts),
        brand if brand.ends_with("stral") => facts.quirks.no_user_after_tool = true,
        _ => {}
    }
    if !facts.thinking_levels.contains(&Thinking::Off) {
        facts.thinks_by_default = !facts.thinking_levels.is_empty();
    }
}

fn claude(facts: &mut Facts, name: &Name<'_>, server: Server) {
    let is_top_family = name.is("fable") || name.is("mythos");
    facts.temperature = Temperature::UnlessThinking;
    if name.is_at_least((4, 6)) {
        facts.thinking_style = ThinkingStyle::Adaptive;
        remove_levels(facts, &[Thinking::Minimal]);
    }
    if name.is_at_least((4, 7)) {
        facts.temperature = Temperature::Never;
    }
    facts.thinks_by_default = name.is_at_least((5, 0));
    // Some accounts check earlier models too, which their first refusal shows.
    facts.quirks.binds_thinking = name.is_at_least(if is_top_family { (5, 2) } else { (5, 6) });
    facts.quirks.caches_on_request = server == Server::OpenRouter;
    if server == Server::Anthropic && name.is("sonnet") && name.version == Some((5, 5)) {
        facts.thinking_levels.insert(0, Thinking::Off);
        facts.quirks.off_is_between_tools = true;
    }
}

fn gpt(facts: &mut Facts, name: &Name<'_>, server: Server) {
    // The version of `gpt-4o` is not a number.
    if name.is("4o") || !name.is_at_least((5, 0)) {
        facts.thinking_levels.clear();
        return;
    }
    facts.temperature = Temperature::UnlessThinking;
    facts.thinks_by_default = name.is_at_least((5, 5));
    facts.quirks.system_in_input = name.version >= Some((6, 2));
    if server == Server::Compatible {
        remove_levels(facts, &[Thinking::Max]);
        facts.quirks.max_completion_tokens = true;
        facts.quirks.no_tools_while_thinking =
            name.version == Some((5, 4)) || name.version >= Some((5, 6));
    }
}

fn o_series(facts: &mut Facts, server: Server) {
    facts.thinking_levels = vec![Thinking::Low, Thinking::Medium, Thinking::High];
    facts.temperature = Temperature::Never;
    facts.quirks.max_completion_tokens = server == Server::Compatible;
}

fn gemini(facts: &mut Facts, name: &Name<'_>) {
    if name.is_at_least((3, 0)) {
        facts.thinking_style = ThinkingStyle::Adaptive;
        facts.quirks.signs_calls = true;
        facts.quirks.images_in_results = true;
        remove_levels(facts, &[Thinking::Off]);
    } else if !name.is_at_least((2, 5)) {
        facts.thinking_levels.clear();
    } else if name.is("pro") {
        remove_levels(facts, &[Thinking::Off]);
    } else {
        facts.thinks_by_default = !name.is("lite");
    }
}

fn deepseek(facts: &mut Facts) {
    facts.thinks_by_default = true;
    facts.quirks.wants_reasoning_back = true;
}

fn remove_levels(facts: &mut Facts, levels: &[Thinking]) {
    facts.thinking_levels.retain(|level| !levels.contains(level));
}
