//! OpenAI Chat Completions, as the many compatible servers speak it: the request side.
//!
//! A thinking block's signature says how its text came, so that it can go back the same way: the
//! name of the field, or the JSON list that came as `reasoning_details`. For thinking that came
//! inside `content` it is `content`, and then a colon and the server's signature if it gave one.

mod chunk;
mod decode;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::write::WriteJson;
use super::{Cache, Codec, Decoder, Dialect, Settings};
use crate::message::{AssistantMessage, Block, Content, ToolResultMessage};
use crate::provider::model::{Host, Server};
use crate::provider::repair::{ACKNOWLEDGEMENT, IdRule, Part};
use crate::provider::{Model, Quirks, Request, Thinking};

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

    fn options(&self, model: &Model, request: &Request, dialect: Dialect) -> Map<String, Value> {
        let settings = Settings::new(&model.facts, request);
        let quirks = model.facts.quirks;
        let has_new_name = quirks.max_completion_tokens || dialect.host != Host::Other;
        let max_tokens = if has_new_name { "max_completion_tokens" } else { "max_tokens" };
        let (effort, thinking) = match (dialect.server, settings.thinking) {
            (Server::DeepSeek, Thinking::Off) => (None, json!({ "type": "disabled" })),
            (_, level) => (super::openai_effort(level), Value::Null),
        };
        let cache_control = match dialect.cache {
            Cache::Short if quirks.caches_on_request => json!({ "type": "ephemeral" }),
            Cache::Long if quirks.caches_on_request => json!({ "type": "ephemeral", "ttl": "1h" }),
            _ => Value::Null,
        };
        let mut fields = super::fields([
            ("model", json!(model.id)),
            ("stream", json!(true)),
            ("stream_options", json!((!self.terse).then(|| json!({ "include_usage": true })))),
            (max_tokens, json!(settings.output_limit)),
            ("temperature", json!(settings.temperature)),
            ("reasoning_effort", json!(effort)),
            ("thinking", thinking),
            ("cache_control", cache_control),
        ]);
        fields.extend(super::cache_fields(request, dialect));
        fields
    }

    fn preamble(&self, out: &mut Vec<u8>, _: &Model, request: &Request, _: Dialect) {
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

    fn part(&self, out: &mut Vec<u8>, part: &Part, model: &Model) {
        match part {
            Part::User(message) => user(out, &message.content),
            Part::Reply(reply, results) => {
                assistant(out, reply, model.facts.quirks);
                results.iter().for_each(|result| tool(out, result));
                // A tool message takes only text, so its images follow as the user's.
                let images = super::images_of(results);
                if !images.is_empty() {
                    if model.facts.quirks.no_user_after_tool {
                        out.raw(r#",{"role":"assistant","content":"#)
                            .json(ACKNOWLEDGEMENT)
                            .raw("}");
                    }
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

fn assistant(out: &mut Vec<u8>, reply: &AssistantMessage, quirks: Quirks) {
    let text = reply.text();
    let has_calls = reply.tool_calls().next().is_some();
    let thought = reply.content.iter().find_map(|block| match block {
        Block::Thinking { text, signature: Some(signature), .. } => {
            Some((text.as_str(), signature.as_str()))
        }
        _ => None,
    });
    let (thought, came_as) = thought.unwrap_or_default();
    let signature = came_as.strip_prefix(IN_CONTENT).and_then(|rest| rest.strip_prefix(':'));
    out.raw(r#",{"role":"assistant","content":"#);
    // Most servers want reasoning back only where it led to a call.
    if signature.is_some() || (has_calls && came_as == IN_CONTENT) {
        out.raw(r#"[{"type":"thinking","thinking":[{"type":"text","text":"#)
            .json(thought)
            .raw("}]");
        if let Some(signature) = signature {
            out.raw(r#","signature":"#).json(signature);
        }
        out.raw("}");
        if !text.is_empty() {
            out.raw(r#",{"type":"text","text":"#).json(&text).raw("}");
        }
        out.raw("]");
    } else if text.is_empty() {
        out.raw("null");
    } else {
        out.json(&text);
    }
    if quirks.wants_reasoning_back {
        out.raw(r#","reasoning_content":"#).json(thought);
    } else if has_calls && REASONING_FIELDS.contains(&came_as) {
        out.raw(",").json(came_as).raw(":").json(thought);
    }
    if has_calls && let Ok(details) = serde_json::from_str::<&RawValue>(came_as) {
        out.raw(r#","reasoning_details":"#).json(details);
        if !thought.is_empty() {
            out.raw(r#","reasoning":"#).json(thought);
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
