//! A task as the store has it: submitted, under way, or ended.

use std::pin::pin;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::agent::vet;
use crate::message::CustomMessage;
use crate::store::Entry;
use crate::testing::ScriptedProvider;
use crate::{
    Agent, Context, EndReason, Error, ErrorKind, Message, Prompt, Session, Status, Usage, Value,
    json,
};

const BETWEEN_CLAIMS: Duration = Duration::from_secs(1);
/// A note with the prompt. The worker prompts with it, so that its hooks see it as they would any.
const SUBMITTED: &str = "pi-agent-submitted";
/// The same, for a prompt that `input` hooks have passed already.
const VETTED: &str = "pi-agent-vetted";
/// A note that a hook consumed the prompt. Version 0.1 also wrote it for a run that was stopped.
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
    let prompt = json!(vetted(&session, agent, messages).await?);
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
async fn vetted(
    session: &Session,
    agent: &Agent,
    messages: Vec<Message>,
) -> Result<Vec<Message>, Error> {
    let (cx, mut kept) = (Context::default(), Vec::new());
    cx.insert(session.clone());
    for message in messages {
        kept.extend(vet(message, agent.hooks(), &cx, Duration::default).await?);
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
    let run = if matches!(session.messages().last(), Some(Message::Assistant(_))) {
        session.finish()
    } else {
        let entries = session.entries().await?;
        let newest = entries.iter().rev().find_map(Entry::message);
        let is_new = session.messages().is_empty();
        match (noted(newest, SUBMITTED), noted(newest, VETTED)) {
            (Some(prompt), _) if is_new => session.prompt(messages(prompt)?),
            (_, Some(prompt)) if said(prompt).next().is_none() => return Ok(Ending::Completed),
            (_, Some(prompt)) if is_new => session.prompt_vetted(messages(prompt)?),
            _ if noted(newest, STOPPED).is_some() => return Ok(Ending::Completed),
            _ if is_new => return Err(Error::not_found("nothing was submitted")),
            _ => session.finish(),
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
        Ok(EndReason::Consumed) => {
            note(session, STOPPED, Value::Null).await.map(|()| Ending::Completed)
        }
        Err(failed) if failed.kind() == ErrorKind::Truncated => Ok(Ending::Truncated),
        Err(failed) if failed.kind() != ErrorKind::NothingToResume => Err(failed.error),
        _ if session.status() == Status::Idle(Some(EndReason::Truncated)) => Ok(Ending::Truncated),
        _ => Ok(Ending::Completed),
    }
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
