//! What only a child process can do wrong, or be refused.

use pi_agent::provider::{Budget, Fallback, RateLimit};
use pi_agent::testing::ScriptedProvider;

use super::*;

fn spawn_on(host: &Host, builder: AgentBuilder, task: impl Into<Task>) -> Result<String, Error> {
    host.subagents.jobs(&builder.build()?.session()).spawn(task)
}

fn shell(script: &str) -> Host {
    let process = ChildProcess::new("sh").args(["-c", script]).env("TOKEN", "hunter2hunter2");
    Host::new(false).with(|it| it.in_processes(process.max_output_bytes(1 << 20)))
}

#[tokio::test]
async fn guards_that_do_not_cross_a_process_must_be_vouched_for_one_by_one() {
    struct Policy;
    impl Hook for Policy {}
    let all = [Guard::Hooks, Guard::Budget, Guard::RateLimit];
    for vouched in 0..=all.len() {
        let process = all[..vouched]
            .iter()
            .fold(ChildProcess::new("true"), |it, guard| it.child_enforces(*guard));
        let host = Host::new(false).with(|it| it.in_processes(process));
        let limited = RateLimit::new().wrap(Budget::tokens(1_000_000).wrap(host.endpoint()));
        let spawned = spawn_on(
            &host,
            host.builder(Fallback::new(host.endpoint()).or(limited)).hook(Policy),
            "x",
        );
        match all.get(vouched) {
            Some(guard) => assert_has(spawned.unwrap_err(), &format!("Guard::{guard:?}")),
            None => assert!(spawned.is_ok()),
        }
    }
}

#[tokio::test]
async fn the_stock_binary_takes_only_providers_and_tools_that_it_can_see() {
    let host = Host::new(true);
    for unseen in [
        host.builder(ScriptedProvider::new(["x"])),
        host.builder(host.endpoint().api_key("given in code")),
        host.builder(host.endpoint().header("x-token", "t")),
    ] {
        assert_has(spawn_on(&host, unseen, "x").unwrap_err(), "cannot see this provider");
    }
    for name in ["deploy", "grep"] {
        let own =
            host.builder(host.endpoint()).tool(tool_fn(name, "Ours", |(), _| async { Ok(()) }));
        assert_has(spawn_on(&host, own, Task::new("x").tools([name])).unwrap_err(), "cannot have");
    }
    let all = Workspace::new(host.rig.folder.path()).unwrap().tools(Workspace::ALL).unwrap();
    let session = Agent::builder(host.endpoint()).tools(all).build().unwrap().session();
    let jobs = host.subagents.jobs(&session);
    for (task, tools) in [
        (Task::new("a").tools(Workspace::ALL), &Workspace::ALL[..]),
        ("b".into(), &Workspace::READ_ONLY),
    ] {
        let request = host.request_for(&ended(&jobs, &jobs.spawn(task).unwrap()).await.text);
        assert_eq!(offered(&request), [tools, &["subagent_send", "subagent_wait"]].concat());
    }
}

#[tokio::test]
async fn a_hosts_own_binary_serves_its_own_provider_and_tools() {
    let brief = async |model: &str| {
        let folder = tempfile::tempdir().unwrap();
        let host = shell(&format!("head -n 1 > {}/brief", folder.path().display()));
        let parent = Agent::builder(ScriptedProvider::new(["x"]).named(model)).tool(own_tool());
        let jobs = host.subagents.jobs(&parent.build().unwrap().session());
        ended(&jobs, &jobs.spawn(Task::new("go").tools(["deploy"])).unwrap()).await;
        std::fs::read(folder.path().join("brief")).unwrap()
    };
    fn own_tool() -> impl Tool {
        tool_fn("deploy", "Ships", |(), _| async { Ok("shipped") })
    }
    let model = ScriptedProvider::new([testing::Reply::call("deploy", json!({})), "done".into()])
        .named("mine");
    let make = |_: &Brief| Ok(Agent::builder(model.clone()).tool(own_tool()).build()?);
    let (mut parent, input) = tokio::io::duplex(1 << 16);
    tokio::io::AsyncWriteExt::write_all(&mut parent, &brief("mine").await).await.unwrap();
    let mut out = Vec::new();
    serve(make, input, &mut out).await.unwrap();
    let out = String::from_utf8(out).unwrap();
    assert!(out.contains("shipped") && out.ends_with("{\"how\":\"answered\"}}\n"), "{out}");
    assert_has(
        serve(make, &brief("other").await[..], Vec::new()).await.unwrap_err(),
        "not `other`",
    );
    assert_has(serve(make, &b"hello\n"[..], Vec::new()).await.unwrap_err(), "brief");
}

#[tokio::test]
async fn a_child_that_misbehaves_is_a_failed_job_with_its_stderr_and_leaves_nothing() {
    let said =
        r#"{"type":"message_update","assistantMessageEvent":{"type":"text_delta","delta":"clue"}}"#;
    for (misdeed, why) in [
        ("kill -s SEGV $$", "signal: 11"),
        ("exit 0", "without a result"),
        ("exec >&-; sleep 600", "closed stdout"),
        ("echo rubbish; sleep 600", "no event: rubbish"),
        ("echo '[1]'; sleep 600", "no event"),
        (r"printf '\377\n'; sleep 600", "unreadable"),
        (r#"yes '{"type":"turn_start"}'"#, "over the limit"),
        ("yes oops [redacted] >&2", "over the limit"),
        ("cat /dev/zero", "unreadable"),
    ] {
        let rig = Rig::new([]);
        let leave = format!("sleep 600 2>&- >&- & echo $! > {}/pid", rig.folder.path().display());
        let host = shell(&format!(
            "trap '' TERM; {leave}; echo oops $TOKEN >&2; echo '{said}'; {misdeed}"
        ));
        let (_session, jobs) = host.session();
        let report = ended(&jobs, &jobs.spawn("x").unwrap()).await;
        let error = report.error.unwrap();
        assert_eq!((report.state, &*report.text), (State::Failed, "clue"), "{misdeed}");
        assert_has(&error, why);
        assert_has(&error, "oops [redacted]");
        assert!(error.len() <= 8 << 10);
        let pid = lingering(&rig).await;
        eventually(|| is_gone(&pid)).await;
    }
}

#[tokio::test]
async fn a_child_that_ignores_every_request_to_stop_is_killed() {
    let rig = Rig::new([]);
    let (_session, jobs) =
        shell(&format!("trap '' TERM; echo stuck >&2; {}", lingers(&rig))).session();
    let job = jobs.spawn("x".repeat(50 << 10)).unwrap();
    let pid = lingering(&rig).await;
    let report = jobs.cancel(&job).await.unwrap();
    assert!(report.state == State::Cancelled && is_gone(&pid));
    assert_has(report.error.unwrap(), "stuck");
}

#[tokio::test]
async fn a_missing_program_is_named() {
    let host = Host::new(false).with(|it| it.in_processes(ChildProcess::new("/no/such/agent")));
    assert_has(host.session().1.spawn("x").unwrap_err(), "could not start /no/such/agent");
}

#[tokio::test]
async fn a_budget_around_a_definitions_model_is_a_guard_too() {
    let (host, other) = (Host::new(true), Definition::new("other", "d").with_model("other"));
    let endpoint = host.endpoint();
    let host = host.with(|it| {
        it.define([other]).models(move |_| Ok(Budget::tokens(1).wrap(endpoint.clone())))
    });
    assert_has(host.session().1.spawn(Task::new("x").agent("other")).unwrap_err(), "Guard::Budget");
}
