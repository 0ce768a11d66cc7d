//! Anthropic Messages: the request side.

mod decode;

use serde_json::{Map, Value, json};

use super::write::WriteJson;
use super::{Cache, Codec, Decoder, Dialect, ThinkingStyle};
use crate::message::{Block, Content, ToolResultMessage};
use crate::provider::repair::{IdRule, Part, is_blank};
use crate::provider::{Request, Thinking};
use crate::tool::is_name;

/// The API requires a limit, and every Claude 4 or later allows this one.
const DEFAULT_MAX_TOKENS: u32 = 32_000;
const SMALLEST_BUDGET: u32 = 1024;
/// What a budget leaves for the answer when no limit was set.
const ANSWER_TOKENS: u32 = 8192;

#[derive(Debug)]
pub(in crate::provider) struct AnthropicMessages;

impl Codec for AnthropicMessages {
    fn api(&self) -> &'static str {
        "anthropic-messages"
    }

    fn url(&self, base: &str, _model: &str) -> String {
        format!("{}/v1/messages", base.trim_end_matches("/v1/messages").trim_end_matches("/v1"))
    }

    fn key_header(&self) -> (&'static str, &'static str) {
        ("x-api-key", "")
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn ids(&self) -> IdRule {
        IdRule(is_name)
    }

    fn options(&self, model: &str, request: &Request, dialect: Dialect) -> Map<String, Value> {
        let options = request.options;
        let budget = options.thinking_budget().map(|budget| budget.max(SMALLEST_BUDGET));
        let with_budget = |tokens: u32| tokens.saturating_add(budget.unwrap_or(0));
        let default = with_budget(ANSWER_TOKENS).max(DEFAULT_MAX_TOKENS);
        let version = claude_version(model);
        let adaptive = match dialect.thinking_style {
            Some(style) => style == ThinkingStyle::Adaptive,
            None => version >= Some((4, 6)),
        };
        let effort = match options.thinking {
            Thinking::Minimal => Thinking::Low,
            Thinking::XHigh if version == Some((4, 6)) => Thinking::Max,
            level => level,
        };
        let thinking = budget.map(|budget| match adaptive {
            true => json!({ "type": "adaptive", "display": "summarized" }),
            false => json!({ "type": "enabled", "budget_tokens": budget }),
        });
        super::fields([
            ("model", json!(model)),
            ("stream", json!(true)),
            ("max_tokens", json!(options.max_tokens.map_or(default, with_budget))),
            // The API refuses a temperature together with thinking.
            ("temperature", json!(options.temperature.filter(|_| budget.is_none()))),
            ("thinking", json!(thinking)),
            (
                "output_config",
                json!(budget.filter(|_| adaptive).map(|_| json!({ "effort": effort }))),
            ),
        ])
    }

    fn preamble(&self, out: &mut Vec<u8>, request: &Request, dialect: Dialect) {
        // A mark covers all before it, and the tools come before the system prompt.
        let mark = self.cache_mark(dialect).map_or("", |(mark, _)| mark);
        let has_system = !is_blank(&request.system);
        if !request.tools.is_empty() {
            out.raw(r#","tools":"#).list(request.tools.iter().zip(1..), |out, (tool, number)| {
                out.raw("{").tool(tool, "input_schema");
                out.raw(if !has_system && number == request.tools.len() { mark } else { "" })
                    .raw("}");
            });
        }
        if has_system {
            out.raw(r#","system":[{"type":"text","text":"#)
                .json(&*request.system)
                .raw(mark)
                .raw("}]");
        }
        out.raw(r#","messages":["#);
    }

    fn part(&self, out: &mut Vec<u8>, part: &Part, _model: &str) {
        const USER: &str = r#",{"role":"user","content":"#;
        match part {
            Part::User(message) => {
                out.raw(USER).list(&message.content, content).raw("}");
            }
            Part::Reply(reply, results) => {
                let blocks = reply.content.iter().filter(|block| is_sendable(block));
                out.raw(r#",{"role":"assistant","content":"#).list(blocks, block).raw("}");
                if results.is_empty() {
                    return;
                }
                out.raw(USER).list(results, |out, answer| result(out, answer)).pop();
                // A failed result takes only text, so its images follow the results.
                for failed in results.iter().filter(|result| result.is_error) {
                    super::labelled_images(failed).for_each(|image| content(out.raw(","), &image));
                }
                out.raw("]}");
            }
        }
    }

    fn cache_mark(&self, dialect: Dialect) -> Option<(&'static str, usize)> {
        let mark = match dialect.cache {
            Cache::Off => return None,
            Cache::Short => r#","cache_control":{"type":"ephemeral"}"#,
            Cache::Long => r#","cache_control":{"type":"ephemeral","ttl":"1h"}"#,
        };
        Some((mark, "}]}".len()))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::MessagesDecoder>::default()
    }
}

/// The major and minor version in a name such as `claude-opus-4-5-20251101`. A Claude with no
/// number in its name is a recent one.
fn claude_version(model: &str) -> Option<(u8, u8)> {
    let (_, name) = model.split_once("claude")?;
    let mut numbers = name.split(['-', '.', '@']).filter_map(|word| word.parse().ok());
    Some((numbers.next().unwrap_or(u8::MAX), numbers.next().unwrap_or(0)))
}

fn is_sendable(block: &Block) -> bool {
    match block {
        Block::Text { text, .. } => !is_blank(text),
        Block::Thinking { signature, .. } => signature.as_deref().is_some_and(|s| !s.is_empty()),
        Block::ToolCall(_) => true,
    }
}

fn block(out: &mut Vec<u8>, block: &Block) {
    match block {
        Block::Text { text, .. } => out.raw(r#"{"type":"text","text":"#).json(text),
        Block::Thinking { signature, redacted: true, .. } => {
            out.raw(r#"{"type":"redacted_thinking","data":"#).json(signature)
        }
        Block::Thinking { text, signature, .. } => {
            out.raw(r#"{"type":"thinking","thinking":"#).json(text);
            out.raw(r#","signature":"#).json(signature)
        }
        Block::ToolCall(call) => {
            out.raw(r#"{"type":"tool_use","id":"#).json(&call.id);
            out.raw(r#","name":"#).json(&call.name).raw(r#","input":"#).json(&call.arguments)
        }
    }
    .raw("}");
}

fn content(out: &mut Vec<u8>, part: &Content) {
    match part {
        Content::Text { text } => out.raw(r#"{"type":"text","text":"#).json(text).raw("}"),
        Content::Image { data, mime_type } => {
            out.raw(r#"{"type":"image","source":{"type":"base64","media_type":"#).json(mime_type);
            out.raw(r#","data":"#).json(data).raw("}}")
        }
    };
}

fn result(out: &mut Vec<u8>, result: &ToolResultMessage) {
    out.raw(r#"{"type":"tool_result","tool_use_id":"#).json(&result.tool_call_id);
    match result.content.as_slice() {
        _ if result.is_error => {
            out.raw(r#","is_error":true,"content":"#).json(&super::result_text(result))
        }
        [] => out,
        [Content::Text { text }] => out.raw(r#","content":"#).json(text),
        parts => out.raw(r#","content":"#).list(parts, content),
    }
    .raw("}");
}
