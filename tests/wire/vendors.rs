//! The rules of single vendors, other than thinking levels and limits.

use pi_agent::message::{AssistantMessage, Block, StopReason, ToolResultMessage};
use pi_agent::provider::Fallback;

use crate::support::*;

fn with_schema(schema: Value) -> impl Tool {
    FnTool::new(ToolSpec::new("read", "Reads", schema), |_: Value, _| async { Ok("text") })
}

fn chunks(chunks: &[Value]) -> Response {
    Response::ok([sse(chunks), "data: [DONE]\n\n".into()])
}

fn delta(delta: Value) -> Value {
    json!({ "choices": [{ "delta": delta }] })
}

/// A call with a picture in its result.
fn screenshot() -> [Message; 3] {
    let call = ToolCall::new("abcdefghi", "read", json!({}));
    let result =
        ToolResultMessage::new(&call, [Content::text("shot"), Content::image("aGk=", "image/png")]);
    ["look".into(), AssistantMessage::new([call.into()], StopReason::ToolUse).into(), result.into()]
}

#[tokio::test]
async fn schemas_are_sent_in_forms_that_every_server_reads() {
    let schema = json!({
        "properties": { "const": { "const": "paint" }, "any": true, "never": false },
        "oneOf": [
            { "properties": { "sku": { "type": "string" } }, "required": ["sku"] },
            { "$ref": "#/$defs/byTitle" },
        ],
        "$defs": { "byTitle": { "properties": { "title": { "type": "string" } }, "required": ["title"] } },
    });
    let string = json!({ "type": "string" });
    let expected =
        json!({ "const": { "enum": ["paint"] }, "any": {}, "sku": string, "title": string });
    for provider in ["anthropic", "openai", "google", "ollama"] {
        let body = Vendor::new(provider, "m").sent(|it| it.tool(with_schema(schema.clone()))).await;
        let sent = walk(&body).into_iter().find(|it| it.get("$defs").is_some()).unwrap();
        assert_eq!(sent["properties"], expected);
        assert_eq!(sent.get("oneOf"), None);
        assert_has(&sent["description"], "title");
    }
}

#[tokio::test]
async fn requests_have_what_each_vendor_needs_for_its_cache_and_its_tools() {
    let developer =
        json!({ "input": [{ "role": "developer", "content": "Be brief." }, { "role": "user" }] });
    for (provider, name, expected) in [
        ("anthropic", "claude-sonnet-5-6", json!({ "eager_input_streaming": true })),
        (
            "openrouter",
            "anthropic/claude-sonnet-5.6",
            json!({ "cache_control": {}, "session_id": "s1" }),
        ),
        ("mistral", "mistral-medium-latest", json!({ "prompt_cache_key": "s1" })),
        ("openai", "gpt-6.2-sol", developer),
        ("openai", "gpt-6.1-sol", json!({ "instructions": "Be brief." })),
        ("openai-compatible", "gpt-5.6-sol", json!({ "reasoning_effort": "none" })),
    ] {
        let agent = |it: AgentBuilder| it.system("Be brief.").tool(with_schema(json!({})));
        let body = Vendor::new(provider, name).sent(agent).await;
        assert!(occurs(&expected, &body), "{body}");
    }
}

#[tokio::test]
async fn openais_other_hosts_get_the_newer_name_of_the_output_limit() {
    // The transport is a fake, so nothing is sent to these URLs.
    for (url, field) in [
        ("https://eu.api.openai.com/v1", "max_completion_tokens"),
        ("https://acme.openai.azure.com/openai/v1", "max_completion_tokens"),
        ("https://api.openai.com.example/v1", "max_tokens"),
    ] {
        let mut vendor = Vendor::new("openai-compatible", "my-deployment");
        vendor.endpoint = vendor.endpoint.base_url(url);
        assert_eq!(vendor.sent(|it| it.max_tokens(9)).await[field], 9, "{url}");
    }
}

