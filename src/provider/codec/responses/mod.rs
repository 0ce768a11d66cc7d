//! OpenAI Responses: the request side.
//!
//! Nothing is stored on the server, so items go back without their ids, and reasoning goes back
//! encrypted. A thinking block's signature is its whole item; a text block's holds its phase.

mod decode;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::write::WriteJson;
use super::{Codec, Decoder, Dialect, Settings};
use crate::message::{Block, Content};
use crate::provider::repair::{IdRule, Part, is_blank};
use crate::provider::{Model, Request, Thinking};
use crate::tool::is_name;

const SMALLEST_OUTPUT_LIMIT: u32 = 16;

#[derive(Debug)]
pub(in crate::provider) struct Responses;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Signed {
    phase: Option<String>,
    summary: Option<Vec<Value>>,
    encrypted_content: Option<String>,
}

impl Codec for Responses {
    fn api(&self) -> &'static str {
        "openai-responses"
    }

    fn url(&self, base: &str, _model: &str) -> String {
        format!("{}/responses", base.trim_end_matches("/responses"))
    }

    fn ids(&self) -> IdRule {
        IdRule(is_name)
    }

    fn options(&self, model: &Model, request: &Request, dialect: Dialect) -> Map<String, Value> {
        let settings = Settings::new(&model.facts, request);
        let reasoning =
            super::openai_effort(settings.thinking).map(|effort| match settings.thinking {
                Thinking::Off => json!({ "effort": effort }),
                _ => json!({ "effort": effort, "summary": "auto" }),
            });
        // A model that does not reason refuses the `include`.
        let may_reason = !model.facts.thinking_levels.is_empty();
        let output_limit = settings.output_limit.map(|limit| limit.max(SMALLEST_OUTPUT_LIMIT));
        let mut fields = super::fields([
            ("model", json!(model.id)),
            ("stream", json!(true)),
            ("store", json!(false)),
            ("include", json!(may_reason.then_some(["reasoning.encrypted_content"]))),
            ("reasoning", json!(reasoning)),
            ("max_output_tokens", json!(output_limit)),
            ("temperature", json!(settings.temperature)),
        ]);
        fields.extend(super::cache_fields(request, dialect));
        fields
    }

    fn preamble(&self, out: &mut Vec<u8>, model: &Model, request: &Request, _: Dialect) {
        if !request.tools.is_empty() {
            out.raw(r#","tools":"#).list(request.tools.iter(), |out, tool| {
                // Strict is the default here, and would refuse any schema with an optional field.
                out.raw(r#"{"type":"function","strict":false,"#).tool(tool, "parameters").raw("}");
            });
        }
        if is_blank(&request.system) {
            out.raw(r#","input":["#);
        } else if model.facts.quirks.system_in_input {
            out.raw(r#","input":[{"type":"message","role":"developer","content":"#);
            out.json(&*request.system).raw("},");
        } else {
            out.raw(r#","instructions":"#).json(&*request.system).raw(r#","input":["#);
        }
    }

    fn part(&self, out: &mut Vec<u8>, part: &Part, _model: &Model) {
        let (reply, results) = match part {
            Part::User(message) => {
                out.raw(r#",{"type":"message","role":"user","content":"#)
                    .list(&message.content, content)
                    .raw("}");
                return;
            }
            Part::Reply(reply, results) => (reply, results),
        };
        // Reasoning is refused without the item that it led to.
        let leads_somewhere = |block: &Block| {
            block.as_tool_call().is_some() || block.as_text().is_some_and(|text| !is_blank(text))
        };
        let length = reply.content.iter().rposition(leads_somewhere).map_or(0, |last| last + 1);
        reply.content[..length].iter().for_each(|block| item(out, block));
        for result in results {
            out.raw(r#",{"type":"function_call_output","call_id":"#)
                .json(&result.tool_call_id)
                .raw(r#","output":"#);
            if result.content.iter().all(|part| part.as_text().is_some()) {
                out.json(&super::result_text(result));
            } else {
                out.list(&result.content, content);
            }
            out.raw("}");
        }
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::ResponsesDecoder>::default()
    }
}

fn content(out: &mut Vec<u8>, part: &Content) {
    match part {
        Content::Text { text } => out.raw(r#"{"type":"input_text","text":"#).json(text),
        Content::Image { data, mime_type } => out
            .raw(r#"{"type":"input_image","detail":"auto","image_url":"#)
            .data_url(mime_type, data),
    }
    .raw("}");
}

fn item(out: &mut Vec<u8>, block: &Block) {
    let signed = |signature: &Option<String>| -> Signed {
        signature.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    };
    match block {
        Block::Text { text, .. } if is_blank(text) => {}
        Block::Hosted { .. } => {}
        Block::Text { text, signature } => {
            out.raw(r#",{"type":"message","role":"assistant","#);
            if let Some(phase) = signed(signature).phase {
                out.raw(r#""phase":"#).json(&phase).raw(",");
            }
            out.raw(r#""content":[{"type":"output_text","annotations":[],"text":"#)
                .json(text)
                .raw("}]}");
        }
        Block::Thinking { signature, .. } => {
            if let Signed { encrypted_content: Some(encrypted), summary, .. } = signed(signature) {
                out.raw(r#",{"type":"reasoning","summary":"#).json(&summary.unwrap_or_default());
                out.raw(r#","encrypted_content":"#).json(&encrypted).raw("}");
            }
        }
        Block::ToolCall(call) => {
            // Without the status, the server takes the call for another and drops later reasoning.
            out.raw(r#",{"type":"function_call","status":"completed","call_id":"#).json(&call.id);
            out.raw(r#","name":"#)
                .json(&call.name)
                .raw(r#","arguments":"#)
                .json_as_text(&call.arguments)
                .raw("}");
        }
    }
}
