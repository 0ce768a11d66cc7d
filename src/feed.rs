//! Runs that go on without a reader, and any number of readers that come and go.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use crate::message::now_ms;
use crate::{Approval, EndReason, Error, Event, Message, Run, RunError, Session, ToolCall, Update};

const DEFAULT_CAPACITY: usize = 1024;
/// How many events a subscriber takes at a time, and so can keep alive.
const BATCH: usize = 64;

/// The numbered events of one session's detached runs. Clones share them.
///
/// Numbers go up by one. They start at a number that no earlier process has used, so a client that
/// comes back after a restart gets a snapshot and not the wrong events.
#[derive(Clone)]
pub struct Feed {
    /// Subscribers have it weakly, so that one that never reads does not keep it open.
    session: Arc<Session>,
    log: watch::Sender<Log>,
}

/// What a subscriber gets. It serialises to the event, or to an object of the type `snapshot`.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Seen {
    /// The next event.
    Event(Arc<Event>),
    /// Replaces all that the subscriber has seen.
    Snapshot(Arc<Snapshot>),
}

/// A conversation as it stands after some event.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(tag = "type", rename = "snapshot", rename_all = "camelCase")]
#[non_exhaustive]
pub struct Snapshot {
    /// Whether a run is going on.
    pub is_running: bool,
    /// The messages that have ended.
    pub messages: Vec<Message>,
    /// The text so far of a reply that is streaming.
    pub text: Option<String>,
    /// The calls that have started and not ended.
    pub calls: Vec<Arc<ToolCall>>,
    /// The results that have not joined `messages` yet.
    pub results: Vec<Message>,
    /// What a paused run is waiting for.
    pub approvals: Vec<Approval>,
    /// The steering messages and then the follow-ups that are waiting.
    pub queued: Vec<Message>,
}

struct Log {
    events: VecDeque<Arc<Event>>,
    capacity: usize,
    last: u64,
    state: Snapshot,
    /// Whether a hook may have changed the transcript without a message's events.
    is_stale: bool,
    /// Whether the transcript changes if the reply under way is accepted.
    is_recovering: bool,
}

impl Feed {
    /// A feed that keeps the last 1,024 events.
    pub fn new(session: &Session) -> Self {
        Self::with_capacity(session, DEFAULT_CAPACITY)
    }

    /// A subscriber that falls more than `events` behind gets a snapshot.
    pub fn with_capacity(session: &Session, events: usize) -> Self {
        // Microseconds, which JavaScript still counts exactly.
        let log = Log {
            events: VecDeque::new(),
            capacity: events,
            last: now_ms() * 1000,
            state: Snapshot::default(),
            is_stale: false,
            is_recovering: false,
        };
        Self { session: Arc::new(session.clone()), log: watch::Sender::new(log) }
    }

    /// The session, for starting, steering and aborting its runs.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The number of the latest event.
    pub fn last(&self) -> u64 {
        self.log.borrow().last
    }

    /// Drives a run of this session, which nobody has polled yet, in a task of its own.
    ///
    /// The future ends as soon as the run is under way, with a handle to its outcome, or else with why
    /// it was [refused](Run::refusal); such a run shows no events. Dropping either stops nothing.
    pub fn detach<T: Send + 'static>(
        &self,
        mut run: Run<T>,
    ) -> impl Future<Output = Result<JoinHandle<Result<T, RunError>>, Error>> + use<T> {
        let (feed, (tell, told)) = (self.clone(), oneshot::channel());
        let task = tokio::spawn(async move {
            let mut next = run.next().await;
            if let Some(refusal) = run.refusal().cloned() {
                // Ended first, so that whoever is told finds the session free.
                let ended = run.await;
                let _ = tell.send(refusal);
                return ended;
            }
            drop(tell);
            let mut ending = Ending { feed: &feed, is_logged: false };
            // Moved here, so that an aborted task drops the run before it logs the end.
            let mut run = run;
            while let Some(event) = next {
                ending.is_logged = matches!(event, Event::AgentEnd { .. });
                feed.log.send_modify(|log| log.push(event, &feed.session));
                // A reply that has arrived whole would otherwise leave every subscriber behind.
                tokio::task::coop::consume_budget().await;
                next = run.next().await;
            }
            run.await
        });
        async { told.await.map_or(Ok(task), Err) }
    }

    /// The events after the one with this number, each with its own. Without a number, or if those
    /// events are gone, a snapshot comes first. It ends when the feed and its runs have been dropped.
    pub fn subscribe(
        &self,
        after: Option<u64>,
    ) -> impl Stream<Item = (u64, Seen)> + Send + Unpin + use<> {
        let mut log = self.log.subscribe();
        log.mark_changed();
        let batches = stream::unfold(
            (log, after, Arc::downgrade(&self.session)),
            async |(mut log, after, session)| {
                loop {
                    let batch = log.borrow_and_update().after(after, session.upgrade().as_deref());
                    if let Some(&(last, _)) = batch.last() {
                        return Some((stream::iter(batch), (log, Some(last), session)));
                    }
                    log.changed().await.ok()?;
                }
            },
        );
        Box::pin(batches.flatten())
    }
}