#[tokio::test]
async fn a_beta_that_a_request_needs_joins_the_users_own() {
    let mut vendor = Vendor::new("anthropic", "claude-opus-4-5");
    vendor.endpoint = vendor.endpoint.header("anthropic-beta", "mine");
    vendor.sent(|it| it.thinking(Thinking::High)).await;
    let seen = vendor.server.last();
    assert_eq!(seen.request.headers()["anthropic-beta"], "mine,interleaved-thinking-2025-05-14");
}

#[tokio::test]
async fn claude_is_asked_to_drop_stale_thinking_from_the_start_or_after_one_refusal() {
    let stale =
        "Invalid `signature` in `thinking` block. The block is bound to a different conversation.";
    for (name, refusals) in [("claude-sonnet-5-6", 0), ("claude-opus-5-5", 1)] {
        let responses = vec![Response::refusal(stale); refusals];
        let vendor = Vendor::playing("anthropic", name, responses);
        let thought =
            Block::Thinking { text: "Hm.".into(), signature: Some("c2ln".into()), redacted: false };
        let session = Agent::builder(vendor.endpoint.clone()).build().unwrap().session();
        session
            .append([
                Message::user("hi"),
                written_by(&session.model(), vec![thought, Block::text("Hello.")]).into(),
            ])
            .unwrap();
        session.prompt("go").await.unwrap();
        let seen = vendor.server.last();
        assert_eq!(
            seen.json()["thinking"]["block_binding"]["prefix_mismatch_behavior"],
            "drop_block"
        );
        assert_eq!(
            seen.request.headers()["anthropic-beta"],
            "thinking-binding-controls-2026-08-01"
        );
        assert!(occurs(&json!("c2ln"), &seen.json()));
    }
}

#[tokio::test]
async fn a_results_image_goes_where_the_model_takes_it() {
    let roles = |roles: &[&str]| Value::from_iter(roles.iter().map(|role| json!({ "role": role })));
    let inside = json!({ "functionResponse": { "parts": [{ "inlineData": { "data": "aGk=" } }] } });
    for (provider, name, expected) in [
        ("google", "gemini-3.8-flash", inside),
        ("google", "gemini-2.5-flash", json!({ "role": "user", "parts": [{ "inlineData": {} }] })),
        ("deepseek", "deepseek-v4-pro", json!("image was left out")),
        ("mistral", "mistral-medium-latest", roles(&["tool", "assistant", "user"])),
    ] {
        let body = Vendor::new(provider, name).sent_after(screenshot()).await;
        assert!(occurs(&expected, &body), "{body}");
    }
}

#[tokio::test]
async fn mistral_gets_no_user_message_right_after_a_result() {
    let mut vendor = Vendor::new("mistral", "mistral-medium-latest");
    vendor.endpoint = vendor.endpoint.text_only();
    let body = vendor.sent_after(screenshot()).await;
    let roles: Vec<_> = items(&body["messages"]).iter().map(|it| &it["role"]).collect();
    assert_eq!(roles, ["user", "assistant", "tool", "assistant", "user"]);
}

