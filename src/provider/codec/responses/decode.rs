//! Responses: from events to deltas. A finished item is the authority on what it holds.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Error;
use crate::loose::Loose;
use crate::provider::codec::shape::{Kind, Piece, Shapes};
use crate::provider::codec::{DecodeError, Decoder, OpenAiCounts, failure, skip_if_unknown};
use crate::provider::{Delta, Finish};
use crate::queue::Queue;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Frame<'a> {
    r#type: Loose<'a>,
    output_index: Option<u64>,
    item_id: Loose<'a>,
    delta: Loose<'a>,
    arguments: Loose<'a>,
    refusal: Loose<'a>,
    item: Option<Box<Value>>,
    response: Option<Box<Value>>,
}

#[derive(Clone, Copy, PartialEq)]
enum ItemKind {
    Message,
    Reasoning,
    Call,
}

impl ItemKind {
    fn of_item(item: &Value) -> Option<Self> {
        match item["type"].as_str()? {
            "message" => Some(Self::Message),
            "reasoning" => Some(Self::Reasoning),
            "function_call" => Some(Self::Call),
            _ => None,
        }
    }

    fn of_delta(event: &str) -> Option<Self> {
        match event.strip_prefix("response.")?.strip_suffix(".delta")? {
            "output_text" | "refusal" => Some(Self::Message),
            "reasoning_summary_text" | "reasoning_text" => Some(Self::Reasoning),
            "function_call_arguments" => Some(Self::Call),
            _ => None,
        }
    }
}

impl Kind for ItemKind {
    const NUMBERS: &[&str] = &[r#""output_index":"#];

    fn field(self) -> &'static str {
        "delta"
    }

