//! Lets tasks take turns by the schedule, without the executor's reader in between.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::job::{JobError, supervise};
use super::schedule::Schedule;
use crate::sync::lock;

/// What an executor and its tasks share.
pub(super) struct Admission {
    pub places: Mutex<Places>,
    /// Stops running jobs.
    pub cancel: CancellationToken,
    /// Stops jobs from starting. Fires whenever `cancel` does.
    pub skip: CancellationToken,
}

pub(super) struct Places {
    pub schedule: Schedule,
    pub jobs: Vec<Place>,
}

pub(super) enum Place {
    Waiting(Option<Waker>),
    Admitted,
    Running { since: Instant, timeout: Duration },
    Left,
}

impl Places {
    /// Admits every job that may start.
    pub fn admit(&mut self) {
        while let Some(job) = self.schedule.start() {
            match std::mem::replace(&mut self.jobs[job], Place::Admitted) {
                Place::Waiting(waker) => waker.into_iter().for_each(Waker::wake),
                _ => {
                    self.jobs[job] = Place::Left;
                    self.schedule.finish(job);
                }
            }
        }
    }

    /// Frees a job's place, at most once.
    pub fn leave(&mut self, job: usize) {
        let held = std::mem::replace(&mut self.jobs[job], Place::Left);
        if matches!(held, Place::Admitted | Place::Running { .. }) {
            self.schedule.finish(job);
            self.admit();
        }
    }
}

/// A job's right to one turn. Dropping it frees the place, however the job ended.
pub(crate) struct Ticket {
    pub(super) admission: Arc<Admission>,
    pub(super) job: usize,
    pub(super) timeout: Duration,
    pub(super) grace: Duration,
}

impl Ticket {
    /// Waits for the job's turn, and runs `work` in it.
    pub async fn run<F: Future>(
        &self,
        work: impl FnOnce(CancellationToken) -> F,
    ) -> Result<F::Output, JobError> {
        let Admission { cancel, skip, .. } = &*self.admission;
        skip.run_until_cancelled(poll_fn(|cx| self.poll_turn(cx))).await;
        if skip.is_cancelled() {
            return Err(JobError::Skipped);
        }
        let own = cancel.child_token();
        let work = supervise(async { work(own.clone()).await }, cancel, || self.grace);
        let output = tokio::time::timeout(self.timeout, work).await;
        // What the holder does from here on is not timed.
        if let place @ Place::Running { .. } = &mut lock(&self.admission.places).jobs[self.job] {
            *place = Place::Admitted;
        }
        output.unwrap_or_else(|_| {
            own.cancel();
            Err(JobError::TimedOut(self.timeout))
        })
    }

    fn poll_turn(&self, cx: &mut Context<'_>) -> Poll<()> {
        match &mut lock(&self.admission.places).jobs[self.job] {
            Place::Waiting(waker) => {
                *waker = Some(cx.waker().clone());
                Poll::Pending
            }
            place => {
                *place = Place::Running { since: Instant::now(), timeout: self.timeout };
                Poll::Ready(())
            }
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.admission.places).leave(self.job);
    }
}
