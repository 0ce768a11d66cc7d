use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
pub use pi_agent::transport::{Bytes, HttpRequest, HttpResponse, Transport};
pub use pi_agent::*;
use proptest::test_runner::{Config, RngSeed};
use tokio::time::Instant;

pub const KEY: &str = "dummy-key";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Chat,
    Anthropic,
    Responses,
    Gemini,
}

pub const FORMATS: [Format; 4] =
    [Format::Chat, Format::Anthropic, Format::Responses, Format::Gemini];

impl Format {
    pub fn endpoint(self, model: &str, server: &Server) -> Endpoint {
        let provider = match self {
            Self::Chat => "openai-compatible",
            Self::Anthropic => "anthropic",
            Self::Responses => "openai",
            Self::Gemini => "google",
        };
        Endpoint::named(provider, model)
            .unwrap()
            .base_url("http://127.0.0.1/v1")
            .api_key(KEY)
            .transport(server.clone())
    }

    /// The events of a reply with this text, and then these calls of `read`.
    pub fn events(self, words: &[&str], paths: &[&str]) -> Vec<Value> {
        let calls = paths
            .iter()
            .enumerate()
            .map(|(at, path)| (at + 1, format!("call_{at}"), json!({ "path": path }).to_string()));
        let mut events = Vec::new();
        match self {
            Self::Chat => {
                let chunk =
                    |delta| json!({ "id": "r1", "choices": [{ "index": 0, "delta": delta }] });
                events.extend(words.iter().map(|word| chunk(json!({ "content": word }))));
                for (index, id, json) in calls {
                    events.push(chunk(json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": "read" } }] })));
                    events.extend(json.chars().map(|c| chunk(json!({ "tool_calls": [{ "index": index, "function": { "arguments": c } }] }))));
                }
                let usage = json!({ "prompt_tokens": 30, "completion_tokens": 5, "prompt_tokens_details": { "cached_tokens": 20 } });
                events.push(json!({ "choices": [{ "finish_reason": "stop" }], "usage": usage }));
            }
            Self::Responses => {
                let added = |index, item| json!({ "type": "response.output_item.added", "output_index": index, "item": item });
                let delta = |kind, index, text: &str| json!({ "type": format!("response.{kind}.delta"), "output_index": index, "delta": text });
                events.push(json!({ "type": "response.created", "response": { "id": "r1" } }));
                events.push(added(0, json!({ "type": "message", "id": "msg_1" })));
                events.extend(words.iter().map(|word| delta("output_text", 0, word)));
                for (index, id, json) in calls {
                    events.push(added(
                        index,
                        json!({ "type": "function_call", "call_id": id, "name": "read" }),
                    ));
                    events.extend(
                        json.chars()
                            .map(|c| delta("function_call_arguments", index, &c.to_string())),
                    );
                }
                let usage = json!({ "input_tokens": 30, "output_tokens": 5, "input_tokens_details": { "cached_tokens": 20 } });
                events.push(json!({ "type": "response.completed", "response": { "id": "r1", "usage": usage } }));
            }
            Self::Gemini => {
                let chunk = |part, count: usize| json!({ "candidates": [{ "content": { "parts": [part] } }], "usageMetadata": { "promptTokenCount": 30, "candidatesTokenCount": count }, "responseId": "r1" });
                events.extend(
                    words
                        .iter()
                        .zip(1..)
                        .map(|(word, count)| chunk(json!({ "text": word }), count)),
                );
                events.extend(paths.iter().map(|path| {
                    chunk(
                        json!({ "functionCall": { "name": "read", "args": { "path": path } } }),
                        5,
                    )
                }));
                events.push(json!({ "candidates": [{ "finishReason": "STOP" }], "usageMetadata": { "cachedContentTokenCount": 20, "candidatesTokenCount": 5 } }));
            }
            Self::Anthropic => {
                let delta = |index, delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
                events.push(json!({ "type": "message_start", "message": { "id": "r1", "usage": { "input_tokens": 10, "cache_read_input_tokens": 20 } } }));
                events.extend(
                    words
                        .iter()
                        .map(|word| delta(0, json!({ "type": "text_delta", "text": word }))),
                );
                for (index, id, json) in calls {
                    events.push(json!({ "type": "content_block_start", "index": index, "content_block": { "type": "tool_use", "id": id, "name": "read" } }));
                    events.extend(json.chars().map(|c| {
                        delta(index, json!({ "type": "input_json_delta", "partial_json": c }))
                    }));
                }
                events.push(json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": 5 } }));
                events.push(json!({ "type": "message_stop" }));
            }
        }
        events
    }

    pub fn says(self, text: &str) -> Response {
        Response::ok([sse(&self.events(&[text], &[]))])
    }
}

pub fn sse(events: &[impl ToString]) -> String {
    events.iter().map(|event| format!("data: {}\n\n", event.to_string())).collect()
}

#[derive(Clone)]
pub enum Step {
    Send(Bytes),
    Sleep(Duration),
    Reset,
    Hang,
    /// Sends this again and again.
    Repeat(Bytes),
}

#[derive(Clone)]
pub struct Response {
    /// `None` never answers.
    pub status: Option<u16>,
    pub headers: Vec<(String, String)>,
    pub steps: Vec<Step>,
}

impl Response {
    pub fn ok(chunks: impl IntoIterator<Item = impl Into<Bytes>>) -> Self {
        Self {
            status: Some(200),
            headers: Vec::new(),
            steps: chunks.into_iter().map(|chunk| Step::Send(chunk.into())).collect(),
        }
    }

    pub fn failure(status: u16, body: impl ToString) -> Self {
        Self { status: Some(status), ..Self::ok([body.to_string()]) }
    }

    /// A 400 with this message.
    pub fn refusal(message: &str) -> Self {
        Self::failure(400, json!({ "error": { "message": message } }))
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }
}

#[derive(Clone)]
pub struct Seen {
    pub at: Instant,
    pub request: HttpRequest,
}

impl Seen {
    pub fn bytes(&self) -> Vec<u8> {
        self.request.body().concat()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes()).unwrap()
    }
}

/// A transport that plays responses in order, and its last one from then on.
#[derive(Clone)]
pub struct Server(Arc<(Vec<Response>, Mutex<Vec<Seen>>)>);

impl Server {
    pub fn new(responses: impl IntoIterator<Item = Response>) -> Self {
        Self(Arc::new((responses.into_iter().collect(), Mutex::default())))
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.0.1.lock().unwrap().clone()
    }

    pub fn last(&self) -> Seen {
        self.seen().pop().unwrap()
    }
}

#[async_trait]
impl Transport for Server {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error> {
        let Response { status, headers, steps } = {
            let (responses, mut seen) = (&self.0.0, self.0.1.lock().unwrap());
            seen.push(Seen { at: Instant::now(), request });
            responses[seen.len().min(responses.len()) - 1].clone()
        };
        let Some(status) = status else { return std::future::pending().await };
        let body = stream::iter(steps).flat_map(|step| match step {
            Step::Send(bytes) => stream::iter([Ok(bytes)]).boxed(),
            Step::Sleep(time) => {
                stream::once(tokio::time::sleep(time)).flat_map(|()| stream::empty()).boxed()
            }
            Step::Reset => {
                stream::iter([Err(Error::new(ErrorKind::Network, "connection reset"))]).boxed()
            }
            Step::Hang => stream::pending().boxed(),
            Step::Repeat(bytes) => stream::repeat(Ok(bytes)).boxed(),
        });
        let head = transport::http::Response::builder().status(status);
        Ok(headers
            .into_iter()
            .fold(head, |head, (name, value)| head.header(name, value))
            .body(body.boxed())
            .unwrap())
    }
}

/// A named provider's model on a fake server.
pub struct Vendor {
    pub endpoint: Endpoint,
    pub server: Server,
}

impl Vendor {
    /// Its server always says "ok".
    pub fn new(provider: &str, model: &str) -> Self {
        Self::playing(provider, model, [])
    }

    /// Its server plays these responses, and says "ok" from then on.
    pub fn playing(provider: &str, model: &str, first: impl IntoIterator<Item = Response>) -> Self {
        let format = match provider {
            "anthropic" => Format::Anthropic,
            "openai" => Format::Responses,
            "google" => Format::Gemini,
            _ => Format::Chat,
        };
        let server = Server::new(first.into_iter().chain([format.says("ok")]));
        let endpoint = Endpoint::named(provider, model).unwrap().base_url("http://127.0.0.1/v1");
        Self { endpoint: endpoint.api_key(KEY).transport(server.clone()), server }
    }

    /// The body that an agent with these settings sends, in the conversation `s1`.
    pub async fn sent(&self, agent: impl FnOnce(AgentBuilder) -> AgentBuilder) -> Value {
        let agent = agent(Agent::builder(self.endpoint.clone())).build().unwrap();
        agent.open("s1").await.unwrap().prompt("go").await.unwrap();
        self.server.last().json()
    }

    /// The body that is sent for a prompt after this history.
    pub async fn sent_after(&self, history: impl IntoIterator<Item = Message>) -> Value {
        let session = Agent::builder(self.endpoint.clone()).build().unwrap().session();
        session.append(history).unwrap();
        session.prompt("go").await.unwrap();
        self.server.last().json()
    }
}

/// A reply that counts as this model's own, so that its signatures go back.
pub fn written_by(
    model: &provider::Model,
    content: Vec<message::Block>,
) -> message::AssistantMessage {
    let mut reply = message::AssistantMessage::new(content, message::StopReason::Stop);
    reply.api = model.api.clone();
    reply.provider = model.provider.clone();
    reply.model = model.id.clone();
    reply
}

/// The first reply to one request, with no retry and no tools.
pub async fn reply_to(
    format: Format,
    response: Response,
) -> Result<Arc<message::AssistantMessage>, Error> {
    let endpoint = format.endpoint("m", &Server::new([response]));
    let agent = Agent::builder(endpoint).retry(RetryPolicy::never()).max_turns(1).build().unwrap();
    let outcome = match agent.prompt("go").await {
        Err(failed) if !matches!(failed.kind(), ErrorKind::TurnLimit | ErrorKind::Truncated) => {
            return Err(failed.error);
        }
        result => result.unwrap_or_else(|failed| failed.outcome),
    };
    Ok(outcome.messages[1].as_assistant().unwrap().clone())
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::default() }
}

pub fn paused<T>(test: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(test)
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

/// A value and everything nested in it.
pub fn walk(json: &Value) -> Vec<&Value> {
    let children: Vec<_> = match json {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        _ => Vec::new(),
    };
    [json].into_iter().chain(children.into_iter().flat_map(walk)).collect()
}

pub fn items(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

/// A string occurs inside any string. An object or list occurs as a part of one, in its order.
pub fn occurs(pattern: &Value, json: &Value) -> bool {
    fn matches(pattern: &Value, json: &Value) -> bool {
        match (pattern, json) {
            (Value::Object(fields), Value::Object(_)) => fields
                .iter()
                .all(|(key, part)| json.get(key).is_some_and(|value| matches(part, value))),
            (Value::Array(parts), Value::Array(values)) => {
                let mut rest = values.iter();
                parts.iter().all(|part| rest.any(|value| matches(part, value)))
            }
            _ => pattern == json,
        }
    }
    walk(json).into_iter().any(|value| match (pattern, value) {
        (Value::String(part), Value::String(text)) => text.contains(part),
        _ => matches(pattern, value),
    })
}
