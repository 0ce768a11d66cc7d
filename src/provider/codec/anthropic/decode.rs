//! Anthropic Messages: from events to deltas.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use crate::error::Error;
use crate::loose::Loose;
use crate::message::Usage;
use crate::provider::codec::shape::{Kind, Piece, Shapes};
use crate::provider::codec::{DecodeError, Decoder, failure, skip_if_unknown, update_counts};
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
    stop_details: Option<Box<Value>>,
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
    shapes: Shapes<Field>,
    /// The open blocks that need more than passing on. Most replies never have one.
    special: HashMap<usize, Special>,
    signatures: HashMap<usize, String>,
    usage: Usage,
    stop_reason: Option<String>,
    stop_details: Option<Box<Value>>,
}

enum Special {
    /// Of a kind that we do not know.
    Unknown,
    /// A call or a result of the server's own tool, and the input that has been streamed for it.
    Hosted(Value, String),
    /// A call whose opening held its input, which counts unless deltas follow.
    Input(String),
}

impl Decoder for MessagesDecoder {
    fn held_bytes(&self) -> usize {
        let held =
            |block: &Special| if let Special::Hosted(_, input) = block { input.len() } else { 0 };
        self.special.values().map(held).sum()
    }

    fn event(&mut self, name: &str, data: &str, out: &mut Queue<Delta>) -> Result<(), DecodeError> {
        if let Some(Piece { kind, text, numbers: [block, ..] }) = self.shapes.read(data) {
            self.append(block as usize, kind, text, out);
            return Ok(());
        }
        let frame: Frame = match serde_json::from_str(data) {
            Ok(frame) => frame,
            Err(error) => return skip_if_unknown(name, data, error, &["message", "content_block"]),
        };
        let block = frame.index.unwrap_or_default();
        match frame.r#type.as_str().unwrap_or(name) {
            "content_block_delta" => self.change(block, frame.delta.unwrap_or_default(), out),
            "content_block_start" => {
                self.open(block, *frame.content_block.unwrap_or_default(), data, out)
            }
            "content_block_stop" => self.close(block, out),
            "message_start" => {
                let message = frame.message.unwrap_or_default();
                out.extend(message["id"].as_str().map(|id| Delta::ResponseId(id.into())));
                self.count(&message["usage"], out);
            }
            "message_delta" => {
                let Change { stop_reason, stop_details, .. } = frame.delta.unwrap_or_default();
                self.stop_reason = stop_reason.into_string().or(self.stop_reason.take());
                self.stop_details = stop_details.or(self.stop_details.take());
                self.count(&frame.usage.unwrap_or_default(), out);
            }
            "message_stop" => {
                let mut unclosed: Vec<_> = self.special.keys().copied().collect();
                unclosed.sort_unstable();
                unclosed.into_iter().for_each(|block| self.close(block, out));
                let reason = self.stop_reason.as_deref().unwrap_or_default();
                out.push(Delta::End(finish(
                    reason,
                    &self.stop_details.take().unwrap_or_default(),
                )?));
            }
            "error" => return Err(failure::in_event(data).into()),
            _ => {}
        }
        Ok(())
    }
}

impl MessagesDecoder {
    fn open(&mut self, block: usize, opening: Opening<'_>, event: &str, out: &mut Queue<Delta>) {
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
            kind if kind.ends_with("_tool_use") || kind.ends_with("_tool_result") => {
                let mut event: Value = serde_json::from_str(event).unwrap_or_default();
                let whole =
                    event.get_mut("content_block").map(Value::take).filter(Value::is_object);
                let hosted = whole.map(|whole| Special::Hosted(whole, String::new()));
                self.special.insert(block, hosted.unwrap_or(Special::Unknown));
            }
            _ => drop(self.special.insert(block, Special::Unknown)),
        }
    }

    fn append(&mut self, block: usize, field: Field, text: String, out: &mut Queue<Delta>) {
        match self.special.get_mut(&block) {
            Some(Special::Unknown) => return,
            Some(Special::Hosted(_, input)) => return input.push_str(&text),
            Some(Special::Input(_)) => drop(self.special.remove(&block)),
            None => {}
        }
        out.push(match field {
            Field::Text => Delta::Text { block, text },
            Field::Thinking => Delta::Thinking { block, text },
            Field::Json => Delta::Arguments { block, json: text },
        });
    }

    fn change(&mut self, block: usize, change: Change<'_>, out: &mut Queue<Delta>) {
        for (field, text) in [
            (Field::Text, change.text),
            (Field::Thinking, change.thinking),
            (Field::Json, change.partial_json),
        ] {
            text.into_string().into_iter().for_each(|text| self.append(block, field, text, out));
        }
        if let Some(piece) =
            change.signature.as_str().filter(|_| !self.special.contains_key(&block))
        {
            let signature = self.signatures.entry(block).or_default();
            signature.push_str(piece);
            out.push(Delta::Signature { block, signature: signature.clone() });
        }
    }

    fn close(&mut self, block: usize, out: &mut Queue<Delta>) {
        match self.special.remove(&block) {
            Some(Special::Input(json)) => out.push(Delta::Arguments { block, json }),
            Some(Special::Hosted(mut whole, input)) => {
                if let Ok(input) = serde_json::from_str(&input) {
                    whole["input"] = input;
                }
                out.push(Delta::Hosted { block, json: whole.to_string() });
            }
            Some(Special::Unknown) | None => {}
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

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Text,
    Thinking,
    Json,
}

impl Kind for Field {
    const NUMBERS: &[&str] = &[r#""index":"#];

    fn field(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Thinking => "thinking",
            Self::Json => "partial_json",
        }
    }

    fn only_piece(data: &str) -> Option<Piece<Self>> {
        use Loose::{Absent, Text};
        let frame: Frame = serde_json::from_str(data).ok()?;
        let change =
            frame.delta.filter(|_| frame.r#type.as_str() == Some("content_block_delta"))?;
        let (kind, text) =
            match (change.text, change.thinking, change.partial_json, change.signature) {
                (Text(text), Absent, Absent, Absent) => (Self::Text, text),
                (Absent, Text(text), Absent, Absent) => (Self::Thinking, text),
                (Absent, Absent, Text(text), Absent) => (Self::Json, text),
                _ => return None,
            };
        Some(Piece { kind, text: text.into(), numbers: [frame.index? as u64, 0, 0, 0] })
    }
}

fn finish(reason: &str, details: &Value) -> Result<Finish, Error> {
    match reason {
        "tool_use" => Ok(Finish::ToolUse),
        "max_tokens" => Ok(Finish::Length),
        "model_context_window_exceeded" => Err(Error::window_filled()),
        "pause_turn" => Ok(Finish::Pause),
        "refusal" | "sensitive" => {
            let said = [details["category"].as_str(), details["explanation"].as_str()];
            let said: Vec<_> = [reason].into_iter().chain(said.into_iter().flatten()).collect();
            Err(failure::refused(&said.join(": ")))
        }
        "schema_enforcement_failed" | "error" => Err(failure::broke_off(reason)),
        _ => Ok(Finish::Stop),
    }
}
