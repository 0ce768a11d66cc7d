//! Replies that end normally and yet answer nothing.

use std::fmt;

use serde_json::Value;

use crate::message::{AssistantMessage, Block};
use crate::tool::ToolSpec;

/// How the families of open models open and close a call. A server that fails to parse one passes it
/// on as text.
const CALL_MARKUP: [(&str, &str); 8] = [
    ("<tool_call>", "</tool_call>"),
    ("<tool_calls>", "</tool_calls>"),
    ("<function_calls>", "</function_calls>"),
    ("<function=", "</function>"),
    ("<|tool_call", "|>"),
    ("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"),
    ("[TOOL_CALLS]", "[/TOOL_CALLS]"),
    ("<|python_tag|>", "<|eom_id|>"),
];
const END_TOKENS: [&str; 4] = ["<|im_end|>", "<|eot_id|>", "<|endoftext|>", "</s>"];
const NAME_FIELDS: [&str; 3] = ["name", "tool", "function"];
const ARGUMENT_FIELDS: [&str; 4] = ["arguments", "parameters", "args", "input"];

#[derive(Clone, Copy)]
pub(super) enum NoAnswer {
    Empty,
    OnlyThinking,
    CallAsText,
}

impl NoAnswer {
    pub fn of(reply: &AssistantMessage, tools: &[ToolSpec]) -> Option<Self> {
        if reply.tool_calls().next().is_some() {
            return None;
        }
        let text = reply.text();
        let thought = reply.content.iter().any(|block| matches!(block, Block::Thinking { .. }));
        let (text, thought_aloud) = without_thinking(text.trim());
        match without_end_tokens(text) {
            "" if thought || thought_aloud => Some(Self::OnlyThinking),
            "" => Some(Self::Empty),
            text => {
                let text = without_fence(text);
                let json = text.trim_end_matches("</tool_call>");
                (is_call_markup(text) || is_json_call(json, tools)).then_some(Self::CallAsText)
            }
        }
    }

    /// What the model is told.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Empty => {
                "Your last reply was empty. Go on with the task, or give your answer now."
            }
            Self::OnlyThinking => {
                "Your last reply held only thinking. Go on with the task, or give your answer now."
            }
            Self::CallAsText => {
                "Your last reply was a tool call written as text, so nothing ran. Make it as a real \
                call, or answer in words."
            }
        }
    }
}

impl fmt::Display for NoAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "its reply was empty",
            Self::OnlyThinking => "its reply held only thinking",
            Self::CallAsText => "its reply was a tool call written as text",
        })
    }
}

/// A server that does not parse a model's thinking passes it on as text.
fn without_thinking(text: &str) -> (&str, bool) {
    match text.strip_prefix("<think>").and_then(|rest| rest.split_once("</think>")) {
        Some((_, rest)) => (rest.trim_start(), true),
        None => (text, false),
    }
}

fn without_end_tokens(text: &str) -> &str {
    END_TOKENS.iter().fold(text, |text, token| text.trim_end_matches(token).trim_end())
}

fn without_fence(text: &str) -> &str {
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    fenced.map_or(text, |fenced| fenced.trim_start_matches(char::is_alphanumeric).trim())
}

/// Prose that only begins with such a tag is an answer.
fn is_call_markup(text: &str) -> bool {
    CALL_MARKUP.iter().any(|(open, close)| {
        let Some(rest) = text.strip_prefix(open) else { return false };
        rest.ends_with(close)
            || (!rest.contains(close) && rest.trim_end().ends_with(['}', ']', '>']))
    })
}

fn is_json_call(text: &str, tools: &[ToolSpec]) -> bool {
    let names_a_tool = || tools.iter().any(|tool| text.contains(tool.name()));
    if !text.starts_with(['{', '[']) || !names_a_tool() {
        return false;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    values.all(|json| json.is_ok_and(|json| is_call(&json, tools)))
}

fn is_call(json: &Value, tools: &[ToolSpec]) -> bool {
    let fields = match json {
        Value::Array(calls) => {
            return !calls.is_empty() && calls.iter().all(|it| is_call(it, tools));
        }
        Value::Object(fields) => fields,
        _ => return false,
    };
    if let Some(inner) =
        ["function", "tool_call", "tool_calls"].iter().find_map(|it| fields.get(*it))
        && !inner.is_string()
    {
        return is_call(inner, tools);
    }
    let is_offered = |field: &&str| tools.iter().any(|tool| json[field] == tool.name());
    let has_arguments = ARGUMENT_FIELDS.iter().any(|field| fields.contains_key(*field));
    // With a description, it is a tool's definition, which a user may well have asked for.
    NAME_FIELDS.iter().any(is_offered) && has_arguments && !fields.contains_key("description")
}
