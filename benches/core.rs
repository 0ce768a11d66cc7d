//! Each part of the hot path, at a usual size and at ten times that. The time per element should be
//! the same at both.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use criterion::{BatchSize, BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use futures::{StreamExt, TryStreamExt, stream};
use pi_agent::executor::{Executor, Job};
use pi_agent::message::{AssistantMessage, StopReason, ToolResultMessage};
use pi_agent::testing::{Reply, ScriptedProvider};
use pi_agent::transport::{Bytes, HttpRequest, HttpResponse, SseParser, Transport};
use pi_agent::*;
use tokio::runtime::Runtime;

const PROVIDERS: [&str; 4] = ["openai-compatible", "anthropic", "openai", "google"];
const WORDS: [&str; 6] = ["The", " parser", " \"", "naïve", "\"", ".\n"];

/// A reply of `deltas` words, in frames like those that the format's maker sends.
fn reply(provider: &str, deltas: usize) -> Vec<Bytes> {
    let words = WORDS.iter().cycle().take(deltas).zip(0..);
    let frames: Vec<Value> = match provider {
        "openai-compatible" => {
            let chunk = |delta: Value, finish: Value, number: usize| {
                json!({
                    "id": "chatcmpl-0123456789abcdefghijklmnopqrs", "object": "chat.completion.chunk",
                    "created": 1767225600, "model": "bench", "service_tier": "default", "system_fingerprint": "fp_0123456789",
                    "choices": [{ "index": 0, "delta": delta, "logprobs": null, "finish_reason": finish }],
                    "usage": null, "obfuscation": format!("{:x}", number * 7919),
                })
            };
            let words =
                words.map(|(word, number)| chunk(json!({ "content": word }), Value::Null, number));
            words.chain([chunk(json!({}), json!("stop"), 0)]).collect()
        }
        "openai" => {
            let delta = |(word, number): (&&str, usize)| {
                json!({
                    "type": "response.output_text.delta", "sequence_number": number, "item_id": format!("msg_{:050}", 1),
                    "output_index": 0, "content_index": 0, "delta": word, "logprobs": [], "obfuscation": format!("{:x}", number * 7919),
                })
            };
            words
                .map(delta)
                .chain([json!({ "type": "response.completed", "response": {} })])
                .collect()
        }
        "google" => {
            let chunk = |(word, number): (&&str, usize)| {
                json!({
                    "candidates": [{ "content": { "parts": [{ "text": word }], "role": "model" }, "index": 0 }],
                    "usageMetadata": { "promptTokenCount": 200, "candidatesTokenCount": number + 1, "totalTokenCount": number + 201 },
                    "modelVersion": "bench", "responseId": "0123456789abcdefghijklm",
                })
            };
            words
                .map(chunk)
                .chain([json!({ "candidates": [{ "finishReason": "STOP" }] })])
                .collect()
        }
        _ => {
            let delta = |word| json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": word } });
            words.map(|(word, _)| delta(word)).chain([json!({ "type": "message_stop" })]).collect()
        }
    };
    let event = |frame: &Value| match frame["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {frame}\n\n"),
        None => format!("data: {frame}\n\n"),
    };
    frames
        .iter()
        .map(event)
        .collect::<String>()
        .as_bytes()
        .chunks(16 << 10)
        .map(Bytes::copy_from_slice)
        .collect()
}

struct Canned(Vec<Bytes>);

#[async_trait]
impl Transport for Canned {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error> {
        black_box(request);
        Ok(HttpResponse::new(stream::iter(self.0.clone()).map(Ok).boxed()))
    }
}

