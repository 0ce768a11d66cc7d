use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use crate::support::*;

async fn timed(agent: AgentBuilder) -> (u128, Outcome) {
    let start = Instant::now();
    let outcome = agent.build().unwrap().prompt("go").await.unwrap();
    (start.elapsed().as_millis(), outcome)
}

#[tokio::test(start_paused = true)]
async fn the_limit_slides_so_one_slow_call_does_not_idle_the_other_slot() {
    let reply = naps([300, 100, 100, 100].map(|ms| ("nap", ms)));
    assert_eq!(timed(once(reply).tool(napper("nap")).max_parallel_calls(2)).await.0, 300);
}

#[tokio::test(start_paused = true)]
async fn reads_beside_a_write_take_as_long_as_its_mode_says() {
    for (mode, place, expected) in [
        (ExecutionMode::Parallel, 8, 100),
        (ExecutionMode::Exclusive, 8, 200),
        (ExecutionMode::Exclusive, 4, 300),
        (ExecutionMode::Sequential, 8, 900),
    ] {
        let reply = naps((0..9).map(|at| (if at == place { "write" } else { "read" }, 100)));
        let agent = once(reply).tool(napper("read")).tool(napper("write").with_mode(mode));
        assert_eq!(timed(agent).await.0, expected, "{mode:?} at {place}");
    }
}

