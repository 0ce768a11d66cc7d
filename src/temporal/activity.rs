//! One conversation's run as an activity.
#![allow(missing_docs, reason = "the macro makes public items without comments")]

use std::sync::Arc;
use std::time::Duration;

use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError, activities};

use super::conversation::{Ended, finish};
use crate::{Agent, Error, ErrorKind};

const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(5);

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
    let work = async { finish(&agent.open(conversation).await?, cx.cancelled()).await };
    let ended = tokio::select! {
        ended = work => ended,
        never = heartbeat => never,
    };
    ended.map_err(|error| {
        if cx.is_cancelled() { ActivityError::cancelled() } else { failure(error).into() }
    })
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
