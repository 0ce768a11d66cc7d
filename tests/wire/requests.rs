use std::sync::atomic::{AtomicUsize, Ordering};

use futures::StreamExt;
use pi_agent::message::{AssistantMessage, StopReason, ToolResultMessage};
use pi_agent::provider::{Cache, ThinkingStyle};

use crate::support::*;

async fn sent(
    format: Format,
    model: &str,
    endpoint: impl FnOnce(Endpoint) -> Endpoint,
    agent: impl FnOnce(AgentBuilder) -> AgentBuilder,
) -> Seen {
    let server = Server::new([format.says("ok")]);
    let session = agent(Agent::builder(endpoint(format.endpoint(model, &server))))
        .build()
        .unwrap()
        .open("s1")
        .await
        .unwrap();
    session.prompt("go").await.unwrap();
    server.last()
}

fn tool() -> FnTool<()> {
    tool_fn("t", "A \"tool\"", |(), _| async { Ok(()) })
}

#[tokio::test]
async fn a_chat_request_has_only_what_every_server_takes() {
    let seen = sent(Format::Chat, "m", |it| it, |it| it.system("Be brief.").tool(tool())).await;
    let function = json!({ "name": "t", "description": "A \"tool\"", "parameters": { "type": "object", "properties": {} } });
    let expected = json!({
        "model": "m", "stream": true, "stream_options": { "include_usage": true },
        "tools": [{ "type": "function", "function": function }],
        "messages": [{ "role": "system", "content": "Be brief." }, { "role": "user", "content": "go" }],
    });
    assert_eq!(seen.json(), expected);
    assert_eq!(seen.request.uri(), "http://127.0.0.1/v1/chat/completions");
    assert_eq!(seen.request.headers()["authorization"], format!("Bearer {KEY}"));
}

#[tokio::test]
async fn the_formats_maker_gets_its_own_fields() {
    // The transport is a fake, so nothing is sent to this URL.
    let own = |it: Endpoint| it.base_url("https://api.openai.com/v1/").cache(Cache::Long);
    let body =
        sent(Format::Chat, "m", own, |it| it.max_tokens(100).thinking(Thinking::Low)).await.json();
    let expected = json!({ "max_completion_tokens": 2148, "reasoning_effort": "low", "prompt_cache_key": "s1", "prompt_cache_retention": "24h" });
    assert!(occurs(&expected, &body), "{body}");
}

#[tokio::test]
async fn an_anthropic_request_is_marked_for_caching_by_default() {
    let seen =
        sent(Format::Anthropic, "m", |it| it, |it| it.system("Be brief.").temperature(0.5)).await;
    let text =
        |text| json!([{ "type": "text", "text": text, "cache_control": { "type": "ephemeral" } }]);
    let expected = json!({
        "model": "m", "stream": true, "max_tokens": 32000, "temperature": 0.5,
        "system": text("Be brief."), "messages": [{ "role": "user", "content": text("go") }],
    });
    assert_eq!(seen.json(), expected);
    assert_eq!(seen.request.uri(), "http://127.0.0.1/v1/messages");
    assert_eq!(
        (&seen.request.headers()["x-api-key"], &seen.request.headers()["anthropic-version"]),
        (&KEY.parse().unwrap(), &"2023-06-01".parse().unwrap())
    );

    let long =
        sent(Format::Anthropic, "m", |it| it.cache(Cache::Long), |it| it.tool(tool())).await.json();
    assert_eq!(long["tools"][0]["cache_control"]["ttl"], "1h");
    let off =
        sent(Format::Anthropic, "m", |it| it.cache(Cache::Off), |it| it.system("s")).await.json();
    assert!(!off.to_string().contains("cache_control"));
}

#[tokio::test]
async fn anthropic_thinking_takes_the_form_that_the_model_knows() {
    let budget = |tokens| json!({ "thinking": { "type": "enabled", "budget_tokens": tokens }, "max_tokens": 100 + tokens });
    let effort =
        |level| json!({ "thinking": { "type": "adaptive" }, "output_config": { "effort": level } });
    for (model, level, expected) in [
        ("claude-sonnet-4-20250514", Thinking::Medium, budget(8192)),
        ("claude-haiku-4-5", Thinking::Max, budget(16384)),
        ("local-model", Thinking::Minimal, budget(1024)),
        ("anthropic/claude-opus-4.6", Thinking::XHigh, effort("max")),
        ("claude-opus-5-6", Thinking::XHigh, effort("xhigh")),
        ("claude-sonnet-5", Thinking::Minimal, effort("low")),
    ] {
        let body = sent(
            Format::Anthropic,
            model,
            |it| it,
            |it| it.thinking(level).max_tokens(100).temperature(0.5),
        )
        .await
        .json();
        assert!(occurs(&expected, &body) && body.get("temperature").is_none(), "{body}");
    }
    let forced = sent(
        Format::Anthropic,
        "alias",
        |it| it.thinking_style(ThinkingStyle::Adaptive),
        |it| it.thinking(Thinking::High),
    );
    assert!(occurs(&effort("high"), &forced.await.json()));
}

