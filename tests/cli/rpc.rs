use crate::shape::{pi_lines, shape};
use crate::support::*;

const RPC: [&str; 4] = ["--mode", "rpc", "--tools", "bash,read,grep"];

#[test]
fn pis_own_conversation_plays_alike() {
    let rig = Rig::new([
        Response::bash("until [ -e go ]; do sleep 0.01; done"),
        Response::text("Switching to the tests").hanging(),
    ]);
    let recorded = |way: &str| {
        pi_lines("rpc-steer-abort.jsonl")
            .into_iter()
            .filter(|it| it["dir"] == way)
            .map(|mut it| it["line"].take())
            .collect::<Vec<_>>()
    };
    let mut running = rig.start(&RPC);
    for command in recorded("in") {
        match command["type"].as_str().unwrap() {
            "steer" => drop(running.until("tool_execution_update")),
            "abort" => {
                rig.put("work/go", "");
                running.until("text_delta");
            }
            _ => {}
        }
        assert_eq!(running.ask(&command)["id"], command["id"]);
    }
    let theirs = recorded("out");
    assert_eq!(outline(&running.seen), outline(&theirs));
    let controls = |lines: &[Value]| {
        let mut lines = lines.to_vec();
        lines.retain(|line| {
            ["response", "queue_update", "agent_settled"].contains(&line["type"].as_str().unwrap())
        });
        // We know less about a model, and do not compact.
        for data in lines.iter_mut().filter_map(|line| line.get_mut("data")?.as_object_mut()) {
            data.retain(|key, _| key != "model" && key != "autoCompactionEnabled");
        }
        lines.iter().map(shape).collect::<Vec<_>>()
    };
    assert_eq!(controls(&running.seen), controls(&theirs));
    assert_eq!(running.seen.last(), theirs.last());
    assert!(running.child.wait().unwrap().success());
}

#[test]
fn queues_setters_and_getters_work() {
    let rig = Rig::new([Response::text("one"), Response::text("two")]);
    let mut running = rig.start(&RPC);
    running.ask(json!({ "type": "steer", "message": "s" }));
    assert_eq!(
        running.ask(json!({ "type": "clear_queue" }))["data"],
        json!({ "steering": ["s"], "followUp": [] })
    );
    for command in [
        json!({ "type": "set_follow_up_mode", "mode": "all" }),
        json!({ "type": "set_steering_mode", "mode": "all" }),
        json!({ "type": "set_thinking_level", "level": "low" }),
        json!({ "type": "follow_up", "message": "f1" }),
        json!({ "type": "follow_up", "message": "f2" }),
        json!({ "type": "abort" }),
        json!({ "type": "prompt", "message": "a\u{2028}b", "images": [{ "type": "image", "data": "aGk=", "mimeType": "image/png" }] }),
    ] {
        assert_eq!(running.ask(command)["success"], true);
    }
    running.until("agent_settled");
    let mut data = |command: &str| running.ask(json!({ "type": command }))["data"].take();
    let (state, stats, messages) =
        (data("get_state"), data("get_session_stats"), data("get_messages"));
    assert_eq!(
        json!([
            state["steeringMode"],
            state["thinkingLevel"],
            state["isStreaming"],
            state["messageCount"]
        ]),
        json!(["all", "low", false, 5])
    );
    assert_eq!(
        json!([stats["userMessages"], stats["tokens"]["total"], stats["cost"]]),
        json!([3, 224, null])
    );
    assert_eq!(messages["messages"][0]["content"][1]["data"], "aGk=");
    assert_eq!(rig.requests()[0]["reasoning_effort"], "low");
    running.child.wait().unwrap();
}

#[test]
fn bad_lines_are_refused_and_serving_goes_on() {
    let rig = Rig::new([]);
    let mut running = rig.start(&RPC);
    for (line, command, cause) in [
        ("not json", "parse", "not JSON"),
        (&"x".repeat(65 << 20), "parse", "over the limit"),
        ("[1]", "parse", "not a command"),
        (r#"{"id":7,"type":"export_html"}"#, "export_html", "unknown variant `export_html`"),
        (r#"{"type":"prompt"}"#, "prompt", "`message`"),
        (r#"{"type":"set_thinking_level","level":"hard"}"#, "set_thinking_level", "`hard`"),
    ] {
        let response = running.ask(line);
        assert!(
            response["success"] == false
                && response["command"] == command
                && response["error"].as_str().unwrap().contains(cause),
            "{response}"
        );
    }
    assert_eq!(running.ask("\r\n\u{feff}{\"id\":7,\"type\":\"get_state\"}\r")["id"], 7);
    running.child.wait().unwrap();
}

#[test]
fn the_end_of_input_or_a_signal_aborts_the_run_and_settles() {
    for (signal, code) in [(None, 0), (Some("TERM"), 143)] {
        let rig = Rig::new([Response::text("half").hanging()]);
        let mut running = rig.start(&RPC);
        running.ask(json!({ "type": "prompt", "message": "go" }));
        running.until("text_delta");
        let queued = running
            .ask(json!({ "type": "prompt", "message": "later", "streamingBehavior": "followUp" }));
        assert_eq!(queued["data"]["disposition"], "queued");
        match signal {
            Some(name) => running.signal(name),
            None => drop(running.child.stdin.take()),
        }
        assert_eq!(running.until("agent_settled")["aborted"], true);
        assert_eq!(running.child.wait().unwrap().code(), Some(code));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_gigabyte_file_and_a_flood_of_output_take_little_memory() {
    use std::os::unix::fs::FileExt;
    let calls = [
        ("read", json!({ "path": "huge", "offset": 2 })),
        ("bash", json!({ "command": "head -c 300000000 /dev/zero" })),
    ];
    let rig = Rig::new([Response::new("", &calls), Response::text("ok")]);
    let sparse = std::fs::File::create(rig.folder.path().join("work/huge")).unwrap();
    sparse.write_all_at("text ".repeat(2000).as_bytes(), 0).unwrap();
    sparse.write_all_at(b"\nthe end", 1 << 30).unwrap();
    let mut running = rig.start(&RPC);
    running.ask(json!({ "type": "prompt", "message": "go" }));
    running.until("the end");
    running.until("agent_settled");
    assert!(running.peak_mib() < 100, "{} MiB", running.peak_mib());
    running.child.wait().unwrap();
}

#[test]
fn a_client_that_writes_much_before_it_reads_does_not_deadlock() {
    use std::io::Write;
    let rig = Rig::new([]);
    let mut running = rig.start(&RPC);
    for id in 0..5 {
        let line = json!({ "id": id, "type": "steer", "message": "x".repeat(300_000) });
        running.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }
    running.until(r#""id":4"#);
    running.child.wait().unwrap();
}
