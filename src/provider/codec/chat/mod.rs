//! OpenAI Chat Completions, as the many compatible servers speak it: the request side.
//!
//! A thinking block's signature says how its text came, so that it can go back the same way: the
//! name of the field, or the JSON list that came as `reasoning_details`.

mod chunk;
mod decode;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::write::WriteJson;
use super::{Codec, Decoder, Dialect};
use crate::message::{AssistantMessage, Block, Content, ToolResultMessage};
use crate::provider::repair::{IdRule, Part};
use crate::provider::{Request, Thinking};

const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "reasoning", "reasoning_text"];
/// The signature of thinking that came as typed parts of `content`.
const IN_CONTENT: &str = "content";

#[derive(Debug)]
pub(in crate::provider) struct ChatCompletions {
    /// As Mistral speaks it: ids of nine letters or digits, and usage without being asked.
    pub terse: bool,
}

impl Codec for ChatCompletions {
    fn api(&self) -> &'static str {
        "openai-completions"
    }

    fn url(&self, base: &str, _model: &str) -> String {
        const PATH: &str = "/chat/completions";
        format!("{}{PATH}", base.trim_end_matches(PATH))
    }

    fn ids(&self) -> IdRule {
        match self.terse {
            true => {
                IdRule(|id| id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()))
            }
            false => IdRule(|id| id.len() <= 40),
        }
    }

    fn options(&self, model: &str, request: &Request, dialect: Dialect) -> Map<String, Value> {
        let options = request.options;
        let max_tokens = if dialect.is_openai { "max_completion_tokens" } else { "max_tokens" };
        let mut fields = super::fields([
            ("model", json!(model)),
            ("stream", json!(true)),
            ("stream_options", json!((!self.terse).then(|| json!({ "include_usage": true })))),
            (max_tokens, json!(options.output_limit())),
            ("temperature", json!(options.temperature)),
            (
                "reasoning_effort",
                json!((options.thinking != Thinking::Off).then_some(options.thinking)),
            ),
        ]);
        fields.extend(super::openai_cache_fields(request, dialect));
        fields
    }

    fn preamble(&self, out: &mut Vec<u8>, request: &Request, _: Dialect) {
        if !request.tools.is_empty() {
            out.raw(r#","tools":"#).list(request.tools.iter(), |out, tool| {
                out.raw(r#"{"type":"function","function":{"#).tool(tool, "parameters").raw("}}");
            });
        }
        out.raw(r#","messages":["#);
        if !request.system.trim().is_empty() {
            out.raw(r#"{"role":"system","content":"#).json(&*request.system).raw("},");
        }
    }

    fn part(&self, out: &mut Vec<u8>, part: &Part, _model: &str) {
        match part {
            Part::User(message) => user(out, &message.content),
            Part::Reply(reply, results) => {
                assistant(out, reply);
                results.iter().for_each(|result| tool(out, result));
                // A tool message takes only text, so its images follow as the user's.
                let images = super::images_of(results);
                if !images.is_empty() {
                    user(out, &images);
                }
            }
        }
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::ChatDecoder>::default()
    }
}

fn user(out: &mut Vec<u8>, content: &[Content]) {
    out.raw(r#",{"role":"user","content":"#);
    if let [Content::Text { text }] = content {
        out.json(text);
    } else {
        out.list(content, |out, part| {
            match part {
                Content::Text { text } => out.raw(r#"{"type":"text","text":"#).json(text).raw("}"),
                Content::Image { data, mime_type } => out
                    .raw(r#"{"type":"image_url","image_url":{"url":"#)
                    .data_url(mime_type, data)
                    .raw("}}"),
            };
        });
    }
    out.raw("}");
}

fn assistant(out: &mut Vec<u8>, reply: &AssistantMessage) {
    let (text, has_calls) = (reply.text(), reply.tool_calls().next().is_some());
    // Servers want reasoning back only where it led to a call.
    let thought = reply.content.iter().filter(|_| has_calls).find_map(|block| match block {
        Block::Thinking { text, signature: Some(signature), .. } => {
            Some((text, signature.as_str()))
        }
        _ => None,
    });
    out.raw(r#",{"role":"assistant","content":"#);
    match thought {
        Some((thought, IN_CONTENT)) => {
            out.raw(r#"[{"type":"thinking","thinking":[{"type":"text","text":"#)
                .json(thought)
                .raw("}]}");
            if !text.is_empty() {
                out.raw(r#",{"type":"text","text":"#).json(&text).raw("}");
            }
            out.raw("]")
        }
        _ if text.is_empty() => out.raw("null"),
        _ => out.json(&text),
    };
    if let Some((thought, signature)) = thought {
        if REASONING_FIELDS.contains(&signature) {
            out.raw(",").json(signature).raw(":").json(thought);
        } else if let Ok(details) = serde_json::from_str::<&RawValue>(signature) {
            out.raw(r#","reasoning_details":"#).json(details);
            if !thought.is_empty() {
                out.raw(r#","reasoning":"#).json(thought);
            }
        }
    }
    if has_calls {
        out.raw(r#","tool_calls":"#).list(reply.tool_calls(), |out, call| {
            out.raw(r#"{"id":"#).json(&call.id);
            out.raw(r#","type":"function","function":{"name":"#).json(&call.name);
            out.raw(r#","arguments":"#).json_as_text(&call.arguments).raw("}");
            if let Some(Ok(extra)) =
                call.signature.as_deref().map(serde_json::from_str::<&RawValue>)
            {
                out.raw(r#","extra_content":"#).json(extra);
            }
            out.raw("}");
        });
    }
    out.raw("}");
}

fn tool(out: &mut Vec<u8>, result: &ToolResultMessage) {
    out.raw(r#",{"role":"tool","tool_call_id":"#).json(&result.tool_call_id);
    out.raw(r#","content":"#).json(&super::result_text(result)).raw("}");
}
