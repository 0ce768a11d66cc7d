use std::sync::Arc;

use pi_agent::message::{CustomMessage, UserMessage};

use crate::support::*;

/// Logs every call, and fails or panics in one method.
#[derive(Default)]
struct Probe {
    log: Log,
    fails_in: &'static str,
    panics: bool,
}

impl Probe {
    fn visit(&self, method: &str) -> HookResult {
        self.log.push(method);
        assert!(!(self.panics && method == self.fails_in), "it broke");
        if method == self.fails_in { Err(std::io::Error::other("it broke").into()) } else { Ok(()) }
    }
}

#[async_trait]
impl Hook for Probe {
    async fn session_start(&self, _: &str, _: &Context) -> HookResult {
        self.visit("session_start")
    }

    async fn input(&self, message: &mut UserMessage, _: &Context) -> HookResult<Input> {
        self.visit("input")?;
        let text = message.text();
        message.content = vec![Content::text(text.replace("hunter2", "***"))];
        Ok(if text.starts_with('/') { Input::Consume } else { Input::Keep })
    }

    async fn before_run(&self, _: &mut RunSetup, _: &Context) -> HookResult {
        self.visit("before_run")
    }

    async fn transform_context(&self, _: &mut Request, _: &Context) -> HookResult {
        self.visit("transform_context")
    }

    async fn before_tool_call(&self, _: &ToolCall, _: &Value, _: &Context) -> HookResult<Decision> {
        self.visit("before_tool_call").map(|()| Decision::Allow)
    }

    async fn after_tool_call(&self, _: &ToolCall, _: &mut ToolOutput, _: &Context) -> HookResult {
        self.visit("after_tool_call")
    }

    async fn finish_turn(&self, _: &Turn<'_>, _: &Context) -> HookResult<Next> {
        self.visit("finish_turn").map(|()| Next::AsUsual)
    }

    async fn session_end(&self, _: &str) -> HookResult {
        self.visit("session_end")
    }
}

