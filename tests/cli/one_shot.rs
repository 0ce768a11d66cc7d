//! Text mode and JSON mode.

use crate::shape::{pi_lines, shape};
use crate::support::*;

#[test]
fn json_mode_writes_the_lines_that_pi_does() {
    let calls = [
        ("bash", json!({ "command": "echo slow; sleep 0.2" })),
        ("read", json!({ "path": "notes.txt" })),
    ];
    let rig = Rig::new([Response::new("Checking both.", &calls), Response::text("Both done.")]);
    let ran = rig.run(&["--mode", "json", "--tools", "read,bash", "-p", "go"], "");
    let (ours, theirs) = (ran.lines(), pi_lines("json-parallel-tools.jsonl"));
    assert_eq!((ran.code, outline(&ours)), (Some(0), outline(&theirs)));
    let shapes: Vec<_> = theirs.iter().map(shape).collect();
    ours.iter()
        .for_each(|line| assert!(shapes.contains(&shape(line)), "Pi has nothing like {line}"));
}

#[test]
fn a_retry_is_announced_inside_one_run() {
    let retries = |lines: Vec<Value>| {
        lines.into_iter().filter(|line| line["type"].as_str().unwrap().starts_with("auto_retry"))
    };
    let ran = Rig::new([Response::failure(503), Response::text("Recovered.")])
        .run(&["--mode", "json", "hi"], "");
    assert!(
        retries(ran.lines())
            .map(|line| shape(&line))
            .eq(retries(pi_lines("json-retry.jsonl")).map(|line| shape(&line)))
    );
    assert_eq!((ran.code, ran.out.matches("agent_start").count()), (Some(0), 1));

    let ran = Rig::new([Response::failure(503), Response::failure(401)])
        .run(&["--mode", "json", "hi"], "");
    let end = json!({ "type": "auto_retry_end", "success": false, "attempt": 1, "finalError": "HTTP 401: it went wrong" });
    assert_eq!((ran.code, retries(ran.lines()).next_back()), (Some(1), Some(end)));
    assert_eq!(ran.lines().pop().unwrap(), json!({ "type": "agent_settled", "aborted": false }));
}

#[test]
fn text_mode_keeps_the_answer_and_the_activity_apart_and_takes_piped_input() {
    let rig = Rig::new([
        Response::new("", &[("read", json!({ "path": "\u{1b}[2Jnone" }))]),
        Response::text("Done."),
    ]);
    let ran = rig.run(&["Explain", "this"], "\u{feff}piped\n");
    assert_eq!((ran.code, ran.out.as_str(), ran.err.lines().count()), (Some(0), "Done.\n", 2));
    assert!(
        ran.err.starts_with("[read] ")
            && ran.err.contains("[read failed]")
            && !ran.err.contains('\u{1b}')
    );
    assert_eq!(rig.requests()[0]["messages"][1]["content"], "Explain this\n\npiped");
}

#[test]
fn failures_exit_non_zero_and_name_the_cause() {
    for (response, args, cause) in [
        (Response::failure(401), &["hi"][..], "HTTP 401: it went wrong"),
        (Response::text("hal").truncated(), &["hi"], "output limit"),
        (Response::bash("true"), &["hi", "--max-turns", "1"], "limit of 1 turns"),
        (Response::text(""), &[], "no prompt"),
        (Response::text(""), &["hi", "--tools", "cat"], "`cat`"),
        (Response::text(""), &["hi", "--thinking", "hard"], "thinking level"),
        (Response::text(""), &["hi", "--idle-timeout", "0"], "positive"),
        (Response::text(""), &["hi", "--mode", "rpc"], "commands on stdin"),
    ] {
        let ran = Rig::new([response]).run(args, "");
        assert!(matches!(ran.code, Some(1 | 2)) && ran.err.contains(cause), "{ran:?}");
    }
}

#[test]
fn flags_choose_the_tools_and_what_of_the_project_is_read() {
    let rig = Rig::new(vec![Response::text("ok"); 4]);
    rig.put("work/AGENTS.md", "RULES");
    rig.put("work/.pi/SYSTEM.md", "PROJECT");
    rig.put("home/.pi/agent/skills/broken/SKILL.md", "");
    for args in [
        &[][..],
        &["--trust-project", "--no-tools"],
        &[
            "--tools",
            "edit, bash",
            "--trust-project",
            "--system-prompt",
            "MINE",
            "--thinking",
            "high",
        ],
    ] {
        assert!(rig.run(args, "hi").err.contains("broken/SKILL.md"));
    }
    let seen = rig.requests().into_iter().map(|request| {
        let tools = request["tools"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|tool| tool["function"]["name"].as_str().unwrap());
        let words = ["RULES", "PROJECT", "MINE", "\"high\""]
            .into_iter()
            .filter(|word| request.to_string().contains(word));
        tools.chain(words).collect::<Vec<_>>().join(" ")
    });
    assert_eq!(
        seen.collect::<Vec<_>>(),
        ["read grep find ls RULES", "RULES PROJECT", "edit bash RULES MINE \"high\""]
    );
}

