//! One suite for every format, and then what is particular to each.

use std::time::Duration;

use pi_agent::message::{AssistantMessage, StopReason};
use proptest::prelude::*;
use tokio::time::Instant;

use crate::support::*;

const WORDS: [&str; 5] = ["Say", " \"", "日本語", "\\ 🦀\u{2028}", "\n\n"];
const PATHS: [&str; 2] = ["a}\".txt", "é"];

fn calls(reply: &AssistantMessage) -> Value {
    reply.tool_calls().map(|call| json!([call.name, call.arguments])).collect()
}

#[track_caller]
fn assert_is_the_sample(reply: &AssistantMessage) {
    assert_eq!(reply.text(), WORDS.concat());
    assert_eq!(calls(reply), json!(PATHS.map(|path| json!(["read", { "path": path }]))));
    assert_eq!((reply.usage.input, reply.usage.cache_read, reply.usage.output), (10, 20, 5));
    assert_eq!(reply.response_id.as_deref(), Some("r1"));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_split_of_a_stream_decodes_alike(
        format in prop::sample::select(&FORMATS[..]),
        line_end in prop::sample::select(&["\n", "\r\n", "\r"][..]),
        sizes in prop::collection::vec(1..200usize, 1..8),
    ) {
        let mut stream = Bytes::from(sse(&format.events(&WORDS, &PATHS)).replace('\n', line_end));
        let chunks = sizes.iter().cycle().map_while(|&size| (!stream.is_empty()).then(|| stream.split_to(size.min(stream.len()))));
        assert_is_the_sample(&paused(reply_to(format, Response::ok(chunks))).unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_cut_at_any_byte_is_a_transient_failure() {
    for format in FORMATS {
        let whole = Bytes::from(sse(&format.events(&["é"], &["a"])).trim_end().to_owned());
        for length in 0..whole.len() {
            let error = reply_to(format, Response::ok([whole.slice(..length)])).await.unwrap_err();
            assert!(error.is_transient(), "{format:?} cut at {length}: {error}");
        }
        reply_to(format, Response::ok([whole])).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn unknown_events_and_fields_are_ignored_but_a_broken_event_is_not() {
    for format in FORMATS {
        let mut events = format.events(&WORDS, &PATHS);
        events.iter_mut().for_each(|event| event["novel"] = json!({ "delta": [1] }));
        let noise = "event: ping\ndata: pong\n\n: comment\n\ndata:\n\ndata: {\"type\":\"novel\",\"delta\":7}\n\n";
        let noisy: String =
            events.chunks(1).map(|event| format!("{noise}{}", sse(event))).collect();
        assert_is_the_sample(&reply_to(format, Response::ok([noisy])).await.unwrap());

        let broken = sse(&events).replacen("Say\"", "Say", 1);
        assert_eq!(
            reply_to(format, Response::ok([broken])).await.unwrap_err().kind(),
            ErrorKind::Protocol
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_surrogate_pair_split_over_two_deltas_is_joined_and_a_lone_half_is_replaced() {
    for format in FORMATS {
        let stream = sse(&format.events(&["aHIGH", "LOWb", " HIGH LOW \\ud83d"], &[]))
            .replace("HIGH", "\\ud83d")
            .replace("LOW", "\\ude00");
        assert_eq!(
            reply_to(format, Response::ok([stream])).await.unwrap().text(),
            "a😀b \u{fffd} \u{fffd} \\ud83d"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_silence_times_out() {
    let minutes = |count: u64| Duration::from_secs(60 * count);
    for format in FORMATS {
        let events = format.events(&WORDS, &PATHS);
        let slow = events.chunks(1).fold(Response::ok([""]), |response, event| {
            response.then(Step::Sleep(minutes(4))).then(Step::Send(sse(event).into()))
        });
        assert_is_the_sample(&reply_to(format, slow.then(Step::Hang)).await.unwrap());

        let stalls = Response::ok([""])
            .then(Step::Sleep(minutes(1)))
            .then(Step::Send(sse(&events[..2]).into()))
            .then(Step::Hang);
        for (response, expected) in
            [(Response { status: None, ..Response::ok([""]) }, 5), (stalls, 6)]
        {
            let start = Instant::now();
            assert_eq!(reply_to(format, response).await.unwrap_err().kind(), ErrorKind::Timeout);
            assert_eq!(start.elapsed(), minutes(expected));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_no_silence_and_an_abort_skips_what_is_buffered() {
    for format in FORMATS {
        let events = format.events(&["word "; 100], &[]);
        let response = Response::ok([sse(&events[..3])])
            .then(Step::Sleep(Duration::from_secs(1)))
            .then(Step::Send(sse(&events[3..]).into()));
        let session = Agent::builder(format.endpoint("m", &Server::new([response])))
            .build()
            .unwrap()
            .session();
        let (mut run, mut words) = (session.prompt("go"), 0);
        while words < 10 {
            words += usize::from(run.next().await.unwrap().text_delta().is_some());
            tokio::time::sleep(Duration::from_secs(1000)).await;
        }
        session.abort();
        let failed = run.await.unwrap_err();
        assert_eq!(
            (failed.kind(), failed.outcome.messages.len(), failed.outcome.text()),
            (ErrorKind::Aborted, 2, "word ".repeat(10))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_captures_of_a_real_server_decode() {
    let capture = |name: String| {
        std::fs::read(format!("{}/tests/wire/captures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    let weather = |city| json!(["get_weather", { "city": city }]);
    for (format, prefix) in FORMATS.into_iter().zip(["chat", "messages", "responses"]) {
        let reply = async |name| {
            reply_to(format, Response::ok([capture(format!("{prefix}-{name}.sse"))])).await.unwrap()
        };
        assert_eq!(calls(&*reply("call").await), json!([weather("Paris")]));
        assert_eq!(calls(&*reply("parallel").await), json!([weather("Paris"), weather("Tokyo")]));
        let answer = reply("answer").await;
        assert_eq!(
            (answer.text(), answer.stop_reason),
            ("17 degrees and sunny".into(), StopReason::Stop)
        );
        assert_eq!(
            (answer.usage.input, answer.usage.cache_read, answer.usage.output),
            (1, 58, 6),
            "{format:?}"
        );
        let overflow = Response::failure(
            400,
            String::from_utf8(capture(format!("{prefix}-overflow.json"))).unwrap(),
        );
        assert_eq!(
            reply_to(format, overflow).await.unwrap_err().kind(),
            ErrorKind::ContextOverflow
        );
    }
}

async fn chat(deltas: &[Value], finish: &str) -> Result<std::sync::Arc<AssistantMessage>, Error> {
    let mut events: Vec<_> =
        deltas.iter().map(|delta| json!({ "choices": [{ "delta": delta }] })).collect();
    events.push(json!({ "choices": [{ "finish_reason": finish }] }));
    reply_to(Format::Chat, Response::ok([sse(&events)])).await
}

#[tokio::test(start_paused = true)]
async fn chat_fragments_find_their_calls() {
    let two = json!([["a", { "n": 1 }], ["b", { "n": 2 }]]);
    let one = json!([["a", { "n": 1 }]]);
    let (open, one_end, two_end) = (r#"{"n":"#, "1}", "2}");
    let (whole_one, whole_two) = (r#"{"n":1}"#, r#"{"n":2}"#);
    for (about, fragments, expected) in [
        (
            "one id on two indexes",
            json!([[0, "x", "a", whole_one], [1, "x", "b", whole_two]]),
            &two,
        ),
        (
            "no index, interleaved by id",
            json!([
                [null, "x", "a", open],
                [null, "y", "b", open],
                [null, "x", null, one_end],
                [null, "y", null, two_end]
            ]),
            &two,
        ),
        (
            "no index and no id",
            json!([
                [null, null, "a", open],
                [null, null, null, one_end],
                [null, null, "b", whole_two]
            ]),
            &two,
        ),
        ("one index and one id", json!([[0, "x", "a", whole_one], [0, "x", "b", whole_two]]), &two),
        ("a late name", json!([[0, "x", null, open], [0, null, "a", one_end]]), &one),
        (
            "a repeated name",
            json!([[0, "x", "a", open], [0, "x", "a", one_end], [0, "x", "a", ""]]),
            &one,
        ),
        (
            "a fresh id and the name each time",
            json!([[0, "x", "a", ""], [0, "y", "a", open], [0, "z", "a", one_end]]),
            &one,
        ),
        (
            "one index and one name, no arguments",
            json!([[0, "x", "a", "{}"], [0, "y", "a", ""]]),
            &json!([["a", {}], ["a", {}]]),
        ),
        (
            "an empty fragment on a new index",
            json!([[0, "x", "a", whole_one], [1, "", "", ""]]),
            &one,
        ),
        (
            "one index, no arguments",
            json!([[0, "x", "a", null], [0, "y", "b", null]]),
            &json!([["a", {}], ["b", {}]]),
        ),
    ] {
        let delta = |it: &Value| json!({ "tool_calls": [{ "index": it[0], "id": it[1], "function": { "name": it[2], "arguments": it[3] } }] });
        let reply = chat(&items(&fragments).iter().map(delta).collect::<Vec<_>>(), "tool_calls")
            .await
            .unwrap();
        assert_eq!(&calls(&reply), expected, "{about}");
        let ids: std::collections::HashSet<_> = reply.tool_calls().map(|call| &call.id).collect();
        assert_eq!(ids.len(), items(expected).len(), "{about}");
    }
}

#[tokio::test(start_paused = true)]
async fn chat_finish_reasons() {
    for (reason, expected) in [
        ("eos_token", Ok(StopReason::Stop)),
        ("MAX_TOKENS", Ok(StopReason::Length)),
        ("function_call", Ok(StopReason::ToolUse)),
        ("content_filter", Err(ErrorKind::Refused)),
        ("error", Err(ErrorKind::Unavailable)),
    ] {
        let reply = chat(&[json!({ "content": "x" })], reason).await;
        assert_eq!(reply.map(|reply| reply.stop_reason).map_err(|error| error.kind()), expected);
    }
}

/// Chunks that look alike but for one detail, which a decoder that skips parsing could miss.
fn lookalike(kind: usize, text: &str, padding: &str) -> String {
    let text = json!(text);
    let (before, delta, after) = match kind {
        0..4 => ("", format!(r#""content":{text}"#), ""),
        4 => ("", format!(r#""content":{text},"reasoning":"r""#), ""),
        5 => ("", format!(r#""content":null,"reasoning_content":{text}"#), ""),
        6 => ("", format!(r#""content":[{{"type":"text","text":{text}}}]"#), ""),
        7 => (r#""meta":{"content":"decoy"},"#, format!(r#""content":{text}"#), ""),
        8 => ("", format!(r#""content":{text}"#), r#","usage":{"completion_tokens":9}"#),
        9 => (&*format!(r#""meta":{{"content":{text}}},"#), r#""content":"fixed""#.into(), ""),
        index => (
            "",
            format!(r#""tool_calls":[{{"index":{index},"function":{{"arguments":{text}}}}}]"#),
            "",
        ),
    };
    format!(r#"{{{before}"choices":[{{"delta":{{{delta}}}}}]{after},"obfuscation":"{padding}"}}"#)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn chat_chunks_that_repeat_their_shape_decode_like_those_that_do_not(
        runs in prop::collection::vec((0..13usize, prop::collection::vec(("[a\"\\\\}é]{0,3}", "[A-Z0-9]{0,3}"), 1..6)), 1..8),
    ) {
        let chunks = runs.iter().flat_map(|(kind, texts)| texts.iter().map(|(text, padding)| lookalike(*kind, text, padding)));
        let decode = |chunks: Vec<String>| {
            let stream = sse(&chunks) + &sse(&[r#"{"choices":[{"finish_reason":"stop"}]}"#]);
            let mut json = json!(*paused(reply_to(Format::Chat, Response::ok([stream]))).unwrap());
            json["content"].as_array_mut().unwrap().iter_mut().for_each(|block| block["id"] = Value::Null);
            (json["content"].take(), json["usage"].take())
        };
        let numbered = chunks.clone().enumerate().map(|(number, chunk)| format!(r#"{{"number":{number},{}"#, &chunk[1..]));
        prop_assert_eq!(decode(numbered.collect()), decode(chunks.collect()));
    }
}

#[tokio::test(start_paused = true)]
async fn anthropic_openings_may_hold_everything_and_server_tools_are_passed_over() {
    let start = |index, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let events = [
        start(0, json!({ "type": "text", "text": "Already here" })),
        start(1, json!({ "type": "server_tool_use", "id": "s", "name": "web_search" })),
        json!({ "type": "content_block_delta", "index": 1, "delta": { "type": "input_json_delta", "partial_json": "{}" } }),
        start(
            2,
            json!({ "type": "tool_use", "id": "t", "name": "read", "input": { "path": "a" } }),
        ),
        json!({ "type": "message_stop" }),
    ];
    let reply = reply_to(Format::Anthropic, Response::ok([sse(&events)])).await.unwrap();
    assert_eq!(
        (reply.text(), calls(&reply)),
        ("Already here".into(), json!([["read", { "path": "a" }]]))
    );
}

#[tokio::test(start_paused = true)]
async fn an_anthropic_turn_that_pauses_is_sent_back_and_a_refusal_is_final() {
    let ending = |reason| {
        Response::ok([sse(&Format::Anthropic.events(&["So far"], &[])).replace("end_turn", reason)])
    };
    let server = Server::new([ending("pause_turn"), ending("refusal")]);
    let failed = Agent::builder(Format::Anthropic.endpoint("m", &server))
        .build()
        .unwrap()
        .prompt("go")
        .await
        .unwrap_err();
    assert_eq!((failed.kind(), server.seen().len()), (ErrorKind::Refused, 2));
    assert_eq!(items(&server.last().json()["messages"]).last().unwrap()["role"], "assistant");
}

#[tokio::test(start_paused = true)]
async fn a_finished_responses_item_overrules_its_deltas_and_the_last_event_fills_the_gaps() {
    let call = |id, arguments| json!({ "type": "function_call", "id": id, "call_id": id, "name": "read", "arguments": arguments });
    let said = json!({ "type": "message", "phase": "commentary", "content": [{ "type": "output_text", "text": "Hello there" }] });
    let reasoning = |encrypted: Value| json!({ "type": "reasoning", "id": "rs", "summary": [], "encrypted_content": encrypted });
    let event = |kind, index, item: &Value| json!({ "type": format!("response.output_item.{kind}"), "output_index": index, "item": item });
    let output = [
        reasoning(json!("late")),
        said.clone(),
        call("renamed", r#"{"path":"b"}"#),
        call("unseen", r#"{"path":"c"}"#),
        reasoning(json!("last")),
    ];
    let events = [
        event("done", 0, &reasoning(Value::Null)),
        json!({ "type": "response.output_text.delta", "output_index": 1, "delta": "Hello" }),
        event("done", 1, &said),
        event("added", 2, &call("one", "")),
        json!({ "type": "response.function_call_arguments.delta", "output_index": 2, "delta": r#"{"path":"a"}"# }),
        event("done", 2, &call("one", r#"{"path":"b"}"#)),
        json!({ "type": "response.completed", "response": { "output": output } }),
    ];
    let server = Server::new([
        Response::ok([sse(&events).replace(
            r#""id":"rs","summary":[],"encrypted_content":"last""#,
            r#""encrypted_content":"last""#,
        )]),
        Format::Responses.says("ok"),
    ]);
    let read =
        tool_fn("read", "", |arguments: Value, _| async move { Ok(arguments["path"].clone()) });
    Agent::builder(Format::Responses.endpoint("m", &server))
        .tool(read.read_only())
        .build()
        .unwrap()
        .prompt("go")
        .await
        .unwrap();
    let body = server.last().json();
    assert_eq!(crate::rules::check(Format::Responses, &body), ["\"b\"", "\"c\""]);
    assert!(
        occurs(
            &json!([{ "encrypted_content": "late" }, { "phase": "commentary", "content": [{ "text": "Hello there" }] }]),
            &body
        ),
        "{body}"
    );
}

#[tokio::test(start_paused = true)]
async fn gemini_signatures_stay_on_their_parts_and_ids_are_echoed_only_if_given() {
    let parts = [
        json!({ "thought": true, "text": "Hm", "thoughtSignature": "one" }),
        json!({ "text": "Look" }),
        json!({ "functionCall": { "name": "read", "id": "given", "args": {} }, "thoughtSignature": "two" }),
        json!({ "functionCall": { "name": "read", "args": {} } }),
        json!({ "text": "", "thoughtSignature": "three" }),
    ];
    let events = parts.clone().map(|part| json!({ "candidates": [{ "content": { "parts": [part] }, "finishReason": "STOP" }] }));
    let server = Server::new([Response::ok([sse(&events)]), Format::Gemini.says("ok")]);
    let session = Agent::builder(Format::Gemini.endpoint("gemini-3.5-flash", &server))
        .build()
        .unwrap()
        .session();
    session.prompt("go").await.unwrap();
    assert_eq!(server.last().json()["contents"][1]["parts"], json!(parts));

    session.set_provider(Format::Gemini.endpoint("gemini-4-neon", &server)).unwrap();
    session.prompt("again").await.unwrap();
    let body = server.last().json();
    let signatures: Vec<_> =
        walk(&body).into_iter().filter_map(|part| part.get("thoughtSignature")).collect();
    assert_eq!(signatures, ["skip_thought_signature_validator"]);
}

#[tokio::test(start_paused = true)]
async fn gemini_finish_reasons() {
    for (reason, expected) in [
        ("MAX_TOKENS", Ok(StopReason::Length)),
        ("CONTINUATION", Ok(StopReason::Length)),
        ("SAFETY", Err(ErrorKind::Refused)),
        ("SOMETHING_NEW", Err(ErrorKind::Refused)),
        ("MALFORMED_FUNCTION_CALL", Err(ErrorKind::Protocol)),
        ("MALFORMED_RESPONSE", Err(ErrorKind::Unavailable)),
    ] {
        let reply = reply_to(
            Format::Gemini,
            Response::ok([sse(&Format::Gemini.events(&["x"], &[])).replace("STOP", reason)]),
        )
        .await;
        assert_eq!(reply.map(|reply| reply.stop_reason).map_err(|error| error.kind()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn keep_alives_do_not_hold_a_finished_reply_open() {
    for format in FORMATS {
        let pings = (0..100)
            .flat_map(|_| [Step::Sleep(Duration::from_secs(3)), Step::Send(": ping\n\n".into())]);
        let start = Instant::now();
        reply_to(format, pings.fold(format.says("ok"), Response::then)).await.unwrap();
        assert!(start.elapsed() <= Duration::from_secs(5), "{format:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_responses_item_that_opens_with_a_delta_is_later_found_by_its_id() {
    let delta = |index: u8, text| json!({ "type": "response.output_text.delta", "output_index": index, "item_id": "m", "delta": text });
    let mut events = vec![delta(0, "a"); 8];
    events.push(delta(1, "b"));
    events.push(json!({ "type": "response.output_text.delta", "item_id": "m", "delta": "c" }));
    events.push(json!({ "type": "response.completed", "response": {} }));
    let reply = reply_to(Format::Responses, Response::ok([sse(&events)])).await.unwrap();
    assert_eq!(json!(reply.content)[1]["text"], "bc");
}