fn probed(probe: Probe) -> Agent {
    once(naps([("nap", 1)])).tool(napper("nap")).hook(probe).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn hooks_are_called_in_the_documented_order() {
    let log = Log::default();
    probed(Probe { log: log.clone(), ..Probe::default() }).prompt("go").await.unwrap();
    let expected = "session_start input before_run transform_context before_tool_call after_tool_call \
        finish_turn transform_context finish_turn session_end";
    assert_eq!(log.lines().join(" "), expected);
}

#[tokio::test(start_paused = true)]
async fn a_failing_hook_ends_the_run_with_a_typed_error_and_keeps_the_transcript() {
    for panics in [false, true] {
        for (fails_in, kept) in [
            ("session_start", 0),
            ("input", 0),
            ("before_run", 0),
            ("transform_context", 2),
            ("finish_turn", 3),
            ("session_end", 4),
        ] {
            let failed = probed(Probe { fails_in, panics, ..Probe::default() })
                .prompt("go")
                .await
                .unwrap_err();
            assert_eq!(
                (failed.kind(), failed.outcome.messages.len()),
                (ErrorKind::Hook, kept),
                "{fails_in}"
            );
            assert_has(&failed, fails_in);
            assert_has(&failed, "it broke");
            assert_eq!(failed.downcast_cause::<std::io::Error>().is_none(), panics);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_hook_around_a_call_gives_an_error_result_that_leaks_nothing() {
    for panics in [false, true] {
        for fails_in in ["before_tool_call", "after_tool_call"] {
            let outcome =
                probed(Probe { fails_in, panics, ..Probe::default() }).prompt("go").await.unwrap();
            let [(true, text)] = &results(&outcome.messages)[..] else { panic!("{outcome:?}") };
            assert!(text.contains("it broke") && !text.contains("slept"), "{text}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_input_hook_sees_prompts_and_queued_messages_alike() {
    let session = Agent::builder(ScriptedProvider::new(["a", "b"]))
        .hook(Probe::default())
        .build()
        .unwrap()
        .session();
    assert_eq!(session.prompt("/help").await.unwrap().reason, EndReason::Consumed);
    session.follow_up("/skip").unwrap();
    session.follow_up("also hunter2").unwrap();
    session.prompt("it is hunter2").await.unwrap();
    assert_eq!(texts(&session.messages()), ["it is ***", "a", "also ***", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_queued_message_survives_a_failing_input_hook() {
    let probe = Probe { fails_in: "input", ..Probe::default() };
    let session =
        Agent::builder(ScriptedProvider::new(["a"])).hook(probe).build().unwrap().session();
    session.append(["hello"]).unwrap();
    session.follow_up("later").unwrap();
    assert_eq!(session.resume().await.unwrap_err().kind(), ErrorKind::Hook);
    assert_eq!(texts(&session.queued().follow_up), ["later"]);
}

#[tokio::test(start_paused = true)]
async fn a_session_starts_once_and_ends_when_it_is_closed_or_dropped() {
    let log = Log::default();
    let model = ScriptedProvider::from_fn(|_| "ok".into());
    let session = Agent::builder(model)
        .hook(Probe { log: log.clone(), ..Probe::default() })
        .build()
        .unwrap()
        .session();
    session.prompt("1").await.unwrap();
    session.prompt("2").await.unwrap();
    session.close().await.unwrap();
    session.close().await.unwrap();
    session.prompt("3").await.unwrap();
    drop(session);
    sleep(ms(1)).await;
    let seen: Vec<_> = log.lines().into_iter().filter(|line| line.starts_with("session")).collect();
    assert_eq!(seen, ["session_start", "session_end", "session_start", "session_end"]);
}

#[tokio::test(start_paused = true)]
async fn context_added_before_a_run_reaches_the_model_and_the_transcript() {
    struct Briefing;
    #[async_trait]
    impl Hook for Briefing {
        async fn before_run(&self, setup: &mut RunSetup, _: &Context) -> HookResult {
            setup.system.push_str(" It is Monday.");
            setup
                .messages
                .push(CustomMessage::new("note", json!({ "id": 1 })).with_text("A note").into());
            Ok(())
        }
    }
    let model = ScriptedProvider::new(["a", "b"]);
    let session =
        Agent::builder(model.clone()).system("Be brief.").hook(Briefing).build().unwrap().session();
    session.prompt("1").await.unwrap();
    session.prompt("2").await.unwrap();
    assert_eq!(&*model.requests()[1].system, "Be brief. It is Monday.");
    assert_eq!(texts(&session.messages()), ["1", "A note", "a", "2", "A note", "b"]);
}

#[tokio::test(start_paused = true)]
async fn rewritten_arguments_are_validated_and_shown_to_later_hooks() {
    let rewrite = |_: &ToolCall, arguments: &Value| match arguments["ms"].as_u64() {
        Some(1) => Decision::Rewrite(json!({ "ms": "7" })),
        Some(2) => Decision::Rewrite(json!({ "ms": "soon" })),
        _ => Decision::Rewrite(json!({ "ms": 999 })),
    };
    let guard =
        Before(|_: &ToolCall, arguments: &Value| -> futures::future::BoxFuture<'static, _> {
            let decision =
                if arguments["ms"] == 999 { Decision::block("too long") } else { Decision::Allow };
            Box::pin(async { decision })
        });
    let agent = once(naps([1, 2, 3].map(|ms| ("nap", ms))))
        .tool(napper("nap"))
        .permissions(rewrite)
        .hook(Arc::new(guard));
    let results = results(&agent.build().unwrap().prompt("go").await.unwrap().messages);
    assert_eq!(
        (&results[0], &results[2]),
        (&(false, "slept 7".into()), &(true, "too long".into()))
    );
    assert_has(&results[1].1, "/ms");
}

#[tokio::test(start_paused = true)]
async fn a_hung_hook_is_cancelled_after_the_grace_period() {
    let hangs = Before(|_: &ToolCall, _: &Value| -> futures::future::BoxFuture<'static, _> {
        Box::pin(std::future::pending())
    });
    let session =
        once(naps([("nap", 1)])).tool(napper("nap")).hook(hangs).build().unwrap().session();
    let mut run = session.prompt("go");
    read_for(&mut run, 60_000).await;
    let aborted = Instant::now();
    session.abort();
    assert_eq!(run.await.unwrap_err().kind(), ErrorKind::Aborted);
    assert_eq!(aborted.elapsed(), ms(2000));
}

/// Takes its time over queued input and over results, and always asks for more.
struct Slow(Log);

#[async_trait]
impl Hook for Slow {
    async fn input(&self, message: &mut UserMessage, _: &Context) -> HookResult<Input> {
        if message.text() == "queued" {
            sleep(ms(1000)).await;
        }
        Ok(Input::Keep)
    }

    async fn after_tool_call(&self, _: &ToolCall, _: &mut ToolOutput, _: &Context) -> HookResult {
        self.0.push("begins");
        sleep(ms(1500)).await;
        self.0.push("ends");
        Ok(())
    }

    async fn finish_turn(&self, _: &Turn<'_>, _: &Context) -> HookResult<Next> {
        Ok(Next::Continue(vec!["more".into()]))
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_keeps_its_place_through_its_hooks_and_the_turn_limit_keeps_a_hooks_message() {
    let log = Log::default();
    let agent = once(naps([("nap", 1); 2]))
        .tool(napper("nap").with_mode(ExecutionMode::Exclusive))
        .hook(Slow(log.clone()));
    let failed = agent.max_turns(1).build().unwrap().prompt("go").await.unwrap_err();
    assert_eq!(log.lines(), ["begins", "ends", "begins", "ends"]);
    assert_eq!(texts(&failed.outcome.messages).last().unwrap(), "more");
}

#[tokio::test(start_paused = true)]
async fn hooks_share_one_grace_period_and_an_abort_in_one_leaves_the_queue_alone() {
    for (queued, hooks, expected) in [(false, 4, 2010), (true, 1, 1000)] {
        let agent = (0..hooks).fold(once(naps([("nap", 1)])).tool(napper("nap")), |agent, _| {
            agent.hook(Slow(Log::default()))
        });
        let session = agent.build().unwrap().session();
        if queued {
            session.steer("queued").unwrap();
        }
        let (start, mut run) = (Instant::now(), session.prompt("go"));
        read_for(&mut run, 10).await;
        session.abort();
        run.await.unwrap_err();
        assert_eq!(
            (start.elapsed(), session.queued().steering.len()),
            (ms(expected), usize::from(queued))
        );
    }
}
