//! The model here plays its prompt: a JSON list with one step for each of its replies.

use std::time::Duration;

use pi_agent::provider::Prices;
use pi_agent::subagent::*;
use pi_agent::workspace::Workspace;
use pi_agent::*;

use crate::support::{Response, Rig};

/// Runs each test with children in process, and again with real processes.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod in_process {
            $(#[tokio::test] async fn $test() { super::$test(super::Host::new(false)).await })*
        }
        mod as_process {
            $(#[tokio::test] async fn $test() { super::$test(super::Host::new(true)).await })*
        }
    };
}

mod binary;
mod blocking;
mod jobs;
mod processes;
mod scripted;

const BINARY: &str = env!("CARGO_BIN_EXE_pi-agent");
const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));

pub fn script(steps: Value) -> String {
    steps.to_string()
}

fn says(text: &str) -> String {
    script(json!([{ "say": text }]))
}

fn hangs() -> String {
    script(json!([{ "say": "so far", "hang": true }]))
}

pub fn calls(tool: &str, arguments: Value) -> Value {
    json!({ "call": tool, "with": arguments })
}

/// `$last` is the last message, `$request` the whole request, and `$job` and `$req` the latest ids.
pub fn play(request: &Value) -> Option<Response> {
    let messages = request["messages"].as_array()?;
    let prompt = messages.iter().find(|it| it["role"] == "user")?["content"].as_str()?;
    let steps: Value = serde_json::from_str(prompt).unwrap_or_else(|_| json!([{ "say": prompt }]));
    let after_the_last = json!({ "say": "That is all." });
    let step = steps.get(messages.iter().filter(|it| it["role"] == "assistant").count());
    let step = step.unwrap_or(&after_the_last);
    let all = request["messages"].to_string();
    let fill = |value: &Value| match value.as_str() {
        Some("$last") => messages.last().unwrap()["content"].clone(),
        Some("$request") => json!(request.to_string()),
        Some("$first_req") => json!(all[all.find("req_").unwrap()..][..12]),
        Some(id @ ("$job" | "$req")) => {
            json!(all[all.rfind(&format!("{}_", &id[1..])).unwrap()..][..12])
        }
        _ => value.clone(),
    };
    if let Some(status) = step["status"].as_u64() {
        return Some(Response::failure(status as u16));
    }
    let call = step["call"].as_str().map(|tool| {
        let arguments = step["with"].as_object().unwrap().iter();
        (tool, arguments.map(|(name, value)| (name.clone(), fill(value))).collect())
    });
    let response = Response::new(fill(&step["say"]).as_str().unwrap_or_default(), call.as_slice());
    Some(match step {
        _ if step["hang"] == true => response.hanging(),
        _ if step["cut"] == true => response.truncated(),
        _ => response,
    })
}

struct Host {
    rig: Rig,
    subagents: Subagents,
}

impl Host {
    fn new(as_process: bool) -> Self {
        let rig = Rig::answering(play);
        let process = ChildProcess::stock(BINARY).env("HOME", rig.folder.path().to_str().unwrap());
        let subagents = Subagents::new();
        Self {
            rig,
            subagents: if as_process { subagents.in_processes(process) } else { subagents },
        }
    }

    fn with(self, change: impl FnOnce(Subagents) -> Subagents) -> Self {
        Self { subagents: change(self.subagents), ..self }
    }

    fn endpoint(&self) -> Endpoint {
        let prices = Prices { input: 1e4, output: 0.0, cache_read: 0.0, cache_write: 0.0 };
        Endpoint::openai_compatible(&self.rig.url, "mock-1").prices(prices)
    }

    fn builder(&self, provider: impl Provider) -> AgentBuilder {
        let workspace = Workspace::new(self.rig.folder.path().join("work")).unwrap();
        Agent::builder(provider)
            .system(format!("Be brief.\n\n{}", guide()))
            .tools(workspace.tools(["read", "ls", "write", "bash"]).unwrap())
            .tool(self.subagents.tool())
            .tools(self.subagents.job_tools())
    }

    fn session(&self) -> (Session, Jobs) {
        let session = self.builder(self.endpoint()).build().unwrap().session();
        let jobs = self.subagents.jobs(&session);
        (session, jobs)
    }

    async fn call(&self, tool: &str, arguments: Value) -> message::ToolResultMessage {
        let outcome =
            self.session().0.prompt(script(json!([calls(tool, arguments)]))).await.unwrap();
        (**outcome.messages[2].as_tool_result().unwrap()).clone()
    }

    /// The first request whose prompt is `task`.
    fn request_for(&self, task: &str) -> Value {
        let is_its = |request: &Value| request["messages"][1]["content"] == task;
        self.rig.requests().into_iter().find(is_its).expect("no such request")
    }

    async fn until_asked(&self, task: &str) {
        eventually(|| self.rig.requests().iter().any(|it| it["messages"][1]["content"] == task))
            .await;
    }
}

fn offered(request: &Value) -> Vec<&str> {
    let tools = request["tools"].as_array().into_iter().flatten();
    tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

async fn ended(jobs: &Jobs, job: &str) -> Report {
    loop {
        match jobs.wait(job, PATIENCE).await.unwrap() {
            Waited::Ended(report) => return report,
            waited => assert_ne!(waited, Waited::TimedOut),
        }
    }
}

async fn eventually(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE.unwrap(), wait).await.expect("it never came to hold");
}

/// A command that records its process id and stays.
fn lingers(rig: &Rig) -> String {
    format!("echo $$ > {0}/new; mv {0}/new {0}/pid; exec sleep 600", rig.folder.path().display())
}

async fn lingering(rig: &Rig) -> String {
    let file = rig.folder.path().join("pid");
    eventually(|| file.exists()).await;
    std::fs::read_to_string(file).unwrap().trim().into()
}

fn is_gone(pid: &str) -> bool {
    let state = std::fs::read_to_string(format!("/proc/{pid}/stat"));
    state.ok().is_none_or(|state| state.contains(") Z "))
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:.3000} lacks {part:?}");
}
