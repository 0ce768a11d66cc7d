//! A task as the store has it: submitted, under way, or ended.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::agent::Vetted;
use crate::message::{CustomMessage, StopReason};
use crate::store::Entry;
use crate::testing::ScriptedProvider;
use crate::{
    Agent, Context, EndReason, Error, ErrorKind, Input, Message, Prompt, Session, Usage, Value,
    json,
};

const BETWEEN_CLAIMS: Duration = Duration::from_secs(1);
/// A note with the prompt. The worker prompts with it, so that its hooks see it as they would any.
const SUBMITTED: &str = "pi-agent-submitted";
/// The same, for a prompt that `input` hooks have passed already.
const VETTED: &str = "pi-agent-vetted";
/// A note that the run was stopped, which the transcript alone does not show.
const STOPPED: &str = "pi-agent-stopped";

/// How a conversation stands after its activity. The answer is in the store.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ended {
    /// How far it has come.
    pub how: Ending,
    /// Of the whole conversation, over all attempts.
    pub usage: Usage,
}

/// The ways in which an activity ends well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The model answered, or a tool or a hook ended the run.
    Completed,
    /// The output limit cut the answer.
    Truncated,
    /// It waits for an approval.
    Paused,
}

/// Stores the prompt of a new conversation in the agent's store, for a worker to answer.
///
/// The agent's `input` hooks see it first, so what they remove is never stored, and then the worker's
/// do not see it again. So give it the worker's hooks. Its model is not asked.
///
/// The same prompt again changes nothing, so a starter can be run twice. Another is refused.
pub async fn submit(
    agent: &Agent,
    conversation: &str,
    prompt: impl Into<Prompt>,
) -> Result<(), Error> {
    let Prompt(messages) = prompt.into();
    messages.first().ok_or_else(|| Error::invalid("the prompt has no messages"))?;
    let store = agent.store().ok_or_else(|| Error::config("an agent on Temporal needs a store"))?;
    // A session of its own, which a worker in this process does not share.
    let session = agent.sibling(ScriptedProvider::new([""; 0])).store(store.clone()).build()?;
    let session = session.open(conversation).await?;
    let prompt = json!(vet(&session, agent, messages).await?);
    let entries = session.entries().await?;
    let mut kinds = [SUBMITTED, VETTED].into_iter();
    match entries.first().map(|first| kinds.find_map(|it| noted(first.message(), it))) {
        Some(Some(earlier)) if said(earlier).eq(said(&prompt)) => Ok(()),
        Some(_) => Err(Error::invalid(format!(
            "conversation `{conversation:.200}` exists, with another prompt"
        ))),
        None if agent.hooks().is_empty() => note(&session, SUBMITTED, prompt).await,
        None => note(&session, VETTED, prompt).await,
    }
}

/// The messages as the agent's `input` hooks leave them.
async fn vet(
    session: &Session,
    agent: &Agent,
    messages: Vec<Message>,
) -> Result<Vec<Message>, Error> {
    let (cx, mut kept) = (Context::default(), Vec::new());
    cx.insert(session.clone());
    let failed = |cause| Error::new(ErrorKind::Hook, "the input hook failed").with_cause(cause);
    'messages: for mut message in messages {
        for hook in agent.hooks() {
            if let Message::User(user) = &mut message
                && hook.input(Arc::make_mut(user), &cx).await.map_err(failed)? == Input::Consume
            {
                continue 'messages;
            }
        }
        kept.push(message);
    }
    Ok(kept)
}

/// Goes on from wherever the conversation stands, and aborts the run if it is `cancelled`.
pub(super) async fn finish(session: &Session, cancelled: impl Future) -> Result<Ended, Error> {
    let mut cancelled = pin!(cancelled);
    tokio::select! {
        held = take_over(session) => held?,
        _ = &mut cancelled => return Err(Error::aborted()),
    }
    let how = go_on(session, cancelled).await;
    let closed = session.close().await;
    let how = how?;
    closed.map(|()| Ended { how, usage: session.usage() })
}

