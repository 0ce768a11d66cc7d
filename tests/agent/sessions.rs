use futures::StreamExt;
use pi_agent::provider::{Delta, DeltaStream, Finish, Prices, ThinkingBudgets};

use crate::support::*;

#[test]
fn the_handles_cross_threads() {
    fn shared<T: Send + Sync + Clone + 'static>() {}
    fn moved<T: Send + Unpin + 'static>() {}
    shared::<(Agent, Session, Event, RunError)>();
    moved::<Run>();
}

#[tokio::test(start_paused = true)]
async fn a_second_prompt_is_refused_and_leaves_the_first_alone() {
    let session = Agent::builder(ScriptedProvider::new(["a"])).build().unwrap().session();
    let first = session.prompt("1");
    let mut second = session.prompt("2");
    assert_eq!(
        second.by_ref().map(|event| kind(&event)).collect::<Vec<_>>().await,
        ["agent_start", "agent_end"]
    );
    assert_eq!(second.await.unwrap_err().kind(), ErrorKind::Busy);
    for refused in [session.reset(), session.append(["x"]), session.close().await] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Busy);
    }
    tokio::join!(session.idle(), async { first.await }).1.unwrap();
    assert_eq!(texts(&session.messages()), ["1", "a"]);
}

#[tokio::test(start_paused = true)]
async fn the_turn_limit_is_a_typed_end_from_which_the_session_resumes() {
    let model = ScriptedProvider::new([
        naps([("nap", 1)]),
        naps([("nap", 2)]),
        "done".into(),
        "also".into(),
    ]);
    let session = Agent::builder(model).tool(napper("nap")).max_turns(2).build().unwrap().session();
    session.follow_up("more").unwrap();
    let failed = session.prompt("go").await.unwrap_err();
    assert_eq!(
        (failed.kind(), failed.outcome.reason),
        (ErrorKind::TurnLimit, EndReason::TurnLimit)
    );
    assert_eq!(results(&failed.outcome.messages).len(), 2);
    assert_eq!(texts(&session.resume().await.unwrap().messages), ["done", "more", "also"]);
}

