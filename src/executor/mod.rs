//! Runs futures as tokio tasks, overlapping all that do not conflict.
//!
//! This is what runs an agent's tool calls, but it knows nothing of agents. For the same work on many
//! items, see [`fan_out`].
//!
//! 1. Jobs that conflict, by their keys or their [`ExecutionMode`](crate::ExecutionMode), run in
//!    the order that they were given. So jobs that declare honestly give the same results as
//!    running one by one.
//! 2. A job starts as soon as its conflicts and the limit allow, whether or not anyone is reading.
//! 3. Every job has exactly one result. A panic or a timeout is that job's alone.
//! 4. Dropping the executor stops its jobs.
//!
//! ```
//! use pi_agent::executor::{Executor, Job};
//!
//! # #[tokio::main] async fn main() {
//! let mut jobs = Executor::new().limit(4);
//! jobs.push(Job::new(async { "format" }).writes("src/main.rs"));
//! jobs.push(Job::new(async { "lint" }).reads("src")); // waits for the format
//! jobs.push(Job::new(async { "spell" }).reads("docs")); // does not
//! assert_eq!(jobs.in_order().await, [Ok("format"), Ok("lint"), Ok("spell")]);
//! # }
//! ```

mod admission;
mod fan_out;
mod job;
mod schedule;

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tokio::time::{Instant, Sleep};
use tokio_util::sync::CancellationToken;

use crate::error::panic_text;
use crate::sync::lock;
pub(crate) use admission::Ticket;
use admission::{Admission, Place, Places};
pub use fan_out::{FanOut, ItemError, Tally, fan_out};
pub(crate) use job::supervise;
pub use job::{Job, JobError};
use schedule::Schedule;
pub(crate) use schedule::unblocked;

pub(crate) const DEFAULT_LIMIT: usize = 128;
pub(crate) const DEFAULT_GRACE: Duration = Duration::from_secs(2);
/// How often the reader looks for jobs that block their thread, and so cannot stop themselves.
const PATROL: Duration = Duration::from_secs(1);

/// A job's number, counted from 0 in the order given, and its result.
pub type Finished<T> = (usize, Result<T, JobError>);

/// A batch of jobs, and a [`Stream`] of their results as they finish.
///
/// The stream ends whenever no job is outstanding; more can be pushed at any time. The executor
/// keeps a few words for every job and key that it has seen, so use one per batch.
pub struct Executor<T> {
    admission: Arc<Admission>,
    grace: Duration,
    tasks: JoinSet<Finished<T>>,
    /// By job number; `None` once the job has been reported.
    handles: Vec<Option<AbortHandle>>,
    outstanding: usize,
    abandoned: VecDeque<(usize, JobError)>,
    patrol: Option<Pin<Box<Sleep>>>,
    cancelled_since: Option<Instant>,
}