/// Logs the end of a run whose task was aborted.
struct Ending<'a> {
    feed: &'a Feed,
    is_logged: bool,
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        if !self.is_logged {
            let (reason, error) = (EndReason::Aborted, Some(Error::aborted()));
            let end = Event::AgentEnd { messages: Vec::new(), reason, error };
            self.feed.log.send_modify(|log| log.push(end, &self.feed.session));
        }
    }
}

impl Log {
    fn push(&mut self, event: Event, session: &Session) {
        let state = &mut self.state;
        self.is_stale |= matches!(event, Event::AgentStart | Event::Custom(_));
        self.is_recovering |= matches!(event, Event::Recovery { .. });
        if let Event::MessageEnd { message: Message::Assistant(reply) } = &event
            && !reply.failed()
        {
            self.is_stale |= std::mem::take(&mut self.is_recovering);
        }
        if matches!(event, Event::MessageStart { .. } | Event::ToolExecutionStart { .. })
            && std::mem::take(&mut self.is_stale)
        {
            state.messages = session.messages();
            if let Event::MessageStart { message } = &event
                && let Some(at) = state.messages.iter().rposition(|it| it.is(message))
            {
                state.messages.truncate(at);
            }
        }
        match &event {
            Event::AgentStart => *state = Snapshot { is_running: true, ..Snapshot::of(session) },
            Event::MessageStart { message: Message::Assistant(_) } => {
                state.text = Some(String::new())
            }
            Event::MessageUpdate { update: Update::TextDelta { delta, .. }, .. } => {
                state.text.get_or_insert_default().push_str(delta);
            }
            Event::MessageEnd { message } => {
                message
                    .as_tool_result()
                    .into_iter()
                    .for_each(|result| state.forget(&result.tool_call_id));
                state.messages.push(message.clone());
                state.text = None;
            }
            Event::ToolExecutionStart { call } => {
                state.forget(&call.id);
                state.calls.push(call.clone());
            }
            Event::ToolExecutionEnd { call, result, .. } => {
                state.forget(&call.id);
                state.results.push(Message::ToolResult(result.clone()));
            }
            Event::ToolExecutionPause { call, approval } => {
                state.forget(&call.id);
                state.approvals.extend(approval.as_deref().cloned());
            }
            Event::AgentEnd { .. } => *state = Snapshot::of(session),
            _ => {}
        }
        self.last += 1;
        self.events.push_back(Arc::new(event));
        if self.events.len() > self.capacity {
            self.events.pop_front();
        }
    }

    fn after(&self, seen: Option<u64>, session: Option<&Session>) -> Vec<(u64, Seen)> {
        let behind = seen.and_then(|seen| usize::try_from(self.last.checked_sub(seen)?).ok());
        let (Some(seen), Some(start)) =
            (seen, behind.and_then(|it| self.events.len().checked_sub(it)))
        else {
            let mut snapshot = session
                .filter(|_| !self.state.is_running)
                .map_or_else(|| self.state.clone(), Snapshot::of);
            let queued = session.map(Session::queued).unwrap_or_default();
            snapshot.queued = [queued.steering, queued.follow_up].concat();
            return vec![(self.last, Seen::Snapshot(Arc::new(snapshot)))];
        };
        (seen + 1..).zip(self.events.range(start..).take(BATCH).cloned().map(Seen::Event)).collect()
    }
}

impl Snapshot {
    /// Of a session that has no run.
    fn of(session: &Session) -> Self {
        let (messages, results) = (session.messages(), session.held_results());
        Self { messages, results, approvals: session.approvals(), ..Self::default() }
    }

    fn forget(&mut self, call: &str) {
        self.calls.retain(|it| it.id != call);
        self.results.retain(|it| it.as_tool_result().is_none_or(|it| it.tool_call_id != call));
        self.approvals.retain(|it| it.call_id != call);
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("last", &self.last()).finish_non_exhaustive()
    }
}
