//! Anthropic Messages: from events to deltas.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use crate::error::Error;
use crate::message::Usage;
use crate::provider::codec::{DecodeError, Decoder, failure, update_counts};
use crate::provider::json::Loose;
use crate::provider::{Delta, Finish};
use crate::queue::Queue;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Frame<'a> {
    r#type: Loose<'a>,
    index: Option<usize>,
    delta: Option<Change<'a>>,
    content_block: Option<Box<Opening<'a>>>,
    message: Option<Box<Value>>,
    usage: Option<Box<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Change<'a> {
    text: Loose<'a>,
    partial_json: Loose<'a>,
    thinking: Loose<'a>,
    signature: Loose<'a>,
    stop_reason: Loose<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Opening<'a> {
    r#type: Loose<'a>,
    id: Loose<'a>,
    name: Loose<'a>,
    input: Loose<'a>,
    text: Loose<'a>,
    thinking: Loose<'a>,
    signature: Loose<'a>,
    data: Loose<'a>,
}

#[derive(Default)]
pub(super) struct MessagesDecoder {
    /// The open blocks that need more than passing on. Most replies never have one.
    special: HashMap<usize, Special>,
    signatures: HashMap<usize, String>,
    usage: Usage,
    stop_reason: Option<String>,
}

enum Special {
    /// Of a kind that we do not know, such as a server's own tool.
    Unknown,
    /// A call whose opening held its input, which counts unless deltas follow.
    Input(String),
}

impl Decoder for MessagesDecoder {
    fn event(&mut self, name: &str, data: &str, out: &mut Queue<Delta>) -> Result<(), DecodeError> {
        let frame: Frame = match serde_json::from_str(data) {
            Ok(frame) => frame,
            Err(error) => return skip_if_unknown(name, data, error),
        };
        let block = frame.index.unwrap_or_default();
        match frame.r#type.as_str().unwrap_or(name) {
            "content_block_delta" => self.change(block, frame.delta.unwrap_or_default(), out),
            "content_block_start" => {
                self.open(block, *frame.content_block.unwrap_or_default(), out)
            }
            "content_block_stop" => self.close(block, out),
            "message_start" => {
                let message = frame.message.unwrap_or_default();
                out.extend(message["id"].as_str().map(|id| Delta::ResponseId(id.into())));
                self.count(&message["usage"], out);
            }
            "message_delta" => {
                let reason = frame.delta.and_then(|change| change.stop_reason.into_string());
                self.stop_reason = reason.or(self.stop_reason.take());
                self.count(&frame.usage.unwrap_or_default(), out);
            }
            "message_stop" => {
                let unclosed: Vec<_> = self.special.keys().copied().collect();
                unclosed.into_iter().for_each(|block| self.close(block, out));
                out.push(Delta::End(finish(self.stop_reason.as_deref().unwrap_or_default())?));
            }
            "error" => return Err(failure::in_event(data).into()),
            _ => {}
        }
        Ok(())
    }
}

impl MessagesDecoder {
    fn open(&mut self, block: usize, opening: Opening<'_>, out: &mut Queue<Delta>) {
        let Opening { r#type, id, name, input, text, thinking, signature, data } = opening;
        // Some servers number every block alike.
        self.close(block, out);
        match r#type.as_str().unwrap_or("text") {
            "text" | "thinking" => {
                self.change(block, Change { text, thinking, signature, ..Change::default() }, out);
            }
            "redacted_thinking" => {
                out.extend(data.into_string().map(|data| Delta::RedactedThinking { block, data }));
            }
            "tool_use" => {
                let [id, name] = [id, name].map(|field| field.into_string().unwrap_or_default());
                out.push(Delta::ToolCall { block, id, name });
                let input = input.into_string().filter(|input| input != "{}");
                self.special.extend(input.map(|input| (block, Special::Input(input))));
            }
            _ => drop(self.special.insert(block, Special::Unknown)),
        }
    }

    fn change(&mut self, block: usize, change: Change<'_>, out: &mut Queue<Delta>) {
        if let Some(Special::Unknown) = self.special.get(&block) {
            return;
        }
        if let Some(text) = change.text.into_string() {
            out.push(Delta::Text { block, text });
        }
        if let Some(json) = change.partial_json.into_string() {
            if !self.special.is_empty() {
                self.special.remove(&block);
            }
            out.push(Delta::Arguments { block, json });
        }
        if let Some(text) = change.thinking.into_string() {
            out.push(Delta::Thinking { block, text });
        }
        if let Some(piece) = change.signature.as_str() {
            let signature = self.signatures.entry(block).or_default();
            signature.push_str(piece);
            out.push(Delta::Signature { block, signature: signature.clone() });
        }
    }

    fn close(&mut self, block: usize, out: &mut Queue<Delta>) {
        if let Some(Special::Input(json)) = self.special.remove(&block) {
            out.push(Delta::Arguments { block, json });
        }
        self.signatures.remove(&block);
        out.push(Delta::BlockEnd { block });
    }

    fn count(&mut self, json: &Value, out: &mut Queue<Delta>) {
        let usage = &mut self.usage;
        update_counts([
            (&mut usage.input, &json["input_tokens"]),
            (&mut usage.output, &json["output_tokens"]),
            (&mut usage.cache_read, &json["cache_read_input_tokens"]),
            (&mut usage.cache_write, &json["cache_creation_input_tokens"]),
            (&mut usage.reasoning, &json["output_tokens_details"]["thinking_tokens"]),
        ]);
        out.extend(json.is_object().then_some(Delta::Usage(*usage)));
    }
}

/// An event that we do not know may hold anything, but one that we do know must parse.
fn skip_if_unknown(name: &str, data: &str, error: serde_json::Error) -> Result<(), DecodeError> {
    let json: Value = serde_json::from_str(data).unwrap_or_default();
    match json["type"].as_str().unwrap_or(name) {
        "error" => Err(failure::in_event(data).into()),
        kind if kind.starts_with("message") || kind.starts_with("content_block") => {
            Err(error.into())
        }
        _ => Ok(()),
    }
}

fn finish(reason: &str) -> Result<Finish, Error> {
    match reason {
        "tool_use" => Ok(Finish::ToolUse),
        "max_tokens" | "model_context_window_exceeded" => Ok(Finish::Length),
        "pause_turn" => Ok(Finish::Pause),
        "refusal" | "sensitive" => Err(failure::refused(reason)),
        "schema_enforcement_failed" | "error" => Err(failure::broke_off(reason)),
        _ => Ok(Finish::Stop),
    }
}
