//! A conversation goes on before a server that refuses histories, in every format.

use std::sync::{Arc, Mutex};

use pi_agent::message::{AssistantMessage, Block, StopReason, ToolResultMessage};
use pi_agent::store::MemoryStore;
use proptest::prelude::*;

use crate::rules;
use crate::support::*;

/// The base64 of an image that the server cannot read. A sound one begins with `SOUND`.
const BROKEN: &str = "QlJPS0VO";
const SOUND: &str = "U09VTkQ";
const OVERFLOWS: [&str; 13] = [
    "This model's maximum context length is MOST tokens.",
    "prompt is too long: SENT tokens > MOST maximum",
    "Range of input length should be [1, MOST]",
    "This request has SENT tokens, which is more than the MOST that the deployment allows.",
    "The conversation is too large for this model.",
    "Eingabe zu lang: SENT statt höchstens MOST",
    "Prompt exceeds max length",
    "prompt tokens (SENT) + max_tokens (1024) exceeds the limit of MOST",
    "Total tokens (messages and functions) SENT exceeds the limit MOST",
    "The prompt, with its tools, is too long for this model",
    "Prompt does not fit in the KV cache",
    "Request exceeds the token budget of this model",
    "Input is too large for this provisioned deployment",
];

#[derive(Clone, Debug)]
struct Rules {
    format: Format,
    window: usize,
    overflow: &'static str,
    most_images: usize,
    refuses_signatures: bool,
}

/// A server that applies its rules, before a model that reads these paths in turn and then answers.
#[derive(Clone)]
struct Strict {
    rules: Rules,
    turns: Arc<Mutex<Vec<Vec<String>>>>,
    accepted: Arc<Mutex<Vec<String>>>,
    refused: Arc<Mutex<Vec<String>>>,
}

impl Strict {
    fn new(rules: Rules, mut turns: Vec<Vec<String>>) -> Self {
        turns.reverse();
        Self {
            rules,
            turns: Arc::new(turns.into()),
            accepted: Arc::default(),
            refused: Arc::default(),
        }
    }

    fn objection(&self, body: &str) -> Option<String> {
        let Rules { window, overflow, most_images, refuses_signatures, .. } = self.rules;
        let images = body.matches(SOUND).count() + body.matches(BROKEN).count();
        let tokens = body.len() / 4 + images * 1000;
        if refuses_signatures && body.contains("c3RhbGU=") {
            Some("Invalid signature in an earlier reply".into())
        } else if images > 0 && most_images == 0 {
            Some("This deployment has no vision".into())
        } else if images > most_images {
            Some(format!("too many images: at most {most_images}"))
        } else if body.contains(BROKEN) {
            Some("Could not process image".into())
        } else if tokens > window {
            Some(overflow.replace("MOST", &window.to_string()).replace("SENT", &tokens.to_string()))
        } else {
            None
        }
    }

    fn agent(&self) -> AgentBuilder {
        let endpoint = self.rules.format.endpoint("m", &Server::new([])).transport(self.clone());
        Agent::builder(endpoint).system("Be brief.").tool(tool_fn("read", "Reads", read))
    }

    fn last_accepted(&self) -> String {
        self.accepted.lock().unwrap().last().unwrap().clone()
    }

    fn refusals(&self) -> usize {
        self.refused.lock().unwrap().len()
    }
}