#[test]
fn a_shell_does_not_get_the_keys() {
    let rig = Rig::new([Response::bash("env"), Response::text("ok")]);
    let mut command = rig.command(&["--mode", "json", "--tools", "bash", "go"]);
    let ran = Ran::from(
        command
            .envs([("ANTHROPIC_API_KEY", KEY), ("GEMINI_API_KEY", KEY), ("ORDINARY", "kept")])
            .output()
            .unwrap(),
    );
    assert!(ran.out.contains("ORDINARY=kept") && !ran.out.contains(KEY));
}

#[cfg(target_os = "linux")]
#[test]
fn signals_end_the_run_and_its_processes_and_so_does_a_kill() {
    for (signal, code) in [("INT", Some(130)), ("TERM", Some(143)), ("KILL", None)] {
        let rig = Rig::new([Response::bash("setsid sleep 300 & echo $! $$ $((6 * 7))ready; wait")]);
        let mut running = rig.start(&["--mode", "json", "--tools", "bash", "go"]);
        let shown = running.until("42ready")["partialResult"]["content"][0]["text"].take();
        running.signal(signal);
        if code.is_some() {
            assert_eq!(running.until("agent_settled")["aborted"], true);
        }
        assert_eq!(running.child.wait().unwrap().code(), code);
        let is_running = |pid| {
            std::fs::read_to_string(format!("/proc/{pid}/stat"))
                .is_ok_and(|stat| !stat.contains(") Z "))
        };
        let ended = (0..3000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            !shown.as_str().unwrap().split(' ').take(2).any(is_running)
        });
        assert!(ended, "{signal} left a process");
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for mode in ["text", "json"] {
        let rig = Rig::new([Response::text(&"x".repeat(1 << 20))]);
        let mut child = rig.command(&["--mode", mode, "go"]).spawn().unwrap();
        drop(child.stdout.take());
        let ran = Ran::from(child.wait_with_output().unwrap());
        assert_eq!((ran.code, ran.err.as_str()), (Some(141), ""));
    }
}