fn endpoint(provider: &str, deltas: usize) -> Endpoint {
    let endpoint = Endpoint::named(provider, "bench").unwrap().base_url("http://127.0.0.1");
    endpoint.api_key("bench").transport(Canned(reply(provider, deltas)))
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

fn ask(runtime: &Runtime, endpoint: &Endpoint, request: Request) {
    runtime.block_on(endpoint.stream(request).try_for_each(async |_| Ok(()))).unwrap();
}

fn exchange() -> [Message; 2] {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let id = format!("call_{}", NEXT.fetch_add(1, Ordering::Relaxed));
    let call = ToolCall::new(id, "read", json!({ "path": "src/lib.rs" }));
    let result = ToolResultMessage::new(
        &call,
        [Content::text("fn main() { println!(\"hi\"); }\n".repeat(64))],
    );
    [AssistantMessage::new([call.into()], StopReason::ToolUse).into(), result.into()]
}

/// Times `measure` at `usual` elements and at ten times as many.
fn at_two_sizes(
    c: &mut Criterion,
    name: &str,
    usual: usize,
    mut measure: impl FnMut(&mut criterion::Bencher<'_>, usize),
) {
    let mut group = c.benchmark_group(name);
    for size in [usual, 10 * usual] {
        group.throughput(Throughput::Elements(size as u64));
        group.bench_function(BenchmarkId::from_parameter(size), |bencher| measure(bencher, size));
    }
}

fn framing(c: &mut Criterion) {
    at_two_sizes(c, "sse events", 1000, |bencher, events| {
        let chunks = reply("openai-compatible", events);
        bencher.iter(|| {
            let mut parser = SseParser::new(1 << 20);
            for chunk in &chunks {
                parser.push(chunk.clone());
                while black_box(parser.next_event().unwrap()).is_some() {}
            }
        });
    });
}

fn codecs(c: &mut Criterion) {
    let runtime = runtime();
    for provider in PROVIDERS {
        at_two_sizes(c, &format!("decode deltas {provider}"), 1000, |bencher, deltas| {
            let endpoint = endpoint(provider, deltas);
            bencher.iter(|| ask(&runtime, &endpoint, Request::new(["go"])));
        });
        let endpoint = endpoint(provider, 1);
        let history = |turns| {
            ["go".into()]
                .into_iter()
                .chain((0..turns).flat_map(|_| exchange()))
                .collect::<Vec<Message>>()
        };
        at_two_sizes(c, &format!("encode turns at once {provider}"), 50, |bencher, turns| {
            let history = history(turns);
            bencher.iter(|| ask(&runtime, &endpoint, Request::new(history.clone())));
        });
        at_two_sizes(c, &format!("encode turn by turn {provider}"), 50, |bencher, turns| {
            let history = history(turns);
            bencher.iter(|| {
                let mut request = Request::new(history[..1].to_vec());
                for turn in history[1..].chunks(2) {
                    request.messages_mut().extend_from_slice(turn);
                    ask(&runtime, &endpoint, request.clone());
                }
            });
        });
    }
}

fn executor(c: &mut Criterion) {
    let runtime = runtime();
    let plain: fn(usize) -> Job<usize> = |number| Job::new(async move { number });
    let keyed: fn(usize) -> Job<usize> = |number| match number % 10 {
        0 => Job::new(async move { number }).reads("src"),
        _ => Job::new(async move { number }).writes(format!("src/{}.rs", number % 7)),
    };
    for (name, job) in [("executor jobs", plain), ("executor jobs with keys", keyed)] {
        at_two_sizes(c, name, 100, |bencher, jobs| {
            bencher.iter(|| {
                runtime
                    .block_on(async { Executor::new().with((0..jobs).map(job)).in_order().await })
            });
        });
    }
}

fn turn(c: &mut Criterion) {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Echo {
        text: String,
    }
    let runtime = runtime();
    let echo = tool_fn("echo", "Returns the text", |args: Echo, _| async { Ok(args.text) });
    at_two_sizes(c, "turn on the mock, calls", 4, |bencher, calls| {
        let reply = (0..calls).fold(Reply::new(), |reply, _| {
            reply.and_text("Let me look at that.").and_call("echo", json!({ "text": "hi" }))
        });
        let agent = || {
            Agent::builder(ScriptedProvider::new([reply.clone(), "Done.".into()]))
                .tool(echo.clone())
                .build()
                .unwrap()
        };
        bencher.iter_batched(
            agent,
            |agent| runtime.block_on(async { agent.prompt("go").await.unwrap() }),
            BatchSize::SmallInput,
        );
    });
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1)).sample_size(20);
    targets = framing, codecs, executor, turn
}
criterion_main!(benches);
