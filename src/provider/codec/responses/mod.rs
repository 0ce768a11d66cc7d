//! OpenAI Responses: the request side.
//!
//! Nothing is stored on the server, so items go back without their ids, and reasoning goes back
//! encrypted. A thinking block's signature is its whole item; a text block's holds its phase.

mod decode;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::write::WriteJson;
use super::{Codec, Decoder, Dialect};
use crate::message::{Block, Content};
use crate::provider::repair::{IdRule, Part, is_blank};
use crate::provider::{Request, Thinking};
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

    fn options(&self, model: &str, request: &Request, dialect: Dialect) -> Map<String, Value> {
        let options = request.options;
        let thinks = options.thinking != Thinking::Off;
        // Newer models reason even when not asked to, and older ones refuse the `include`.
        let may_reason =
            thinks || !["gpt-3", "gpt-4", "chatgpt"].iter().any(|old| model.starts_with(old));
        let mut fields = super::fields([
            ("model", json!(model)),
            ("stream", json!(true)),
            ("store", json!(false)),
            ("include", json!(may_reason.then_some(["reasoning.encrypted_content"]))),
            (
                "reasoning",
                json!(thinks.then(|| json!({ "effort": options.thinking, "summary": "auto" }))),
            ),
            (
                "max_output_tokens",
                json!(options.output_limit().map(|limit| limit.max(SMALLEST_OUTPUT_LIMIT))),
            ),
            ("temperature", json!(options.temperature)),
        ]);
        fields.extend(super::openai_cache_fields(request, dialect));
        fields
    }

    fn preamble(&self, out: &mut Vec<u8>, request: &Request, _: Dialect) {
        if !request.tools.is_empty() {
            out.raw(r#","tools":"#).list(request.tools.iter(), |out, tool| {
                // Strict is the default here, and would refuse any schema with an optional field.
                out.raw(r#"{"type":"function","strict":false,"#).tool(tool, "parameters").raw("}");
            });
        }
        if !is_blank(&request.system) {
            out.raw(r#","instructions":"#).json(&*request.system);
        }
        out.raw(r#","input":["#);
    }

    fn part(&self, out: &mut Vec<u8>, part: &Part, _model: &str) {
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
            out.raw(r#",{"type":"function_call","call_id":"#).json(&call.id);
            out.raw(r#","name":"#)
                .json(&call.name)
                .raw(r#","arguments":"#)
                .json_as_text(&call.arguments)
                .raw("}");
        }
    }
}