#[test]
fn each_preset_reads_its_own_key_and_no_other() {
    for name in ["openrouter", "groq", "deepseek", "mistral", "xai", "ollama", "llama.cpp", "vllm"]
    {
        let rig = Rig::new(vec![Response::text("ok"); 2]);
        let variable = format!("{}_API_KEY", name.trim_end_matches(".cpp").to_uppercase());
        for own in [None, Some((&variable, "own"))] {
            assert!(
                rig.command(&["--provider", name, "hi"])
                    .envs(own)
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
        }
        assert_eq!(
            rig.requests().iter().map(|it| &it["authorization"]).collect::<Vec<_>>(),
            [&Value::Null, &json!("Bearer own")]
        );
    }
}

#[test]
fn a_template_gets_the_arguments_and_piped_text_follows_it_unchanged() {
    let rig = Rig::new([Response::text("ok")]);
    rig.put("home/.pi/agent/prompts/review.md", "Review for $1.");
    rig.run(&["/review", "two words", "b"], "+  'a'\n-  b");
    let blocks = &rig.requests()[0]["messages"][1]["content"];
    assert_eq!(
        json!([blocks[0]["text"], blocks[1]["text"]]),
        json!(["Review for two words.\n\nb", "+  'a'\n-  b"])
    );
}

#[tokio::test]
async fn json_mode_writes_updates_as_they_serialise() {
    use pi_agent::testing::{Reply, ScriptedProvider};
    let used = |output| pi_agent::Usage { output, ..Default::default() };
    let reply = Reply::text("a \"b\" c").usage(used(3)).and_text("d e").usage(used(5));
    let agent = pi_agent::Agent::builder(ScriptedProvider::from_fn(move |_| reply.clone()));
    let (agent, mut written) = (agent.build().unwrap(), Vec::new());
    pi_agent::stdio::json(&agent.session(), "go", &mut written).await.unwrap().unwrap();

    let events: Vec<_> = futures::StreamExt::collect(agent.prompt("go")).await;
    let serialised: Vec<_> = events.iter().map(|it| serde_json::to_string(it).unwrap()).collect();
    let is_update = |line: &&str| line.contains("message_update");
    let expected: Vec<_> = serialised.iter().map(String::as_str).filter(is_update).collect();
    assert_eq!(
        str::from_utf8(&written).unwrap().lines().filter(is_update).collect::<Vec<_>>(),
        expected
    );
    assert_eq!(expected.len(), 9);
}

#[test]
fn flags_set_the_output_limit_headers_and_body_fields_and_leave_out_images() {
    let rig = Rig::new([
        Response::new("", &[("read", json!({ "path": "dot.bmp" }))]),
        Response::text("ok"),
    ]);
    let header = b"BM\x3a\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\x01\0\0\0\x01\0\0\0\x01\0\x18\0";
    std::fs::write(rig.folder.path().join("work/dot.bmp"), [&header[..], &[0; 28]].concat())
        .unwrap();
    let flags = [
        "--max-tokens=50",
        "--text-only",
        "--header=Authorization: $TOKEN",
        "--body-field=top_k=4",
    ];
    let mut command = rig.command(&[&flags[..], &["--body-field=user=ann", "go"]].concat());
    let ran = Ran::from(
        command.env("TOKEN", "Basic abc").stdin(std::process::Stdio::null()).output().unwrap(),
    );
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let sent = rig.requests().pop().unwrap();
    let fields = ["max_tokens", "authorization", "top_k", "user"].map(|name| sent[name].clone());
    assert_eq!(fields, [json!(50), json!("Basic abc"), json!(4), json!("ann")]);
    assert!(sent["messages"].to_string().contains("An image was left out"), "{sent}");

    let ran = rig.run(&["--header", "secret-value", "go"], "");
    assert!(ran.code == Some(1) && !ran.err.contains("secret-value"), "{ran:?}");
}

#[test]
fn a_cut_answer_exits_well_only_in_json_mode_and_an_empty_one_never() {
    for (reply, codes) in
        [(Response::text("hal").truncated(), [1, 0]), (Response::text(""), [1, 1])]
    {
        let exits = ["text", "json"]
            .map(|mode| Rig::new(vec![reply.clone(); 2]).run(&["--mode", mode, "go"], "").code);
        assert_eq!(exits, codes.map(Some));
    }
}

#[test]
fn files_and_levels_are_named_as_in_pi_and_openais_key_stays_at_home() {
    let rig = Rig::new([Response::text("ok")]);
    rig.put("work/rules.md", "Paint it teal.");
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_pi-agent"));
    command.args(["--provider", "openai-compatible", "--base-url", &rig.url, "--no-session"]);
    command.args(["--model", "m:high", "--system-prompt", "rules.md", "@notes.txt", "go"]);
    command.current_dir(rig.folder.path().join("work")).env_clear().env("OPENAI_API_KEY", KEY);
    assert!(command.env("HOME", rig.folder.path()).output().unwrap().status.success());
    let request = &rig.requests()[0];
    assert_eq!(
        json!([request["model"], request["reasoning_effort"], request["authorization"]]),
        json!(["m", "high", null])
    );
    assert_eq!(request["messages"][0]["content"], "Paint it teal.");
    assert_eq!(
        request["messages"][1]["content"],
        "go\n\n<file name=\"notes.txt\">\nalpha\nbeta\n</file>"
    );
}

#[test]
fn the_key_and_exported_secrets_are_masked() {
    let rig = Rig::new([Response::bash("cat key; echo $DB $EDITOR"), Response::text("ok")]);
    rig.put("work/key", &format!("{KEY}\n"));
    let mut command = rig.command(&["--tools", "bash", "go"]);
    command
        .env("DB", "pg://app:pass-w0rd@db")
        .env("EDITOR", "nano")
        .stdin(std::process::Stdio::null());
    assert!(command.output().unwrap().status.success());
    let shown = &rig.requests()[1]["messages"][3]["content"];
    assert_eq!(shown, "[redacted:secret]\npg://app:[redacted:secret]@db nano\n");
}

#[tokio::test]
async fn a_terminal_gets_no_control_characters_and_a_pipe_only_the_answer() {
    use pi_agent::testing::{Reply, ScriptedProvider};
    let session = || {
        let looks = Reply::text("Let me look.").and_call("ls", json!({}));
        let model = ScriptedProvider::new([looks, "a\x1b[2K\u{9b}\r\tb".into()]);
        pi_agent::Agent::builder(model).build().unwrap().session()
    };
    let (mut shown, mut piped) = (Vec::new(), Vec::new());
    pi_agent::stdio::text(&session(), "go", &mut shown, Vec::new()).await.unwrap().unwrap();
    pi_agent::stdio::answer(&session(), "go", &mut piped, Vec::new()).await.unwrap().unwrap();
    assert_eq!(shown, b"Let me look.\na[2K\tb\n");
    assert_eq!(piped, "a\x1b[2K\u{9b}\r\tb\n".as_bytes());
}
