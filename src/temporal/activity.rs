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
        if cx.is_cancelled() {
            ActivityError::cancelled()
        } else {
            failure(error, conversation).into()
        }
    })
}

fn failure(error: Error, conversation: &str) -> ApplicationFailure {
    use ErrorKind::{
        Aborted, Busy, ContextOverflow, Hook, Panic, Protocol, Refused, Rejected, Store,
    };
    // Not a hook's failure: another attempt would go on past the hook.
    let may_pass = error.is_transient() || matches!(error.kind(), Aborted | Busy | Store);
    let (kind, wait) = (error.kind(), error.retry_after());
    let shown = if matches!(kind, ContextOverflow | Hook | Panic | Protocol | Refused | Rejected) {
        tracing::warn!(target: "pi_agent", %error, conversation, "a task failed");
        Error::new(
            kind,
            format!("{kind:?}; its text may quote the conversation, and is in the worker's log"),
        )
    } else {
        error
    };
    ApplicationFailure::builder(shown)
        .type_name(format!("{kind:?}"))
        .non_retryable(!may_pass)
        .maybe_next_retry_delay(wait)
        .build()
}