    fn only_piece(data: &str) -> Option<Piece<Self>> {
        let frame: Frame = serde_json::from_str(data).ok()?;
        let (kind, text) = (Self::of_delta(frame.r#type.as_str()?)?, frame.delta.as_str()?.into());
        Some(Piece { kind, text, numbers: [frame.output_index?, 0, 0, 0] })
    }
}

#[derive(Default)]
pub(super) struct ResponsesDecoder {
    shapes: Shapes<ItemKind>,
    /// An item's place here is its block number.
    items: Vec<Item>,
    by_index: HashMap<u64, usize>,
    by_id: HashMap<String, usize>,
    has_id: bool,
    /// What the model said in declining. The reply ends normally all the same.
    refusal: Option<String>,
}

struct Item {
    kind: ItemKind,
    index: Option<u64>,
    has_text: bool,
    done: bool,
}

impl Decoder for ResponsesDecoder {
    fn event(&mut self, name: &str, data: &str, out: &mut Queue<Delta>) -> Result<(), DecodeError> {
        // Any other item has to be found or opened by its id, which a piece lacks.
        if let Some(Piece { kind, text, numbers: [index, ..] }) = self.shapes.read(data)
            && let Some(block) = self.find(kind, Some(index), None)
        {
            self.append(block, text, out);
            return Ok(());
        }
        let frame: Frame = match serde_json::from_str(data) {
            Ok(frame) => frame,
            Err(_) if data == "[DONE]" => return Ok(()),
            Err(error) => {
                return skip_if_unknown(
                    name,
                    data,
                    error,
                    &[
                        "message",
                        "response.output_",
                        "response.function_",
                        "response.reasoning_",
                        "response.completed",
                        "response.incomplete",
                        "response.failed",
                    ],
                );
            }
        };
        let (event, index, id) =
            (frame.r#type.as_str().unwrap_or(name), frame.output_index, frame.item_id.as_str());
        if let Some(kind) = ItemKind::of_delta(event) {
            if let Some(text) = frame.delta.into_string() {
                let known = self.find(kind, index, id);
                let block =
                    known.unwrap_or_else(|| self.open(kind, index, &json!({ "id": id }), out));
                self.append(block, text, out);
            }
            return Ok(());
        }
        let (item, response) = (frame.item.unwrap_or_default(), frame.response.unwrap_or_default());
        if let Some(id) = response["id"].as_str().filter(|_| !self.has_id) {
            self.has_id = true;
            out.push(Delta::ResponseId(id.into()));
        }
        match event {
            "response.refusal.done" => {
                self.refusal = Some(frame.refusal.into_string().unwrap_or_default());
            }
            "response.output_item.added" => self.added(index, &item, out),
            "response.output_item.done" => {
                let known = ItemKind::of_item(&item)
                    .and_then(|kind| self.find(kind, index, item_id(&item)));
                self.done(known, index, &item, out);
            }
            "response.reasoning_summary_part.added" => {
                let known = self
                    .find(ItemKind::Reasoning, index, id)
                    .filter(|&block| self.items[block].has_text);
                out.extend(known.map(|block| Delta::Thinking { block, text: PARAGRAPH.into() }));
            }
            "response.function_call_arguments.done" => {
                let whole = self.find(ItemKind::Call, index, id).zip(frame.arguments.into_string());
                out.extend(
                    whole
                        .filter(|(block, _)| !self.items[*block].done)
                        .map(|(block, text)| Delta::Whole { block, text }),
                );
            }
            "response.completed"
            | "response.incomplete"
            | "response.failed"
            | "response.cancelled" => {
                self.last(event, &response, out)?;
            }
            "error" => return Err(failure::in_event(data).into()),
            // A gateway's error has no type of its own.
            "message" if data.contains(r#""error""#) => return Err(failure::in_event(data).into()),
            _ => {}
        }
        Ok(())
    }
}

const PARAGRAPH: &str = "\n\n";

impl ResponsesDecoder {
    /// Some servers give no index, and some change an item's id from one event to the next.
    fn find(&self, kind: ItemKind, index: Option<u64>, id: Option<&str>) -> Option<usize> {
        let latest = self.items.len().checked_sub(1);
        let block = match (index, id) {
            (Some(_), _) if self.items.last().is_some_and(|item| item.index == index) => latest,
            (Some(index), _) => self.by_index.get(&index).copied(),
            (None, Some(id)) => self.by_id.get(id).copied(),
            (None, None) => latest.filter(|&block| !self.items[block].done),
        };
        block
            .or_else(|| {
                self.by_id.get(id?).copied().filter(|&block| self.items[block].index.is_none())
            })
            .filter(|&block| self.items[block].kind == kind)
    }

    fn open(
        &mut self,
        kind: ItemKind,
        index: Option<u64>,
        item: &Value,
        out: &mut Queue<Delta>,
    ) -> usize {
        let block = self.items.len();
        self.items.push(Item { kind, index, has_text: false, done: false });
        self.by_index.extend(index.map(|index| (index, block)));
        self.by_id.extend(
            [&item["id"], &item["call_id"]]
                .into_iter()
                .filter_map(|id| Some((id.as_str()?.to_owned(), block))),
        );
        match kind {
            ItemKind::Call => out.push(call(block, item)),
            // Holds its place before the items that it leads to, even if it shows no text.
            ItemKind::Reasoning => out.push(Delta::Signature { block, signature: "{}".into() }),
            ItemKind::Message => {}
        }
        block
    }

    fn added(&mut self, index: Option<u64>, item: &Value, out: &mut Queue<Delta>) {
        if let Some(kind) = ItemKind::of_item(item) {
            let block = self.open(kind, index, item, out);
            let json = item["arguments"]
                .as_str()
                .filter(|json| kind == ItemKind::Call && json.len() > "{}".len());
            out.extend(json.map(|json| Delta::Arguments { block, json: json.into() }));
        }
    }

    fn append(&mut self, block: usize, text: String, out: &mut Queue<Delta>) {
        let item = &mut self.items[block];
        item.has_text = true;
        out.push(match item.kind {
            ItemKind::Message => Delta::Text { block, text },
            ItemKind::Reasoning => Delta::Thinking { block, text },
            ItemKind::Call => Delta::Arguments { block, json: text },
        });
    }

    fn done(
        &mut self,
        known: Option<usize>,
        index: Option<u64>,
        item: &Value,
        out: &mut Queue<Delta>,
    ) {
        let Some(kind) = ItemKind::of_item(item) else { return };
        let mut parts = item["content"].as_array().into_iter().flatten();
        if let Some(refusal) = parts.find(|part| part["type"] == "refusal") {
            self.refusal = Some(refusal["refusal"].as_str().unwrap_or_default().into());
        }
        let block = known.unwrap_or_else(|| self.open(kind, index, item, out));
        let state = &mut self.items[block];
        if state.done {
            return;
        }
        let text = match kind {
            ItemKind::Message => texts(&item["content"], ""),
            ItemKind::Reasoning => Some(texts(&item["summary"], PARAGRAPH))
                .filter(|text| !text.is_empty())
                .unwrap_or_else(|| texts(&item["content"], PARAGRAPH)),
            ItemKind::Call => match &item["arguments"] {
                object @ Value::Object(_) => object.to_string(),
                json => json.as_str().unwrap_or_default().into(),
            },
        };
        let had_text = state.has_text;
        state.has_text |= !text.is_empty();
        match kind {
            _ if text.is_empty() => {}
            ItemKind::Message if !had_text => out.push(Delta::Text { block, text }),
            ItemKind::Reasoning if had_text => {}
            _ => out.push(Delta::Whole { block, text }),
        }
        let signature = match kind {
            ItemKind::Message => item["phase"]
                .as_str()
                .filter(|_| state.has_text)
                .map(|phase| json!({ "v": 1, "id": item["id"], "phase": phase })),
            // Its encrypted form may yet come with the last event, so the block stays open.
            ItemKind::Reasoning if item["encrypted_content"].as_str().is_none_or(str::is_empty) => {
                return;
            }
            ItemKind::Reasoning => Some(item.clone()),
            ItemKind::Call => {
                out.extend(item["name"].is_string().then(|| call(block, item)));
                None
            }
        };
        state.done = true;
        out.extend(signature.map(|json| Delta::Signature { block, signature: json.to_string() }));
        out.push(Delta::BlockEnd { block });
    }

    fn last(&mut self, event: &str, response: &Value, out: &mut Queue<Delta>) -> Result<(), Error> {
        if response["usage"].is_object() {
            out.push(Delta::Usage(OpenAiCounts::default().update(
                &response["usage"],
                "input",
                "output",
            )));
        }
        let status = response["status"].as_str().unwrap_or_default();
        let is = |state: &str| status == state || event.strip_prefix("response.") == Some(state);
        if is("failed") && response["error"].is_object() {
            return Err(failure::in_stream(&response["error"]));
        } else if let Some(state) = ["failed", "cancelled"].into_iter().find(|state| is(state)) {
            return Err(failure::broke_off(state));
        } else if let Some(reason @ "content_filter") =
            response["incomplete_details"]["reason"].as_str()
        {
            return Err(failure::refused(reason));
        }
        // Where its ids are new, the n-th item of a kind here is the n-th that was streamed.
        let of_kind = |kind| {
            (0..self.items.len())
                .filter(|&block| self.items[block].kind == kind)
                .collect::<Vec<_>>()
                .into_iter()
        };
        let mut streamed = [ItemKind::Message, ItemKind::Reasoning, ItemKind::Call].map(of_kind);
        for item in response["output"].as_array().into_iter().flatten() {
            let Some(kind) = ItemKind::of_item(item) else { continue };
            let nth = streamed[kind as usize].next();
            self.done(
                item_id(item).and_then(|id| self.find(kind, None, Some(id))).or(nth),
                None,
                item,
                out,
            );
        }
        if let Some(refusal) = &self.refusal {
            return Err(failure::refused(refusal));
        }
        out.push(Delta::End(match self.items.iter().any(|item| item.kind == ItemKind::Call) {
            _ if is("incomplete") => Finish::Length,
            true => Finish::ToolUse,
            false => Finish::Stop,
        }));
        Ok(())
    }
}

fn item_id(item: &Value) -> Option<&str> {
    item["id"].as_str().or(item["call_id"].as_str()).filter(|id| !id.is_empty())
}

fn call(block: usize, item: &Value) -> Delta {
    let [id, name] =
        ["call_id", "name"].map(|field| item[field].as_str().unwrap_or_default().to_owned());
    Delta::ToolCall { block, id, name }
}

fn texts(parts: &Value, between: &str) -> String {
    let texts = parts
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|part| part["text"].as_str().or(part["refusal"].as_str()));
    texts.collect::<Vec<_>>().join(between)
}
