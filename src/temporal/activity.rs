//! One conversation's run as an activity.
#![allow(missing_docs, reason = "the macro makes public items without comments")]

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError, activities};

use crate::{Agent, EndReason, Error, ErrorKind, Message, Session, Usage};

const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(5);

/// How a conversation stands after its activity. The answer is in the store.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ended {
    /// Whether it waits for an approval.
    pub paused: bool,
    /// Of the whole conversation, over all attempts.
    pub usage: Usage,
}

/// The activity, for a worker's `register_activities`.
#[derive(Debug)]
pub struct Agents(Agent);

#[activities]
impl Agents {
    /// Runs conversations on this agent, whose store all the workers must share.
    pub fn new(agent: Agent) -> Result<Self, Error> {
        agent.store().ok_or_else(|| Error::config("an agent on Temporal needs a store"))?;
        Ok(Self(agent))
    }

    /// See [`run`](run()).
    #[activity(name = "pi_agent_run")]
    pub async fn run(
        self: Arc<Self>,
        cx: ActivityContext,
        conversation: String,
    ) -> Result<Ended, ActivityError> {
        run(&self.0, &cx, &conversation).await
    }
}

/// Takes a stored conversation to its answer, inside any activity. One that has its answer costs nothing.
///
/// It heartbeats, and a cancel aborts the run. An error that another attempt cannot mend is not retried.
pub async fn run(
    agent: &Agent,
    cx: &ActivityContext,
    conversation: &str,
) -> Result<Ended, ActivityError> {
    let heartbeat = async {
        let pause = cx.info().heartbeat_timeout.filter(|it| !it.is_zero());
        while cx.record_heartbeat(()).await.is_ok() {
            tokio::time::sleep(pause.map_or(SLOWEST_HEARTBEAT, |it| SLOWEST_HEARTBEAT.min(it / 4)))
                .await;
        }
        std::future::pending().await
    };
    let work = async {
        let session = agent.open(conversation).await?;
        let mut going = pin!(go_on(&session));
        tokio::select! {
            biased;
            ended = &mut going => ended,
            () = cx.cancelled() => {
                session.abort();
                going.await
            }
        }
    };
    let ended = tokio::select! {
        ended = work => ended,
        never = heartbeat => never,
    };
    ended.map_err(|error| {
        if cx.is_cancelled() { ActivityError::cancelled() } else { failure(error).into() }
    })
}

async fn go_on(session: &Session) -> Result<Ended, Error> {
    let has_failed =
        || session.messages().last().and_then(Message::as_assistant).map(|reply| reply.failed());
    let ended = if has_failed() == Some(true) { session.retry() } else { session.resume() }.await;
    let paused = match ended.map_err(Error::from) {
        Ok(outcome) => outcome.reason == EndReason::Paused,
        Err(error) if error.kind() != ErrorKind::NothingToResume => return Err(error),
        Err(_) if session.messages().is_empty() => {
            return Err(Error::config("nothing was submitted"));
        }
        // Another attempt has been at work since it was opened.
        Err(error) if has_failed() != Some(false) => return Err(error.with_transient(true)),
        Err(_) => false,
    };
    Ok(Ended { paused, usage: session.usage() })
}

fn failure(error: Error) -> ApplicationFailure {
    use ErrorKind::{Aborted, Busy, Hook, Store};
    let may_pass = error.is_transient() || matches!(error.kind(), Aborted | Busy | Hook | Store);
    let (kind, wait) = (format!("{:?}", error.kind()), error.retry_after());
    ApplicationFailure::builder(error)
        .type_name(kind)
        .non_retryable(!may_pass)
        .maybe_next_retry_delay(wait)
        .build()
}
