use std::path::PathBuf;

use crate::subagent::{assert_has, calls, play, script};
use crate::support::*;

fn saving(mut rig: Rig) -> Rig {
    rig.saves = true;
    rig
}

fn saved(rig: &Rig) -> Vec<PathBuf> {
    let folders =
        rig.folder.path().join("home/.pi/agent/sessions").read_dir().into_iter().flatten();
    folders
        .flat_map(|folder| folder.unwrap().path().read_dir().unwrap())
        .map(|file| file.unwrap().path())
        .collect()
}

fn last_texts(rig: &Rig) -> Vec<String> {
    let request = rig.requests().pop().unwrap();
    let messages = request["messages"].as_array().unwrap().iter().skip(1);
    messages.map(|it| it["content"].as_str().unwrap_or_default().to_owned()).collect()
}

fn agreeable(_: &Value) -> Option<Response> {
    Some(Response::text("ok"))
}

#[test]
fn it_saves_by_default_and_continues_the_latest() {
    let rig = saving(Rig::answering(agreeable));
    rig.run(&["--no-session", "unsaved"], "");
    rig.run(&["--mode", "rpc"], "");
    assert!(saved(&rig).is_empty());
    for args in [&["--continue", "old"][..], &["new"], &["-c", "more"]] {
        assert_eq!(rig.run(args, "").code, Some(0));
    }
    assert_eq!(
        (saved(&rig).len(), last_texts(&rig)),
        (2, vec!["new".into(), "ok".into(), "more".into()])
    );
    assert!(saved(&rig)[0].parent().unwrap().to_str().unwrap().ends_with("-work--"));
    assert_has(rig.run(&["--continue"], "").err, "nothing is left to finish");
    assert_has(
        rig.run(&["--session", "notes.txt", "hi"], "").err,
        "notes.txt: line 1 is not the header",
    );
}

#[test]
fn a_second_process_is_refused() {
    let rig = saving(Rig::answering(agreeable));
    let mut first = rig.start(&["--mode", "rpc", "--session", "s.jsonl"]);
    first.ask(json!({ "type": "prompt", "message": "a" }));
    first.until("agent_settled");
    let second = rig.run(&["--session", "s.jsonl", "b"], "");
    assert!(
        second.code == Some(1)
            && second.err.contains("another writer")
            && rig.requests().len() == 1,
        "{second:?}"
    );
    first.child.kill().unwrap();
    first.child.wait().unwrap();
    assert_eq!(rig.run(&["--session", "s.jsonl", "b"], "").code, Some(0));
}

#[test]
fn sigkill_after_any_event_repeats_no_command() {
    let mark = |name: &str| {
        calls("bash", json!({ "command": format!("echo {name} >> marks; sleep 0.05") }))
    };
    let prompt = script(
        json!([mark("one"), calls("read", json!({ "path": "notes.txt" })), mark("two"), { "say": "done" }]),
    );
    let (flags, mut interruptions) =
        (["--mode", "json", "--tools", "bash,read", "--session", "s.jsonl"], 0);
    for lines in 1.. {
        let rig = saving(Rig::answering(play));
        let mut running = rig.start(&[&flags[..], &[&prompt]].concat());
        let mut seen = 0;
        while seen < lines {
            let line = running.until("{");
            seen += usize::from(line["type"] != "message_update");
        }
        running.child.kill().unwrap();
        running.child.wait().unwrap();
        if running.seen.last().unwrap()["type"] == "agent_end" {
            break;
        }
        let read = |name| {
            std::fs::read_to_string(rig.folder.path().join("work").join(name)).unwrap_or_default()
        };
        rig.run(&flags, if read("s.jsonl").contains("\"user\"") { "" } else { &prompt });
        assert_eq!(rig.run(&flags, "and?").code, Some(0));
        let texts = last_texts(&rig);
        assert_eq!(
            (texts.len(), &*texts[4], &*texts[7]),
            (9, "alpha\nbeta\n", "done"),
            "{texts:?}"
        );
        for (name, result) in [("one", &texts[2]), ("two", &texts[6])] {
            let runs = read("marks").matches(name).count();
            assert!(
                runs == 1 || (runs == 0 && result.contains("interrupted")),
                "{name} ran {runs} times"
            );
            interruptions += usize::from(result.contains("interrupted"));
        }
    }
    assert!(interruptions > 0);
}

#[test]
fn a_full_disk_stops_the_run_before_its_command_and_leaves_a_good_file() {
    let rig = saving(Rig::new([
        Response::bash(&format!("touch ran # {}", "x".repeat(9000))),
        Response::text("ok"),
    ]));
    let plain = rig.command(&["--tools", "bash", "--session", "s.jsonl", "go"]);
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", r#"trap '' XFSZ; ulimit -f 4; exec "$@""#, "sh"])
        .arg(plain.get_program())
        .args(plain.get_args());
    let ran = Ran::from(
        limited
            .current_dir(plain.get_current_dir().unwrap())
            .env("HOME", rig.folder.path())
            .output()
            .unwrap(),
    );
    assert!(
        ran.code == Some(1)
            && ran.err.contains("could not save")
            && ran.err.contains("s.jsonl: File too large"),
        "{ran:?}"
    );
    assert!(!rig.folder.path().join("work/ran").exists());
    assert_eq!(rig.run(&["--session", "s.jsonl"], "").out, "ok\n");
}

