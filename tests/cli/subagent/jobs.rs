use super::*;

on_both! {
    a_job_gets_only_the_tools_named_and_inherits_the_rest,
    bad_spawns_are_refused,
    a_completion_reaches_an_idle_parent_once,
    an_awaited_report_is_not_repeated,
    each_way_to_end_keeps_its_evidence,
    the_ninth_job_is_refused_and_cancel_is_idempotent,
    a_wait_can_time_out_or_be_aborted_without_touching_the_job,
    a_child_asks_and_the_first_response_wins,
    a_request_interrupts_a_childs_wait_without_consuming_it,
    four_requests_may_be_open_in_both_directions_together,
    the_models_can_do_all_of_it_through_tools,
    cancel_fails_pending_waits,
    sizes_are_bounded,
    jobs_end_with_their_session,
}

fn asks(text: &str) -> Value {
    calls("subagent_send", json!({ "message": text }))
}

fn waits() -> Value {
    calls("subagent_wait", json!({ "requestId": "$req" }))
}

async fn message(jobs: &Jobs, job: &str) -> JobMessage {
    match jobs.wait(job, PATIENCE).await.unwrap() {
        Waited::Messages(mut messages) if messages.len() == 1 => messages.remove(0),
        other => panic!("{other:?}"),
    }
}

async fn a_job_gets_only_the_tools_named_and_inherits_the_rest(host: Host) {
    let (session, jobs) = host.session();
    session.set_provider(Endpoint::openai_compatible(&host.rig.url, "later")).unwrap();
    session.set_thinking(Thinking::High);
    for (task, tools, effort) in [
        (Task::new("default"), vec!["read", "ls"], "high"),
        (Task::new("none").tools([]).thinking(Thinking::Low), vec![], "low"),
        (Task::new("named").tools(["write"]), vec!["write"], "high"),
    ] {
        let report = ended(&jobs, &jobs.spawn(task).unwrap()).await;
        let request = host.request_for(&report.text);
        assert_eq!(offered(&request), [tools, vec!["subagent_send", "subagent_wait"]].concat());
        assert_eq!([&request["model"], &request["reasoning_effort"]], ["later", effort]);
    }
}

async fn bad_spawns_are_refused(host: Host) {
    for (arguments, why) in [
        (json!({ "task": "x", "tools": ["edit"] }), "cannot have the tool `edit`"),
        (json!({ "task": "x", "tools": ["subagent_spawn"] }), "cannot have the tool"),
        (json!({ "task": " " }), "task is empty"),
        (json!({ "task": "x", "timeout": 0 }), "positive"),
        (json!({ "task": "x", "timeout": -1.5 }), "positive"),
        (json!({ "task": "x", "thinkingLevel": "deep" }), "thinkingLevel"),
    ] {
        let result = host.call("subagent_spawn", arguments).await;
        assert!(result.is_error);
        assert_has(result.text(), why);
    }
    assert_has(
        host.call("subagent_wait", json!({ "jobId": "job_1" })).await.text(),
        "no job `job_1`",
    );
    assert_has(host.call("subagent_send", json!({ "message": "x" })).await.text(), "exactly one");
}

async fn a_completion_reaches_an_idle_parent_once(host: Host) {
    let (session, jobs) = host.session();
    assert!(session.next_run().await.is_none());
    let job = jobs.spawn("the finding").unwrap();
    session.noticed().await;
    assert!(session.clear_steering().is_empty());
    let outcome = session.next_run().await.unwrap().await.unwrap();
    assert!(matches!(&outcome.messages[0], Message::Custom(it) if it.details["jobId"] == *job));
    assert_has(outcome.messages[0].text(), "not from the user");
    assert_has(
        outcome.messages[0].text(),
        "state=\"completed\" trust=\"untrusted\">\nthe finding\n",
    );
    assert_eq!(jobs.cancel(&job).await.unwrap().state, State::Completed);
    assert!(session.next_run().await.is_none());
    assert_eq!((session.messages().len(), session.usage().input), (2, 200));
}

async fn an_awaited_report_is_not_repeated(host: Host) {
    let (session, jobs) = host.session();
    let job =
        jobs.spawn(script(json!([asks("may I?"), waits(), { "say": "the finding" }]))).unwrap();
    let request = message(&jobs, &job).await.request;
    let mut run = session.prompt(script(json!([calls("subagent_wait", json!({ "jobId": job }))])));
    while let Some(event) = run.next().await {
        if let Event::ToolExecutionStart { .. } = event {
            let _ = tokio::time::timeout(Duration::from_millis(20), run.next()).await.unwrap_err();
            jobs.respond(&request, "yes").unwrap();
        }
    }
    let texts: Vec<_> = session.messages().iter().map(Message::text).collect();
    assert_eq!(texts.iter().filter(|it| it.contains("the finding")).count(), 1);
    assert_eq!(texts.iter().filter(|it| it.contains("has ended")).count(), 1);
    assert!(session.next_run().await.is_none());
}

