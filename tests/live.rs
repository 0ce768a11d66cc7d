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
async fn compaction_rescues_a_real_overflow() {
    use pi_agent::message::{AssistantMessage, Block, StopReason};
    use pi_agent::{Agent, Compaction, Endpoint, ErrorKind, Message};

    let agent =
        Agent::builder(Endpoint::openai_compatible(&(server() + "/v1"), "smollm2")).max_tokens(40);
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
    assert_eq!(ask(agent.clone()).await.0.unwrap_err().kind(), ErrorKind::ContextOverflow);
    let (outcome, messages) = ask(agent.hook(Compaction::new())).await;
    let answer = outcome.unwrap().text();
    assert!(answer.contains("Paris") && messages[0].text().contains("<summary>"), "{answer}");
}
