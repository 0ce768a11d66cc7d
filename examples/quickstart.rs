//! Asks about the weather in two cities, and draws when each step ran.
//!
//!     cargo run --example quickstart                                # a scripted model
//!     cargo run --example quickstart -- PROVIDER MODEL [BASE_URL]   # a real one
//!
//! PROVIDER is any name that `Endpoint::named` takes, such as `anthropic` (key in ANTHROPIC_API_KEY)
//! or `openai-compatible` (OPENAI_COMPATIBLE_API_KEY, if the server needs a key).

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use pi_agent::testing::{Reply, ScriptedProvider};
use pi_agent::{Agent, AgentBuilder, BoxError, Endpoint, Event, Message, json, tool_fn};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Weather {
    city: String,
}

#[tokio::main]
async fn main() -> ExitCode {
    match ask().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn ask() -> Result<(), BoxError> {
    let weather =
        tool_fn("get_weather", "Current weather in a city", |args: Weather, _cx| async move {
            // Stands in for a call to a weather service.
            let (millis, report) = match args.city.as_str() {
                "Paris" => (600, "17 degrees and sunny"),
                _ => (400, "21 degrees and cloudy"),
            };
            tokio::time::sleep(Duration::from_millis(millis)).await;
            Ok(format!("{}: {report}", args.city))
        });
    let agent = model()?.tool(weather).build()?;

    let prompt = "What is the weather in Paris and in Tokyo?";
    println!("> {prompt}\n");
    let mut timeline = Timeline { start: Instant::now(), bars: Vec::new() };
    let mut run = agent.prompt(prompt);
    while let Some(event) = run.next().await {
        if let Some(text) = event.text_delta() {
            print!("{text}");
            std::io::stdout().flush()?;
        }
        match event {
            Event::TurnStart => timeline.begin("", "model".into()),
            Event::MessageEnd { message: Message::Assistant(reply) } => {
                match &reply.error_message {
                    Some(error) if reply.retry.is_some() => eprintln!("retrying: {error}"),
                    _ => timeline.end(""),
                }
            }
            Event::ToolExecutionStart { call } => {
                timeline.begin(&call.id, format!("{} {}", call.name, call.arguments));
            }
            Event::ToolExecutionEnd { call, result, .. } => {
                timeline.end(&call.id);
                println!("[{}] {}", call.name, result.text());
            }
            _ => {}
        }
    }
    run.await?;
    println!("\n");
    timeline.draw();
    Ok(())
}

fn model() -> Result<AgentBuilder, BoxError> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    Ok(match args.as_slice() {
        [] => Agent::builder(script()),
        [provider, model] => Agent::builder(Endpoint::named(provider, model)?),
        [provider, model, url] => Agent::builder(Endpoint::named(provider, model)?.base_url(url)),
        _ => return Err("usage: quickstart [PROVIDER MODEL [BASE_URL]]".into()),
    })
}

fn script() -> ScriptedProvider {
    let calls = Reply::call("get_weather", json!({ "city": "Paris" }))
        .and_call("get_weather", json!({ "city": "Tokyo" }));
    let answer = Reply::text("Paris is sunny at 17 degrees, and Tokyo is cloudy at 21.");
    ScriptedProvider::new([
        calls.latency(Duration::from_millis(200)),
        answer.pace(Duration::from_millis(25)),
    ])
}

struct Timeline {
    start: Instant,
    bars: Vec<Bar>,
}

struct Bar {
    id: String,
    label: String,
    from: Duration,
    to: Duration,
}

impl Timeline {
    fn begin(&mut self, id: &str, label: String) {
        let now = self.start.elapsed();
        self.bars.push(Bar { id: id.into(), label, from: now, to: now });
    }

    fn end(&mut self, id: &str) {
        if let Some(bar) = self.bars.iter_mut().rfind(|bar| bar.id == id) {
            bar.to = self.start.elapsed();
        }
    }

    fn draw(&self) {
        const WIDTH: usize = 36;
        let total = self.start.elapsed();
        let column =
            |time: Duration| (time.div_duration_f64(total) * WIDTH as f64).round() as usize;
        for Bar { label, from, to, .. } in &self.bars {
            let bar = " ".repeat(column(*from)) + &"█".repeat((column(*to) - column(*from)).max(1));
            println!("{label:<29.29} |{bar:<WIDTH$}| {:>5} ms", (*to - *from).as_millis());
        }
    }
}