#[tokio::test(start_paused = true)]
async fn each_way_of_ending_well_has_its_reason() {
    let stop = tool_fn("stop", "", |(), _| async { Ok(ToolOutput::new("bye").terminating()) });
    for (reply, reason) in [
        (Reply::text("all"), EndReason::Completed),
        (Reply::call("stop", json!({})), EndReason::Stopped),
    ] {
        assert_eq!(
            once(reply).tool(stop.clone()).build().unwrap().prompt("go").await.unwrap().reason,
            reason
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retry_asks_again_only_after_a_failed_reply() {
    let failure = Reply::text("par").then_fail(Error::new(ErrorKind::Rejected, "no"));
    let session = once(failure).build().unwrap().session();
    assert_eq!(session.retry().await.unwrap_err().kind(), ErrorKind::NothingToResume);
    assert_eq!(session.prompt("go").await.unwrap_err().outcome.text(), "par");
    assert_eq!(session.retry().await.unwrap().text(), "done");
    assert_eq!(session.retry().await.unwrap_err().kind(), ErrorKind::NothingToResume);
}

#[tokio::test(start_paused = true)]
async fn a_redirect_skips_the_calls_that_have_not_started_even_if_nobody_reads() {
    let session = once(naps([("nap", 100); 3]))
        .tool(napper("nap"))
        .max_parallel_calls(1)
        .build()
        .unwrap()
        .session();
    let mut run = session.prompt("go");
    read_for(&mut run, 50).await;
    session.steer("steered").unwrap();
    session.redirect("instead").unwrap();
    sleep(ms(1000)).await;
    session
        .clear_steering()
        .into_iter()
        .take(1)
        .for_each(|redirect| session.redirect(redirect).unwrap());
    let texts = texts(&run.await.unwrap().messages);
    assert_eq!((&*texts[2], &*texts[5], &*texts[6]), ("slept 100", "instead", "done"));
    assert!(texts[3..5].iter().all(|text| text.starts_with("Skipped")), "{texts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_redirect_while_streaming_skips_that_reply_and_no_later_one() {
    let model = ScriptedProvider::new([
        naps([("nap", 1)]).and_wait(ms(100)),
        naps([("nap", 2)]),
        "done".into(),
    ]);
    let session = Agent::builder(model).tool(napper("nap")).build().unwrap().session();
    let mut run = session.prompt("go");
    read_for(&mut run, 50).await;
    session.redirect("instead").unwrap();
    let errors: Vec<_> = results(&run.await.unwrap().messages).into_iter().map(|it| it.0).collect();
    assert_eq!(errors, [true, false]);
}

#[tokio::test(start_paused = true)]
async fn an_abort_cancels_a_deaf_tool_after_the_grace_period_and_leaves_steering_queued() {
    let session =
        once(naps([("nap", 10), ("nap", 60_000)])).tool(napper("nap")).build().unwrap().session();
    let (start, mut run) = (Instant::now(), session.prompt("go"));
    read_for(&mut run, 100).await;
    session.steer("wait").unwrap();
    session.abort();
    let failed = run.await.unwrap_err();
    assert_eq!((failed.outcome.reason, start.elapsed()), (EndReason::Aborted, ms(2100)));
    assert_eq!(results(&failed.outcome.messages)[0], (false, "slept 10".into()));
    assert_has(&results(&failed.outcome.messages)[1].1, "cancelled");
    assert_eq!(texts(&session.queued().steering), ["wait"]);
}

#[tokio::test(start_paused = true)]
async fn an_abort_ends_a_provider_that_never_pauses() {
    struct Endless;
    impl Provider for Endless {
        fn stream(&self, _: Request) -> DeltaStream {
            futures::stream::repeat(Ok(Delta::text("x"))).boxed()
        }
    }
    let session = Agent::builder(Endless).build().unwrap().session();
    let mut run = session.prompt("go");
    read_until(&mut run, |event| event.text_delta().is_some()).await;
    session.abort();
    let failed = run.await.unwrap_err();
    assert!(failed.kind() == ErrorKind::Aborted && failed.outcome.text().len() <= 256);
}

#[tokio::test(start_paused = true)]
async fn dropping_a_run_keeps_partial_text_and_unread_results() {
    let model = ScriptedProvider::new([
        Reply::text("one two three").pace(ms(10)),
        naps([("nap", 20), ("nap", 900)]),
    ]);
    let session = Agent::builder(model).tool(napper("nap")).build().unwrap().session();
    read_for(&mut session.prompt("1"), 25).await;
    let reply = session.messages()[1].as_assistant().unwrap().clone();
    assert_eq!((reply.text(), reply.stop_reason), ("one two ".into(), StopReason::Aborted));

    let mut run = session.prompt("2");
    read_for(&mut run, 5).await;
    sleep(ms(100)).await;
    drop(run);
    let results = results(&session.messages());
    assert_eq!(results[0], (false, "slept 20".into()));
    assert_has(&results[1].1, "interrupted");
}

#[tokio::test(start_paused = true)]
async fn the_model_and_the_thinking_level_change_between_turns() {
    let (small, large) = (
        ScriptedProvider::new([naps([("nap", 1)])]).named("small"),
        ScriptedProvider::new(["done"]).named("large"),
    );
    let budgets = ThinkingBudgets { high: 5000, ..ThinkingBudgets::default() };
    let agent = Agent::builder(small.clone())
        .tool(napper("nap"))
        .thinking("low".parse().unwrap())
        .thinking_budgets(budgets);
    let session = agent.build().unwrap().open("chat-7").await.unwrap();
    let mut run = session.prompt("go");
    read_until(&mut run, |event| matches!(event, Event::TurnEnd { .. })).await;
    session.set_provider(large.clone()).unwrap();
    session.set_thinking(Thinking::Max);
    assert_eq!(&*run.await.unwrap().reply().unwrap().model, "large");
    assert_eq!(small.requests()[0].options.thinking_budget(), Some(2048));
    let request = &large.requests()[0];
    assert_eq!((request.options.thinking_budget(), &*request.session_id), (Some(5000), "chat-7"));
}

#[tokio::test(start_paused = true)]
async fn queues_are_bounded_and_a_reset_empties_everything() {
    let session = once("a".into()).max_queued(1).build().unwrap().session();
    session.prompt("go").await.unwrap();
    session.steer("1").unwrap();
    assert_eq!(session.steer("2").unwrap_err().kind(), ErrorKind::QueueFull);
    session.follow_up("3").unwrap();
    session.reset().unwrap();
    assert_eq!((session.messages(), session.queued()), (Vec::new(), Queued::default()));
}

#[tokio::test(start_paused = true)]
async fn usage_adds_up_over_attempts_and_tools_and_an_unknown_cost_stays_unknown() {
    let usage = Usage { input: 1_000_000, output: 500_000, ..Usage::default() };
    let script = [
        Reply::new().usage(usage).cut(),
        Reply::text("a").usage(usage),
        Reply::call("spends", json!({})),
        "b".into(),
    ];
    let model = ScriptedProvider::new(script).prices(Prices {
        input: 3.0,
        output: 10.0,
        cache_read: 0.0,
        cache_write: 0.0,
    });
    let spends =
        tool_fn(
            "spends",
            "",
            move |(), _| async move { Ok(ToolOutput::new("").with_usage(usage)) },
        );
    let session = Agent::builder(model).tool(spends).build().unwrap().session();
    assert_eq!(session.prompt("1").await.unwrap().usage().cost.unwrap().total, 16.0);
    session.prompt("2").await.unwrap();
    assert_eq!((session.usage().total_tokens(), session.usage().cost), (4_500_000, None));
}

#[tokio::test(start_paused = true)]
async fn a_faulty_provider_fails_the_reply_and_nothing_else() {
    struct Faulty(fn() -> DeltaStream);
    impl Provider for Faulty {
        fn stream(&self, _: Request) -> DeltaStream {
            self.0()
        }
    }
    let stray = || {
        futures::stream::iter(
            [Delta::Arguments { block: 3, json: "{}".into() }, Delta::End(Finish::Stop)].map(Ok),
        )
        .boxed()
    };
    for (provider, expected) in [
        (Faulty(|| panic!("early")), ErrorKind::Panic),
        (Faulty(|| futures::stream::poll_fn(|_| panic!("late")).boxed()), ErrorKind::Panic),
        (Faulty(stray), ErrorKind::Protocol),
    ] {
        let session = Agent::builder(provider).build().unwrap().session();
        assert_eq!(session.prompt("go").await.unwrap_err().kind(), expected);
        assert_eq!((session.messages().len(), session.is_running()), (2, false));
    }
}
