//! A run as its caller holds it: a stream of events that can also be awaited.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{self, Poll};

use futures::future::BoxFuture;
use futures::stream::FusedStream;
use futures::task::AtomicWaker;
use futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use tracing::Instrument;

use super::driver::Driver;
use super::intake::Start;
use super::{Agent, Outcome, RunError, Session};
use crate::error::Error;
use crate::event::Event;
use crate::queue::Queue;
use crate::sync::lock;
use crate::tool::Context;

/// One run of the loop: a [`Stream`] of [`Event`]s, and a future of its outcome.
///
/// Polling drives the loop, so a reader that has just seen an event can act before the next step.
/// Running tools are tasks, and do not wait for the reader. Awaiting the run skips whatever events
/// are left, also after the stream has ended.
///
/// Dropping it stops its request and its tools, and leaves the session valid and free, with the
/// finished work and the partial text in the transcript.
#[must_use = "a run does nothing until it is polled or awaited"]
pub struct Run<T = Outcome> {
    outbox: Arc<Outbox>,
    /// Whether the outbox may hold more than the event that was last taken.
    backlog: bool,
    stage: Stage<T>,
    cx: Context,
}

enum Stage<T> {
    Working(BoxFuture<'static, Result<(T, Outcome), RunError>>),
    Ended(Box<Result<(T, Outcome), RunError>>),
}

/// Hands events from the loop to the run that is polling it.
#[derive(Default)]
pub(super) struct Outbox {
    events: Mutex<Queue<Event>>,
    refusal: OnceLock<Error>,
    reader: AtomicWaker,
}

impl Outbox {
    pub fn push(&self, event: Event) {
        lock(&self.events).push(event);
    }

    /// From a hook or a tool, which may be in another task than the reader.
    pub fn push_from_outside(&self, event: Event) {
        self.push(event);
        self.reader.wake();
    }

    pub fn refuse(&self, error: &Error) {
        self.refusal.get_or_init(|| error.clone());
    }

    /// Shows an event, and goes on when the reader asks for the next.
    pub fn emit(&self, event: Event) -> impl Future<Output = ()> + use<> {
        self.push(event);
        Self::hand_over()
    }

    /// Suspends the loop until the reader asks for more. There must be an event to give it, because
    /// nothing else wakes the loop.
    pub async fn hand_over() {
        let mut handed = false;
        std::future::poll_fn(|_| {
            if std::mem::replace(&mut handed, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    fn pop(&self) -> (Option<Event>, bool) {
        let mut events = lock(&self.events);
        (events.pop(), !events.is_empty())
    }
}

impl Run {
    pub(super) fn start(session: &Session, agent: &Agent, start: Start) -> Self {
        Self::start_with(session, agent, start, |outcome| Ok(outcome.clone()))
    }

    pub(super) fn try_start(session: &Session, start: Start) -> Result<Self, Error> {
        let driver = Driver::claim(session, session.agent(), &start)?;
        Ok(Self::of(driver, start, |outcome| Ok(outcome.clone())))
    }
}

impl<T: Send + 'static> Run<T> {
    /// Starts a run whose result `conclude` makes from its outcome.
    pub(super) fn start_with(
        session: &Session,
        agent: &Agent,
        start: Start,
        conclude: impl FnOnce(&Outcome) -> Result<T, Error> + Send + 'static,
    ) -> Self {
        match Driver::claim(session, agent, &start) {
            Ok(driver) => Self::of(driver, start, conclude),
            Err(error) => Self::refused(error),
        }
    }

    fn of(
        driver: Driver,
        start: Start,
        conclude: impl FnOnce(&Outcome) -> Result<T, Error> + Send + 'static,
    ) -> Self {
        let (outbox, cx, span) =
            (driver.outbox.clone(), driver.scope.cx.clone(), driver.scope.span.clone());
        let stage = Stage::Working(driver.run(start, conclude).instrument(span).boxed());
        Self { outbox, backlog: false, stage, cx }
    }

    /// The run as a future, such as `tokio::spawn` wants. The same as awaiting it.
    pub fn into_future(self) -> BoxFuture<'static, Result<T, RunError>> {
        IntoFuture::into_future(self)
    }

    pub(super) fn refused(error: Error) -> Self {
        let failed = RunError::new(error.clone(), Vec::new());
        let end = Event::AgentEnd {
            messages: Vec::new(),
            reason: failed.outcome.reason,
            error: Some(error.clone()),
        };
        let events = Mutex::new(Queue::from_iter([Event::AgentStart, end]));
        let outbox = Arc::new(Outbox { events, refusal: error.into(), reader: AtomicWaker::new() });
        let stage = Stage::Ended(Box::new(Err(failed)));
        Self { outbox, backlog: true, stage, cx: Context::default() }
    }
}

impl<T> Run<T> {
    /// Attaches a value, such as a tenant or a database handle, which tools and hooks read with
    /// [`Context::get`]. There is one of each type.
    pub fn with<V: Clone + Send + Sync + 'static>(self, value: V) -> Self {
        self.cx.insert(value);
        self
    }

    /// Attaches the values of another run, but for its `Session`.
    pub fn with_values_of(self, other: &Context) -> Self {
        self.cx.inherit(other);
        self
    }

    /// The next event, or `None` at the end. Cancel safe.
    pub async fn next(&mut self) -> Option<Event> {
        StreamExt::next(self).await
    }

    /// Like awaiting the run, but a typed answer comes with the messages and the usage behind it.
    pub async fn with_outcome(mut self) -> Result<(T, Outcome), RunError> {
        loop {
            if let Stage::Ended(result) = self.stage {
                return *result;
            }
            self.next().await;
        }
    }

    /// Why the run was refused, if it was: the session was busy, say, or there was nothing to resume.
    /// Such a run has only a start and an end event, and awaiting it gives this error.
    ///
    /// What depends on a store or an approval is known from the first event on, and the rest at once.
    pub fn refusal(&self) -> Option<&Error> {
        self.outbox.refusal.get()
    }
}

impl<T> Stream for Run<T> {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Event>> {
        if !self.backlog
            && let Stage::Working(work) = &mut self.stage
            && let Poll::Ready(result) = work.poll_unpin(cx)
        {
            self.stage = Stage::Ended(Box::new(result));
        }
        let event;
        (event, self.backlog) = self.outbox.pop();
        match (event, &self.stage) {
            (None, Stage::Working(_)) => {
                self.outbox.reader.register(cx.waker());
                // One may have come just before that.
                let event;
                (event, self.backlog) = self.outbox.pop();
                event.map_or(Poll::Pending, |event| Poll::Ready(Some(event)))
            }
            (event, _) => Poll::Ready(event),
        }
    }
}

impl<T> FusedStream for Run<T> {
    fn is_terminated(&self) -> bool {
        !self.backlog && matches!(self.stage, Stage::Ended(_))
    }
}

impl<T: Send + 'static> IntoFuture for Run<T> {
    type Output = Result<T, RunError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.with_outcome().map_ok(|(answer, _)| answer))
    }
}

impl<T> fmt::Debug for Run<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("ended", &self.is_terminated()).finish_non_exhaustive()
    }
}
