//! Gemini: from chunks to deltas.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::{Error, ErrorKind};
use crate::loose::{Loose, first};
use crate::message::Usage;
use crate::provider::codec::shape::{Kind, MAX_NUMBERS, Piece, Shapes};
use crate::provider::codec::{DecodeError, Decoder, failure, skip_if_unknown};
use crate::provider::{Delta, Finish};
use crate::queue::Queue;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Chunk<'a> {
    #[serde(deserialize_with = "first")]
    candidates: Option<Candidate<'a>>,
    usage_metadata: Option<Counts>,
    response_id: Loose<'a>,
    prompt_feedback: Option<Box<Value>>,
    error: Option<Box<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Candidate<'a> {
    content: Option<Turn<'a>>,
    finish_reason: Loose<'a>,
    finish_message: Loose<'a>,
    continuation_token: Loose<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Turn<'a> {
    parts: Option<Vec<Option<Part<'a>>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Part<'a> {
    text: Loose<'a>,
    thought: Option<bool>,
    thought_signature: Loose<'a>,
    function_call: Option<Box<Call<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Call<'a> {
    id: Loose<'a>,
    name: Loose<'a>,
    args: Loose<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    prompt_token_count: Option<u64>,
    cached_content_token_count: Option<u64>,
    candidates_token_count: Option<u64>,
    thoughts_token_count: Option<u64>,
}

impl Counts {
    /// Gemini leaves zeros out, so zero and absent are alike.
    fn numbers(&self) -> [u64; MAX_NUMBERS] {
        [
            self.prompt_token_count,
            self.cached_content_token_count,
            self.candidates_token_count,
            self.thoughts_token_count,
        ]
        .map(Option::unwrap_or_default)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Voice {
    Answer,
    Thought,
}

impl Part<'_> {
    fn voice(&self) -> Voice {
        if self.thought == Some(true) { Voice::Thought } else { Voice::Answer }
    }
}

impl Kind for Voice {
    const NUMBERS: &[&str] = &[
        r#""promptTokenCount":"#,
        r#""cachedContentTokenCount":"#,
        r#""candidatesTokenCount":"#,
        r#""thoughtsTokenCount":"#,
    ];

    fn field(self) -> &'static str {
        "text"
    }

    fn only_piece(data: &str) -> Option<Piece<Self>> {
        let Chunk { candidates, usage_metadata, prompt_feedback: None, error: None, .. } =
            serde_json::from_str(data).ok()?
        else {
            return None;
        };
        let Candidate {
            content,
            finish_reason: Loose::Absent,
            continuation_token: Loose::Absent,
            ..
        } = candidates?
        else {
            return None;
        };
        let [Some(part @ Part { thought_signature: Loose::Absent, function_call: None, .. })] =
            &content?.parts?[..]
        else {
            return None;
        };
        Some(Piece {
            kind: part.voice(),
            text: part.text.as_str()?.into(),
            numbers: usage_metadata.unwrap_or_default().numbers(),
        })
    }
}

#[derive(Default)]
pub(super) struct GeminiDecoder {
    shapes: Shapes<Voice>,
    /// The latest block, and its voice if more text may join it.
    block: usize,
    open: Option<Voice>,
    counts: [u64; MAX_NUMBERS],
    /// The counts of the responses that this one continues.
    earlier_counts: [u64; MAX_NUMBERS],
    continuation_token: Option<String>,
    is_unfinished: bool,
    has_id: bool,
    has_calls: bool,
    finish: Option<Finish>,
}

