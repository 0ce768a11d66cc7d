//! Background jobs: children that work while their parent goes on.

mod board;
mod tools;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::child::Letter;
use super::mailbox::Post;
use super::plan::Kind;
use super::report::{self, WARNING, untrusted};
use super::{Report, State, Subagents, Task, check_text};
use crate::message::CustomMessage;
use crate::sync::{lock, until};
use crate::{Context, Error, Notifier, Session, Value, json};
use board::{Board, Job, Side};
pub(super) use tools::tools;

const COMPLETION: &str = "subagent_completion";
/// Far more than a job that behaves can have unread.
const MAX_UNREAD_LETTERS: usize = 1024;
/// A request that is open at two looks in a row is sent once more.
const BETWEEN_LOOKS: Duration = Duration::from_secs(20);

/// A handle to a session and its background jobs, which are cancelled when the session is closed or
/// reset, or its last handle is dropped.
///
/// Each job's messages and its end also reach the session's model, as [notices](Notifier).
#[derive(Clone)]
pub struct Jobs {
    subagents: Subagents,
    session: Session,
    board: Arc<Board>,
}

/// Why a wait ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Waited {
    /// The job has ended.
    Ended(Report),
    /// Jobs of the session have sent these, which no wait has returned before.
    Messages(Vec<JobMessage>),
    /// The wait's own time ran out. The job goes on.
    TimedOut,
}

/// A job's request, or its response to one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobMessage {
    /// The job.
    pub job: String,
    /// The request that it makes or answers.
    pub request: String,
    /// Whether it makes one, which [`Jobs::respond`] answers.
    pub is_request: bool,
    /// What the job's model wrote.
    pub text: String,
}

/// What may be known of a job without seeing any of its content.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobInfo {
    /// Its id.
    pub id: String,
    /// Where it stands.
    pub state: State,
    /// How long it has run, or ran.
    pub elapsed: Duration,
    /// Its unanswered requests, in both directions.
    pub open_requests: usize,
}

impl Jobs {
    pub(super) fn new(subagents: Subagents, session: Session) -> Self {
        Self { subagents, board: session.local(), session }
    }

    /// Starts a job and returns its id. Like `tokio::spawn`, this needs a runtime.
    ///
    /// A task that names no tools gets those of `read`, `grep`, `find` and `ls` that the parent has.
    pub fn spawn(&self, task: impl Into<Task>) -> Result<String, Error> {
        self.spawn_with(task, &Context::default())
    }

    /// Like [`spawn`](Self::spawn), with values for an in-process child's tools and hooks.
    pub fn spawn_with(&self, task: impl Into<Task>, values: &Context) -> Result<String, Error> {
        let (limits, board) = (self.subagents.limits, self.board.clone());
        let notifier = self.session.notifier()?;
        let stop = notifier.cancellation().child_token();
        let (letters, unread) = mpsc::channel(MAX_UNREAD_LETTERS);
        let (id, delegation) = lock(&board.table).add(limits, stop.clone(), letters, || {
            self.subagents.plan(Kind::Job, task.into(), &self.session, values)
        })?;
        let job = id.clone();
        tokio::spawn(async move {
            let relay = |event| relay(&event, &job, &board, &notifier, limits.message_bytes);
            let report = tokio::select! {
            report = delegation.run(stop, unread, relay) => report,
            never = remind(&job, &board, &notifier) => never,
            };
            // Under the lock, so that no wait can return before the notice is queued.
            board.change(|table| {
                if let Some(report) = table.finish(&job, report, limits.kept_jobs) {
                    notifier.finish(completion(
                        &job,
                        &report,
                        format!("A job has ended. {}", shown(&job, &report, None)),
                    ));
                }
            });
        });
        Ok(id)
    }