#[async_trait]
impl Transport for Strict {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error> {
        let body = String::from_utf8(request.body().concat()).unwrap();
        let format = self.rules.format;
        rules::check(format, &serde_json::from_str(&body).unwrap());
        let response = if let Some(objection) = self.objection(&body) {
            self.refused.lock().unwrap().push(objection.clone());
            Response::refusal(&objection)
        } else if body.contains("You keep the record") {
            format.says("The gist.")
        } else {
            self.accepted.lock().unwrap().push(body);
            let paths = self.turns.lock().unwrap().pop().unwrap_or_default();
            let paths: Vec<_> = paths.iter().map(String::as_str).collect();
            Response::ok([sse(&format.events(&["done"], &paths))])
        };
        Server::new([response]).send(request).await
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Read {
    path: String,
}

/// A path is `broken`, `sound`, or a number of bytes.
fn content(path: &str) -> Content {
    match path {
        "broken" => Content::image(BROKEN, "image/png"),
        "sound" => Content::image(format!("{SOUND}="), "image/png"),
        bytes => Content::text("word\n".repeat(bytes.parse::<usize>().unwrap() / 5 + 1)),
    }
}

async fn read(Read { path }: Read, _: ToolContext) -> Result<Content, ToolError> {
    Ok(content(&path))
}

fn lenient(format: Format) -> Rules {
    Rules {
        format,
        window: usize::MAX,
        overflow: OVERFLOWS[0],
        most_images: 100,
        refuses_signatures: false,
    }
}

fn turns(turns: &[&[&str]]) -> Vec<Vec<String>> {
    turns.iter().map(|paths| paths.iter().map(|path| path.to_string()).collect()).collect()
}

async fn steps(mut run: Run) -> (Vec<RecoveryStep>, Result<Outcome, RunError>) {
    let mut steps = Vec::new();
    while let Some(event) = run.next().await {
        if let Event::Recovery { step, .. } = event {
            steps.push(step);
        }
    }
    (steps, run.await)
}

#[tokio::test]
async fn a_broken_image_is_left_out_alone_and_once() {
    for format in FORMATS {
        let server =
            Strict::new(lenient(format), turns(&[&["sound"], &["sound", "broken"], &["10"]]));
        let (steps, outcome) = steps(server.agent().build().unwrap().prompt("go")).await;
        assert_eq!(outcome.unwrap().text(), "done");
        assert_eq!(steps, [RecoveryStep::Images; 2]);
        assert_eq!(server.last_accepted().matches(SOUND).count(), 2);
        assert_has(server.last_accepted(), "An image was left out");
    }
}

#[tokio::test]
async fn of_too_many_images_the_newest_stay() {
    let server =
        Strict::new(Rules { most_images: 4, ..lenient(Format::Chat) }, turns(&[&["sound"][..]; 7]));
    let session = server.agent().build().unwrap().session();
    session.prompt("go").await.unwrap();
    let messages = session.messages();
    let results = messages.iter().filter_map(Message::as_tool_result);
    let kept: Vec<_> = results.map(|result| result.content[0].as_text().is_none()).collect();
    assert_eq!(kept, [false, false, false, true, true, true, true]);
    assert_eq!(server.refusals(), 1);
}

#[tokio::test]
async fn a_count_of_images_is_told_from_their_size() {
    for (refusal, newest_stays) in [
        ("Request has 4 images; the maximum is 3", true),
        ("Only 3 images are allowed", true),
        ("image width must be at most 2000 pixels", false),
        ("Images up to 5 MB are accepted", false),
    ] {
        let vendor =
            Vendor::playing("vllm", "m", [Format::Chat.says("ok"), Response::refusal(refusal)]);
        let session = Agent::builder(vendor.endpoint).build().unwrap().session();
        session.append(history(&turns(&[&["sound"][..]; 3]))).unwrap();
        session.prompt("first").await.unwrap();
        session.prompt(vec![Content::text("look"), content("broken")]).await.unwrap();
        let sent = json!(session.messages()).to_string();
        let expected = if newest_stays { (true, 1) } else { (false, 3) };
        assert_eq!((sent.contains(BROKEN), sent.matches(SOUND).count()), expected, "{refusal}");
    }
}

#[tokio::test]
async fn a_text_only_model_is_learnt_and_the_transcript_keeps_its_images() {
    let refusal =
        Response::failure(500, json!({ "error": { "message": "image input is not supported" } }));
    let vendor = Vendor::playing("llama.cpp", "m", [refusal]);
    let session = Agent::builder(vendor.endpoint.clone()).build().unwrap().session();
    session.prompt(vec![Content::text("look"), content("sound")]).await.unwrap();
    assert!(!vendor.endpoint.model().facts.images);
    assert_eq!(vendor.server.seen().len(), 2);
    assert_has(json!(session.messages()), SOUND);
}

#[tokio::test]
async fn results_over_the_window_are_cut_before_any_turn_is_left_out() {
    let server = Strict::new(
        Rules { window: 8000, ..lenient(Format::Anthropic) },
        turns(&[&["100"], &["45000"; 6]]),
    );
    let (steps, outcome) = steps(server.agent().build().unwrap().prompt("go")).await;
    assert_eq!(outcome.unwrap().text(), "done");
    assert_eq!(steps, [RecoveryStep::Results]);
    assert_eq!(server.last_accepted().matches("[Truncated").count(), 6);
}

#[tokio::test]
async fn a_prompt_that_cannot_fit_changes_nothing_and_the_next_one_goes_on() {
    for overflow in OVERFLOWS {
        let server = Strict::new(
            Rules { window: 4000, overflow, ..lenient(Format::Chat) },
            turns(&[&["5000"]]),
        );
        let session = server.agent().build().unwrap().session();
        session.prompt("first").await.unwrap();
        let before = session.messages();
        let failed = session.prompt("x".repeat(40_000)).await.unwrap_err();
        assert_eq!(failed.kind(), ErrorKind::ContextOverflow, "{overflow}");
        assert!(session.messages().starts_with(&before), "{overflow}");
        assert_eq!(session.prompt("never mind").await.unwrap().text(), "done");
    }
}

#[tokio::test]
async fn a_refusal_that_is_not_about_the_history_fails_at_once() {
    for refusal in [
        "The model `m` does not exist.",
        "tools: array too long. Expected a maximum length of 128, but got 4000.",
        "Invalid schema for function 'read': the description is too long",
        "Your organization must be verified to stream.",
        "temperature must be between 0 and 2, and exceeds that",
        "Invalid value for 'service_tier'.",
        "Invalid 'messages[2].tool_calls[0].id': string too long. Expected a maximum length of 40.",
        "seed: Input should be greater than or equal to 0",
        "Your prompt was blocked: content exceeds the safety threshold",
        "You have exceeded your monthly token allowance",
        "You have exceeded your daily limit of 1000 tokens",
        "The request has too many tools",
        "The input schema is too large",
    ] {
        let vendor = Vendor::playing("vllm", "m", [Response::refusal(refusal)]);
        let session =
            Agent::builder(vendor.endpoint).hook(Compaction::new()).build().unwrap().session();
        session.append(history(&turns(&[&["9000"], &["sound"]]))).unwrap();
        let before = session.messages();
        let failed = session.prompt("go").await.unwrap_err();
        assert_eq!(
            (failed.kind(), vendor.server.seen().len()),
            (ErrorKind::Rejected, 1),
            "{refusal}"
        );
        assert!(session.messages().starts_with(&before));
    }
}

#[tokio::test]
async fn a_prompt_that_ollama_cut_in_silence_is_no_success() {
    let counted = |tokens: u64| {
        let end = json!({ "choices": [{ "delta": { "content": "guess" }, "finish_reason": "stop" }], "usage": { "prompt_tokens": tokens } });
        Response::ok([sse(&[end])])
    };
    let vendor = Vendor::playing("ollama", "m", [counted(3900)]);
    let session = Agent::builder(vendor.endpoint.clone()).build().unwrap().session();
    session.append(history(&turns(&[&["60000"]]))).unwrap();
    assert_eq!(session.prompt("go").await.unwrap().text(), "ok");
    assert_eq!(vendor.endpoint.model().facts.context_window, Some(4096));
    assert!(vendor.server.last().bytes().len() < 4096 * 4);
}

/// For each turn a user's message, and a signed reply that reads these paths.
fn history(turns: &[Vec<String>]) -> Vec<Message> {
    let mut messages = Vec::new();
    for paths in turns {
        let calls: Vec<_> =
            paths.iter().map(|path| ToolCall::new("c", "read", json!({ "path": path }))).collect();
        let thought = Block::Thinking {
            text: "Hm.".into(),
            signature: Some("c3RhbGU=".into()),
            redacted: false,
        };
        let blocks = [thought].into_iter().chain(calls.iter().cloned().map(Block::from));
        messages.push(Message::user("read these"));
        messages.push(AssistantMessage::new(blocks, StopReason::ToolUse).into());
        let results = calls.iter().zip(paths);
        messages.extend(
            results.map(|(call, path)| ToolResultMessage::new(call, [content(path)]).into()),
        );
    }
    messages
}

fn any_path() -> impl Strategy<Value = String> {
    prop_oneof![
        1 => Just("broken".to_owned()),
        3 => Just("sound".to_owned()),
        8 => (0..3000usize).prop_map(|bytes| bytes.to_string()),
        2 => (3000..300_000usize).prop_map(|bytes| bytes.to_string()),
    ]
}

fn any_turns() -> impl Strategy<Value = Vec<Vec<String>>> {
    prop::collection::vec(prop::collection::vec(any_path(), 1..6), 0..7)
}

fn any_rules() -> impl Strategy<Value = Rules> {
    let formats = prop::sample::select(&FORMATS[..]);
    let overflows = prop::sample::select(&OVERFLOWS[..]);
    let most_images = prop::sample::select(&[0, 1, 3, 100][..]);
    (formats, 2000..30_000usize, overflows, most_images, any::<bool>()).prop_map(
        |(format, window, overflow, most_images, refuses_signatures)| Rules {
            format,
            window,
            overflow,
            most_images,
            refuses_signatures,
        },
    )
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn a_conversation_always_goes_on(
        rules in any_rules(),
        earlier in any_turns(),
        pasted in any_path(),
        attached in prop::option::of(prop::sample::select(&["sound", "broken"][..])),
        turns in any_turns(),
        compacts in any::<bool>(),
    ) {
        paused(async {
            let server = Strict::new(rules, turns);
            let mut agent = server.agent().store(MemoryStore::new());
            if compacts {
                agent = agent.hook(Compaction::new());
            }
            let session = agent.clone().build().unwrap().open("c").await.unwrap();
            let model = session.model();
            let mut earlier = history(&earlier);
            earlier.push(message::UserMessage::new([content(&pasted)]).into());
            for message in &mut earlier {
                if let Message::Assistant(reply) = message {
                    *reply = written_by(&model, reply.content.clone()).into();
                }
            }
            session.append(earlier.clone()).unwrap();

            let task = "Paint the shed TEAL.";
            let prompt: Vec<_> = [Content::text(task)].into_iter().chain(attached.map(content)).collect();
            let outcome = session.prompt(prompt).await;
            assert_eq!(outcome.map(|it| it.text()).map_err(|it| (it, server.refused.clone())).unwrap(), "done");
            assert!(server.accepted.lock().unwrap().iter().all(|body| body.contains(task)));
            assert_eq!(session.prompt("And the fence?").await.unwrap().text(), "done");

            let reopened = agent.build().unwrap().open("c").await.unwrap();
            let shown = |session: &Session| Vec::from_iter(session.messages().iter().map(Message::text));
            assert_eq!(shown(&reopened), shown(&session));
            let stored = reopened.entries().await.unwrap();
            assert!(stored.iter().filter_map(|entry| entry.message()).take(earlier.len()).eq(&earlier));
        });
    }
}
