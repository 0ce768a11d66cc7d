use crate::support::*;

fn unavailable() -> Error {
    Error::new(ErrorKind::Unavailable, "overloaded")
}

#[tokio::test(start_paused = true)]
async fn a_failure_in_mid_stream_is_a_failed_message_and_then_a_fresh_one_in_the_same_turn() {
    let lost = Reply::text("lost").and_call("nap", json!({ "ms": 1 })).cut();
    let mut run = once(lost).tool(napper("nap")).build().unwrap().prompt("go");
    let mut seen = Vec::new();
    while let Some(event) = run.next().await {
        match &event {
            Event::MessageUpdate { .. } => {}
            Event::MessageEnd { message: Message::Assistant(reply) } => {
                seen.push(format!(
                    "{:?} {:?}",
                    reply.stop_reason,
                    reply.retry.map(|it| it.attempt)
                ));
            }
            event => seen.push(kind(event)),
        }
    }
    assert_eq!(
        seen[4..],
        ["message_start", "Error Some(1)", "message_start", "Stop None", "turn_end", "agent_end"]
    );
    assert_eq!(run.await.unwrap().text(), "done");
}

#[tokio::test(start_paused = true)]
async fn backoff_doubles_and_gives_up_with_the_servers_message() {
    let agent =
        Agent::builder(ScriptedProvider::from_fn(|_| Reply::error(unavailable()))).build().unwrap();
    let failed = agent.prompt("go").await.unwrap_err();
    let replies = failed.outcome.messages.iter().filter_map(Message::as_assistant);
    let delays: Vec<_> = replies.filter_map(|reply| reply.retry).map(|it| it.delay).collect();
    assert_eq!((delays.len(), failed.to_string()), (3, "overloaded".into()));
    for (delay, full) in delays.iter().zip([1000, 2000, 4000]) {
        assert!((ms(full * 3 / 4)..=ms(full)).contains(delay), "{delays:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_servers_wait_is_honoured_up_to_the_maximum() {
    let ask = |wait| {
        once(Reply::error(unavailable().with_retry_after(ms(wait)))).build().unwrap().prompt("go")
    };
    let start = Instant::now();
    ask(60_000).await.unwrap();
    let failed = ask(61_000).await.unwrap_err();
    assert_eq!((start.elapsed(), failed.retry_after()), (ms(60_000), Some(ms(61_000))));
    assert_has(failed, "asked to wait 61s");
}

#[tokio::test(start_paused = true)]
async fn final_errors_and_a_policy_of_never_are_not_retried() {
    let rejected = once(Reply::error(Error::new(ErrorKind::Rejected, "timeout 500 overloaded")));
    for agent in [rejected, once(Reply::error(unavailable())).retry(RetryPolicy::never())] {
        assert_eq!(
            agent.build().unwrap().prompt("go").await.unwrap_err().outcome.messages.len(),
            2
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_ends_the_wait_and_no_request_follows() {
    let model = ScriptedProvider::new([Reply::error(unavailable()), "late".into()]);
    let session = Agent::builder(model.clone()).build().unwrap().session();
    let (start, mut run) = (Instant::now(), session.prompt("go"));
    read_for(&mut run, 100).await;
    session.abort();
    assert_eq!(run.await.unwrap_err().kind(), ErrorKind::Aborted);
    assert_eq!((start.elapsed(), model.requests().len()), (ms(100), 1));
}