#[tokio::test(start_paused = true)]
async fn keys_order_only_the_calls_that_conflict() {
    let keyed = |name: &str, access: Access| napper(name).with_access(move |_| access.clone());
    let tools = [
        keyed("edit_a", Access::new().writes("./src/a.rs")),
        keyed("edit_b", Access::new().writes("src/b.rs")),
        keyed("search", Access::new().reads("src")),
        keyed("other", Access::new().reads("src2")),
    ];
    for (calls, expected) in [
        (["edit_a", "edit_b", "other"], 100),
        (["edit_a", "search", "search"], 200),
        (["edit_a", "search", "edit_b"], 300),
    ] {
        let agent = once(naps(calls.map(|name| (name, 100)))).tools(tools.clone());
        assert_eq!(timed(agent).await.0, expected, "{calls:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_bad_call_gets_its_own_error_and_spares_its_siblings() {
    let panics =
        tool_fn("panics", "", |(), _| async { if true { panic!("boom") } else { Ok(()) } });
    let hangs = tool_fn("hangs", "", |(), _| std::future::pending::<Result<(), _>>());
    let fails = tool_fn("fails", "", |(), _| async { Ok("x".parse::<u8>()?.to_string()) });
    let bad_keys = napper("bad_keys").with_access(|_| panic!("no keys"));
    let reply = Reply::call("panics", json!({}))
        .and_call("hangs", json!({}))
        .and_call("fails", json!({}))
        .and_call("nonesuch", json!({}))
        .and_raw_call("nap", r#"{"ms": oops}"#)
        .and_raw_call("nap", "[1]")
        .and_call("bad_keys", json!({ "ms": 1 }))
        .and_call("nap", json!({ "ms": 5 }));
    let agent = once(reply).tools([panics, hangs, fails]).tools([napper("nap"), bad_keys]);

    let (elapsed, outcome) = timed(agent).await;
    let results = results(&outcome.messages);
    let causes = [
        "boom",
        "timed out after 600s",
        "invalid digit",
        "no tool called `nonesuch`",
        "oops",
        "expected an object",
        "no keys",
    ];
    for ((is_error, text), cause) in results.iter().zip(causes) {
        assert!(is_error);
        assert_has(text, cause);
    }
    assert_eq!(results[7..], [(false, "slept 5".into())]);
    assert_eq!((elapsed, outcome.text()), (600_000, "done".into()));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_counts_from_the_start_of_the_call_and_a_tool_can_set_its_own() {
    let reply = naps([("nap", 90), ("nap", 90), ("nap", 110), ("patient", 5000)]);
    let patient = napper("patient").with_timeout(Duration::MAX);
    let agent =
        once(reply).tools([napper("nap"), patient]).tool_timeout(ms(100)).max_parallel_calls(1);
    let errors: Vec<_> =
        results(&timed(agent).await.1.messages).into_iter().map(|it| it.0).collect();
    assert_eq!(errors, [false, false, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_signals_the_work_that_the_tool_handed_off() {
    let log = Log::default();
    let tool = tool_fn("spawns", "", |(), cx: ToolContext| async move {
        tokio::spawn(async move {
            cx.cancellation().cancelled().await;
            cx.get::<Log>().unwrap().push("signalled");
        });
        std::future::pending::<Result<(), _>>().await
    });
    let model = ScriptedProvider::new([
        Reply::call("spawns", json!({})),
        Reply::text("done").latency(ms(1)),
    ]);
    let agent = Agent::builder(model).tool(tool.with_timeout(ms(10))).build().unwrap();
    agent.prompt("go").with(log.clone()).await.unwrap();
    assert_eq!(log.lines(), ["signalled"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_neither_stalls_calls_nor_times_them_out() {
    let agent =
        once(naps([("nap", 50); 4])).tool(napper("nap")).tool_timeout(ms(60)).max_parallel_calls(1);
    let mut run = agent.build().unwrap().prompt("go");
    read_until(&mut run, |event| matches!(event, Event::ToolExecutionEnd { .. })).await;
    sleep(ms(10_000)).await;
    let resumed = Instant::now();
    assert_eq!(results(&run.await.unwrap().messages), vec![(false, "slept 50".into()); 4]);
    assert_eq!(resumed.elapsed(), ms(0));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_updates_keeps_its_newest_and_spares_the_other_calls() {
    let reports = |name: &'static str, count: usize| {
        tool_fn(name, "", move |(), cx: ToolContext| async move {
            (0..count).for_each(|number| cx.update(format!("{name} {number}")));
            tokio::spawn(async move { cx.update("too late") });
            Ok(())
        })
    };
    let reply = Reply::call("quiet", json!({})).and_call("noisy", json!({}));
    let agent =
        once(reply).tools([reports("quiet", 1), reports("noisy", 10_000)]).max_unread_updates(2);
    let (mut run, mut seen) = (agent.build().unwrap().prompt("go"), Vec::new());
    while let Some(event) = run.next().await {
        if let Event::ToolExecutionUpdate { content, .. } = event {
            seen.push(content[0].as_text().unwrap().to_owned());
        }
    }
    assert_eq!(seen, ["quiet 0", "noisy 9998", "noisy 9999"]);
}

#[tokio::test(start_paused = true)]
async fn an_oversized_result_or_reply_is_refused() {
    let big = tool_fn("big", "", |(), _| async { Ok("x".repeat(10_001)) });
    let model =
        ScriptedProvider::new([Reply::call("big", json!({})), Reply::text("word ".repeat(2001))]);
    let failed = Agent::builder(model)
        .tool(big)
        .max_message_bytes(10_000)
        .build()
        .unwrap()
        .prompt("go")
        .await
        .unwrap_err();
    assert_has(&results(&failed.outcome.messages)[0].1, "10001 bytes is over the limit of 10000");
    assert_eq!(failed.kind(), ErrorKind::TooLarge);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn calls_run_on_different_threads_at_once() {
    let both = Arc::new(Barrier::new(2));
    let meet = tool_fn("meet", "", move |(), _| {
        both.wait();
        async { Ok(format!("{:?}", std::thread::current().id())) }
    });
    let reply = Reply::call("meet", json!({})).and_call("meet", json!({}));
    let results = results(&timed(once(reply).tool(meet)).await.1.messages);
    assert_ne!(results[0], results[1]);
}

// On the real clock, because a paused one does not advance past a blocked thread.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_tool_that_blocks_its_thread_is_given_up_on() {
    let (release, blocked) = mpsc::channel::<()>();
    let blocked = std::sync::Mutex::new(blocked);
    let blocks = tool_fn("blocks", "", move |(), _| {
        let _ = tokio::task::block_in_place(|| blocked.lock().unwrap().recv());
        async { Ok("released") }
    });
    let (_, outcome) =
        timed(once(Reply::call("blocks", json!({}))).tool(blocks.with_timeout(ms(1)))).await;
    drop(release);
    assert_has(&results(&outcome.messages)[0].1, "timed out");
}

#[tokio::test(start_paused = true)]
async fn tools_read_the_callers_values_and_their_own_session() {
    #[derive(Clone)]
    struct Tenant(&'static str);
    let whoami = tool_fn("whoami", "", |(), cx: ToolContext| async move {
        let (tenant, session) = (cx.get::<Tenant>().unwrap(), cx.get::<Session>().unwrap());
        Ok(format!("{} {} {}", tenant.0, session.id(), cx.call().id))
    });
    let session = once(Reply::call("whoami", json!({})))
        .tool(whoami)
        .build()
        .unwrap()
        .open("s1")
        .await
        .unwrap();
    let outcome = session.prompt("go").with(Tenant("acme")).await.unwrap();
    assert_eq!(results(&outcome.messages)[0].1, "acme s1 call_1");
}

#[test]
fn mistakes_in_the_set_up_fail_the_build() {
    let dynamic =
        |name, schema| FnTool::new(ToolSpec::new(name, "", schema), |_: Value, _| async { Ok(()) });
    let refers_to = |target| json!({ "properties": { "a": { "$ref": target } } });
    let manifest = concat!(
        "file://",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/traces/recordings/01-text-reply.json"
    );
    let agent = || once(Reply::new());
    for (builder, cause) in [
        (agent().tools([napper("nap"), napper("nap")]), "two tools are called `nap`"),
        (agent().tool(napper("has space")), "1 to 64"),
        (agent().tool(napper("")), "1 to 64"),
        (agent().tool(tool_fn("bare", "", |_: String, _| async { Ok(()) })), "must be an object"),
        (
            agent().tool(dynamic("typo", json!({ "properties": { "a": { "type": "strnig" } } }))),
            "schema is invalid",
        ),
        (agent().tool(dynamic("dangling", refers_to("#/$defs/nothing"))), "schema is invalid"),
        (agent().tool(dynamic("file", refers_to(manifest))), "schema is invalid"),
        (agent().max_turns(0), "max_turns"),
        (agent().max_parallel_calls(0), "max_parallel_calls"),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_has(error, cause);
    }
}
