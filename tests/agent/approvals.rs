use pi_agent::store::MemoryStore;

use crate::support::*;

/// `pay a` needs an approval, `note a/1` depends on it, and `note b` does not.
fn builder(log: &Log) -> AgentBuilder {
    let model = by_turn([steps([("pay", "a", 0), ("note", "a/1", 0), ("note", "b", 10)])]);
    Agent::builder(model)
        .tools([effect("pay", log), effect("note", log)])
        .permissions(
            |call, _| if call.name == "pay" { Decision::ask("It costs.") } else { Decision::Allow },
        )
        .permissions(|_, arguments| {
            if arguments["key"] == "vault" { Decision::block("Never.") } else { Decision::Allow }
        })
}

/// Has each call of this tool wait for an approval.
fn ask_before(tool: &'static str) -> impl Fn(&ToolCall, &Value) -> Decision {
    move |call, _| if call.name == tool { Decision::ask("?") } else { Decision::Allow }
}

async fn paused_in(store: &MemoryStore, log: &Log) -> (Approval, impl AsyncFn() -> Session) {
    let (store, log) = (store.clone(), log.clone());
    let elsewhere =
        async move || builder(&log).store(store.clone()).build().unwrap().open("c").await.unwrap();
    assert_eq!(elsewhere().await.prompt("go").await.unwrap().reason, EndReason::Paused);
    (elsewhere().await.approvals().remove(0), elsewhere)
}

#[tokio::test(start_paused = true)]
async fn independent_calls_go_on_and_then_the_run_pauses_holding_no_task() {
    let log = Log::default();
    let session = builder(&log).build().unwrap().session();
    let (mut run, mut ends) = (session.prompt("go"), Vec::new());
    while let Some(event) = run.next().await {
        let line = json!(event);
        ends.extend(
            (line["type"] == "tool_execution_end")
                .then(|| json!([line["toolCallId"], line["paused"], line["approval"]["reason"]])),
        );
    }
    assert_eq!(
        json!(ends),
        json!([["call_3", null, null], ["call_1", true, "It costs."], ["call_2", true, null]])
    );
    assert_eq!(
        (run.await.unwrap().reason, log.lines()),
        (EndReason::Paused, vec!["note b".into()])
    );
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);

    let waiting = session.approvals();
    assert_eq!(session.resume().await.unwrap().reason, EndReason::Paused);
    assert_eq!(session.approvals(), waiting);
    assert_eq!(session.decide(&waiting[0].id, Verdict::Approve).await.unwrap().text(), "done");
    assert_eq!(log.lines(), ["note b", "pay a", "note a/1"]);
    assert_eq!(texts(&session.messages())[2..], ["pay a", "note a/1", "note b", "done"]);
}

