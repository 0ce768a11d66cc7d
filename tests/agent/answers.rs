//! `Ok` means that the work was done.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::support::*;

fn ls() -> FnTool<Value> {
    FnTool::new(ToolSpec::new("ls", "Lists", json!({})), |_: Value, _| async { Ok("a b c") })
}

fn non_answers() -> Vec<Reply> {
    let texts = [
        " \n",
        "<tool_call>\n{\"name\": \"ls\"}\n</tool_call>",
        "<tool_call>\n<function=ls>\n</function>",
        "[TOOL_CALLS]ls{}",
        "<think>Hm.</think>",
        "<think>Hm.</think>\n<tool_call>{}</tool_call><|im_end|>",
        "{\"name\": \"ls\", \"arguments\": {}}\n</tool_call>",
        r#"{"function": "ls", "arguments": {}}"#,
        r#"{"name": "ls", "arguments": {}}"#,
        "```json\n[{\"type\": \"function\", \"function\": {\"name\": \"ls\", \"arguments\": \"{}\"}}]\n```",
    ];
    let others = [Reply::new(), Reply::thinking("Hm."), Reply::thinking("Hm.").truncated()];
    texts.map(Reply::text).into_iter().chain(others).collect()
}

/// Gives what `reply` makes of the request's number, from 0, and counts the requests.
fn counting(
    reply: impl Fn(usize) -> Reply + Send + Sync + 'static,
) -> (AgentBuilder, Arc<AtomicUsize>) {
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    let model = ScriptedProvider::from_fn(move |_| reply(counter.fetch_add(1, Relaxed)));
    (Agent::builder(model).tool(ls()), requests)
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_no_answer_is_asked_about_once_before_any_follow_up() {
    for reply in non_answers() {
        let model = ScriptedProvider::new([reply, "first".into(), "second".into()]);
        let session = Agent::builder(model).tool(ls()).build().unwrap().session();
        session.follow_up("more").unwrap();
        let said = texts(&session.prompt("go").await.unwrap().messages);
        assert_has(&said[2], "Your last reply");
        assert_eq!(said[3..], ["first", "more", "second"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_one_fails_the_run_and_can_be_retried() {
    for reply in non_answers() {
        let model = ScriptedProvider::new([reply.clone(), reply, "done".into()]);
        let session = Agent::builder(model).tool(ls()).build().unwrap().session();
        let failed = session.prompt("go").await.unwrap_err();
        assert_eq!(failed.kind(), ErrorKind::NoAnswer);
        assert_eq!(failed.outcome.reply().unwrap().stop_reason, StopReason::Error);
        assert_eq!(session.retry().await.unwrap().text(), "done");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_looks_like_a_call_is_an_answer() {
    for text in [
        r#"{"name": "Ann", "arguments": {"tools": "ls"}}"#,
        r#"{"name": "ls", "size": 3}"#,
        r#"{"name": "ls", "description": "Lists", "parameters": {}}"#,
        "<tool_call></tool_call> is the tag that Qwen uses.",
        "Call it like this: {\"name\": \"ls\", \"arguments\": {}}",
    ] {
        assert_eq!(
            once(text.into()).tool(ls()).build().unwrap().prompt("go").await.unwrap().text(),
            text
        );
    }
    let lax = once(Reply::new()).require_answer(false).build().unwrap();
    assert_eq!(lax.prompt("go").await.unwrap().text(), "");
}

#[tokio::test(start_paused = true)]
async fn a_cut_answer_is_an_error_with_its_outcome() {
    let failed =
        once(Reply::text("hal").truncated()).build().unwrap().prompt("go").await.unwrap_err();
    assert_eq!(
        (failed.kind(), failed.outcome.reason),
        (ErrorKind::Truncated, EndReason::Truncated)
    );
    assert_eq!(failed.outcome.text(), "hal");
}

#[tokio::test(start_paused = true)]
async fn a_model_that_goes_round_in_a_circle_is_told_and_then_stopped() {
    for cycle in [1, 2, 8] {
        let (agent, requests) = counting(move |n| Reply::call("ls", json!({ "path": n % cycle })));
        let failed = agent.build().unwrap().prompt("go").await.unwrap_err();
        assert_eq!((failed.kind(), requests.load(Relaxed)), (ErrorKind::Stuck, cycle + 20));
        let warnings =
            texts(&failed.outcome.messages).into_iter().filter(|it| it.contains("repeated"));
        assert_eq!(warnings.count(), 1);
        assert_valid(&failed.outcome.messages);
    }
}

#[tokio::test(start_paused = true)]
async fn polling_that_makes_progress_goes_on_and_the_limit_can_be_raised() {
    let polls = |n| if n < 60 { Reply::call("status", json!({})) } else { "done".into() };
    let percent = AtomicUsize::new(0);
    let status = tool_fn("status", "", move |(), _| {
        let done = percent.fetch_add(1, Relaxed) / 4;
        async move { Ok(format!("{done}%")) }
    });
    let outcome = counting(polls).0.tool(status).build().unwrap().prompt("go").await.unwrap();
    assert_eq!(outcome.messages.len(), 122);

    let stuck = counting(polls).0.max_repeats(100).build().unwrap();
    assert_eq!(stuck.prompt("go").await.unwrap().text(), "done");
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_always_cut_are_given_up() {
    let (agent, requests) = counting(|n| Reply::call("ls", json!({ "path": n })).truncated());
    let failed = agent.build().unwrap().prompt("go").await.unwrap_err();
    assert_eq!((failed.kind(), requests.load(Relaxed)), (ErrorKind::Stuck, 5));
}

#[tokio::test(start_paused = true)]
async fn empty_replies_between_repeats_do_not_hide_them() {
    let (agent, requests) =
        counting(|n| if n % 2 == 0 { Reply::call("ls", json!({})) } else { Reply::new() });
    let failed = agent.build().unwrap().prompt("go").await.unwrap_err();
    assert_eq!((failed.kind(), requests.load(Relaxed)), (ErrorKind::Stuck, 41));
}
