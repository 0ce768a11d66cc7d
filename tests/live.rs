//! Rounds with a real model on llama.cpp. `tests/outside.sh` starts the server and runs these.

use std::process::Command;

fn server() -> String {
    std::env::var("LIVE_MODEL_URL").expect("LIVE_MODEL_URL is not set; run tests/outside.sh")
}

fn providers() -> [(&'static str, String); 3] {
    [("openai-compatible", server() + "/v1"), ("anthropic", server()), ("openai", server() + "/v1")]
}

#[test]
#[ignore = "needs a model server; run tests/outside.sh"]
fn the_quickstart_calls_its_tool_twice_and_gets_an_answer_in_each_format() {
    for (provider, url) in providers() {
        let output = Command::new(env!("CARGO"))
            .args([
                "run",
                "--quiet",
                "--features",
                "full",
                "--example",
                "quickstart",
                "--",
                provider,
                "smollm2",
                &url,
            ])
            .env_remove("OPENAI_API_KEY")
            .env("ANTHROPIC_API_KEY", "local")
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let shown = String::from_utf8(output.stdout).unwrap();
        let (tools, rest): (Vec<_>, Vec<_>) =
            shown.lines().partition(|line| line.starts_with("[get_weather]"));
        assert_eq!(
            tools,
            [
                "[get_weather] Tokyo: 21 degrees and cloudy",
                "[get_weather] Paris: 17 degrees and sunny"
            ]
        );
        assert!(
            rest.iter().any(|line| line.contains("17 degrees")),
            "{provider} did not answer:\n{shown}"
        );
    }
}

#[cfg(feature = "cli")]
#[test]
#[ignore = "needs a model server; run tests/outside.sh"]
fn the_binary_completes_a_tool_round_in_each_format() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("notes.txt"), "17 degrees and sunny").unwrap();
    for (provider, url) in providers() {
        let output = Command::new(env!("CARGO_BIN_EXE_pi-agent"))
            .args([
                "--provider",
                provider,
                "--model",
                "smollm2",
                "--base-url",
                &url,
                "--tools",
                "read",
            ])
            .args(["--system-prompt", "", "Read the file notes.txt"])
            .current_dir(&folder)
            .env_clear()
            .envs([
                ("HOME", folder.path().to_str().unwrap()),
                ("ANTHROPIC_API_KEY", "local"),
                ("OPENAI_API_KEY", "local"),
            ])
            .output()
            .unwrap();
        let [answer, activity] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(
            output.status.success() && activity.contains("[read]") && answer.contains("17 degrees"),
            "{provider}: {activity}{answer}"
        );
    }
}

#[cfg(feature = "http")]
#[tokio::test]
#[ignore = "needs a model server; run tests/outside.sh"]
async fn a_real_overflow_is_outlived_with_and_without_a_summary() {
    use pi_agent::message::{AssistantMessage, Block, StopReason};
    use pi_agent::{Agent, Compaction, Endpoint, Message};

    let agent = || {
        Agent::builder(Endpoint::openai_compatible(&(server() + "/v1"), "smollm2")).max_tokens(40)
    };
    let history = (1..=40).flat_map(|day| {
        let said = format!(
            "Day {day} of my walk along the coast: I covered {} kilometres, ate lunch by the sea, talked with a \
            fisherman about the weather, and slept at a small inn near the harbour.",
            10 + day % 7
        );
        [Message::user(said), AssistantMessage::new([Block::text("Noted.")], StopReason::Stop).into()]
    });
    let ask = async |agent: pi_agent::AgentBuilder| {
        let session = agent.build().unwrap().session();
        session.append(history.clone()).unwrap();
        (session.prompt("What is the capital of France?").await, session.messages())
    };
    for (agent, is_summarised) in [(agent(), false), (agent().hook(Compaction::new()), true)] {
        let (outcome, messages) = ask(agent).await;
        assert!(outcome.unwrap().text().contains("Paris"));
        let in_place_of_the_oldest = messages[0].as_summary().unwrap();
        assert_eq!(!in_place_of_the_oldest.contains("were left out"), is_summarised);
    }
}

#[cfg(feature = "cli")]
#[test]
#[ignore = "needs a model server; run tests/outside.sh"]
fn the_binary_finishes_a_long_task_in_a_small_window_with_an_image_in_its_history() {
    use std::io::{BufRead, BufReader, Write};
    use std::process::Stdio;

    use serde_json::{Value, json};

    const DOT: &str = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7";
    let folder = tempfile::tempdir().unwrap();
    let mut child = Command::new(env!("CARGO_BIN_EXE_pi-agent"))
        .args(["--provider", "llama.cpp", "--model", "smollm2", "--base-url", &(server() + "/v1")])
        .args([
            "--mode",
            "rpc",
            "--tools",
            "read",
            "--system-prompt",
            "",
            "--context-window",
            "1200",
        ])
        .current_dir(&folder)
        .env_clear()
        .env("HOME", folder.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut commands = child.stdin.take().unwrap();
    let days = 1..=6;
    for day in days.clone() {
        let notes = format!("On day {day} it was {} degrees and sunny. ", 10 + day);
        let walk =
            "We walked along the coast, ate lunch by the sea and slept at a small inn. ".repeat(3);
        std::fs::write(folder.path().join(format!("day{day}.txt")), notes + &walk).unwrap();
        let mut command =
            json!({ "type": "follow_up", "message": format!("Read the file day{day}.txt") });
        if day == 1 {
            command["type"] = json!("prompt");
            command["images"] = json!([{ "type": "image", "mimeType": "image/gif", "data": DOT }]);
        }
        writeln!(commands, "{command}").unwrap();
    }
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let events = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let events: Vec<_> = events.take_while(|event| event["type"] != "agent_settled").collect();
    drop(commands);
    child.wait().unwrap();

    let of_type = |kind: &'static str| events.iter().filter(move |event| event["type"] == kind);
    assert!(of_type("auto_retry_start").any(|it| it["errorMessage"].to_string().contains("image")));
    let compactions = of_type("compaction_end").filter(|event| event["result"].is_object()).count();
    assert!(compactions >= 2, "{:?}", of_type("compaction_end").collect::<Vec<_>>());
    assert_eq!(
        of_type("tool_execution_end").filter(|it| it["isError"] == false).count(),
        days.count()
    );
    let last = &of_type("turn_end").next_back().unwrap()["message"];
    assert_eq!(last["stopReason"], "stop", "{last}");
    assert!(last["content"].to_string().contains("16 degrees"), "{last}");
}
