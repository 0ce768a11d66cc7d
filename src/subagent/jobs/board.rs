//! The books of a session's jobs: which there are, how each ended, and who owes whom a response.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use super::{JobInfo, JobMessage};
use crate::subagent::child::Letter;
use crate::subagent::{Limits, Report, State};
use crate::sync::lock;
use crate::{CancellationToken, Error, ErrorKind};

/// For waits. The model gets every message as a notice, however many there are.
const MESSAGES_KEPT: usize = 64;

#[derive(Default)]
pub(super) struct Board {
    pub table: Mutex<Table>,
    pub changed: Notify,
}

#[derive(Default)]
pub(super) struct Table {
    /// A job moves to the back when it ends.
    pub jobs: Vec<Job>,
    /// Numbered from 1.
    messages: VecDeque<(u64, JobMessage)>,
    /// The number of the last message that a wait has had.
    pub messages_returned: u64,
}

/// A job's report and how long it ran. Shared, so that a wait outlives the job's place in the table.
pub(super) type End = Arc<OnceLock<(Report, Duration)>>;

pub(super) struct Job {
    id: String,
    started: Instant,
    stop: CancellationToken,
    letters: mpsc::Sender<Letter>,
    max_requests: usize,
    /// The unanswered requests, and who made each.
    pub requests: Vec<(String, Side)>,
    pub end: End,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Parent,
    Child,
}

impl Board {
    pub fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let result = change(&mut lock(&self.table));
        self.changed.notify_waiters();
        result
    }
}

impl Table {
    /// Enters a job, if there is room for it and `start` succeeds.
    pub fn add<T>(
        &mut self,
        limits: Limits,
        stop: CancellationToken,
        letters: mpsc::Sender<Letter>,
        start: impl FnOnce() -> Result<T, Error>,
    ) -> Result<(String, T), Error> {
        if self.jobs.iter().filter(|job| !job.has_ended()).count() >= limits.active_jobs {
            let full = format!("the limit of {} active jobs is reached", limits.active_jobs);
            return Err(Error::new(ErrorKind::QueueFull, full));
        }
        let (started, id) = (start()?, random_id("job"));
        self.jobs.push(Job {
            id: id.clone(),
            started: Instant::now(),
            stop,
            letters,
            max_requests: limits.open_requests,
            requests: Vec::new(),
            end: End::default(),
        });
        Ok((id, started))
    }

    pub fn job(&mut self, id: &str) -> Result<&mut Job, Error> {
        let job = self.jobs.iter_mut().find(|job| job.id == id);
        job.ok_or_else(|| Error::not_found(format!("no job `{id:.100}` is running or remembered")))
    }

    /// The job that is waiting for a response to this request.
    pub fn asker(&mut self, request: &str) -> Result<&mut Job, Error> {
        self.jobs.iter_mut().find(|job| job.is_open(request)).ok_or_else(|| not_open(request))
    }

    /// Returns the report that stands.
    pub fn finish(&mut self, id: &str, mut report: Report, kept: usize) -> Option<Report> {
        let mut job = self.jobs.remove(self.jobs.iter().position(|job| job.id == id)?);
        if job.stop.is_cancelled() && report.state != State::TimedOut {
            report.state = State::Cancelled;
        }
        job.requests.clear();
        job.end.get_or_init(|| (report.clone(), job.started.elapsed()));
        self.jobs.push(job);
        if self.jobs.iter().filter(|job| job.has_ended()).count() > kept {
            self.jobs.remove(self.jobs.iter().position(Job::has_ended)?);
        }
        Some(report)
    }

    /// What a job has asked and had no response to.
    pub fn unanswered(&mut self, id: &str) -> Vec<JobMessage> {
        let open = self.job(id).map(|job| job.requests.clone()).unwrap_or_default();
        let sent = |(request, _): &(String, Side)| {
            self.messages.iter().find(|(_, it)| it.request == *request).map(|(_, it)| it.clone())
        };
        open.iter().filter_map(sent).collect()
    }

    pub fn post(&mut self, message: JobMessage) {
        let number = self.messages.back().map_or(1, |(number, _)| number + 1);
        self.messages.push_back((number, message));
        if self.messages.len() > MESSAGES_KEPT {
            self.messages.pop_front();
        }
    }

    /// The later messages that still call for attention, if there are any.
    pub fn messages_after(&mut self, seen: u64) -> Option<Vec<JobMessage>> {
        let matters = |message: &JobMessage| {
            let mut running = self.jobs.iter().filter(|job| !job.has_ended());
            running.any(|job| {
                job.id == message.job && (!message.is_request || job.is_open(&message.request))
            })
        };
        let later = self.messages.iter().filter(|(number, it)| *number > seen && matters(it));
        let (numbers, messages): (Vec<u64>, Vec<_>) = later.cloned().unzip();
        self.messages_returned = self.messages_returned.max(*numbers.last()?);
        Some(messages)
    }
}

impl Job {
    pub fn open(&mut self, asker: Side) -> Result<String, Error> {
        self.listens()?;
        if self.requests.len() >= self.max_requests {
            let full =
                format!("the job is at its limit of {} unanswered requests", self.max_requests);
            return Err(Error::new(ErrorKind::QueueFull, full));
        }
        let id = random_id("req");
        self.requests.push((id.clone(), asker));
        Ok(id)
    }

    pub fn close(&mut self, request: &str, asker: Side) -> Result<(), Error> {
        self.listens()?;
        let at = self.requests.iter().position(|it| it.0 == request && it.1 == asker);
        self.requests.remove(at.ok_or_else(|| not_open(request))?);
        Ok(())
    }

    pub fn send(&self, letter: Letter) {
        // It fails only for a child that has gone, or that sends without ever reading.
        let _ = self.letters.try_send(letter);
    }

    pub fn cancel(&mut self) -> End {
        self.stop.cancel();
        self.requests.clear();
        self.end.clone()
    }

    pub fn info(&self) -> JobInfo {
        let ended = self.end.get().map(|(report, ran_for)| (report.state, *ran_for));
        let (state, elapsed) = ended.unwrap_or((State::Running, self.started.elapsed()));
        JobInfo { id: self.id.clone(), state, elapsed, open_requests: self.requests.len() }
    }

    pub fn has_ended(&self) -> bool {
        self.end.get().is_some()
    }

    fn is_open(&self, request: &str) -> bool {
        self.requests.iter().any(|(id, _)| id == request)
    }

    fn listens(&self) -> Result<(), Error> {
        match self.has_ended() || self.stop.is_cancelled() {
            true => Err(Error::not_found(format!("job `{}` is no longer running", self.id))),
            false => Ok(()),
        }
    }
}

fn not_open(request: &str) -> Error {
    Error::not_found(format!(
        "no request `{request:.100}` awaits your response; if it was answered already, the first response stands"
    ))
}

/// Not a count, because a stored conversation names the jobs of an earlier process too.
fn random_id(kind: &str) -> String {
    format!("{kind}_{:08x}", fastrand::u32(..))
}
