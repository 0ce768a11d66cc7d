//! Splits a question among subagents, and shows what each is doing while they work.
//!
//!     cargo run --features subagent --example research                              # a scripted model
//!     cargo run --features subagent --example research -- PROVIDER MODEL QUESTION   # a real one

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use pi_agent::subagent::{Definition, Subagents};
use pi_agent::testing::{Reply, ScriptedProvider};
use pi_agent::{Agent, BoxError, Content, Endpoint, Event, json};

const FINDINGS: [(&str, &str); 5] = [
    ("SQLite", "SQLite lives in one file, needs no server, and lets one writer in at a time."),
    (
        "PostgreSQL",
        "PostgreSQL takes many writers at once, at the price of a server to look after.",
    ),
    ("DuckDB", "DuckDB stores columns, so it scans fast and updates single rows slowly."),
    ("Redis", "Redis keeps everything in memory."),
    ("RocksDB", "RocksDB is a key-value library with no query language of its own."),
];

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (agent, question) = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => (Agent::builder(scripted()), "Which database suits a small desktop app?".into()),
        [provider, model, question] => {
            (Agent::builder(Endpoint::named(provider, model)?), question.clone())
        }
        _ => return Err("usage: research [PROVIDER MODEL QUESTION]".into()),
    };
    let researcher = Definition::new("researcher", "Looks into one narrow question")
        .with_instructions("Answer in two sentences.");
    let agent = agent
        .system("Split the question into parts, give them to researchers in one call, and then conclude.")
        .tool(Subagents::new().define([researcher]).tool())
        .build()?;

    println!("> {question}\n");
    let (screen, mut lines) = (MultiProgress::new(), BTreeMap::new());
    let style = ProgressStyle::with_template("{spinner} {prefix} {wide_msg}")?;
    let mut run = agent.prompt(question);
    while let Some(event) = run.next().await {
        let Event::ToolExecutionUpdate { call, content, details } = event else { continue };
        let child = details["child"].as_u64().unwrap_or_default();
        let line = lines.entry((call.id.clone(), child)).or_insert_with(|| {
            screen.add(
                ProgressBar::new_spinner()
                    .with_style(style.clone())
                    .with_prefix(format!("#{child}")),
            )
        });
        let news = content.iter().filter_map(Content::as_text).flat_map(str::chars);
        line.set_message(
            line.message().chars().chain(news.filter(|c| !c.is_control())).collect::<String>(),
        );
        if details["event"]["type"] == "agent_end" {
            line.finish_and_clear();
            screen.suspend(|| println!("#{child} {}", line.message()));
        }
    }
    let outcome = run.await?;
    println!("\n{}", outcome.text());
    Ok(())
}

fn scripted() -> ScriptedProvider {
    ScriptedProvider::from_fn(|request| {
        let asked = request.messages()[0].text();
        match FINDINGS.iter().find(|(topic, _)| asked.contains(topic)) {
            Some((_, finding)) => Reply::text(finding).pace(Duration::from_millis(60)),
            None if request.messages().len() > 1 => "SQLite: one user needs no server.".into(),
            None => {
                let tasks = FINDINGS
                    .map(|(topic, _)| json!({ "task": format!("What is {topic} good for?") }));
                Reply::call("subagent", json!({ "agent": "researcher", "tasks": tasks }))
            }
        }
    })
}
