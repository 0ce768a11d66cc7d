//! One unit of work, and the ways in which it can fail to finish.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::admission::Ticket;
use crate::error::panic_text;
use crate::tool::{Access, ExecutionMode};

type Task<T> = Box<dyn FnOnce(Ticket) -> BoxFuture<'static, Result<T, JobError>> + Send>;

/// A future, with what the [`Executor`](super::Executor) must know to schedule it.
pub struct Job<T> {
    pub(super) task: Task<T>,
    pub(super) mode: ExecutionMode,
    pub(super) access: Access,
    pub(super) timeout: Duration,
}

impl<T: Send + 'static> Job<T> {
    /// A parallel job without keys or a timeout. `work` is first polled when the job may start.
    pub fn new(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self::cancellable(|_| work)
    }

    /// A job that is told of a cancel, so that it can wind up within the grace period. On a timeout
    /// it is dropped at once, and the token reaches only what it handed off.
    pub fn cancellable<F>(work: impl FnOnce(CancellationToken) -> F + Send + 'static) -> Self
    where
        F: Future<Output = T> + Send + 'static,
    {
        Self::with_ticket(async |ticket| ticket.run(work).await)
    }

    /// A job that does more in its task after [`Ticket::run`], and keeps its place until it drops the ticket.
    pub(crate) fn with_ticket<F>(task: impl FnOnce(Ticket) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<T, JobError>> + Send + 'static,
    {
        Self {
            task: Box::new(|ticket| task(ticket).boxed()),
            mode: ExecutionMode::Parallel,
            access: Access::new(),
            timeout: Duration::MAX,
        }
    }

    /// Sets how it shares the executor with other jobs.
    #[must_use]
    pub fn mode(self, mode: ExecutionMode) -> Self {
        Self { mode, ..self }
    }

    /// Adds a key that it reads. [`Access`] says how keys conflict.
    #[must_use]
    pub fn reads(self, key: impl Into<String>) -> Self {
        Self { access: self.access.reads(key), ..self }
    }

    /// Adds a key that it writes.
    #[must_use]
    pub fn writes(self, key: impl Into<String>) -> Self {
        Self { access: self.access.writes(key), ..self }
    }

    /// Drops the work if it runs for longer than this. Time spent waiting does not count.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }
}

impl<T> fmt::Debug for Job<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut job = f.debug_struct("Job");
        job.field("mode", &self.mode).field("access", &self.access).finish_non_exhaustive()
    }
}

/// Why a job has no output.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// It never started, because the executor was cancelled first.
    #[error("was skipped")]
    Skipped,
    /// It was still running at the end of the grace period.
    #[error("was cancelled before it finished")]
    Cancelled,
    /// It ran for longer than this.
    #[error("timed out after {0:?}")]
    TimedOut(Duration),
    /// It panicked with this message.
    #[error("panicked: {0}")]
    Panicked(String),
}

/// Runs foreign code, which may panic and may ignore `cancel` for longer than `grace`.
pub(crate) async fn supervise<T>(
    work: impl Future<Output = T>,
    cancel: &CancellationToken,
    grace: impl FnOnce() -> Duration,
) -> Result<T, JobError> {
    let overdue = async {
        cancel.cancelled().await;
        tokio::time::sleep(grace()).await;
    };
    tokio::select! {
        biased;
        output = AssertUnwindSafe(work).catch_unwind() => {
            output.map_err(|panic| JobError::Panicked(panic_text(panic)))
        }
        () = overdue => Err(JobError::Cancelled),
    }
}
