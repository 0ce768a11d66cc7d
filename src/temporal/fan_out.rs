//! Many conversations as one workflow, whose history does not grow with their number.
#![allow(missing_docs, reason = "the macro makes public items without comments")]

use std::time::Duration;

use futures::FutureExt;
use futures::future::select_all;
use serde::{Deserialize, Serialize};
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{
    ActivityExecutionError, ActivityOptions, ContinueAsNewOptions, WorkflowContext, WorkflowResult,
    WorkflowTermination,
};

use super::{Agents, Ended, Ending};
use crate::Usage;

/// A history has this many tasks, or four for each slot. Then the workflow continues as new.
const PAGE: u64 = 250;
/// Temporal allows a workflow 2,000 pending activities.
const MAX_CONCURRENCY: u64 = 1000;
const FAILURES_KEPT: usize = 100;

/// The conversations `<name>-0` to `<name>-<count - 1>`, as the input of [`FanOut`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    name: String,
    /// How many there are.
    pub count: u64,
    /// How many run at once, over all workers: 64 by default, and at most 1,000.
    pub concurrency: u64,
    /// How often one is tried: 10 times by default, with waits that double from a second.
    pub max_attempts: u16,
    /// How long a dead worker goes unnoticed. 20 seconds by default.
    pub heartbeat_timeout: Duration,
    /// How long one attempt may take. A day by default.
    pub attempt_timeout: Duration,
    next: u64,
    totals: Totals,
}

/// What became of a batch. Each conversation is counted once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// Those that have their answer.
    pub completed: u64,
    /// Those whose answer the output limit cut.
    pub truncated: u64,
    /// Those that wait for an approval.
    pub paused: u64,
    /// Those that failed for good.
    pub failed: u64,
    /// The index and error of the first hundred of those.
    pub failures: Vec<(u64, String)>,
    /// Of those that did not fail.
    pub usage: Usage,
}

impl Batch {
    /// A batch with the default settings.
    pub fn new(name: impl Into<String>, count: u64) -> Self {
        Self {
            name: name.into(),
            count,
            concurrency: 64,
            max_attempts: 10,
            heartbeat_timeout: Duration::from_secs(20),
            attempt_timeout: Duration::from_secs(86_400),
            next: 0,
            totals: Totals::default(),
        }
    }

    /// The id under which to [`submit`](super::submit) a prompt, and later to find its answer.
    pub fn conversation(&self, index: u64) -> String {
        format!("{}-{index}", self.name)
    }

    fn options(&self) -> ActivityOptions {
        ActivityOptions::with_start_to_close_timeout(self.attempt_timeout)
            .heartbeat_timeout(self.heartbeat_timeout)
            .retry_policy(
                RetryPolicy::builder().maximum_attempts(self.max_attempts.max(1).into()).build(),
            )
            .build()
    }
}

impl Totals {
    fn count(&mut self, index: u64, result: Result<Ended, ActivityExecutionError>) {
        match result {
            Ok(Ended { how, usage }) => {
                match how {
                    Ending::Completed => self.completed += 1,
                    Ending::Truncated => self.truncated += 1,
                    Ending::Paused => self.paused += 1,
                }
                self.usage = self.usage + usage;
            }
            Err(error) => {
                self.failed += 1;
                let why = error
                    .cause()
                    .map_or(error.to_string(), |cause| cause.failure().message.clone());
                self.failures.push((index, format!("{why:.300}")));
                self.failures.truncate(FAILURES_KEPT);
            }
        }
    }
}

/// The workflow, for a worker's `register_workflow` and a client's `start_workflow(FanOut::run, ..)`.
#[workflow]
#[derive(Debug, Default)]
pub struct FanOut;

#[workflow_methods]
impl FanOut {
    /// Runs each conversation as an activity, in a sliding window.
    #[run(name = "pi_agent_fan_out")]
    pub async fn run(cx: &mut WorkflowContext<Self>, mut batch: Batch) -> WorkflowResult<Totals> {
        let slots = batch.concurrency.clamp(1, MAX_CONCURRENCY);
        let end = batch.count.min(batch.next.saturating_add(PAGE.max(slots * 4)));
        // `select_all` polls in a fixed order, which a replay needs and `fan_out` does not promise.
        let mut running = Vec::new();
        while batch.next < end || !running.is_empty() {
            while batch.next < end && (running.len() as u64) < slots {
                let index = batch.next;
                let activity =
                    cx.execute_activity(Agents::run, batch.conversation(index), batch.options());
                running.push(Box::pin(activity.map(move |result| (index, result))));
                batch.next += 1;
            }
            let (index, result);
            ((index, result), _, running) = select_all(running).await;
            match result {
                Err(error) if cx.cancellation_token().is_cancelled() => return Err(error.into()),
                result => batch.totals.count(index, result),
            }
        }
        if batch.next < batch.count {
            // The next run would not know of it.
            if cx.cancellation_token().is_cancelled() {
                return Err(WorkflowTermination::cancelled());
            }
            cx.continue_as_new(batch.clone(), ContinueAsNewOptions::default())?;
        }
        Ok(batch.totals)
    }
}