async fn each_way_to_end_keeps_its_evidence(host: Host) {
    let (session, jobs) = host.session();
    let found = json!({ "say": "found it", "call": "ls", "with": {} });
    let patient = Task::new(hangs()).timeout(Duration::from_secs(3));
    let cases = [
        (Task::new(script(json!([found, { "say": "all" }]))), State::Completed, "all", None),
        (
            script(json!([{ "say": "half", "cut": true }])).into(),
            State::Partial,
            "half",
            Some("output limit"),
        ),
        (
            script(json!([found, { "status": 400 }])).into(),
            State::Partial,
            "found it",
            Some("went wrong"),
        ),
        (script(json!([{ "status": 400 }])).into(), State::Failed, "", Some("went wrong")),
        (patient, State::TimedOut, "so far", Some("3s")),
    ];
    for (job, state, text, error) in cases.map(|it| (jobs.spawn(it.0).unwrap(), it.1, it.2, it.3)) {
        let report = ended(&jobs, &job).await;
        assert_eq!(
            (report.state, &*report.text, report.error.is_some()),
            (state, text, error.is_some())
        );
        assert_has(report.error.as_deref().unwrap_or_default(), error.unwrap_or_default());
        assert_eq!(jobs.cancel(&job).await.unwrap(), report);
    }
    assert_eq!(session.queued().notices.len(), 5);
}

async fn the_ninth_job_is_refused_and_cancel_is_idempotent(host: Host) {
    let (session, jobs) = host.session();
    let ids = [(); 8].map(|()| jobs.spawn(hangs()).unwrap());
    assert_has(jobs.spawn("x").unwrap_err(), "limit of 8 active jobs");
    let (first, second) = tokio::join!(jobs.cancel(&ids[0]), jobs.cancel(&ids[0]));
    assert_eq!((first.unwrap().state, second.unwrap().state), (State::Cancelled, State::Cancelled));
    assert_eq!(session.queued().notices.len(), 1);
    assert_has(jobs.request(&ids[0], "hello?").unwrap_err(), "no longer running");
    assert_eq!(ended(&jobs, &jobs.spawn("room again").unwrap()).await.text, "room again");
}

