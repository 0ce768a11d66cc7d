//! Chat Completions: from chunks to deltas.

use std::collections::HashMap;

use serde_json::Value;

use super::chunk::{Change, Chunk, Field, Fragment, Function, text};
use super::{IN_CONTENT, REASONING_FIELDS};
use crate::error::Error;
use crate::loose::{Brackets, Loose};
use crate::provider::codec::shape::{Piece, Shapes};
use crate::provider::codec::{DecodeError, Decoder, OpenAiCounts, failure};
use crate::provider::{Delta, Finish};
use crate::queue::Queue;

const THINKING_BLOCK: usize = 0;
const TEXT_BLOCK: usize = 1;
const FIRST_CALL_BLOCK: usize = 2;

#[derive(Default)]
pub(super) struct ChatDecoder {
    shapes: Shapes<Field>,
    has_id: bool,
    calls: Vec<Call>,
    by_index: HashMap<u64, usize>,
    /// The call that the last fragment went to, and the index that it came with.
    latest: Option<(usize, Option<u64>)>,
    thinks: bool,
    refusal: String,
    reasoning_details: Vec<Value>,
    details_bytes: usize,
    counts: OpenAiCounts,
    finish: Option<Finish>,
}

#[derive(Default)]
struct Call {
    id: String,
    name: String,
    has_arguments: bool,
    arguments: Brackets,
}

impl Call {
    fn is_unfinished(&self) -> bool {
        !self.arguments.closed()
    }
}

impl Decoder for ChatDecoder {
    fn event(&mut self, name: &str, data: &str, out: &mut Queue<Delta>) -> Result<(), DecodeError> {
        if data.trim_ascii() == "[DONE]" {
            // Some servers give no reason. Half a call still shows that the reply was cut.
            if self.finish.is_none() && self.calls.iter().any(Call::is_unfinished) {
                return Err(Error::cut_short().into());
            }
            self.finish.get_or_insert(if self.calls.is_empty() {
                Finish::Stop
            } else {
                Finish::ToolUse
            });
            return Ok(self.end(out)?);
        }
        if name == "error" {
            return Err(failure::in_event(data).into());
        }
        if let Some(piece) = self.shapes.read(data) {
            self.piece(piece, out);
            return Ok(());
        }
        let chunk: Chunk = match serde_json::from_str(data) {
            // A named event that is no chunk is a gateway's own, such as a ping.
            Err(_) if name != "message" && !data.contains("choices") => return Ok(()),
            chunk => chunk?,
        };
        if let Some(id) = text(&chunk.id).filter(|_| !self.has_id) {
            self.has_id = true;
            out.push(Delta::ResponseId(id.into()));
        }
        let choice = chunk.choices.unwrap_or_default();
        if let Some(change) = choice.delta {
            self.change(change, out);
        }
        let groq = chunk.x_groq.unwrap_or_default();
        let usage = chunk.usage.as_deref().or(choice.usage.as_deref());
        if let Some(usage) = usage.or(groq.get("usage").filter(|usage| usage.is_object())) {
            out.push(Delta::Usage(self.counts.update(usage, "prompt", "completion")));
        }
        if let Some(error) = groq.get("error").filter(|error| !error.is_null()) {
            return Err(failure::in_stream(error).into());
        }
        if let Some(error) = chunk.error.or(choice.error).and_then(|error| error.into_json()) {
            return Err(failure::in_stream(&error).into());
        }
        if let Some(reason) = text(&choice.finish_reason) {
            // Some gateways follow the real reason with a plain `stop`.
            self.finish =
                self.finish.filter(|&first| first == Finish::Length).or(Some(finish(reason)?));
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.refusal.len() + self.details_bytes
    }

    fn may_end(&self) -> bool {
        self.finish.is_some()
    }

    fn end(&mut self, out: &mut Queue<Delta>) -> Result<(), Error> {
        if !self.refusal.is_empty() {
            return Err(failure::refused(&self.refusal));
        }
        if !self.reasoning_details.is_empty() {
            let signature = Value::Array(std::mem::take(&mut self.reasoning_details)).to_string();
            out.push(Delta::Signature { block: THINKING_BLOCK, signature });
        }
        out.extend(self.finish.map(Delta::End));
        Ok(())
    }
}

impl ChatDecoder {
    fn piece(&mut self, piece: Piece<Field>, out: &mut Queue<Delta>) {
        let Piece { kind, text, numbers: [index, ..] } = piece;
        match kind {
            Field::Content => out.push(Delta::Text { block: TEXT_BLOCK, text }),
            Field::Reasoning(field) => self.think(text, field, out),
            Field::Arguments => {
                let function = Some(Function { name: None, arguments: Loose::Text(text.into()) });
                self.fragment(
                    Fragment { index: Some(index), function, ..Fragment::default() },
                    out,
                );
            }
        }
    }

