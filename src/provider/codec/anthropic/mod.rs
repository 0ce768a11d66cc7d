//! Anthropic Messages: the request side.

mod decode;

use serde_json::{Map, Value, json};

use super::settings::{Settings, allowed_output};
use super::write::WriteJson;
use super::{Cache, Codec, Decoder, Dialect};
use crate::message::{Block, Content, Message, ToolResultMessage};
use crate::provider::repair::{IdRule, Part, is_blank};
use crate::provider::{Model, Request, Thinking, ThinkingStyle};
use crate::tool::is_name;

/// The API requires a limit. This is for a model whose cap is not known.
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

    fn features(&self, model: &Model, request: &Request) -> Option<(&'static str, &'static str)> {
        let settings = Settings::new(&model.facts, request);
        let beta = if drops_stale_thinking(model, request, settings) {
            "thinking-binding-controls-2026-08-01"
        } else if settings.budget.is_some() && model.facts.thinking_style == ThinkingStyle::Budget {
            "interleaved-thinking-2025-05-14"
        } else {
            return None;
        };
        Some(("anthropic-beta", beta))
    }

    fn options(&self, model: &Model, request: &Request, _: Dialect) -> Map<String, Value> {
        let facts = &*model.facts;
        let settings = Settings::new(facts, request);
        let budget = settings.budget.map(|budget| budget.max(SMALLEST_BUDGET));
        let mut max_tokens = settings.output_limit.unwrap_or_else(|| {
            let guess = budget.unwrap_or(0).saturating_add(ANSWER_TOKENS).max(DEFAULT_MAX_TOKENS);
            allowed_output(facts.max_output.unwrap_or(guess), facts, request)
        });
        let mut effort = None;
        let mut thinking = match (budget, facts.thinking_style) {
            (None, _) if settings.thinking == Thinking::Default => Value::Null,
            (None, _) if facts.quirks.off_is_between_tools => json!({ "type": "between_tools" }),
            (None, _) => json!({ "type": "disabled" }),
            (Some(_), ThinkingStyle::Adaptive) => {
                effort = Some(json!({ "effort": settings.thinking.max(Thinking::Low) }));
                json!({ "type": "adaptive", "display": "summarized" })
            }
            (Some(budget), ThinkingStyle::Budget) => {
                // The budget is a part of `max_tokens`, and must leave room for an answer.
                let answer = request.options.max_tokens.unwrap_or(ANSWER_TOKENS).max(1);
                let room = max_tokens.saturating_sub(answer.min(max_tokens / 2));
                let budget = budget.min(room).max(SMALLEST_BUDGET);
                if max_tokens <= budget {
                    max_tokens = budget.saturating_add(answer);
                }
                json!({ "type": "enabled", "budget_tokens": budget })
            }
        };
        if drops_stale_thinking(model, request, settings) {
            thinking["type"] = json!("adaptive");
            thinking["block_binding"] = json!({ "prefix_mismatch_behavior": "drop_block" });
        }
        super::fields([
            ("model", json!(model.id)),
            ("stream", json!(true)),
            ("max_tokens", json!(max_tokens)),
            ("temperature", json!(settings.temperature)),
            ("thinking", thinking),
            ("output_config", json!(effort)),
        ])
    }

    fn preamble(&self, out: &mut Vec<u8>, model: &Model, request: &Request, dialect: Dialect) {
        // A mark covers all before it, and the tools come before the system prompt.
        let mark = self.cache_mark(dialect).map_or("", |(mark, _)| mark);
        let has_system = !is_blank(&request.system);
        if !request.tools.is_empty() {
            out.raw(r#","tools":"#).list(request.tools.iter().zip(1..), |out, (tool, number)| {
                out.raw("{").tool(tool, "input_schema");
                // Otherwise a long argument is held back, which looks like a silent server.
                if !model.facts.quirks.no_eager_arguments {
                    out.raw(r#","eager_input_streaming":true"#);
                }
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

    fn part(&self, out: &mut Vec<u8>, part: &Part, _model: &Model) {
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

/// Whether the server is asked to drop thinking that a changed prompt has made stale. It does so only
/// with adaptive thinking; otherwise the loop removes the blocks after a refusal.
fn drops_stale_thinking(model: &Model, request: &Request, settings: Settings) -> bool {
    let thinks = settings.budget.is_some()
        || (settings.thinking == Thinking::Default && model.facts.thinks_by_default);
    let replies = request.messages().iter().filter_map(Message::as_assistant);
    let mut blocks = replies.flat_map(|reply| &reply.content);
    model.facts.quirks.binds_thinking
        && model.facts.thinking_style == ThinkingStyle::Adaptive
        && thinks
        && blocks.any(|block| matches!(block, Block::Thinking { .. }))
}

fn is_sendable(block: &Block) -> bool {
    match block {
        Block::Text { text, .. } => !is_blank(text),
        Block::Thinking { signature, .. } => signature.as_deref().is_some_and(|s| !s.is_empty()),
        Block::ToolCall(_) | Block::Hosted { .. } => true,
    }
}

fn block(out: &mut Vec<u8>, block: &Block) {
    match block {
        Block::Hosted { data } => {
            out.json(data);
            return;
        }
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
