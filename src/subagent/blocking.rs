//! The `subagent` tool: one task, several at once, or a chain.

use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::plan::Kind;
use super::report::{self, Report, State, WARNING};
use super::task::Task;
use super::{Subagents, session_of};
use crate::tool::{given, time_limit};
use crate::{FnTool, Session, ToolContext, ToolError, ToolOutput, Value, fan_out, json, tool_fn};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Call {
    /// One task, complete in itself.
    task: Option<String>,
    /// Independent tasks, which run side by side.
    tasks: Option<Vec<Step>>,
    /// Tasks that run one after another. `{previous}` in a task stands for the answer before it.
    chain: Option<Vec<Step>>,
    /// For the tasks that do not have their own.
    #[serde(flatten)]
    options: Options,
}

#[derive(Deserialize, JsonSchema)]
struct Step {
    task: String,
    #[serde(flatten)]
    options: Options,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
struct Options {
    agent: Option<String>,
    /// Its working folder.
    cwd: Option<String>,
    /// To give it fewer of your tools.
    tools: Option<Vec<String>>,
    /// Seconds after which it is stopped.
    timeout: Option<f64>,
}

impl Step {
    fn into_task(self, common: Options) -> Result<Task, ToolError> {
        Ok(Task {
            agent: given(self.options.agent).or(given(common.agent)),
            cwd: given(self.options.cwd).or(given(common.cwd)).map(Into::into),
            tools: self.options.tools.or(common.tools),
            timeout: Some(time_limit(self.options.timeout.or(common.timeout))?),
            ..Task::new(self.task)
        })
    }
}

pub(super) fn tool(subagents: &Subagents) -> FnTool<Call> {
    let about = format!(
        "Hands work to subagents and returns their reports. Each starts with your tools and an empty \
        conversation. Give exactly one of `task`, `tasks` (at most {}) and `chain`.{}",
        subagents.limits.tasks,
        subagents.catalogue()
    );
    let subagents = subagents.clone();
    tool_fn("subagent", about, move |call, cx| run(subagents.clone(), call, cx))
        .with_timeout(Duration::MAX)
}

async fn run(subagents: Subagents, call: Call, cx: ToolContext) -> Result<ToolOutput, ToolError> {
    let some = |steps: Option<Vec<Step>>| steps.filter(|steps| !steps.is_empty());
    let (steps, is_chain) = match (given(call.task), some(call.tasks), some(call.chain)) {
        (Some(task), None, None) => (vec![Step { task, options: Options::default() }], false),
        (None, Some(tasks), None) => (tasks, false),
        (None, None, Some(chain)) => (chain, true),
        _ => return Err("Give exactly one of `task`, `tasks` and `chain`.".into()),
    };
    let (count, limits) = (steps.len(), subagents.limits);
    if count > limits.tasks {
        return Err(format!("There are {count} tasks, and the limit is {}.", limits.tasks).into());
    }
    let tasks = steps.into_iter().map(|step| step.into_task(call.options.clone()));
    let tasks = tasks.collect::<Result<Vec<_>, _>>()?.into_iter().enumerate();
    let parent = session_of(&cx)?;
    let delegate = |(index, task)| delegate(&subagents, index, task, &parent, &cx);

    let mut reports: Vec<Report> = Vec::new();
    if is_chain {
        for (index, task) in tasks {
            let previous = match reports.last() {
                Some(report) if report.state != State::Completed => break,
                Some(report) if report.truncated => {
                    &format!("{}\n[The rest was cut.]", report.text)
                }
                last => last.map_or("", |report| &report.text),
            };
            let task = Task { text: task.text.replace("{previous}", previous), ..task };
            reports.push(delegate((index, task)).await);
        }
    } else {
        let all = fan_out(tasks, async |task| Ok::<_, Infallible>(delegate(task).await));
        let all = all.limit(limits.concurrency).in_order();
        let report =
            |(_, it): (_, Result<_, _>)| it.unwrap_or_else(|it| Report::failure(State::Failed, it));
        reports = all.map(report).collect().await;
    }
    Ok(output(&reports, count, is_chain, &parent))
}

async fn delegate(
    subagents: &Subagents,
    index: usize,
    task: Task,
    parent: &Session,
    cx: &ToolContext,
) -> Report {
    if cx.cancellation().is_cancelled() {
        return Report::failure(State::Cancelled, "it was not started");
    }
    let (agent, parent_call) = (task.agent.clone(), cx.clone());
    let delegation = match subagents.plan(Kind::Blocking, task, parent, cx) {
        Ok(delegation) => delegation,
        Err(error) => return Report::failure(State::Failed, error),
    };
    let show = move |event: Value| {
        let update = &event["assistantMessageEvent"];
        let text = update["delta"].as_str().filter(|_| update["type"] == "text_delta");
        let mut update = text.map(ToolOutput::from).unwrap_or_default();
        update.details = json!({ "child": index, "agent": agent });
        update.details["event"] = event;
        parent_call.update(update);
    };
    let run = delegation.run(cx.cancellation().child_token(), mpsc::channel(1).1, show);
    let task = AbortOnDropHandle::new(tokio::spawn(run.in_current_span()));
    task.await.unwrap_or_else(|panic| Report::failure(State::Failed, panic))
}

fn output(reports: &[Report], tasks: usize, is_chain: bool, parent: &Session) -> ToolOutput {
    let shown = reports
        .iter()
        .zip(1..)
        .map(|(it, number)| it.shown(&format!("task=\"{number}\""), Some(parent)));
    let mut text = [WARNING.to_owned()].into_iter().chain(shown).collect::<Vec<_>>().join("\n\n");
    if reports.len() < tasks {
        text += &format!("\n\nThe chain stopped at task {} of {tasks}.", reports.len());
    }
    let completed = reports.iter().filter(|report| report.state == State::Completed).count();
    let mut output = ToolOutput::new(text)
        .with_details(json!({ "results": reports.iter().map(report::details).collect::<Vec<_>>() }))
        .with_usage(reports.iter().map(|report| report.usage).sum());
    output.is_error = completed < if is_chain { tasks } else { 1 };
    output
}
