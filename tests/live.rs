//! Rounds with a real model on llama.cpp. `tests/outside.sh` starts the server and runs these.

use std::process::Command;

fn server() -> String {
    std::env::var("LIVE_MODEL_URL").expect("LIVE_MODEL_URL is not set; run tests/outside.sh")
}

#[test]
#[ignore = "needs a model server; run tests/outside.sh"]
fn the_quickstart_calls_its_tool_twice_and_gets_an_answer_in_each_format() {
    for (provider, url) in [("openai-compatible", server() + "/v1"), ("anthropic", server())] {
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