    fn change(&mut self, change: Change<'_>, out: &mut Queue<Delta>) {
        // Where several of these fields come at once, they repeat one thought.
        let thoughts = [&change.reasoning_content, &change.reasoning, &change.reasoning_text];
        let thought = thoughts
            .into_iter()
            .zip(REASONING_FIELDS)
            .find_map(|(thought, field)| Some((text(thought)?, field)));
        if let Some((text, field)) = thought {
            self.think(text, field, out);
        }
        for detail in change.reasoning_details.iter().filter_map(|list| list.as_array()).flatten() {
            if let (None, Some(text)) =
                (thought, detail["text"].as_str().or(detail["summary"].as_str()))
            {
                self.think(text, "reasoning", out);
            }
            self.keep_detail(detail.clone());
        }
        match change.content {
            Loose::Other(parts) => self.parts(&parts, false, out),
            text => {
                out.extend(text.into_string().map(|text| Delta::Text { block: TEXT_BLOCK, text }))
            }
        }
        if let Some(text) = text(&change.refusal) {
            self.refusal.push_str(text);
            out.push(Delta::Text { block: TEXT_BLOCK, text: text.into() });
        }
        for fragment in change.tool_calls.into_iter().flatten().flatten() {
            self.fragment(fragment, out);
        }
        if let Some(function) = change.function_call {
            self.fragment(Fragment { function: Some(*function), ..Fragment::default() }, out);
        }
    }

    fn think(&mut self, text: impl Into<String>, came_as: &str, out: &mut Queue<Delta>) {
        out.push(Delta::Thinking { block: THINKING_BLOCK, text: text.into() });
        if !std::mem::replace(&mut self.thinks, true) {
            out.push(Delta::Signature { block: THINKING_BLOCK, signature: came_as.into() });
        }
    }

    fn parts(&mut self, part: &Value, thinking: bool, out: &mut Queue<Delta>) {
        match part {
            Value::Array(parts) => parts.iter().for_each(|part| self.parts(part, thinking, out)),
            Value::Object(_) if part["type"] == "thinking" => {
                self.parts(&part["thinking"], true, out);
                if let Some(signature) = part["signature"].as_str().filter(|it| !it.is_empty()) {
                    self.thinks = true;
                    let signature = format!("{IN_CONTENT}:{signature}");
                    out.push(Delta::Signature { block: THINKING_BLOCK, signature });
                }
            }
            Value::Object(_) => self.parts(&part["text"], thinking, out),
            Value::String(text) if text.is_empty() => {}
            Value::String(text) if thinking => self.think(text, IN_CONTENT, out),
            Value::String(text) => out.push(Delta::Text { block: TEXT_BLOCK, text: text.clone() }),
            _ => {}
        }
    }