#[tokio::test]
async fn extra_headers_fields_and_a_query_reach_the_server() {
    let extras = |it: Endpoint| {
        let it = it.base_url("http://127.0.0.1/deploy/?api-version=1").header("api-key", "k");
        it.body_field("top_k", 5).body_field("stream_options", Value::Null)
    };
    let seen = sent(Format::Chat, "m", extras, |it| it).await;
    assert_eq!(seen.request.uri(), "http://127.0.0.1/deploy/chat/completions?api-version=1");
    assert!(
        seen.request.headers()["api-key"] == "k"
            && seen.json()["top_k"] == 5
            && seen.json().get("stream_options").is_none()
    );
}

#[tokio::test(start_paused = true)]
async fn the_key_is_fetched_for_every_attempt() {
    let (server, count) =
        (Server::new([Response::failure(500, ""), Format::Chat.says("ok")]), AtomicUsize::new(0));
    let endpoint = Format::Chat.endpoint("m", &server).api_key_with(move || {
        let number = count.fetch_add(1, Ordering::Relaxed);
        async move {
            if number < 2 {
                Ok(format!("token-{number}\n"))
            } else {
                Err("the vault is sealed".into())
            }
        }
    });
    let agent = Agent::builder(endpoint).build().unwrap();
    agent.prompt("go").await.unwrap();
    let keys: Vec<_> =
        server.seen().iter().map(|seen| seen.request.headers()["authorization"].clone()).collect();
    assert_eq!(keys, ["Bearer token-0", "Bearer token-1"]);
    let failed = agent.prompt("go").await.unwrap_err();
    assert!(failed.kind() == ErrorKind::Auth && failed.to_string().contains("sealed"));
}

#[tokio::test]
async fn images_go_where_each_format_takes_them() {
    let call = ToolCall::new("c", "t", json!({}));
    let history = [
        Message::user("go"),
        AssistantMessage::new([call.clone().into()], StopReason::ToolUse).into(),
        ToolResultMessage::new(&call, [Content::text("shot"), Content::image("aGk=", "image/png")])
            .into(),
    ];
    let in_chat = json!([{ "role": "tool", "content": "shot" }, { "role": "user", "content": [{ "image_url": { "url": "data:image/png;base64,aGk=" } }] }]);
    let in_anthropic = json!({ "type": "tool_result", "content": [{ "text": "shot" }, { "source": { "media_type": "image/png", "data": "aGk=" } }] });
    let in_responses = json!({ "output": [{ "text": "shot" }, { "type": "input_image", "image_url": "data:image/png;base64,aGk=" }] });
    let in_gemini = json!([{ "parts": [{ "functionResponse": { "response": { "output": "shot" } } }] }, { "parts": [{ "inlineData": { "data": "aGk=" } }] }]);
    for (format, expected) in
        FORMATS.into_iter().zip([in_chat, in_anthropic, in_responses, in_gemini])
    {
        let server = Server::new([format.says("ok")]);
        format.endpoint("m", &server).stream(Request::new(history.clone())).count().await;
        assert!(occurs(&expected, &server.last().json()), "{format:?}");
        format
            .endpoint("m", &server)
            .text_only()
            .stream(Request::new(history.clone()))
            .count()
            .await;
        assert!(
            !occurs(&json!("aGk="), &server.last().json())
                && occurs(&json!("image was left out"), &server.last().json())
        );
    }
}

#[tokio::test]
async fn reasoning_details_go_back_joined_and_only_to_the_model_that_made_them() {
    let detail = |text: &str, signature: Value| json!({ "type": "reasoning.text", "index": 0, "text": text, "signature": signature });
    let encrypted = json!({ "type": "reasoning.encrypted", "data": "opaque" });
    let deltas = [
        json!({ "reasoning": "I ", "reasoning_details": [detail("I ", Value::Null)] }),
        json!({ "reasoning_details": [detail("think", json!("sig")), encrypted] }),
        json!({ "tool_calls": [{ "index": 0, "id": "c", "function": { "name": "t" } }] }),
    ];
    let events = deltas.map(|delta| json!({ "choices": [{ "delta": delta }] }));
    let server = Server::new([
        Response::ok([sse(&events), sse(&Format::Chat.events(&[], &[]))]),
        Format::Chat.says("ok"),
    ]);
    let session =
        Agent::builder(Format::Chat.endpoint("m", &server)).tool(tool()).build().unwrap().session();
    session.prompt("go").await.unwrap();
    let echoed = &server.last().json()["messages"][1];
    assert_eq!(
        (&echoed["reasoning"], &echoed["reasoning_details"]),
        (&json!("I think"), &json!([detail("I think", json!("sig")), encrypted]))
    );

    session.set_provider(Format::Chat.endpoint("other", &server)).unwrap();
    session.prompt("again").await.unwrap();
    assert!(!server.last().json().to_string().contains("reasoning"));
}

