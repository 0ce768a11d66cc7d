//! Any history makes a valid request, and the bytes kept from earlier requests never change one.

use futures::StreamExt;
use pi_agent::message::{
    AssistantMessage, Block, CustomMessage, StopReason, ToolResultMessage, UserMessage,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::rules;
use crate::support::*;

const IDS: [&str; 6] =
    ["", "a", "b", "functions.read:0", "call_1|fc_0123456789012345678901234567890123456789", "é"];

fn text() -> impl Strategy<Value = String> + Clone {
    prop_oneof![4 => "[a-c\"\\\\\n]{1,4}", 1 => Just(String::new()), 1 => Just(" \n".to_owned()), 1 => Just("long ".repeat(2500))]
}

fn content() -> impl Strategy<Value = Vec<Content>> {
    prop::collection::vec(
        prop_oneof![4 => text().prop_map(Content::text), 1 => Just(Content::image("aGk=", "image/png"))],
        0..3,
    )
}

fn call() -> impl Strategy<Value = ToolCall> {
    (
        select(&IDS[..]),
        select(&["read", "", "bad.name"][..]),
        select(vec![json!({ "n": 1 }), json!("text")]),
    )
        .prop_map(|(id, name, arguments)| ToolCall::new(id, name, arguments))
}

fn message() -> impl Strategy<Value = Message> {
    let signature = prop::option::of(
        select(&["reasoning", r#"{"encrypted_content":"x"}"#][..]).prop_map(String::from),
    );
    let block = prop_oneof![
        2 => text().prop_map(Block::text),
        1 => (text(), signature, any::<bool>()).prop_map(|(text, signature, redacted)| Block::Thinking { text, signature, redacted }),
        3 => call().prop_map(Block::from),
    ];
    let reason = select(
        &[
            StopReason::Stop,
            StopReason::ToolUse,
            StopReason::Length,
            StopReason::Error,
            StopReason::Aborted,
        ][..],
    );
    let reply = (prop::collection::vec(block, 0..4), reason, select(&FORMATS[..])).prop_map(
        |(blocks, reason, author)| {
            let (mut reply, model) = (
                AssistantMessage::new(blocks, reason),
                author.endpoint("m", &Server::new([])).model(),
            );
            (reply.api, reply.provider, reply.model) = (model.api, model.provider, model.id);
            reply.into()
        },
    );
    let result = (call(), content(), any::<bool>()).prop_map(|(call, content, is_error)| {
        let mut result = ToolResultMessage::new(&call, content);
        result.is_error = is_error;
        result.into()
    });
    prop_oneof![
        2 => content().prop_map(|content| UserMessage::new(content).into()),
        3 => reply,
        4 => result,
        1 => text().prop_map(|text| CustomMessage::new("note", Value::Null).with_text(text).into()),
    ]
}

async fn send(endpoint: &Endpoint, server: &Server, request: Request) -> Seen {
    endpoint.stream(request).count().await;
    server.last()
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn every_edit_of_a_history_gives_the_valid_request_that_a_fresh_start_would(
        format in select(&FORMATS[..]),
        edits in prop::collection::vec((0..8, any::<Index>(), prop::collection::vec(message(), 0..5)), 1..10),
    ) {
        paused(async {
            let server = Server::new([format.says("ok")]);
            let (endpoint, mut request) = (format.endpoint("m", &server), Request::new([""; 0]));
            for (kind, at, new) in edits {
                let messages = request.messages_mut();
                let (at, end) = (at.index(messages.len() + 1), messages.len());
                let replaced = [0..at, at..end, at..at, at..end.min(at + 1)].get(kind as usize).cloned();
                messages.splice(replaced.unwrap_or(end..end), new);

                let kept = send(&endpoint, &server, request.clone()).await;
                rules::check(format, &kept.json());
                assert!(kept.bytes() == send(&endpoint, &server, Request::new(request.messages().to_vec())).await.bytes());
                let repaired = Request::new(request.repaired_messages(&endpoint.model()));
                assert_eq!(repaired.repaired_messages(&endpoint.model()), repaired.messages());
            }
        });
    }
}

fn exchange(id: &str, result: &str) -> [Message; 2] {
    let call = ToolCall::new(id, "read", json!({}));
    [
        AssistantMessage::new([call.clone().into()], StopReason::ToolUse).into(),
        ToolResultMessage::new(&call, [Content::text(result)]).into(),
    ]
}

#[tokio::test]
async fn results_stay_with_their_calls_when_ids_repeat_or_a_message_comes_between() {
    for format in FORMATS {
        let ([first, one], [second, two], [unanswered, _]) =
            (exchange("x", "one"), exchange("x", "two"), exchange("y", ""));
        let orphan = exchange("z", "orphan")[1].clone();
        let history = ["go".into(), first, "steer".into(), one, orphan, second, two, unanswered];
        let server = Server::new([format.says("ok")]);
        let body =
            send(&format.endpoint("m", &server), &server, Request::new(history)).await.json();
        let results = rules::check(format, &body);
        assert!(
            results
                .iter()
                .zip(["one", "two", "interrupted"])
                .all(|(result, text)| occurs(&json!(text), result))
        );
        assert!(
            results.len() == 3
                && occurs(&json!("steer"), &body)
                && !occurs(&json!("orphan"), &body)
        );
    }
}

#[tokio::test]
async fn a_growing_history_sends_the_same_memory_again_in_few_buffers() {
    for format in FORMATS {
        let server = Server::new([format.says("ok")]);
        let (endpoint, mut request) = (format.endpoint("m", &server), Request::new(["go"]));
        for _ in 0..300 {
            request.messages_mut().extend(exchange("same", &"x".repeat(1000)));
            send(&endpoint, &server, request.clone()).await;
        }
        let [.., before, last] = &server.seen()[..] else { unreachable!() };
        let is_old = |buffer: &&Bytes| {
            before.request.body().iter().any(|old| old.as_ptr() == buffer.as_ptr())
        };
        let fresh: usize =
            last.request.body().iter().filter(|buffer| !is_old(buffer)).map(Bytes::len).sum();
        assert!(
            fresh < 40_000 && last.bytes().len() > 300_000 && last.request.body().len() < 20,
            "{format:?}: {fresh}"
        );
    }
}

#[tokio::test]
async fn anthropic_marks_the_end_of_this_request_and_of_the_last() {
    let server = Server::new([Format::Anthropic.says("ok")]);
    let history = [&["go".into()][..], &exchange("a", "1"), &exchange("b", "2")].concat();
    let body = send(&Format::Anthropic.endpoint("m", &server), &server, Request::new(history))
        .await
        .json();
    let marked: Vec<_> = items(&body["messages"])
        .iter()
        .map(|it| it["content"][0].get("cache_control").is_some())
        .collect();
    assert_eq!(marked, [false, false, true, false, true]);
}