impl Decoder for GeminiDecoder {
    fn event(&mut self, name: &str, data: &str, out: &mut Queue<Delta>) -> Result<(), DecodeError> {
        if let Some(Piece { kind, text, numbers }) = self.shapes.read(data) {
            self.text(kind, text, out);
            self.count(numbers, out);
            return Ok(());
        }
        let chunk: Chunk = match serde_json::from_str(data) {
            Ok(chunk) => chunk,
            Err(_) if data == "[DONE]" => return Ok(()),
            Err(error) => return skip_if_unknown(name, data, error, &["message"]),
        };
        if let Some(id) = chunk.response_id.as_str().filter(|_| !self.has_id) {
            self.has_id = true;
            out.push(Delta::ResponseId(id.into()));
        }
        let Candidate { content, finish_reason, finish_message, continuation_token } =
            chunk.candidates.unwrap_or_default();
        self.continuation_token =
            continuation_token.into_string().or(self.continuation_token.take());
        content
            .and_then(|turn| turn.parts)
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|part| self.part(part, out));
        self.count(chunk.usage_metadata.unwrap_or_default().numbers(), out);
        if let Some(error) = chunk.error {
            return Err(failure::in_stream(&error).into());
        }
        if let Some(reason) = chunk.prompt_feedback.unwrap_or_default()["blockReason"]
            .as_str()
            .filter(|it| !it.is_empty())
        {
            return Err(failure::refused(reason).into());
        }
        if let Some(reason) =
            finish_reason.as_str().filter(|&reason| reason != "FINISH_REASON_UNSPECIFIED")
        {
            self.is_unfinished |= reason == "CONTINUATION";
            let explain = |error: Error| {
                finish_message.as_str().into_iter().fold(error, |error, why| error.with_note(why))
            };
            self.finish = self
                .finish
                .filter(|&first| first == Finish::Length)
                .or(Some(finish(reason).map_err(explain)?));
        }
        Ok(())
    }

    fn may_end(&self) -> bool {
        self.finish.is_some()
    }

    fn end(&mut self, out: &mut Queue<Delta>) -> Result<(), Error> {
        out.extend(self.finish.map(|finish| {
            Delta::End(if finish == Finish::Stop && self.has_calls {
                Finish::ToolUse
            } else {
                finish
            })
        }));
        Ok(())
    }

    fn continuation(&mut self) -> Option<(Map<String, Value>, u64)> {
        if !std::mem::take(&mut self.is_unfinished) {
            return None;
        }
        let token = self.continuation_token.take()?;
        self.earlier_counts = self.total_counts();
        self.counts = Default::default();
        self.finish = None;
        let [.., answer, reasoning] = self.earlier_counts;
        let field = Map::from_iter([("continuationToken".to_owned(), token.into())]);
        Some((field, answer.saturating_add(reasoning)))
    }
}

impl GeminiDecoder {
    fn total_counts(&self) -> [u64; MAX_NUMBERS] {
        std::array::from_fn(|at| self.counts[at].saturating_add(self.earlier_counts[at]))
    }

    fn part(&mut self, part: Part<'_>, out: &mut Queue<Delta>) {
        let (voice, signature) = (part.voice(), part.thought_signature.into_string());
        // A signature must go back on exactly its part, so a signed part is a block of its own.
        if let Some(call) = part.function_call {
            let block = self.next_block(out);
            let [id, name] =
                [call.id, call.name].map(|field| field.into_string().unwrap_or_default());
            out.push(Delta::ToolCall { block, id, name });
            out.push(Delta::Arguments {
                block,
                json: call.args.into_string().unwrap_or_else(|| "{}".into()),
            });
            self.has_calls = true;
        } else if signature.is_some() {
            self.open = None;
            self.text(voice, part.text.into_string().unwrap_or_default(), out);
        } else {
            return part
                .text
                .into_string()
                .into_iter()
                .for_each(|text| self.text(voice, text, out));
        }
        self.open = None;
        out.extend(signature.map(|signature| Delta::Signature { block: self.block, signature }));
    }

    fn text(&mut self, voice: Voice, text: String, out: &mut Queue<Delta>) {
        let block =
            if self.open.replace(voice) == Some(voice) { self.block } else { self.next_block(out) };
        out.push(match voice {
            Voice::Answer => Delta::Text { block, text },
            Voice::Thought => Delta::Thinking { block, text },
        });
    }

    fn next_block(&mut self, out: &mut Queue<Delta>) -> usize {
        out.push(Delta::BlockEnd { block: self.block });
        self.block += 1;
        self.block
    }

    fn count(&mut self, reported: [u64; MAX_NUMBERS], out: &mut Queue<Delta>) {
        let counts =
            std::array::from_fn(
                |at| if reported[at] == 0 { self.counts[at] } else { reported[at] },
            );
        if std::mem::replace(&mut self.counts, counts) != counts {
            let [prompt, cache_read, answer, reasoning] = self.total_counts();
            let (input, output) =
                (prompt.saturating_sub(cache_read), answer.saturating_add(reasoning));
            out.push(Delta::Usage(Usage {
                input,
                output,
                cache_read,
                reasoning,
                ..Usage::default()
            }));
        }
    }
}

fn finish(reason: &str) -> Result<Finish, Error> {
    match reason {
        "STOP" => Ok(Finish::Stop),
        "MAX_TOKENS" | "CONTINUATION" => Ok(Finish::Length),
        "MALFORMED_RESPONSE" | "OTHER" => Err(failure::broke_off(reason)),
        "MALFORMED_FUNCTION_CALL" | "UNEXPECTED_TOOL_CALL" => Err(failure::bad_call(reason)),
        "TOO_MANY_TOOL_CALLS" => Err(failure::bad_call(reason).with_transient(false)),
        "MISSING_THOUGHT_SIGNATURE" => Err(Error::new(
            ErrorKind::Rejected,
            format!("the server ended the reply with `{reason}`"),
        )),
        _ => Err(failure::refused(reason)),
    }
}