#[tokio::test]
async fn arguments_of_any_characters_go_back_unchanged() {
    let arguments = json!({ "a\"": (0..=0x80u8).map(char::from).collect::<String>(), "b": ["\\\"", 1.5, null, {}] });
    let reply = AssistantMessage::new(
        [ToolCall::new("c", "t", arguments.clone()).into()],
        StopReason::ToolUse,
    );
    let server = Server::new([Format::Chat.says("ok")]);
    Format::Chat
        .endpoint("m", &server)
        .stream(Request::new([Message::user("go"), reply.into()]))
        .count()
        .await;
    assert_eq!(
        server.last().json()["messages"][1]["tool_calls"][0]["function"]["arguments"],
        arguments.to_string()
    );
}

#[tokio::test]
async fn a_responses_request_stores_nothing() {
    let seen = sent(
        Format::Responses,
        "gpt-5",
        |it| it,
        |it| it.system("Be brief.").tool(tool()).thinking(Thinking::High).max_tokens(100),
    )
    .await;
    let expected = json!({
        "model": "gpt-5", "stream": true, "store": false, "include": ["reasoning.encrypted_content"],
        "reasoning": { "effort": "high", "summary": "auto" }, "max_output_tokens": 16484, "instructions": "Be brief.",
        "tools": [{ "type": "function", "strict": false, "name": "t", "description": "A \"tool\"", "parameters": { "type": "object", "properties": {} } }],
        "input": [{ "type": "message", "role": "user", "content": [{ "type": "input_text", "text": "go" }] }],
    });
    assert_eq!((seen.json(), seen.request.uri().path()), (expected, "/v1/responses"));
}

#[tokio::test]
async fn a_gemini_request_thinks_as_its_model_does_and_merges_extra_fields() {
    for (model, path, thinking) in [
        (
            "models/gemini-2.5-pro",
            "gemini-2.5-pro",
            json!({ "includeThoughts": true, "thinkingBudget": 1024 }),
        ),
        (
            "gemini-3.1-pro-preview",
            "gemini-3.1-pro-preview",
            json!({ "includeThoughts": true, "thinkingLevel": "LOW" }),
        ),
        (
            "gemini-flash/../?x",
            "gemini-flash%2F..%2F%3Fx",
            json!({ "includeThoughts": true, "thinkingLevel": "MINIMAL" }),
        ),
    ] {
        let extra = |it: Endpoint| it.body_field("generationConfig", json!({ "topK": 5 }));
        let seen = sent(Format::Gemini, model, extra, |it| {
            it.system("Be brief.").thinking(Thinking::Minimal)
        })
        .await;
        let expected = json!({
            "generationConfig": { "thinkingConfig": thinking, "topK": 5 },
            "systemInstruction": { "parts": [{ "text": "Be brief." }] },
            "contents": [{ "role": "user", "parts": [{ "text": "go" }] }],
        });
        assert_eq!(seen.json(), expected);
        assert_eq!(
            seen.request.uri().to_string(),
            format!("http://127.0.0.1/v1/models/{path}:streamGenerateContent?alt=sse")
        );
        assert_eq!(seen.request.headers()["x-goog-api-key"], KEY);
    }
    let bare =
        sent(Format::Gemini, "m", |it| it.body_field("generationConfig", Value::Null), |it| it)
            .await;
    assert_eq!(bare.json().as_object().unwrap().len(), 1);
}

#[tokio::test]
async fn mistral_gets_ids_of_nine_characters() {
    let server = Server::new([
        Response::ok([sse(&Format::Chat.events(&[], &["a"]))]),
        Format::Chat.says("ok"),
    ]);
    let mistral = Endpoint::named("mistral", "m").unwrap().api_key(KEY).transport(server.clone());
    Agent::builder(mistral).build().unwrap().prompt("go").await.unwrap();
    assert_eq!(server.last().json()["messages"][2]["tool_call_id"].as_str().unwrap().len(), 9);
}
