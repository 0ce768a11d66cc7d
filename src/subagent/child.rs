//! The seam between a parent and a child, and the watch that a parent keeps over it.

use std::pin::pin;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::Limits;
use super::report::{Evidence, Report, State};
use crate::{CancellationToken, ErrorKind, Outcome, RunError, Value, async_trait};

/// How long a child that is told to stop has for its last events. Well inside a tool's grace period.
const WIND_UP: Duration = Duration::from_millis(700);
/// Deltas are joined for this long, since each update of a parent's call repeats its arguments.
const BETWEEN_DELTAS: Duration = Duration::from_millis(50);

/// The lines that JSON mode adds, which only a child process would have.
const NOT_EVENTS: [&str; 4] = ["session", "agent_settled", "auto_retry_start", "auto_retry_end"];

/// A running child. Dropping it ends it.
#[async_trait]
pub(super) trait Child: Send {
    /// Its next event, or how it ended. Cancel safe.
    async fn next(&mut self, held_block: Option<u64>) -> Result<Heard, Ending>;

    fn deliver(&mut self, letter: Letter);

    /// Leaves nothing behind, and returns its last words on stderr.
    async fn end(self: Box<Self>) -> String;
}

pub(super) enum Heard {
    /// As a line of JSON mode.
    Event(Value),
    /// Just the text of another delta of the block that is held, which is ten times cheaper.
    More(String),
}

/// From a parent to its child.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Letter {
    Request {
        id: String,
        text: String,
    },
    Response {
        id: String,
        text: String,
    },
    /// What became of a `subagent_send` call: the request's id, or why it was refused.
    Receipt {
        call: String,
        result: Result<String, String>,
    },
    Abort,
}

/// A child process writes it as its last line.
#[derive(Serialize, Deserialize)]
#[serde(tag = "how", content = "why", rename_all = "snake_case")]
pub(super) enum Ending {
    Answered,
    /// Its run ended before the model had.
    Unfinished(String),
    /// Its model gave no answer, or its process did not behave.
    Broken(String),
}

impl Ending {
    pub fn of(result: Result<Outcome, RunError>) -> Self {
        match result {
            Ok(_) => Self::Answered,
            Err(error) if error.kind() == ErrorKind::NoAnswer => Self::Broken(error.to_string()),
            Err(error) => Self::Unfinished(error.to_string()),
        }
    }
}

pub(super) struct Delegation {
    pub child: Box<dyn Child>,
    pub timeout: Duration,
    pub limits: Limits,
}

impl Delegation {
    /// Runs the child to its end, its deadline or `stop`. A deadline fires `stop` too.
    pub async fn run(
        self,
        stop: CancellationToken,
        mut letters: mpsc::Receiver<Letter>,
        mut show: impl FnMut(Value),
    ) -> Report {
        let Self { mut child, timeout, limits } = self;
        let mut evidence = Evidence::new(limits);
        let show = |event| {
            evidence.note(&event);
            show(event);
        };
        let mut paced = Paced { show, held: None, due: Instant::now() };
        let (mut deadline, mut stopped) = (pin!(sleep(timeout)), None);
        let ending = loop {
            let stopping = tokio::select! {
                biased;
                () = stop.cancelled(), if stopped.is_none() => State::Cancelled,
                () = &mut deadline => match stopped {
                    None => State::TimedOut,
                    Some(_) => break Ending::Broken("it did not stop when told to".into()),
                },
                Some(letter) = letters.recv() => {
                    child.deliver(letter);
                    continue;
                }
                () = sleep_until(paced.due), if paced.held.is_some() => {
                    paced.flush();
                    continue;
                }
                next = child.next(paced.held_block()) => match next {
                    Ok(heard) => {
                        paced.push(heard);
                        // A child that is never silent must not keep the timers from firing.
                        tokio::task::coop::consume_budget().await;
                        continue;
                    }
                    Err(ending) => break ending,
                },
            };
            stopped = Some(stopping);
            stop.cancel();
            child.deliver(Letter::Abort);
            deadline.set(sleep(WIND_UP));
        };
        paced.flush();
        let stderr = child.end().await;
        let (state, error) = match (stopped, ending) {
            (Some(State::TimedOut), _) => {
                (State::TimedOut, format!("it ran out of its {timeout:?}"))
            }
            (Some(state), _) => (state, String::new()),
            (None, Ending::Answered) if !evidence.has_answer() => {
                let state = if evidence.has_text() { State::Partial } else { State::Failed };
                (state, "it ended without a final message".into())
            }
            (None, Ending::Answered) => return evidence.report(State::Completed, "", ""),
            (None, Ending::Unfinished(why)) if evidence.has_text() => (State::Partial, why),
            (None, Ending::Unfinished(why) | Ending::Broken(why)) => (State::Failed, why),
        };
        evidence.report(state, &error, &stderr)
    }
}

/// Shows events in order, with the deltas of a block joined.
struct Paced<F> {
    show: F,
    held: Option<Value>,
    due: Instant,
}

impl<F: FnMut(Value)> Paced<F> {
    fn held_block(&self) -> Option<u64> {
        self.held.as_ref()?["assistantMessageEvent"]["contentIndex"].as_u64()
    }

    fn push(&mut self, heard: Heard) {
        match heard {
            Heard::More(more) => {
                let held = self.held.as_mut().map(|it| &mut it["assistantMessageEvent"]["delta"]);
                if let Some(Value::String(text)) = held {
                    text.push_str(&more);
                }
            }
            Heard::Event(event) if NOT_EVENTS.iter().any(|kind| event["type"] == *kind) => {}
            Heard::Event(event) => {
                self.flush();
                if event["assistantMessageEvent"]["delta"].is_string() {
                    self.held = Some(event);
                } else {
                    (self.show)(event);
                }
            }
        }
    }

    fn flush(&mut self) {
        if let Some(event) = self.held.take() {
            self.due = Instant::now() + BETWEEN_DELTAS;
            (self.show)(event);
        }
    }
}