    /// Waits until the job ends, any job of the session sends a message, or `timeout` has passed.
    pub async fn wait(&self, job: &str, timeout: Option<Duration>) -> Result<Waited, Error> {
        let (end, seen) = {
            let mut table = lock(&self.board.table);
            (table.job(job)?.end.clone(), table.messages_returned)
        };
        let waited = until(&self.board.changed, || {
            let mut table = lock(&self.board.table);
            let ended = end.get().map(|(report, _)| Waited::Ended(report.clone()));
            ended.or_else(|| table.messages_after(seen).map(Waited::Messages))
        });
        let waited = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), waited).await;
        Ok(waited.unwrap_or(Waited::TimedOut))
    }

    /// Sends a running job a request, and returns the request's id.
    pub fn request(&self, job: &str, text: &str) -> Result<String, Error> {
        check_text("message", text, self.subagents.limits.message_bytes)?;
        let mut table = lock(&self.board.table);
        let job = table.job(job)?;
        let id = job.open(Side::Parent)?;
        job.send(Letter::Request { id: id.clone(), text: text.into() });
        Ok(id)
    }

    /// Answers a job's request. The first response wins, and another is refused.
    pub fn respond(&self, request: &str, text: &str) -> Result<(), Error> {
        check_text("message", text, self.subagents.limits.message_bytes)?;
        let mut table = lock(&self.board.table);
        let job = table.asker(request)?;
        job.close(request, Side::Child)?;
        job.send(Letter::Response { id: request.into(), text: text.into() });
        Ok(())
    }

    /// The running jobs and the last finished ones.
    pub fn inspect(&self) -> Vec<JobInfo> {
        lock(&self.board.table).jobs.iter().map(Job::info).collect()
    }

    /// Stops a job, and returns its report when it has gone. One that has ended stays as it was.
    pub async fn cancel(&self, job: &str) -> Result<Report, Error> {
        let end = self.board.change(|table| table.job(job).map(Job::cancel))?;
        Ok(until(&self.board.changed, || end.get().map(|(report, _)| report.clone())).await)
    }
}

impl fmt::Debug for Jobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.inspect()).finish()
    }
}

/// If `event` carries a message of the job, passes it on and sends the job its receipt.
fn relay(event: &Value, id: &str, board: &Board, notifier: &Notifier, max_bytes: usize) {
    let Some((call, Post { message: text, request_id })) = Post::from_event(event) else { return };
    board.change(|table| {
        let Ok(job) = table.job(id) else { return };
        let (is_request, before) = (request_id.is_none(), job.requests.clone());
        let sent = check_text("message", &text, max_bytes).and_then(|()| {
            let request = match request_id {
                Some(request) => job.close(&request, Side::Parent).map(|()| request)?,
                None => job.open(Side::Child)?,
            };
            let message = JobMessage { job: id.into(), request, is_request, text };
            notifier.send(notice(&message)).inspect_err(|_| job.requests = before).map(|()| message)
        });
        let result = sent.as_ref().map(|it| it.request.clone()).map_err(Error::to_string);
        job.send(Letter::Receipt { call, result });
        sent.into_iter().for_each(|message| table.post(message));
    });
}

/// A model that answers in prose, or just waits again, would leave both sides waiting for ever.
async fn remind(id: &str, board: &Board, notifier: &Notifier) -> Report {
    let mut looks = HashMap::new();
    loop {
        tokio::time::sleep(BETWEEN_LOOKS).await;
        board.change(|table| {
            for message in table.unanswered(id) {
                let seen =
                    looks.entry(message.request.clone()).and_modify(|it| *it += 1).or_insert(1);
                let reminder = notice(&message).with_text("This request is still unanswered.");
                if *seen == 2 && notifier.send(reminder).is_ok() {
                    table.post(message);
                }
            }
        });
    }
}

fn notice(JobMessage { job, request, is_request, text }: &JobMessage) -> CustomMessage {
    let (kind, lead) = match is_request {
        true => (
            "request",
            "A job asks you something. Answer with `subagent_send` and this `requestId`.",
        ),
        false => ("response", "A job has answered your request."),
    };
    let text = untrusted(kind, &format!("jobId=\"{job}\" requestId=\"{request}\""), text);
    CustomMessage::new(format!("subagent_{kind}"), json!({ "jobId": job, "requestId": request }))
        .with_text(format!("{lead} {WARNING}\n\n{text}"))
}

fn completion(job: &str, report: &Report, text: String) -> CustomMessage {
    let mut details = report::details(report);
    details["jobId"] = json!(job);
    let mut message = CustomMessage::new(COMPLETION, details).with_text(text);
    message.usage = Some(Box::new(report.usage));
    message
}

fn shown(job: &str, report: &Report, parent: Option<&Session>) -> String {
    format!("{WARNING}\n\n{}", report.shown(&format!("jobId=\"{job}\""), parent))
}
