//! Google Gemini: the request side.

mod decode;

use std::fmt::Write;

use serde_json::{Map, Value, json};

use super::write::WriteJson;
use super::{Codec, Decoder, Dialect, Settings};
use crate::message::{AssistantMessage, Block, Content};
use crate::provider::assembler::MADE_UP_ID;
use crate::provider::repair::{IdRule, Part, is_blank};
use crate::provider::{Model, Request, Thinking, ThinkingStyle};

const API: &str = "google-generative-ai";
/// Gemini 3 refuses calls without a signature, and takes this for those that it did not make.
const UNSIGNED: &str = "skip_thought_signature_validator";
const USER: &str = r#",{"role":"user","parts":"#;

#[derive(Debug)]
pub(in crate::provider) struct Gemini;

impl Codec for Gemini {
    fn api(&self) -> &'static str {
        API
    }

    fn url(&self, base: &str, model: &str) -> String {
        let mut url = format!("{base}/models/");
        for byte in model.trim_start_matches("models/").bytes() {
            let plain = byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
            let _ = if plain { url.write_char(byte.into()) } else { write!(url, "%{byte:02X}") };
        }
        url + ":streamGenerateContent?alt=sse"
    }

    fn key_header(&self) -> (&'static str, &'static str) {
        ("x-goog-api-key", "")
    }

    fn ids(&self) -> IdRule {
        IdRule(|_| true)
    }

    fn options(&self, model: &Model, request: &Request, _: Dialect) -> Map<String, Value> {
        let settings = Settings::new(&model.facts, request);
        let thinking = match (settings.budget, model.facts.thinking_style) {
            (None, _) if settings.thinking == Thinking::Default => Value::Null,
            (None, _) => json!({ "thinkingBudget": 0 }),
            (Some(_), ThinkingStyle::Adaptive) => {
                let level = settings.thinking.min(Thinking::XHigh).name().to_uppercase();
                json!({ "includeThoughts": true, "thinkingLevel": level })
            }
            (Some(budget), ThinkingStyle::Budget) => {
                json!({ "includeThoughts": true, "thinkingBudget": budget })
            }
        };
        let config = super::fields([
            ("maxOutputTokens", json!(settings.output_limit)),
            ("temperature", json!(settings.temperature)),
            ("thinkingConfig", thinking),
        ]);
        super::fields([("generationConfig", config.into())])
    }

    fn preamble(&self, out: &mut Vec<u8>, _: &Model, request: &Request, _: Dialect) {
        if !request.tools.is_empty() {
            out.raw(r#","tools":[{"functionDeclarations":"#).list(
                request.tools.iter(),
                |out, tool| {
                    // `parameters` takes only a part of JSON Schema.
                    out.raw("{").tool(tool, "parametersJsonSchema").raw("}");
                },
            );
            out.raw("}]");
        }
        if !is_blank(&request.system) {
            out.raw(r#","systemInstruction":{"parts":[{"text":"#).json(&*request.system).raw("}]}");
        }
        out.raw(r#","contents":["#);
    }

    fn part(&self, out: &mut Vec<u8>, part: &Part, model: &Model) {
        let (reply, results) = match part {
            Part::User(message) => {
                out.raw(USER).list(&message.content, content).raw("}");
                return;
            }
            Part::Reply(reply, results) => (reply, results),
        };
        model_turn(out, reply, model);
        if !results.is_empty() {
            out.raw(USER).list(results, |out, result| {
                out.raw(r#"{"functionResponse":{"#);
                name_and_id(out, reply, &result.tool_name, &result.tool_call_id);
                out.raw(if result.is_error {
                    r#","response":{"error":"#
                } else {
                    r#","response":{"output":"#
                });
                out.json(&super::result_text(result)).raw("}");
                let mut images =
                    result.content.iter().filter(|it| it.as_text().is_none()).peekable();
                if model.facts.quirks.images_in_results && images.peek().is_some() {
                    out.raw(r#","parts":"#).list(images, content);
                }
                out.raw("}}");
            });
            out.raw("}");
        }
        if model.facts.quirks.images_in_results {
            return;
        }
        let images = super::images_of(results);
        if !images.is_empty() {
            out.raw(USER).list(&images, content).raw("}");
        }
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::GeminiDecoder>::default()
    }
}

fn content(out: &mut Vec<u8>, part: &Content) {
    match part {
        Content::Text { text } => out.raw(r#"{"text":"#).json(text).raw("}"),
        Content::Image { data, mime_type } => out
            .raw(r#"{"inlineData":{"mimeType":"#)
            .json(mime_type)
            .raw(r#","data":"#)
            .json(data)
            .raw("}}"),
    };
}

/// An id goes back only if Gemini gave it.
fn name_and_id(out: &mut Vec<u8>, reply: &AssistantMessage, name: &str, id: &str) {
    out.raw(r#""name":"#).json(name);
    if &*reply.api == API && !id.starts_with(MADE_UP_ID) {
        out.raw(r#","id":"#).json(id);
    }
}

fn model_turn(out: &mut Vec<u8>, reply: &AssistantMessage, model: &Model) {
    let unsigned =
        model.facts.quirks.signs_calls && reply.tool_calls().all(|call| call.signature.is_none());
    let mut stand_in = unsigned.then_some(UNSIGNED);
    let blocks = reply.content.iter().filter(|block| {
        !matches!(block, Block::Thinking { signature: None, .. } | Block::Hosted { .. })
    });
    out.raw(r#",{"role":"model","parts":"#).list(blocks, |out, block| {
        let signature = match block {
            Block::Text { text, signature } => {
                out.raw(r#"{"text":"#).json(text);
                signature.as_deref()
            }
            Block::Thinking { text, signature, .. } => {
                out.raw(r#"{"thought":true,"text":"#).json(text);
                signature.as_deref()
            }
            Block::ToolCall(call) => {
                name_and_id(out.raw(r#"{"functionCall":{"#), reply, &call.name, &call.id);
                out.raw(r#","args":"#).json(&call.arguments).raw("}");
                call.signature.as_deref().or(stand_in.take())
            }
            Block::Hosted { .. } => return,
        };
        if let Some(signature) = signature {
            out.raw(r#","thoughtSignature":"#).json(signature);
        }
        out.raw("}");
    });
    out.raw("}");
}