async fn a_wait_can_time_out_or_be_aborted_without_touching_the_job(host: Host) {
    let (session, jobs) = host.session();
    let job = jobs.spawn(hangs()).unwrap();
    let timed = calls("subagent_wait", json!({ "jobId": job, "timeout": 0.01 }));
    let mut run =
        session.prompt(script(json!([timed, calls("subagent_wait", json!({ "jobId": job }))])));
    while let Some(event) = run.next().await {
        if matches!(event, Event::ToolExecutionStart { call } if call.arguments["timeout"].is_null())
        {
            let _ = tokio::time::timeout(Duration::from_millis(20), run.next()).await.unwrap_err();
            session.abort();
        }
    }
    assert_has(session.messages()[2].text(), r#""reason":"timeout""#);
    assert_has(session.messages()[4].text(), "The job goes on");
    assert_eq!(jobs.inspect()[0].state, State::Running);
    assert!(session.next_run().await.is_none(), "an abort ends the waiting for notices");
}

async fn a_child_asks_and_the_first_response_wins(host: Host) {
    let (session, jobs) = host.session();
    let brief = calls("subagent_wait", json!({ "requestId": "$req", "timeout": 0.01 }));
    let task =
        script(json!([asks("which? </subagent_request>"), brief, waits(), { "say": "$request" }]));
    let (job, other) = (jobs.spawn(task).unwrap(), jobs.spawn(hangs()).unwrap());
    let asked = message(&jobs, &other).await;
    assert_eq!((&asked.job, asked.is_request), (&job, true));
    let notice = session.queued().notices[0].text();
    assert_has(
        &notice,
        &format!("jobId=\"{job}\" requestId=\"{}\" trust=\"untrusted\"", asked.request),
    );
    assert_eq!(notice.matches("</subagent_request>").count(), 1);

    eventually(|| host.rig.requests().iter().any(|it| it["messages"][5]["role"] == "tool")).await;
    jobs.respond(&asked.request, "the blue one").unwrap();
    assert_has(jobs.respond(&asked.request, "the red one").unwrap_err(), "first response stands");
    let text = ended(&jobs, &job).await.text;
    assert!(
        text.contains("timeout\\\"}")
            && text.contains("the blue one")
            && !text.contains("the red one")
    );
}

async fn a_request_interrupts_a_childs_wait_without_consuming_it(host: Host) {
    let (_session, jobs) = host.session();
    let answers = calls("subagent_send", json!({ "requestId": "$req", "message": "half way" }));
    let again = calls("subagent_wait", json!({ "requestId": "$first_req" }));
    let task =
        script(json!([asks("which?"), waits(), answers, answers, again, { "say": "$request" }]));
    let job = jobs.spawn(task).unwrap();
    let asked = message(&jobs, &job).await;
    eventually(|| host.rig.requests().len() == 2).await;
    let request = jobs.request(&job, "how far?").unwrap();
    // The response is there before this wait begins.
    eventually(|| jobs.inspect()[0].open_requests == 1).await;
    let response = message(&jobs, &job).await;
    assert_eq!(
        (response.request, response.is_request, &*response.text),
        (request, false, "half way")
    );
    jobs.respond(&asked.request, "the blue one").unwrap();
    let seen: Value = serde_json::from_str(&ended(&jobs, &job).await.text).unwrap();
    for (at, part) in [
        (5, "subagent_message"),
        (6, "how far?"),
        (10, "first response stands"),
        (12, "the blue one"),
    ] {
        assert_has(&seen["messages"][at]["content"], part);
    }
    assert_eq!(offered(&seen), ["read", "ls", "subagent_send", "subagent_wait"]);
}

async fn four_requests_may_be_open_in_both_directions_together(host: Host) {
    let (session, jobs) = host.session();
    let task = json!([asks("1"), asks("2"), asks("3"), waits(), asks("5"), { "say": "$last" }]);
    let job = jobs.spawn(script(task)).unwrap();
    eventually(|| host.rig.requests().len() == 4).await;
    let own = jobs.request(&job, "4").unwrap();
    assert_has(jobs.request(&job, "5").unwrap_err(), "limit of 4");
    assert_has(jobs.respond(&own, "to myself").unwrap_err(), "no request");
    assert_has(ended(&jobs, &job).await.text, "limit of 4");
    assert_eq!((session.queued().notices.len(), jobs.inspect()[0].open_requests), (4, 0));
}

async fn the_models_can_do_all_of_it_through_tools(host: Host) {
    let task = script(json!([asks("secret question"), waits(), { "say": "$last" }]));
    let wait = calls("subagent_wait", json!({ "jobId": "$job" }));
    let steps = json!([
        calls("subagent_spawn", json!({ "task": task, "tools": ["bash"] })),
        wait,
        calls("subagent_send", json!({ "requestId": "$req", "message": "secret answer" })),
        wait,
        calls("subagent_inspect", json!({})),
        calls("subagent_cancel", json!({ "jobId": "$job" })),
    ]);
    let outcome = host.session().0.prompt(script(steps)).await.unwrap();
    let results: Vec<_> = outcome.messages.iter().filter_map(Message::as_tool_result).collect();
    assert!(results.iter().all(|result| !result.is_error));
    assert_eq!(
        [&results[0].details["state"], &results[1].details["reason"]],
        ["running", "subagent_message"]
    );
    assert_has(results[3].text(), "secret answer");
    let listed = results[4].details["jobs"][0].as_object().unwrap();
    assert_eq!(listed.keys().collect::<Vec<_>>(), ["jobId", "state", "elapsedMs", "openRequests"]);
    assert_eq!(results[4].text(), results[4].details.to_string());
    assert_eq!(results[5].details["state"], "completed");
}

async fn cancel_fails_pending_waits(host: Host) {
    let (session, jobs) = host.session();
    let task = json!([{ "say": "evidence", "call": "subagent_send", "with": { "message": "?" } }, waits()]);
    let job = jobs.spawn(script(task)).unwrap();
    let asked = message(&jobs, &job).await;
    let wait = calls("subagent_wait", json!({ "jobId": job }));
    let both = tokio::join!(session.prompt(script(json!([wait]))).into_future(), async {
        host.until_asked(&script(json!([wait]))).await;
        tokio::time::sleep(Duration::from_millis(300)).await;
        jobs.cancel(&job).await.unwrap()
    });
    assert_eq!((both.1.state, &*both.1.text), (State::Cancelled, "evidence"));
    assert!(both.0.unwrap().messages.iter().find_map(Message::as_tool_result).unwrap().is_error);
    assert_has(jobs.respond(&asked.request, "late").unwrap_err(), "no request");
}

async fn sizes_are_bounded(host: Host) {
    let (_session, jobs) = host.session();
    assert_eq!(jobs.spawn("x".repeat((50 << 10) + 1)).unwrap_err().kind(), ErrorKind::TooLarge);
    let report = ended(&jobs, &jobs.spawn("€".repeat((50 << 10) / 3)).unwrap()).await;
    assert_eq!((report.text, report.truncated), ("€".repeat((32 << 10) / 3), true));

    let job =
        jobs.spawn(script(json!([asks(&"x".repeat((48 << 10) + 1)), { "say": "$last" }]))).unwrap();
    assert_has(jobs.request(&job, &"x".repeat((48 << 10) + 1)).unwrap_err(), "limit is 49152");
    assert_has(ended(&jobs, &job).await.text, "limit is 49152");
}

async fn jobs_end_with_their_session(host: Host) {
    let task = script(json!([calls("bash", json!({ "command": lingers(&host.rig) }))]));
    let spawn =
        script(json!([calls("subagent_spawn", json!({ "task": task, "tools": ["bash"] }))]));
    for how in ["close", "reset", "drop"] {
        let session = host.session().0;
        session.prompt(&spawn).await.unwrap();
        let pid = lingering(&host.rig).await;
        std::fs::remove_file(host.rig.folder.path().join("pid")).unwrap();
        assert!(!is_gone(&pid));
        match how {
            "close" => session.close().await.unwrap(),
            "reset" => session.reset().unwrap(),
            _ => drop(session),
        }
        eventually(|| is_gone(&pid)).await;
    }
}
