//! pi-agent's driver for the race in `../race/`, whose README has the contract.
//!
//! It uses the public API with every default on. Only the limits on turns and on repeated calls are
//! raised, because the workloads repeat one call hundreds of times.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pi_agent::{Access, Agent, BoxError, Endpoint, Event, Message, Tool, json, tool_fn};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::sleep;

const USAGE: &str =
    "usage: race-driver --api openai|anthropic --base-url URL --model NAME --agents N";

/// The same text as `../race/common/blob.txt`, which is not part of the package.
const BLOB: &str = include_str!("blob.txt");

#[derive(Deserialize, JsonSchema)]
struct Echo {
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Blob {
    bytes: usize,
}

#[derive(Deserialize, JsonSchema)]
struct Lookup {
    ms: u64,
}

#[derive(Deserialize, JsonSchema)]
struct Edit {
    path: String,
    ms: u64,
}

/// The paths that one agent is editing. It only detects an overlap; the scheduler must prevent it.
#[derive(Clone, Default)]
struct Editing(Arc<Mutex<HashSet<String>>>);

fn tools() -> [Arc<dyn Tool>; 4] {
    let echo =
        tool_fn("echo", "Returns the length of the text in bytes.", |args: Echo, _| async move {
            Ok(args.text.len().to_string())
        });
    let blob =
        tool_fn("blob", "Returns that many bytes of source code.", |args: Blob, _| async move {
            let mut text = BLOB.repeat(args.bytes.div_ceil(BLOB.len()));
            text.truncate(args.bytes);
            Ok(text)
        });
    let lookup = tool_fn(
        "lookup",
        "Reads something, taking that many milliseconds.",
        |args: Lookup, _| async move {
            sleep(Duration::from_millis(args.ms)).await;
            Ok("ok")
        },
    );
    let about_edit = "Changes the file at the path, taking that many milliseconds.";
    let edit = tool_fn("edit", about_edit, |args: Edit, cx| async move {
        let Editing(paths) = cx.get().ok_or("the run has no files")?;
        if !paths.lock().unwrap().insert(args.path.clone()) {
            return Ok("overlap");
        }
        sleep(Duration::from_millis(args.ms)).await;
        paths.lock().unwrap().remove(&args.path);
        Ok("ok")
    });
    let edit = edit.with_access(|args| Access::new().writes(&args.path));
    [Arc::new(echo), Arc::new(blob), Arc::new(lookup.read_only()), Arc::new(edit)]
}

#[derive(Default)]
struct Totals {
    text_bytes: usize,
    tool_calls: usize,
    errors: usize,
}

async fn count(agent: Agent) -> Totals {
    let mut totals = Totals::default();
    let mut run = agent.prompt("go").with(Editing::default());
    while let Some(event) = run.next().await {
        totals.text_bytes += event.text_delta().map_or(0, str::len);
        match event {
            Event::ToolExecutionEnd { result, .. } => {
                totals.tool_calls += 1;
                totals.errors += usize::from(result.is_error);
            }
            Event::MessageEnd { message: Message::Assistant(reply) } if reply.failed() => {
                eprintln!("{:?}", reply.error_message);
                totals.errors += 1;
            }
            _ => {}
        }
    }
    totals
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let flag = |name: &str| std::env::args().skip_while(|word| word != name).nth(1).ok_or(USAGE);
    let (url, model) = (flag("--base-url")?, flag("--model")?);
    let endpoint = match flag("--api")?.as_str() {
        "openai" => Endpoint::openai_compatible(format!("{url}/v1"), &model),
        "anthropic" => Endpoint::anthropic(&model).base_url(&url),
        _ => return Err(USAGE.into()),
    };
    let (endpoint, tools) = (endpoint.api_key("race"), tools());

    let mut tasks = Vec::new();
    for _ in 0..flag("--agents")?.parse::<usize>()? {
        let agent =
            Agent::builder(endpoint.clone()).system("You are a coding agent.").tools(tools.clone());
        tasks
            .push(tokio::spawn(count(agent.max_turns(usize::MAX).max_repeats(1_000_000).build()?)));
    }
    let mut sum = Totals::default();
    for task in tasks {
        let totals = task.await?;
        sum.text_bytes += totals.text_bytes;
        sum.tool_calls += totals.tool_calls;
        sum.errors += totals.errors;
    }
    println!(
        "{}",
        json!({ "text_bytes": sum.text_bytes, "tool_calls": sum.tool_calls, "errors": sum.errors })
    );
    Ok(())
}