/// Waits out an earlier attempt, or a dead worker's lease, without using up attempts.
async fn take_over(session: &Session) -> Result<(), Error> {
    loop {
        session.idle().await;
        match session.hold().await {
            Err(error) if error.kind() == ErrorKind::Busy => sleep(BETWEEN_CLAIMS).await,
            held => return held,
        }
    }
}

async fn go_on(session: &Session, cancelled: impl Future) -> Result<Ending, Error> {
    let run = match session.messages().last() {
        Some(Message::Assistant(reply)) if reply.failed() => session.retry(),
        Some(Message::Assistant(_)) => session.resume(),
        _ => {
            let entries = session.entries().await?;
            let newest = entries.iter().rev().find_map(Entry::message);
            match (noted(newest, SUBMITTED), noted(newest, VETTED)) {
                (Some(prompt), _) if session.messages().is_empty() => {
                    session.prompt(messages(prompt)?)
                }
                (_, Some(prompt)) if said(prompt).next().is_none() => return Ok(Ending::Completed),
                (_, Some(prompt)) if session.messages().is_empty() => {
                    session.prompt(messages(prompt)?).with(Vetted(session.id().into()))
                }
                _ if noted(newest, STOPPED).is_some() || tools_ended_it(&entries) => {
                    return Ok(Ending::Completed);
                }
                _ if !session.messages().is_empty() => session.resume(),
                _ => return Err(Error::not_found("nothing was submitted")),
            }
        }
    };
    let mut run = run.into_future();
    let ended = tokio::select! {
        ended = &mut run => ended,
        _ = cancelled => {
            session.abort();
            run.await
        }
    };
    match ended.map(|outcome| outcome.reason) {
        Ok(EndReason::Paused) => Ok(Ending::Paused),
        Ok(EndReason::Stopped | EndReason::Consumed) => {
            note(session, STOPPED, Value::Null).await.map(|()| Ending::Completed)
        }
        Err(failed) if failed.kind() == ErrorKind::Truncated => Ok(Ending::Truncated),
        Err(failed) if failed.kind() != ErrorKind::NothingToResume => Err(failed.error),
        _ => Ok(match session.messages().last().and_then(Message::as_assistant) {
            Some(reply) if reply.stop_reason == StopReason::Length => Ending::Truncated,
            _ => Ending::Completed,
        }),
    }
}

/// Whether every call of the last reply asked to end the run. That is stored with their results, so
/// it holds even if the worker died before its own note.
fn tools_ended_it(entries: &[Entry]) -> bool {
    let (mut results, mut ending) = (0, 0);
    for entry in entries.iter().rev() {
        match entry.message() {
            Some(Message::ToolResult(_)) => results += 1,
            Some(Message::Assistant(reply)) => {
                return results > 0 && [results, ending] == [reply.tool_calls().count(); 2];
            }
            Some(_) => break,
            None => {
                let step: Value = serde_json::from_str(entry.json()).unwrap_or_default();
                ending += usize::from(
                    step["customType"] == "pi-agent" && step["data"]["terminate"] == true,
                );
            }
        }
    }
    false
}

/// Stores a message that is no part of the transcript.
async fn note(session: &Session, kind: &str, details: Value) -> Result<(), Error> {
    let note = Message::from(CustomMessage::new(kind, details));
    session.append([note.clone()])?;
    session.hide(&note)?;
    session.flush().await
}

fn noted<'m>(message: Option<&'m Message>, kind: &str) -> Option<&'m Value> {
    match message? {
        Message::Custom(note) if note.kind == kind => Some(&note.details),
        _ => None,
    }
}

/// All of a prompt but when it was written.
fn said(prompt: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let messages = prompt.as_array().into_iter().flatten().filter_map(Value::as_object);
    messages.flatten().filter(|(field, _)| *field != "timestamp")
}

fn messages(prompt: &Value) -> Result<Vec<Message>, Error> {
    Vec::deserialize(prompt)
        .map_err(|cause| Error::config("its prompt is damaged").with_cause(cause))
}