#[tokio::test]
async fn what_a_server_wants_back_goes_back() {
    let call = || {
        delta(
            json!({ "tool_calls": [{ "index": 0, "id": "abcdefghi", "function": { "name": "read", "arguments": "{}" } }] }),
        )
    };
    let signed = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": "Hm." }], "signature": "c2ln" });
    let answer = delta(json!({ "reasoning_content": "Hm.", "content": "Yes." }));
    let search =
        json!({ "type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {} });
    let found =
        json!({ "type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [] });
    let paused = Response::ok([sse(&[
        json!({ "type": "content_block_start", "index": 0, "content_block": search }),
        json!({ "type": "content_block_delta", "index": 0, "delta": { "partial_json": "{\"query\":\"teal\"}" } }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "content_block_start", "index": 1, "content_block": found }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "pause_turn" } }),
        json!({ "type": "message_stop" }),
    ])]);
    let responses_call = Response::ok([sse(&Format::Responses.events(&[], &["a"]))]);
    for (provider, name, first, expected) in [
        (
            "deepseek",
            "deepseek-flash",
            chunks(&[call()]),
            json!({ "reasoning_content": "", "tool_calls": [] }),
        ),
        (
            "openrouter",
            "deepseek/deepseek-v4-pro",
            chunks(&[call()]),
            json!({ "reasoning_content": "", "tool_calls": [] }),
        ),
        (
            "deepseek",
            "deepseek-flash",
            chunks(&[answer]),
            json!({ "reasoning_content": "Hm.", "content": "Yes." }),
        ),
        ("mistral", "m", chunks(&[delta(json!({ "content": [signed] })), call()]), signed.clone()),
        ("openai", "m", responses_call, json!({ "type": "function_call", "status": "completed" })),
        (
            "anthropic",
            "m",
            paused,
            json!([{ "id": "srvtoolu_1", "input": { "query": "teal" } }, found]),
        ),
    ] {
        let vendor = Vendor::playing(provider, name, [first]);
        let agent = Agent::builder(vendor.endpoint).tool(with_schema(json!({})));
        let session = agent.build().unwrap().session();
        session.prompt("one").await.unwrap();
        session.prompt("two").await.unwrap();
        let body = vendor.server.last().json();
        assert!(occurs(&expected, &body), "{body}");
    }
}

#[tokio::test]
async fn usage_is_read_wherever_a_vendor_puts_it_and_a_reported_cost_wins() {
    let counts = |more: Value| {
        let mut usage = json!({ "prompt_tokens": 100, "completion_tokens": 20 });
        usage.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        usage
    };
    let byok = json!({ "cost": 0.25, "is_byok": true, "cost_details": { "upstream_inference_cost": 1.0 } });
    for (last, expected) in [
        (json!({ "usage": counts(json!({ "total_tokens": 1120 })) }), json!({ "output": 1020 })),
        (
            json!({ "usage": counts(json!({ "cached_tokens": 90 })) }),
            json!({ "input": 10, "cacheRead": 90 }),
        ),
        (
            json!({ "x_groq": { "usage": counts(json!({})) } }),
            json!({ "input": 100, "output": 20 }),
        ),
        (json!({ "usage": counts(json!({ "cost": 0.5 })) }), json!({ "cost": { "total": 0.5 } })),
        (json!({ "usage": counts(byok) }), json!({ "cost": { "total": 1.25 } })),
    ] {
        let response = chunks(&[delta(json!({ "content": "ok" })), last]);
        let vendor = Vendor::playing("openrouter", "anthropic/claude-sonnet-5.6", [response]);
        let outcome = Agent::builder(vendor.endpoint).build().unwrap().prompt("go").await.unwrap();
        assert!(occurs(&expected, &json!(outcome.usage())), "{:?}", outcome.usage());
    }
}

#[tokio::test(start_paused = true)]
async fn a_slip_of_the_model_or_a_reply_that_broke_off_is_asked_for_again() {
    let gemini =
        |reason| Response::ok([sse(&[json!({ "candidates": [{ "finishReason": reason }] })])]);
    let half_a_call = delta(
        json!({ "tool_calls": [{ "id": "c", "function": { "name": "read", "arguments": "{\"a" } }] }),
    );
    for (provider, first) in [
        ("google", gemini("MALFORMED_FUNCTION_CALL")),
        ("google", gemini("UNEXPECTED_TOOL_CALL")),
        ("google", gemini("OTHER")),
        (
            "groq",
            Response::failure(
                400,
                json!({ "error": { "code": "tool_use_failed", "message": "bad call" } }),
            ),
        ),
        (
            "groq",
            chunks(&[
                delta(json!({ "content": "Half" })),
                json!({ "x_groq": { "error": "over capacity" } }),
            ]),
        ),
        ("vllm", chunks(&[half_a_call])),
    ] {
        let vendor = Vendor::playing(provider, "m", [first]);
        let outcome = Agent::builder(vendor.endpoint).build().unwrap().prompt("go").await.unwrap();
        assert!(outcome.messages[1].as_assistant().unwrap().failed(), "{provider}");
        assert_eq!(outcome.text(), "ok");
    }
}

#[tokio::test]
async fn a_refusal_to_answer_fails_at_once_with_its_reason() {
    let item =
        json!({ "type": "message", "content": [{ "type": "refusal", "refusal": "I will not." }] });
    let details =
        json!({ "stop_reason": "refusal", "stop_details": { "explanation": "I will not." } });
    for (provider, events) in [
        ("openai", vec![json!({ "type": "response.completed", "response": { "output": [item] } })]),
        (
            "vllm",
            vec![
                json!({ "choices": [{ "delta": { "refusal": "I will not." }, "finish_reason": "stop" }] }),
            ],
        ),
        (
            "anthropic",
            vec![
                json!({ "type": "message_delta", "delta": details }),
                json!({ "type": "message_stop" }),
            ],
        ),
    ] {
        let vendor = Vendor::playing(provider, "m", [Response::ok([sse(&events)])]);
        let failed =
            Agent::builder(vendor.endpoint).build().unwrap().prompt("go").await.unwrap_err();
        assert_eq!((failed.kind(), vendor.server.seen().len()), (ErrorKind::Refused, 1));
        assert_has(failed, "I will not.");
    }
}

#[tokio::test]
async fn a_fallback_moves_on_from_spent_credit() {
    let capped = json!({ "error": { "type": "rate_limit_error", "details": { "error_code": "enforced_spend_limit_reached" } } });
    for spent in [
        Response::refusal("Your credit balance is too low to access the API."),
        Response::refusal("You have reached your specified API usage limits."),
        Response::failure(429, capped),
        Response::failure(429, json!({ "error": { "code": "project_spend_limit_exceeded" } })),
    ] {
        let error = reply_to(Format::Anthropic, spent.clone()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfCredit, "{error}");
        let first = Vendor::playing("anthropic", "m", [spent]).endpoint;
        let both = Fallback::new(first).or(Vendor::new("openai", "m").endpoint);
        let outcome = Agent::builder(both).build().unwrap().prompt("go").await.unwrap();
        assert_eq!(&*outcome.reply().unwrap().provider, "openai");
    }
}

#[tokio::test]
async fn an_error_names_its_request_before_and_in_a_stream() {
    for (header, response) in
        [("request-id", Response::refusal("no")), ("x-request-id", Response::ok([""]))]
    {
        let error = reply_to(Format::Chat, response.header(header, "req_7")).await.unwrap_err();
        assert_eq!(error.request_id(), Some("req_7"));
        assert_has(error, "req_7");
    }
}

#[tokio::test]
async fn geminis_pieces_become_one_reply_and_do_not_go_on_for_ever() {
    let piece = |text: &str, reason: &str| {
        let candidate = json!({ "content": { "parts": [{ "text": text }] }, "finishReason": reason, "continuationToken": text });
        let usage = json!({ "promptTokenCount": 10, "candidatesTokenCount": 5 });
        Response::ok([sse(&[json!({ "candidates": [candidate], "usageMetadata": usage })])])
    };
    let ask = async |server: &Server| {
        Agent::builder(Format::Gemini.endpoint("m", server)).build().unwrap().prompt("go").await
    };
    let server = Server::new([piece("One ", "CONTINUATION"), piece("two.", "STOP")]);
    let outcome = ask(&server).await.unwrap();
    assert_eq!((outcome.text().as_str(), outcome.messages.len()), ("One two.", 2));
    assert_eq!((outcome.usage().input, outcome.usage().output), (20, 10));
    assert_eq!(server.last().json()["continuationToken"], "One ");

    let endless = Server::new([piece("more ", "CONTINUATION")]);
    assert_eq!(ask(&endless).await.unwrap_err().kind(), ErrorKind::Truncated);
    assert_eq!(endless.seen().len(), 33);
}