#[tokio::test(start_paused = true)]
async fn each_verdict_works_from_another_process_and_counts_once() {
    for (verdict, result, paid) in [
        (Verdict::Approve, "pay a", &["pay a"][..]),
        (Verdict::Deny("Too dear.".into()), "denied. Too dear.", &[]),
        (
            Verdict::ApproveWith(json!({ "key": "z" })),
            "pay z\n[The user changed the arguments",
            &["pay z"],
        ),
        (Verdict::ApproveWith(json!({ "key": "vault" })), "Never.", &[]),
    ] {
        let (store, log) = (MemoryStore::new(), Log::default());
        let (approval, elsewhere) = paused_in(&store, &log).await;
        let (one, twin, late) = (elsewhere().await, elsewhere().await, elsewhere().await);
        let both = tokio::join!(
            one.decide(&approval.id, verdict.clone()),
            twin.decide(&approval.id, verdict)
        );
        assert!(both.0.is_ok() != both.1.is_ok());
        assert_eq!(
            late.decide(&approval.id, Verdict::Approve).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
        assert_has(late.messages()[2].text(), result);
        assert_valid(&late.messages());
        assert_eq!(
            log.lines().into_iter().filter(|it| it.starts_with("pay")).collect::<Vec<_>>(),
            paid
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_verdict_is_bound_to_its_call_and_its_arguments() {
    let (store, log) = (MemoryStore::new(), Log::default());
    let (approval, elsewhere) = paused_in(&store, &log).await;
    assert!(elsewhere().await.decide(&approval.call_id, Verdict::Approve).await.is_err());
    assert_has(
        elsewhere().await.decide(&approval.id, Verdict::ApproveWith(json!({}))).await.unwrap_err(),
        "key",
    );

    let changed = builder(&log).permissions(|call, _| match &*call.name {
        "pay" => Decision::Rewrite(json!({ "key": "more" })),
        _ => Decision::Allow,
    });
    let changed = changed.store(store.clone()).build().unwrap().open("c").await.unwrap();
    assert_eq!(
        changed.decide(&approval.id, Verdict::Approve).await.unwrap().reason,
        EndReason::Paused
    );
    assert!(
        changed.approvals()[0].id != approval.id
            && changed.approvals()[0].arguments["key"] == "more"
    );

    let no_hooks =
        Agent::builder(by_turn([])).tool(effect("pay", &log)).store(store.clone()).build().unwrap();
    assert_eq!(no_hooks.open("c").await.unwrap().resume().await.unwrap().reason, EndReason::Paused);
    assert!(!log.lines().iter().any(|line| line.starts_with("pay")));
}

#[tokio::test(start_paused = true)]
async fn a_new_prompt_ends_the_wait() {
    let (store, log) = (MemoryStore::new(), Log::default());
    let (approval, elsewhere) = paused_in(&store, &log).await;
    let messages = elsewhere().await.prompt("forget it").await.unwrap().messages;
    assert!(messages[0].text().starts_with("Not run") && messages[2].text() == "note b");
    assert!(elsewhere().await.decide(&approval.id, Verdict::Approve).await.is_err());
    assert_valid(&elsewhere().await.messages());
}

#[tokio::test(start_paused = true)]
async fn approvals_are_given_one_by_one_and_hold_back_what_is_ordered_after_them() {
    for (sequential, early) in [(false, &["pay y"][..]), (true, &[])] {
        let (log, store) = (Log::default(), MemoryStore::new());
        let open = async || {
            let agent = Agent::builder(by_turn([steps([("pay", "x", 0), ("pay", "y", 0)])]))
                .tool(effect("pay", &log).read_only());
            let agent = agent.permissions(|_, _| Decision::ask("?")).store(store.clone());
            if sequential { agent.sequential() } else { agent }
                .build()
                .unwrap()
                .open("c")
                .await
                .unwrap()
        };
        open().await.prompt("go").await.unwrap();
        assert!(log.lines().is_empty());
        for expected in [EndReason::Paused, EndReason::Completed] {
            let session = open().await;
            assert_eq!(
                session
                    .decide(&session.approvals().pop().unwrap().id, Verdict::Approve)
                    .await
                    .unwrap()
                    .reason,
                expected
            );
        }
        assert!(log.lines().len() == 2 && log.lines().iter().zip(early).all(|(a, b)| a == b));
        assert_eq!(texts(&open().await.messages())[2..], ["pay x", "pay y", "done"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_can_answer_live_while_other_calls_go_on() {
    let start = |log: &Log, verdict: Option<Verdict>| {
        let seen = log.clone();
        let approver = move |approval: Approval, cx: Context| {
            let (seen, verdict) = (seen.clone(), verdict.clone());
            async move {
                sleep(ms(3_600_000)).await;
                seen.push(format!("{} asked about {}", cx.get::<&str>().unwrap(), approval.tool));
                verdict
            }
        };
        let session = builder(log).approver(approver).build().unwrap().session();
        (session.prompt("go").with("Ann"), session)
    };
    let log = Log::default();
    assert_eq!(start(&log, Some(Verdict::Approve)).0.await.unwrap().text(), "done");
    assert_eq!(log.lines(), ["note b", "Ann asked about pay", "pay a", "note a/1"]);
    assert_eq!(start(&log, None).0.await.unwrap().reason, EndReason::Paused);

    let log = Log::default();
    let (mut run, session) = start(&log, Some(Verdict::Approve));
    read_for(&mut run, 100).await;
    session.abort();
    assert_eq!(run.await.unwrap_err().kind(), ErrorKind::Aborted);
    assert_valid(&session.messages());
    assert!(log.lines() == ["note b"] && session.approvals().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_typed_run_pauses_and_goes_on() {
    let model =
        by_turn([steps([("pay", "a", 0)]), Reply::call("final_answer", json!({ "value": 7 }))]);
    let session = Agent::builder(model)
        .tool(effect("pay", &Log::default()))
        .permissions(ask_before("pay"))
        .build()
        .unwrap()
        .session();
    assert_eq!(session.prompt_as::<u8>("go").await.unwrap_err().kind(), ErrorKind::Paused);
    assert_eq!(
        session.decide_as::<u8>(&session.approvals()[0].id, Verdict::Approve).await.unwrap(),
        7
    );
}

#[cfg(feature = "subagent")]
#[tokio::test(start_paused = true)]
async fn a_subagents_request_is_answered_live_or_denied() {
    for (verdict, result) in [(Some(Verdict::Approve), "pay a"), (None, "nobody is there")] {
        let model = ScriptedProvider::from_fn(|request| match request.messages() {
            [prompt] if prompt.text() == "go" => Reply::call("subagent", json!({ "task": "pay" })),
            [_] => steps([("pay", "a", 0)]),
            all => Reply::text(all[2].text()),
        });
        let agent = Agent::builder(model)
            .tool(effect("pay", &Log::default()))
            .tool(subagent::Subagents::new().tool())
            .permissions(ask_before("pay"))
            .approver(move |_, cx| {
                std::future::ready(cx.get::<subagent::Parent>().and(verdict.clone()))
            });
        assert_has(agent.build().unwrap().prompt("go").await.unwrap().text(), result);
    }
}

#[tokio::test(start_paused = true)]
async fn changed_arguments_that_a_hook_changes_again_need_a_new_approval() {
    let (store, log) = (MemoryStore::new(), Log::default());
    let open = async || {
        let agent = builder(&log).permissions(|_, it| {
            Decision::Rewrite(json!({ "key": format!("prod/{}", it["key"].as_str().unwrap()) }))
        });
        agent.store(store.clone()).build().unwrap().open("c").await.unwrap()
    };
    open().await.prompt("go").await.unwrap();
    for (shown, verdict) in [
        ("prod/a", Verdict::ApproveWith(json!({ "key": "prod/z" }))),
        ("prod/prod/z", Verdict::Approve),
    ] {
        let approval = open().await.approvals().remove(0);
        assert!(approval.arguments["key"] == shown && !log.lines().concat().contains("pay"));
        open().await.decide(&approval.id, verdict).await.unwrap();
    }
    assert_has(
        open().await.messages()[2].text(),
        "pay prod/prod/z\n[The user changed the arguments to {\"key\":\"prod/prod/z\"}]",
    );
}

#[tokio::test(start_paused = true)]
async fn a_verdict_that_could_not_be_stored_can_be_given_again_on_a_handle_that_was_behind() {
    let (disk, log) = (disk(0), Log::default());
    let agent = builder(&log).store(disk.clone()).build().unwrap();
    let early = agent.open("c").await.unwrap();
    let (approval, _) = paused_in(&disk.kept, &log).await;
    assert_eq!(agent.open("c").await.unwrap().approvals(), std::slice::from_ref(&approval));
    assert!(early.hide(&early.messages()[1]).is_err());
    assert_eq!(
        early.decide(&approval.id, Verdict::Approve).await.unwrap_err().kind(),
        ErrorKind::Store
    );
    disk.room.store(99, std::sync::atomic::Ordering::Relaxed);

    let feed = feed::Feed::new(&early);
    let mut seen = feed.subscribe(Some(feed.last()));
    let run = feed.detach(early.decide(&approval.id, Verdict::Approve));
    futures::StreamExt::next(&mut seen).await;
    let snapshot = json!(futures::StreamExt::next(&mut feed.subscribe(None)).await.unwrap().1);
    assert_eq!(
        (&snapshot["isRunning"], &snapshot["results"][0]["toolCallId"]),
        (&json!(true), &json!("call_3"))
    );
    assert_eq!(run.await.unwrap().await.unwrap().unwrap().text(), "done");
}

#[tokio::test(start_paused = true)]
async fn a_wish_to_end_the_run_outlasts_the_pause() {
    let store = MemoryStore::new();
    let open = async || {
        let last = |name| {
            tool_fn(name, "Ends", |(), _| async { Ok(ToolOutput::new("bye").terminating()) })
        };
        let agent = Agent::builder(by_turn([Reply::call("a", json!({})).and_call("b", json!({}))]))
            .tools(["a", "b"].map(last));
        agent
            .permissions(ask_before("b"))
            .store(store.clone())
            .build()
            .unwrap()
            .open("c")
            .await
            .unwrap()
    };
    open().await.prompt("go").await.unwrap();
    let session = open().await;
    assert_eq!(
        session.decide(&session.approvals()[0].id, Verdict::Approve).await.unwrap().reason,
        EndReason::Stopped
    );
}
