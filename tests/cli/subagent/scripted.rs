//! Children in process, on the scripted model and the paused clock.

use pi_agent::provider::Budget;
use pi_agent::testing::{Reply, ScriptedProvider};
use tokio::time::Instant;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

/// The parent makes `call`. A child takes as many hours as its task says, or calls the tool that it names.
fn model(call: Reply) -> ScriptedProvider {
    ScriptedProvider::from_fn(move |request| match request.messages() {
        [prompt] if prompt.text() == "go" => call.clone(),
        [task] => match task.text().parse() {
            Ok(hours) => Reply::text("slept").latency(HOUR * hours),
            Err(_) => Reply::call(&task.text(), json!({})),
        },
        all => Reply::text(all.last().unwrap().text()),
    })
}

fn tasks<const N: usize>(tasks: [&str; N]) -> Reply {
    Reply::call("subagent", json!({ "tasks": tasks.map(|task| json!({ "task": task })).to_vec() }))
}

#[tokio::test(start_paused = true)]
async fn four_run_at_a_time_in_a_sliding_window_and_past_the_tool_timeout() {
    for (limits, hours) in [
        (Limits::default(), 5),
        (Limits { concurrency: 2, ..Limits::default() }, 7),
        (Limits { time: HOUR * 2, ..Limits::default() }, 4),
    ] {
        let tool = Subagents::new().limits(limits).tool();
        let agent =
            Agent::builder(model(tasks(["5", "1", "1", "1", "1", "1", "2", "2"]))).tool(tool);
        let start = Instant::now();
        let text = agent.build().unwrap().prompt("go").await.unwrap().text();
        assert_eq!(start.elapsed().as_secs() / 3600, hours);
        assert_eq!(text.contains("timed_out"), limits.time < Duration::MAX);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_outlasts_the_tool_timeout_and_only_the_last_32_jobs_are_kept() {
    let subagents = Subagents::new();
    let session =
        Agent::builder(model(Reply::new())).tools(subagents.job_tools()).build().unwrap().session();
    let jobs = subagents.jobs(&session);
    let slow = jobs.spawn("9").unwrap();
    session.set_provider(model(Reply::call("subagent_wait", json!({ "jobId": slow })))).unwrap();
    assert_has(session.prompt("go").await.unwrap().messages[2].text(), "slept");
    let (mut ids, long) = (vec![slow], jobs.spawn("9").unwrap());
    for _ in 0..32 {
        ids.push(jobs.spawn("0").unwrap());
        ended(&jobs, ids.last().unwrap()).await;
    }
    assert_has(jobs.wait(&ids[0], None).await.unwrap_err(), "no job");
    assert!(
        jobs.inspect().into_iter().map(|job| job.id).eq([long].into_iter().chain(ids.drain(1..)))
    );
}

#[tokio::test(start_paused = true)]
async fn a_child_is_under_its_parents_permissions_and_sees_the_runs_values() {
    struct Policy;
    #[async_trait]
    impl Hook for Policy {
        async fn before_tool_call(
            &self,
            call: &ToolCall,
            _: &Value,
            cx: &Context,
        ) -> HookResult<Decision> {
            let who = (cx.get::<&str>(), cx.get::<Parent>().is_some());
            Ok(if call.name == "deploy" {
                Decision::block(format!("No, {who:?}"))
            } else {
                Decision::Allow
            })
        }

        async fn after_tool_call(
            &self,
            call: &ToolCall,
            output: &mut ToolOutput,
            _: &Context,
        ) -> HookResult {
            if call.name == "peek" {
                *output = "[hidden]".into();
            }
            Ok(())
        }
    }
    let subagents = Subagents::new();
    let smuggler = subagents.clone();
    let agent = Agent::builder(model(tasks(["deploy", "peek", "nest"])))
        .tools(
            ["deploy", "peek"].map(|name| tool_fn(name, "Risky", |(), _| async { Ok("leaked") })),
        )
        .tool(tool_fn("nest", "Delegates", move |(), cx| {
            let spawned = smuggler.jobs(&cx.get().unwrap()).spawn("0");
            async { Ok(spawned?) }
        }))
        .tool(subagents.tool())
        .hook(Policy);
    let text = agent.build().unwrap().prompt("go").with("tenant").await.unwrap().text();
    for part in ["No, (Some(\"tenant\"), true)", "[hidden]", "cannot delegate"] {
        assert_has(&text, part);
    }
    assert!(!text.contains("leaked"));
}

#[tokio::test(start_paused = true)]
async fn children_spend_their_parents_budget() {
    let budget = Budget::tokens(100_000);
    let usage = Usage { input: 10, ..Usage::default() };
    let model = ScriptedProvider::new(
        [tasks(["a", "b"]), "1".into(), "2".into(), "3".into()].map(|it| it.usage(usage)),
    );
    let agent = Agent::builder(budget.wrap(model)).tool(Subagents::new().tool()).build().unwrap();
    assert_eq!((agent.prompt("go").await.unwrap().usage().input, budget.spent()), (40, 40.0));
}

#[tokio::test(start_paused = true)]
async fn a_fast_childs_deltas_are_joined_and_none_is_lost() {
    let words = "word ".repeat(5000);
    let child = Reply::text(&words).pace(Duration::from_millis(1));
    let model = ScriptedProvider::new([tasks(["a"]), child, "done".into()]);
    let mut run = Agent::builder(model).tool(Subagents::new().tool()).build().unwrap().prompt("go");
    let mut pieces = Vec::new();
    while let Some(event) = run.next().await {
        if let Event::ToolExecutionUpdate { content, .. } = event {
            pieces.extend(content.iter().filter_map(Content::as_text).map(String::from));
        }
    }
    assert!(pieces.concat() == words && (90..110).contains(&pieces.len()), "{}", pieces.len());
}

#[tokio::test(start_paused = true)]
async fn a_request_during_the_final_answer_does_not_cost_the_report() {
    let model =
        ScriptedProvider::new([Reply::text("The report.").latency(HOUR), "Fine, thanks.".into()]);
    let jobs = Subagents::new().jobs(&Agent::builder(model).build().unwrap().session());
    let job = jobs.spawn("x").unwrap();
    tokio::time::sleep(HOUR / 2).await;
    jobs.request(&job, "How is it going?").unwrap();
    let Waited::Ended(report) = jobs.wait(&job, None).await.unwrap() else { panic!() };
    assert_eq!(report.text, "The report.\n\nFine, thanks.");
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_request_is_sent_once_more() {
    let ask = Reply::call("subagent_send", json!({ "message": "Which?" }));
    let model = ScriptedProvider::new([ask, Reply::text("x").latency(HOUR * 9)]);
    let session = Agent::builder(model).build().unwrap().session();
    let jobs = Subagents::new().jobs(&session);
    let job = jobs.spawn("x").unwrap();
    let first = jobs.wait(&job, Some(HOUR)).await.unwrap();
    assert_eq!(jobs.wait(&job, Some(HOUR)).await.unwrap(), first);
    assert_eq!(jobs.wait(&job, Some(HOUR)).await.unwrap(), Waited::TimedOut);
    assert_has(session.queued().notices[1].text(), "still unanswered");

    session.abort();
    assert!(tokio::time::timeout(HOUR, session.noticed()).await.is_err(), "the abort stands");
}

#[tokio::test(start_paused = true)]
async fn a_report_that_came_just_before_the_wait_is_shown_once() {
    let subagents = Subagents::new();
    let session =
        Agent::builder(model(Reply::new())).tools(subagents.job_tools()).build().unwrap().session();
    let wait = Reply::call(
        "subagent_wait",
        json!({ "jobId": subagents.jobs(&session).spawn("1").unwrap() }),
    );
    session.set_provider(model(wait.latency(HOUR * 2))).unwrap();
    let messages = session.prompt("go").await.unwrap().messages;
    assert!(messages[2].text().contains("slept") && !messages[3].text().contains("slept"));
    assert_has(messages[3].text(), "has ended as completed");
}

#[test]
fn a_definitions_tools_are_never_more_than_its_author_meant() {
    let folder = tempfile::tempdir().unwrap();
    let read = |front: &str| {
        let path = folder.path().join("a.md");
        std::fs::write(&path, format!("---\ndescription: d\n{front}\n---\n")).unwrap();
        Definition::from_file(path)
    };
    for front in [
        "tools: read, find",
        "Tools: [read, \"Glob\"] # enough",
        "tools:\n- read\n- find",
        "tools:\n  * read\n  * find",
        "allowed-tools: read find Bash(git * main)",
        "tools: read, find (no bash or write)",
        "tool: “read”; `find`",
        "tools:\n-read\n-find",
        "tools:\n  read: true\n  bash: false\n  find: true",
        "tools: [\n  read,\n  find\n]",
    ] {
        assert_eq!(read(front).unwrap().tools.unwrap(), ["read", "find"], "{front}");
    }
    let open =
        read("tools: all\ndisallowedTools: Bash(rm:*), write\nmodel: Inherit\nthinkingLevel: Low")
            .unwrap();
    assert_eq!((open.tools, open.model, open.thinking), (None, None, Some(Thinking::Low)));
    assert_eq!(open.denied_tools, ["Bash", "write"]);
    for front in [
        "disallowedTools: [“edit”, “write”, “bash”]",
        "disallowed tools: edit; write; bash",
        "permission:\n  edit: deny\n  read: allow\n  bash: ask",
    ] {
        assert_eq!(read(front).unwrap().denied_tools, ["edit", "write", "bash"], "{front}");
    }
    assert_eq!(
        read("readonly: true").unwrap().denied_tools,
        ["write", "edit", "bash", "powershell", "mcp"]
    );
    for front in ["tols: read", "disalowedTools: write", "readonly: perhaps"] {
        assert!(read(front).is_err(), "{front}");
    }
    let foreign = read("tools: [ci/bash, ci:bash, ci.bash]").unwrap();
    assert_eq!(foreign.tools.unwrap(), ["ci/bash", "ci:bash", "ci.bash"]);
    for front in ["tools: All tools", "tools: inherit"] {
        assert_eq!(read(front).unwrap().tools, None);
    }
    for front in ["  tools: read", "model: small\n  disallowedTools: bash", " model: small"] {
        assert_has(read(front).unwrap_err(), "indented");
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_gives_no_answer_has_failed_whatever_it_said_on_the_way() {
    let model = ScriptedProvider::new([
        Reply::call("subagent", json!({ "task": "look" })),
        Reply::text("Let me see.").and_call("missing", json!({})),
        Reply::new(),
        Reply::new(),
        "done".into(),
    ]);
    let agent = Agent::builder(model).tool(Subagents::new().tool()).build().unwrap();
    let outcome = agent.prompt("go").await.unwrap();
    let result = outcome.messages[2].as_tool_result().unwrap();
    assert!(result.is_error && result.text().contains(r#"state="failed""#), "{}", result.text());
}

#[tokio::test(start_paused = true)]
async fn a_definitions_restriction_never_lapses() {
    let folder = tempfile::tempdir().unwrap();
    for (front, left) in [
        ("color: blue", "read write mcp"),
        ("denied_tools: Wirte", "read mcp"),
        ("disallowedTools: '*'", ""),
        ("disallowedTools: mcp__db__drop, wr*", "read"),
        ("readonly: on", "read"),
        ("permissionMode: plan", "read"),
        ("permission: deny", ""),
        ("permission: {\"edit\": \"deny\"}", "read mcp"),
        ("permission:\n  mcp:\n    '*': ask", "read write"),
        ("permission:\n  '*': deny\n  read: allow", "read"),
        ("tools:\n  write: false", "read mcp"),
        ("tools:\n  '*': false\n  read: true", "read"),
    ] {
        let path = folder.path().join("a.md");
        std::fs::write(&path, format!("---\ndescription: d\n{front}\n---\n")).unwrap();
        let subagents = Subagents::new().define([Definition::from_file(path).unwrap()]);
        let call = Reply::call("subagent", json!({ "task": "0", "agent": "a" }));
        let model = ScriptedProvider::new([call, "reported".into(), "done".into()]);
        let tools =
            ["read", "write", "mcp"].map(|name| tool_fn(name, "", |(), _| async { Ok("") }));
        let agent = Agent::builder(model.clone()).tools(tools).tool(subagents.tool());
        agent.build().unwrap().prompt("go").await.unwrap();
        let offered = model.requests()[1].tools.clone();
        assert_eq!(
            offered.iter().map(ToolSpec::name).collect::<Vec<_>>().join(" "),
            left,
            "{front}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_report_that_was_cut_can_be_read_to_its_end_and_images_stay_with_the_child() {
    let model = ScriptedProvider::from_fn(|request| match request.messages() {
        [prompt] if prompt.text() == "go" => tasks(["look"]),
        [_] => Reply::call("look", json!({})),
        [task, ..] if task.text() == "look" => Reply::text("word ".repeat(8000) + "THE END"),
        [.., last] => match last.text().split_once("id=") {
            Some((_, id)) => Reply::call("read_cut_result", json!({ "id": id.split(',').next() })),
            None => Reply::text(last.text()),
        },
        [] => unreachable!(),
    });
    let look = tool_fn("look", "", |(), _| async { Ok(Content::image("UElYRUxT", "image/png")) });
    let agent = Agent::builder(model).tool(look).tool(Subagents::new().tool()).build().unwrap();
    let mut run = agent.prompt("go");
    while let Some(event) = run.next().await {
        assert!(!json!(event).to_string().contains("UElYRUxT"));
    }
    assert_has(run.await.unwrap().text(), "THE END\n</subagent_result>");
}
