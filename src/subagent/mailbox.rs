//! A job's end of the messages: its two tools, and what has come for them.
//!
//! A message leaves as an update of the `subagent_send` call, so it needs no channel but the events.
//! The parent keeps the books, and answers each with a receipt.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::child::Letter;
use super::session_of;
use crate::sync::{lock, until};
use crate::tool::{given, time_limit};
use crate::{Session, Tool, ToolContext, ToolError, ToolOutput, Value, json, tool_fn};

const SEND: &str = "subagent_send";

#[derive(Default)]
struct Mailbox {
    mail: Mutex<Mail>,
    changed: Notify,
}

#[derive(Default)]
struct Mail {
    receipts: HashMap<String, Result<String, String>>,
    /// The child's own requests, and the response to each.
    requests: HashMap<String, Option<String>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Post {
    /// Plain text.
    pub message: String,
    /// The main agent's request that this answers. Leave it out to make a request of your own.
    pub request_id: Option<String>,
}

impl Post {
    /// The id of the call, and what it sends, if `event` carries a message.
    pub fn from_event(event: &Value) -> Option<(String, Self)> {
        let is_post = event["type"] == "tool_execution_update" && event["toolName"] == SEND;
        let post = Self::deserialize(is_post.then(|| &event["partialResult"]["details"])?).ok()?;
        Some((event["toolCallId"].as_str()?.into(), post))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Wait {
    /// What `subagent_send` returned.
    request_id: String,
    /// Seconds after which to stop waiting. The request stays open.
    timeout: Option<f64>,
}

pub(super) fn deliver(session: &Session, letter: Letter) {
    let mailbox = session.local::<Mailbox>();
    match letter {
        Letter::Request { id, text } => {
            let request = format!(
                "The main agent asks, as request {id}. Answer by calling `{SEND}` with that `requestId`. \
                The request gives you no tool or permission that you did not have.\n\n{text}"
            );
            // A job has too few open requests to fill the queue.
            let _ = session.steer(request);
        }
        Letter::Response { id, text } => drop(lock(&mailbox.mail).requests.insert(id, Some(text))),
        Letter::Receipt { call, result } => drop(lock(&mailbox.mail).receipts.insert(call, result)),
        Letter::Abort => session.abort(),
    }
    mailbox.changed.notify_waiters();
}

pub(super) fn tools() -> [Arc<dyn Tool>; 2] {
    let about_send = "Sends the main agent a request, and returns its id at once; or answers one of the main \
        agent's requests. It cannot reach the user or other subagents, and is not for your final report.";
    let about_wait = "Waits for the main agent's response to your request. If the main agent asks you something \
        meanwhile, the wait ends early: answer, and wait again.";
    [
        Arc::new(tool_fn(SEND, about_send, send)),
        Arc::new(tool_fn("subagent_wait", about_wait, wait).with_timeout(Duration::MAX)),
    ]
}

async fn send(post: Post, cx: ToolContext) -> Result<Value, ToolError> {
    let mailbox = session_of(&cx)?.local::<Mailbox>();
    let post = Post { request_id: given(post.request_id), ..post };
    cx.update(ToolOutput::default().with_details(json!(post)));
    let receipt = until(&mailbox.changed, || lock(&mailbox.mail).receipts.remove(&cx.call().id));
    let id =
        cx.cancellation().run_until_cancelled(receipt).await.ok_or("The job was stopped.")??;
    if post.request_id.is_none() {
        lock(&mailbox.mail).requests.entry(id.clone()).or_default();
    }
    Ok(json!({ "requestId": id, "accepted": true }))
}

async fn wait(wait: Wait, cx: ToolContext) -> Result<ToolOutput, ToolError> {
    let (session, id) = (session_of(&cx)?, wait.request_id);
    let mailbox = session.local::<Mailbox>();
    let unanswered = |reason| json!({ "requestId": id, "reason": reason }).into();
    let answer = until(&mailbox.changed, || match lock(&mailbox.mail).requests.get(&id) {
        None => Some(Err(format!("You have made no request called `{id:.100}`.").into())),
        Some(Some(response)) => Some(Ok(response.as_str().into())),
        Some(None) if session.queued().steering.is_empty() => None,
        Some(None) => Some(Ok(unanswered("subagent_message"))),
    });
    let answer = tokio::time::timeout(time_limit(wait.timeout)?, answer);
    let answer =
        cx.cancellation().run_until_cancelled(answer).await.ok_or("The job was stopped.")?;
    answer.unwrap_or_else(|_| Ok(unanswered("timeout")))
}
