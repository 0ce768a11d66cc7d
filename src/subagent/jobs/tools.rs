//! The five job tools, each a thin layer over [`Jobs`].

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{COMPLETION, Jobs, Waited, completion, shown};
use crate::message::millis;
use crate::subagent::{Report, State, Subagents, Task, session_of};
use crate::sync::lock;
use crate::tool::{given, time_limit};
use crate::{
    Message, Session, Thinking, Tool, ToolContext, ToolError, ToolOutput, Value, json, tool_fn,
};

type Answer = Result<ToolOutput, ToolError>;

pub(in crate::subagent) fn tools(subagents: &Subagents) -> Vec<Arc<dyn Tool>> {
    let about_spawn = format!(
        "Starts a subagent in the background and returns its job id at once. It sees only the task. Its \
        report comes to you as a message when it ends, so go on with other work. At most {} run at once.{}",
        subagents.limits.active_jobs,
        subagents.catalogue()
    );
    let about_wait = "Waits for a job's report. It returns early, with the reason `subagent_message`, when any job \
        sends you a message. A timeout ends only the wait.";
    let about_send = "Asks a running job something (give `recipient`), or answers a job's request (give `requestId`).";
    let about_inspect = "Lists the jobs and their states, without their content.";
    vec![
        tool(subagents, "subagent_spawn", &about_spawn, spawn),
        tool(subagents, "subagent_wait", about_wait, wait),
        tool(subagents, "subagent_send", about_send, send),
        tool(subagents, "subagent_inspect", about_inspect, inspect),
        tool(
            subagents,
            "subagent_cancel",
            "Stops a job. One that has ended stays as it was.",
            cancel,
        ),
    ]
}

fn tool<A, F>(
    subagents: &Subagents,
    name: &str,
    about: &str,
    body: fn(Jobs, A, ToolContext) -> F,
) -> Arc<dyn Tool>
where
    A: DeserializeOwned + JsonSchema + Send + 'static,
    F: Future<Output = Answer> + Send + 'static,
{
    let subagents = subagents.clone();
    let call = move |arguments, cx| {
        let jobs = session_of(&cx).map(|session| subagents.jobs(&session));
        async move { body(jobs?, arguments, cx).await }
    };
    Arc::new(tool_fn(name, about, call).with_timeout(Duration::MAX))
}

/// Shown to the model, and given to the application.
fn answer(facts: Value) -> ToolOutput {
    ToolOutput::from(facts.clone()).with_details(facts)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Spawn {
    /// The goal, the scope, what may be changed, and what to report.
    task: String,
    /// Those of your tools that it needs. By default read, grep, find and ls; `[]` for none.
    tools: Option<Vec<String>>,
    /// By default, yours.
    thinking_level: Option<Thinking>,
    /// Seconds after which the job is stopped. By default there is no limit.
    timeout: Option<f64>,
    agent: Option<String>,
    /// Its working folder, inside the workspace.
    cwd: Option<String>,
}

async fn spawn(jobs: Jobs, it: Spawn, cx: ToolContext) -> Answer {
    let task = Task {
        text: it.task,
        agent: given(it.agent),
        cwd: given(it.cwd).map(Into::into),
        tools: it.tools,
        thinking: it.thinking_level,
        timeout: Some(time_limit(it.timeout)?),
    };
    Ok(answer(json!({ "jobId": jobs.spawn_with(task, &cx)?, "state": State::Running })))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Wait {
    job_id: String,
    /// Seconds after which to stop waiting. By default there is no limit.
    timeout: Option<f64>,
}

async fn wait(jobs: Jobs, Wait { job_id, timeout }: Wait, cx: ToolContext) -> Answer {
    let had_ended = lock(&jobs.board.table).job(&job_id)?.has_ended();
    let waited =
        cx.cancellation().run_until_cancelled(jobs.wait(&job_id, Some(time_limit(timeout)?)));
    let early =
        |reason| answer(json!({ "jobId": job_id, "state": State::Running, "reason": reason }));
    Ok(match waited.await.ok_or("The wait was aborted. The job goes on.")?? {
        Waited::Messages(_) => early("subagent_message"),
        Waited::TimedOut => early("timeout"),
        Waited::Ended(report) => {
            shorten_completion(&jobs.session, &job_id, &report);
            let mut output = answer(json!({ "jobId": job_id, "state": report.state }));
            output.content.push(crate::Content::text(shown(&job_id, &report, Some(&jobs.session))));
            output.is_error = report.state == State::Cancelled && !had_ended;
            output
        }
    })
}

/// The model is not sent the report a second time along with this result.
fn shorten_completion(session: &Session, job: &str, report: &Report) {
    let is_it = |message: &Message| matches!(message, Message::Custom(it) if it.kind == COMPLETION && it.details["jobId"] == job);
    if let Ok(notifier) = session.notifier()
        && session.withdraw_notice(is_it).is_some()
    {
        let text =
            format!("Job {job} has ended as {}. `subagent_wait` returns its report.", report.state);
        notifier.finish(completion(job, report, text));
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Say {
    /// Plain text.
    message: String,
    /// The job to ask.
    recipient: Option<String>,
    /// The job's request that this answers.
    request_id: Option<String>,
}

async fn send(jobs: Jobs, it: Say, _: ToolContext) -> Answer {
    let request = match (given(it.recipient), given(it.request_id)) {
        (Some(job), None) => jobs.request(&job, &it.message)?,
        (None, Some(request)) => jobs.respond(&request, &it.message).map(|()| request)?,
        _ => return Err("Give exactly one of `recipient` and `requestId`.".into()),
    };
    Ok(answer(json!({ "requestId": request, "accepted": true })))
}

async fn inspect(jobs: Jobs, (): (), _: ToolContext) -> Answer {
    let all = jobs.inspect().into_iter().map(|job| {
        json!({ "jobId": job.id, "state": job.state, "elapsedMs": millis(job.elapsed), "openRequests": job.open_requests })
    });
    Ok(answer(json!({ "jobs": all.collect::<Vec<_>>() })))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Cancel {
    job_id: String,
}

async fn cancel(jobs: Jobs, Cancel { job_id }: Cancel, _: ToolContext) -> Answer {
    Ok(answer(json!({ "jobId": job_id, "state": jobs.cancel(&job_id).await?.state })))
}