impl<T: Send + 'static> Executor<T> {
    /// An executor with a limit of 128 and a grace period of 2 seconds.
    pub fn new() -> Self {
        Self::cancelled_by(&CancellationToken::new())
    }

    /// Like [`new`](Self::new), and cancelled when `parent` is.
    pub fn cancelled_by(parent: &CancellationToken) -> Self {
        let cancel = parent.child_token();
        Self::with_signals(cancel.clone(), cancel)
    }

    /// `skip` stops jobs from starting. It must fire when `cancel`'s parent does.
    pub(crate) fn with_signals(cancel: CancellationToken, skip: CancellationToken) -> Self {
        let places =
            Mutex::new(Places { schedule: Schedule::new(DEFAULT_LIMIT), jobs: Vec::new() });
        Self {
            admission: Arc::new(Admission { places, cancel, skip }),
            grace: DEFAULT_GRACE,
            tasks: JoinSet::new(),
            handles: Vec::new(),
            outstanding: 0,
            abandoned: VecDeque::new(),
            patrol: None,
            cancelled_since: None,
        }
    }

    /// Sets how many jobs may run at once. Zero counts as one.
    #[must_use]
    pub fn limit(self, limit: usize) -> Self {
        lock(&self.admission.places).schedule.limit = limit.max(1);
        self
    }

    /// Sets how long jobs pushed from now on may go on after a cancel.
    #[must_use]
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Adds jobs, which start as soon as they may. So set the limit first.
    #[must_use]
    pub fn with(mut self, jobs: impl IntoIterator<Item = Job<T>>) -> Self {
        self.extend(jobs);
        self
    }

    /// Adds a job and returns its number. Like `tokio::spawn`, this needs a runtime.
    ///
    /// A sequential job cannot hold back those that have started already; [`Extend::extend`] looks
    /// at all its jobs before it starts any.
    pub fn push(&mut self, job: Job<T>) -> usize {
        self.extend([job]);
        self.handles.len() - 1
    }

    /// Skips the jobs that have not started, signals the others, and drops those that are still
    /// running after the grace period.
    pub fn cancel(&self) {
        self.admission.cancel.cancel();
    }

    /// The next job to finish, or `None` if none is outstanding. Cancel safe.
    pub async fn next(&mut self) -> Option<Finished<T>> {
        StreamExt::next(self).await
    }

    /// Waits for all outstanding jobs, and returns their results in the order that they were given.
    pub async fn in_order(self) -> Vec<Result<T, JobError>> {
        let mut finished: Vec<_> = self.collect().await;
        finished.sort_unstable_by_key(|(job, _)| *job);
        finished.into_iter().map(|(_, result)| result).collect()
    }

    /// Stops every job now. Returns the results of those that had finished, and a future that ends
    /// when the other tasks have.
    pub(crate) fn halt(&mut self) -> (Vec<Finished<T>>, impl Future<Output = ()> + use<T>) {
        let mut tasks = std::mem::take(&mut self.tasks);
        let joined = std::iter::from_fn(|| tasks.try_join_next());
        let finished = joined.filter_map(|joined| self.report(joined)).collect();
        tasks.abort_all();
        self.cancel();
        (finished, async move { tasks.shutdown().await })
    }

    /// Names the job that a task ran, unless that job has been reported already.
    fn report(&mut self, joined: Result<Finished<T>, JoinError>) -> Option<Finished<T>> {
        let (job, result) = match joined {
            Ok(finished) => finished,
            Err(error) => {
                let ran_it = |handle: &Option<AbortHandle>| {
                    handle.as_ref().is_some_and(|handle| handle.id() == error.id())
                };
                let job = self.handles.iter().position(ran_it)?;
                let panic = error.try_into_panic().map(panic_text);
                (job, Err(panic.map_or(JobError::Cancelled, JobError::Panicked)))
            }
        };
        self.handles[job].take()?.abort();
        self.outstanding -= 1;
        Some((job, result))
    }

    /// Gives up on jobs that are well past the moment at which their own task should have stopped them.
    fn abandon_stuck_jobs(&mut self) {
        if self.admission.cancel.is_cancelled() {
            self.cancelled_since.get_or_insert_with(Instant::now);
        }
        let past = |since: Instant, allowed| since.elapsed().saturating_sub(PATROL) > allowed;
        let past_grace = self.cancelled_since.is_some_and(|since| past(since, self.grace));
        let mut places = lock(&self.admission.places);
        for job in 0..places.jobs.len() {
            let error = match places.jobs[job] {
                Place::Running { since, timeout } if past(since, timeout) => {
                    JobError::TimedOut(timeout)
                }
                Place::Running { .. } if past_grace => JobError::Cancelled,
                _ => continue,
            };
            places.leave(job);
            self.abandoned.push_back((job, error));
        }
    }
}

impl<T: Send + 'static> Extend<Job<T>> for Executor<T> {
    fn extend<I: IntoIterator<Item = Job<T>>>(&mut self, jobs: I) {
        let jobs: Vec<_> = jobs.into_iter().collect();
        {
            let mut places = lock(&self.admission.places);
            for job in &jobs {
                places.schedule.add(job.mode, &job.access);
                places.jobs.push(Place::Waiting(None));
            }
            places.admit();
        }
        for Job { task, timeout, .. } in jobs {
            let (admission, job) = (self.admission.clone(), self.handles.len());
            let task = task(Ticket { admission, job, timeout, grace: self.grace });
            self.handles.push(Some(self.tasks.spawn(task.map(move |result| (job, result)))));
            self.outstanding += 1;
        }
    }
}

impl<T: Send + 'static> Stream for Executor<T> {
    type Item = Finished<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while self.outstanding > 0 {
            let joined = if let Poll::Ready(Some(joined)) = self.tasks.poll_join_next(cx) {
                joined
            } else if let Some((job, error)) = self.abandoned.pop_front() {
                Ok((job, Err(error)))
            } else {
                let patrol =
                    self.patrol.get_or_insert_with(|| Box::pin(tokio::time::sleep(PATROL)));
                ready!(patrol.poll_unpin(cx));
                self.patrol = None;
                self.abandon_stuck_jobs();
                continue;
            };
            if let Some(finished) = self.report(joined) {
                return Poll::Ready(Some(finished));
            }
        }
        Poll::Ready(None)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.outstanding, Some(self.outstanding))
    }
}

impl<T: Send + 'static> Default for Executor<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for Executor<T> {
    fn drop(&mut self) {
        // The tasks are aborted anyway; this reaches what they handed to threads and other tasks.
        self.admission.cancel.cancel();
    }
}

impl<T> fmt::Debug for Executor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor").field("outstanding", &self.outstanding).finish_non_exhaustive()
    }
}