    /// Joins the pieces of one streamed detail, whose signature comes last and covers them all.
    fn keep_detail(&mut self, detail: Value) {
        self.details_bytes += crate::message::json_size(&detail);
        let continues = |last: &&mut Value| {
            ["type", "index"].iter().all(|key| last[key] == detail[key])
                && last["signature"].as_str().is_none_or(str::is_empty)
                && (last["text"].is_string() || last["summary"].is_string())
        };
        match (self.reasoning_details.last_mut().filter(continues), detail) {
            (Some(last), Value::Object(fields)) => {
                for (key, value) in fields {
                    match (&mut last[&key], value) {
                        (Value::String(text), Value::String(more))
                            if key == "text" || key == "summary" =>
                        {
                            text.push_str(&more);
                        }
                        (_, Value::Null) => {}
                        (field, value) => *field = value,
                    }
                }
            }
            (_, detail) => self.reasoning_details.push(detail),
        }
    }

    fn fragment(&mut self, fragment: Fragment<'_>, out: &mut Queue<Delta>) {
        let Function { name, arguments } = fragment.function.unwrap_or_default();
        let (id, name, json) = (text(&fragment.id), text(&name), arguments.into_string());
        let found = self.route(fragment.index, id, name, json.as_deref());
        let signature = fragment.extra_content.and_then(|extra| extra.into_string());
        if found.is_none() && id.or(name).or(json.as_deref()).is_none() {
            return;
        }
        let position = found.unwrap_or(self.calls.len());
        if found.is_none() {
            self.calls.push(Call { id: id.unwrap_or_default().into(), ..Call::default() });
            self.by_index.extend(fragment.index.map(|index| (index, position)));
        }
        self.latest = Some((position, fragment.index));
        let (call, block) = (&mut self.calls[position], FIRST_CALL_BLOCK + position);
        if found.is_none() || (call.name.is_empty() && name.is_some()) {
            call.name = name.unwrap_or_default().into();
            out.push(Delta::ToolCall { block, id: call.id.clone(), name: call.name.clone() });
        }
        if let Some(json) = json {
            call.has_arguments = true;
            call.arguments.feed(&json);
            out.push(Delta::Arguments { block, json });
        }
        out.extend(signature.map(|signature| Delta::Signature { block, signature }));
    }

    /// The call that a fragment continues, unless it opens a new one.
    fn route(
        &self,
        index: Option<u64>,
        id: Option<&str>,
        name: Option<&str>,
        json: Option<&str>,
    ) -> Option<usize> {
        let position = match (index, id, self.latest) {
            (Some(_), _, Some((position, latest))) if latest == index => position,
            (Some(index), ..) => *self.by_index.get(&index)?,
            (None, Some(id), _) => self.calls.iter().rposition(|call| call.id == id)?,
            (None, None, latest) => latest?.0,
        };
        // Some servers give every call the same index, or neither an index nor an id.
        let call = &self.calls[position];
        let new_id = id.is_some_and(|id| id != call.id);
        let new_object = json.is_some_and(|json| json.trim_start().starts_with('{'));
        let opens = name.is_some_and(|name| match (call.arguments.closed(), call.has_arguments) {
            (true, _) => new_id || new_object,
            (false, false) => new_id && !call.name.is_empty() && name != call.name,
            (false, true) => false,
        });
        (!opens).then_some(position)
    }
}

fn finish(reason: &str) -> Result<Finish, Error> {
    let reason = reason.to_ascii_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| reason.contains(word));
    if has(&["context_window"]) {
        Err(Error::window_filled())
    } else if has(&["length", "max_tokens"]) {
        Ok(Finish::Length)
    } else if has(&[
        "filter",
        "safety",
        "sensitive",
        "recitation",
        "refusal",
        "prohibited",
        "block",
        "guardrail",
    ]) {
        Err(failure::refused(&reason))
    } else if has(&["error", "abort", "insufficient", "malformed", "timeout"]) {
        Err(failure::broke_off(&reason))
    } else if has(&["tool", "function"]) {
        Ok(Finish::ToolUse)
    } else {
        Ok(Finish::Stop)
    }
}