#[test]
fn rpc_compacts_forks_and_switches() {
    let rig = saving(Rig::answering(agreeable));
    let mut rpc = rig.start(&["--mode", "rpc"]);
    let say = |rpc: &mut Running, text: &str| {
        rpc.ask(json!({ "type": "prompt", "message": text }));
        rpc.until("agent_settled");
        last_texts(&rig).join(" ")
    };
    assert_eq!(rpc.ask(json!({ "type": "compact" }))["success"], false);
    say(&mut rpc, "one");
    say(&mut rpc, "two");
    let state = rpc.ask(json!({ "type": "get_state" }))["data"].take();
    assert_eq!(
        (&state["sessionFile"], &state["autoCompactionEnabled"]),
        (&json!(saved(&rig)[0]), &json!(true))
    );

    let second =
        rpc.ask(json!({ "type": "get_fork_messages" }))["data"]["messages"][1]["entryId"].take();
    assert_eq!(
        rpc.ask(json!({ "type": "fork", "entryId": second }))["data"],
        json!({ "text": "two", "cancelled": false })
    );
    assert_eq!(say(&mut rpc, "deux"), "one ok deux");
    assert_eq!(rpc.ask(json!({ "type": "new_session" }))["data"]["cancelled"], false);
    for bad in [
        json!({ "type": "switch_session", "sessionPath": "notes.txt" }),
        json!({ "type": "fork", "entryId": "none" }),
    ] {
        assert_eq!(rpc.ask(bad)["success"], false);
    }
    assert_eq!(say(&mut rpc, "fresh"), "fresh");

    for _ in 0..2 {
        assert_eq!(
            rpc.ask(json!({ "type": "switch_session", "sessionPath": state["sessionFile"] }))["success"],
            true
        );
    }
    let compacted =
        rpc.ask(json!({ "type": "compact", "customInstructions": "numbers" }))["data"].take();
    assert_eq!(
        (&compacted["summary"], &compacted["firstKeptEntryId"], &compacted["tokensBefore"]),
        (&json!("ok"), &second, &json!(112))
    );
    assert_has(&last_texts(&rig)[0], "Above all: numbers");
    assert!(say(&mut rpc, "three").ends_with("<summary>\nok\n</summary> two ok three"));
    assert_eq!(saved(&rig).len(), 3);
}

#[test]
fn the_window_flag_turns_on_the_threshold() {
    let rig = saving(Rig::answering(agreeable));
    rig.run(&["one"], "");
    assert_has(
        rig.run(&["--context-window", "200", "-c", "two"], "").err,
        "[compacted] from 112 tokens",
    );
}

#[test]
fn a_conversation_stays_in_its_project_and_keeps_its_thinking_level() {
    let rig = saving(Rig::answering(agreeable));
    let run = |folder: &str, args: &[&str]| -> Ran {
        rig.put(&format!("{folder}/x"), "");
        let mut command = rig.command(args);
        command.env("PI_CODING_AGENT_SESSION_DIR", rig.folder.path().join("shared"));
        command.current_dir(rig.folder.path().join(folder)).stdin(std::process::Stdio::null());
        command.output().unwrap().into()
    };
    let header = run("a", &["--mode", "json", "--thinking", "high", "TEAL"]).lines().remove(0);
    let id = header["id"].as_str().unwrap();
    let last = || rig.requests().pop().unwrap();
    run("b", &["--continue", "hi"]);
    assert!(!last().to_string().contains("TEAL"));
    for args in [&["--continue", "hi"][..], &["--session", id, "hi"]] {
        assert_eq!(run("a", args).code, Some(0));
        assert!(last().to_string().contains("TEAL") && last()["reasoning_effort"] == "high");
    }
    assert!(run("b", &["--session", id, "hi"]).err.contains("belongs to"));
    assert!(run("b", &["--session", "0123abcd", "hi"]).err.contains("have an id like"));
}

#[test]
fn a_file_that_is_deleted_or_restored_under_a_live_process_comes_to_no_harm() {
    for is_deleted in [false, true] {
        let rig = saving(Rig::answering(agreeable));
        let file = rig.folder.path().join("work/s.jsonl");
        let mut rpc = rig.start(&["--mode", "rpc", "--session", "s.jsonl"]);
        let mut ask = |message: &str| {
            rpc.ask(json!({ "type": "prompt", "message": message }));
            rpc.until("agent_end")
        };
        ask("TEAL");
        let earlier = std::fs::read(&file).unwrap();
        ask("two");
        if is_deleted { std::fs::remove_file(&file) } else { std::fs::write(&file, earlier) }
            .unwrap();
        assert_eq!(ask("three")["error"]["kind"], "Store");
        ask("four");
        assert_eq!(ask("five")["error"].is_null(), !is_deleted);
        assert!(rig.requests().iter().all(|it| it.to_string().contains("TEAL")));
    }
}

#[test]
fn a_damaged_file_is_an_error_and_is_left_alone() {
    let header = r#"{"type":"session","version":3,"id":"s"}"#;
    for text in [
        format!("{header}\n[\"thinking_level_change\",\"a\",null,null]\n"),
        format!("{header}\r{{\"type\":\"label\",\"id\":\"a\"}}\r"),
    ] {
        let rig = saving(Rig::answering(agreeable));
        rig.put("work/s.jsonl", &text);
        assert_eq!(rig.run(&["--session", "s.jsonl", "hi"], "").code, Some(1));
        assert_eq!(std::fs::read_to_string(rig.folder.path().join("work/s.jsonl")).unwrap(), text);
    }
}
