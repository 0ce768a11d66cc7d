//! Replays the faults in `cases/`, whose format `README.md` describes.

use std::path::Path;
use std::time::Duration;

use pi_agent::message::Block;

use crate::rules;
use crate::support::*;

#[test]
fn every_case_ends_as_it_should() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/wire/cases");
    let (mut played, mut failed) = (0, Vec::new());
    for file in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let case: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        let format = match case["api"].as_str().unwrap() {
            "openai-chat" => Format::Chat,
            "anthropic" => Format::Anthropic,
            "openai-responses" => Format::Responses,
            "google" => Format::Gemini,
            other => panic!("unknown api {other}"),
        };
        played += 1;
        if std::panic::catch_unwind(|| paused(play(format, &case))).is_err() {
            failed.push(file);
        }
    }
    assert!(played > 0 && failed.is_empty(), "{failed:#?}");
}

fn response(json: &Value) -> Response {
    let step =
        |chunk: &Value| match (chunk.as_str(), chunk["hex"].as_str(), chunk["sleep_ms"].as_u64()) {
            (Some(text), ..) => Step::Send(text.to_owned().into()),
            (_, Some(hex), _) => Step::Send(
                (0..hex.len())
                    .step_by(2)
                    .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
                    .collect(),
            ),
            (.., ms) => Step::Sleep(Duration::from_millis(ms.unwrap())),
        };
    let end = match json["end"].as_str() {
        Some("reset") => Some(Step::Reset),
        Some("hang") => Some(Step::Hang),
        _ => None,
    };
    let headers = json["headers"].as_object().into_iter().flatten();
    Response {
        status: json["status"].as_u64().map(|status| status as u16),
        headers: headers
            .map(|(name, value)| (name.clone(), value.as_str().unwrap().into()))
            .collect(),
        steps: items(&json["chunks"]).iter().map(step).chain(end).collect(),
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Read {
    path: String,
}

async fn play(format: Format, case: &Value) {
    let server = Server::new(items(&case["responses"]).iter().map(response));
    let mut endpoint = format.endpoint("test-model", &server);
    match items(&case["args"]) {
        [] => {}
        [flag, seconds] if flag == "--idle-timeout" => {
            endpoint = endpoint
                .idle_timeout(Duration::from_secs(seconds.as_str().unwrap().parse().unwrap()));
        }
        other => panic!("unknown arguments {other:?}"),
    }
    let files = case["files"].clone();
    let read = tool_fn("read", "Reads a file", move |args: Read, _| {
        let text = files[&args.path].as_str().map(str::to_owned);
        async { Ok(text.ok_or("no such file")?) }
    });
    let run = Agent::builder(endpoint).tool(read.read_only()).build().unwrap().prompt("go");
    let result =
        tokio::time::timeout(Duration::from_secs(case["timeout_s"].as_u64().unwrap_or(30)), run)
            .await
            .unwrap();

    let expect = &case["expect"];
    // As in JSON mode, where the reply's `stopReason` shows that it was cut.
    let exits_well = result.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::Truncated);
    assert_eq!(exits_well, expect["outcome"] == "ok", "{result:?}");
    judge_messages(expect, &result.unwrap_or_else(|failed| failed.outcome));
    judge_requests(format, expect, &server.seen());
}

fn judge_messages(expect: &Value, outcome: &Outcome) {
    let last = outcome.reply().unwrap();
    let replies =
        outcome.messages.iter().filter_map(Message::as_assistant).filter(|reply| !reply.failed());
    let blocks: Vec<_> = replies.flat_map(|reply| &reply.content).collect();
    let thinking = blocks.iter().filter_map(|block| {
        if let Block::Thinking { text, .. } = block { Some(text.as_str()) } else { None }
    });
    let calls =
        blocks.iter().filter_map(|block| block.as_tool_call()).enumerate().map(|(at, call)| {
            match expect["tool_calls"][at].get("arguments") {
                Some(_) => json!({ "name": call.name, "arguments": call.arguments }),
                None => json!({ "name": call.name }),
            }
        });
    let results = |failed| {
        outcome
            .messages
            .iter()
            .filter_map(Message::as_tool_result)
            .filter(|it| it.is_error == failed)
            .count()
    };
    let seen = json!({
        "text": last.text(),
        "stop_reason": last.stop_reason,
        "thinking": thinking.collect::<String>(),
        "tool_calls": calls.collect::<Value>(),
    });
    for (key, seen) in seen.as_object().unwrap() {
        assert_eq!(seen, expect.get(key).unwrap_or(seen), "{key}");
    }
    for (key, failed) in [("tools_ok", false), ("tools_failed", true)] {
        assert_eq!(results(failed) as u64, expect[key].as_u64().unwrap_or(0), "{key}");
    }
    for (key, count) in expect["usage"].as_object().into_iter().flatten() {
        assert_eq!(&json!(last.usage)[key], count, "{key}");
    }
    assert_has(
        last.error_message.as_deref().unwrap_or(""),
        expect["error_contains"].as_str().unwrap_or(""),
    );
}

fn judge_requests(format: Format, expect: &Value, seen: &[Seen]) {
    let bound = |at: usize| {
        expect["requests"].get(at).unwrap_or(&expect["requests"]).as_u64().unwrap() as usize
    };
    assert!((bound(0)..=bound(1)).contains(&seen.len()), "{} requests", seen.len());
    let results: Vec<_> =
        seen.iter().map(|request| rules::check(format, &request.json())).collect();
    for check in items(&expect["sent"]) {
        let at = check["request"].as_u64().unwrap() as usize - 1;
        let body = seen[at].json();
        items(&check["contains"])
            .iter()
            .for_each(|pattern| assert!(occurs(pattern, &body), "{body} lacks {pattern}"));
        items(&check["lacks"])
            .iter()
            .for_each(|pattern| assert!(!occurs(pattern, &body), "{body} holds {pattern}"));
        if let Some(wanted) = check["results"].as_array() {
            assert_eq!(wanted.len(), results[at].len());
            assert!(
                wanted
                    .iter()
                    .zip(&results[at])
                    .all(|(text, result)| text == "" || occurs(text, result))
            );
        }
        if let Some(ms) = check["min_wait_ms"].as_u64() {
            assert!(seen[at].at - seen[at - 1].at >= Duration::from_millis(ms));
        }
    }
}
