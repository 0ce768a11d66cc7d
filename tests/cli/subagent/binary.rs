//! The binary as a parent.

use super::*;
use crate::support::KEY;

fn spawns(task: &str) -> String {
    script(
        json!([calls("subagent_spawn", json!({ "task": task, "tools": ["bash"] })), { "say": "started" }, { "say": "$last" }]),
    )
}

#[test]
fn the_tools_flag_adds_each_layer() {
    let rig = Rig::answering(play);
    rig.put("home/.pi/agent/agents/scout.md", "---\ndescription: Looks around\n---\nOnly look.");
    rig.put("work/.pi/agents/planted.md", "---\ndescription: Untrusted\n---\n");
    rig.put("work/AGENTS.md", "Use tabs.");
    let prompt = script(
        json!([calls("subagent", json!({ "task": "hello", "agent": "scout" })), { "say": "$last" }]),
    );
    assert_has(rig.run(&["--tools", "read,subagent", &prompt], "").out, "\nhello\n");
    rig.run(&["--tools", "subagent_spawn", "hi"], "");
    let requests = rig.requests();
    assert_eq!(
        [offered(&requests[0]), offered(&requests[1])],
        [vec!["read", "subagent"], vec!["read"]]
    );
    assert!(!requests[0].to_string().contains("planted"));
    assert_has(&requests[0]["messages"][0], "# Working with subagents");
    let system = requests[1]["messages"][0]["content"].as_str().unwrap();
    assert_eq!(
        ["Only look.", "Use tabs.", "# Working with"].map(|it| system.matches(it).count()),
        [1, 1, 0]
    );
    assert_eq!(requests[1]["authorization"], format!("Bearer {KEY}"));
    assert_eq!(
        offered(&requests[3]).join(" "),
        "subagent_spawn subagent_wait subagent_send subagent_inspect subagent_cancel"
    );
}

#[test]
fn it_waits_for_a_job_and_answers_its_completion() {
    let slow = script(
        json!([calls("bash", json!({ "command": "sleep 0.5; echo late news" })), { "say": "$last" }]),
    );
    let (rig, prompt) = (Rig::answering(play), spawns(&slow));
    let ran = rig.run(&["--tools", "bash,subagent_spawn", &prompt], "");
    assert!(
        ran.code == Some(0)
            && ran.out.starts_with("A job has ended")
            && ran.out.contains("late news"),
        "{ran:?}"
    );

    let lines = rig.run(&["--mode", "json", "--tools", "bash,subagent_spawn", &prompt], "").lines();
    let ends =
        lines.iter().filter_map(|line| line["type"].as_str().filter(|it| it.starts_with("agent_")));
    assert_eq!(
        ends.collect::<Vec<_>>(),
        ["agent_start", "agent_end", "agent_start", "agent_end", "agent_settled"]
    );

    let mut rpc = rig.start(&["--mode", "rpc", "--tools", "bash,subagent_spawn"]);
    rpc.ask(json!({ "type": "prompt", "message": prompt }));
    rpc.until("agent_settled");
    assert_has(rpc.until("agent_end"), "late news");
    rpc.child.stdin.take();
    assert!(rpc.child.wait().unwrap().success());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_child_shows_no_task_or_key_and_dies_with_its_parent() {
    for signal in ["INT", "KILL"] {
        let rig = Rig::answering(play);
        let note = format!("echo $PPID > {0}/child; env > {0}/env", rig.folder.path().display());
        let task = script(json!([calls(
            "bash",
            json!({ "command": format!("{note}; {}", lingers(&rig)) })
        )]));
        let mut parent =
            rig.start(&["--mode", "json", "--tools", "bash,subagent_spawn", &spawns(&task)]);
        let shell = lingering(&rig).await;
        let read = |name| std::fs::read_to_string(rig.folder.path().join(name)).unwrap();
        let child = read("child").trim().to_owned();
        let arguments = std::fs::read_to_string(format!("/proc/{child}/cmdline")).unwrap();
        assert_eq!(arguments, format!("{BINARY}\0--mode\0json\0--no-session\0--subagent\0"));
        assert!(!read("env").contains(KEY));
        parent.until("agent_end");
        assert!(parent.child.try_wait().unwrap().is_none());
        parent.signal(signal);
        parent.child.wait().unwrap();
        eventually(|| is_gone(&shell) && is_gone(&child)).await;
    }
}

#[test]
fn later_runs_hide_no_failure_and_share_the_turn_limit() {
    let slow =
        script(json!([calls("bash", json!({ "command": "sleep 0.3" })), { "say": "late news" }]));
    let spawn = calls("subagent_spawn", json!({ "task": slow, "tools": ["bash"] }));
    let rig = Rig::answering(|request| match request.to_string() {
        all if all.contains("FAIL")
            && request["messages"].as_array()?.last()?["role"] == "tool" =>
        {
            Some(Response::failure(400))
        }
        _ => play(request),
    });
    let ran = rig
        .run(&["--tools", "bash,subagent_spawn", &script(json!([spawn, { "say": "FAIL" }]))], "");
    assert!(ran.code == Some(1) && ran.out.is_empty() && ran.err.contains("went wrong"), "{ran:?}");

    let endless =
        script(json!([spawn, { "say": "a" }, spawn, { "say": "b" }, spawn, { "say": "c" }]));
    let ran = rig.run(&["--tools", "bash,subagent_spawn", "--max-turns", "3", &endless], "");
    assert!(ran.code == Some(1) && ran.err.contains("turns"), "{ran:?}");
}
