//! The same work on many items, a few at a time.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, Stream, StreamExt, TryFuture};
use pin_project::pin_project;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::error::panic_text;

const DEFAULT_LIMIT: usize = 16;
const DEFAULT_BACKLOG: usize = 8192;

/// Runs `work` on each item, at most 16 at a time, and streams each one's index and result.
///
/// An item is taken from the input only when a slot is free, so the input may be endless.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let texts = ["1", "two", "3"];
/// let mut parsed = pi_agent::fan_out(texts, async |text| text.parse::<u8>()).limit(2).in_order();
/// assert_eq!(parsed.next().await, Some((0, Ok(1))));
/// assert!(matches!(parsed.next().await, Some((1, Err(_)))));
/// assert_eq!(parsed.next().await, Some((2, Ok(3))));
/// # }
/// ```
pub fn fan_out<I, W, F, T, E>(items: I, work: W) -> FanOut<stream::Iter<I::IntoIter>, W, F>
where
    I: IntoIterator,
    W: FnMut(I::Item) -> F,
    F: Future<Output = Result<T, E>>,
{
    FanOut::new(stream::iter(items), work)
}

/// Why an item has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ItemError<E> {
    /// Its work returned this error.
    #[error(transparent)]
    Failed(E),
    /// Its work panicked with this message.
    #[error("the work panicked: {0}")]
    Panicked(String),
    /// Its work was dropped, by a cancel or by another item's failure.
    #[error("the work was cancelled")]
    Cancelled,
}

/// How far a [`FanOut`] has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Items taken from the input.
    pub started: usize,
    /// Those that have a result, good or bad.
    pub finished: usize,
    /// Those whose result is an error.
    pub failed: usize,
}

type ItemResult<F> = Result<<F as TryFuture>::Ok, ItemError<<F as TryFuture>::Error>>;

/// The [`Stream`] that [`fan_out`] returns. Every item that was started has exactly one result.
///
/// The futures run in the task that polls it, so they may borrow and need not be `Send`. Work that
/// needs a core of its own should be spawned. Dropping the stream drops them.
#[pin_project]
#[must_use = "nothing runs until the stream is polled"]
pub struct FanOut<S, W, F: TryFuture> {
    #[pin]
    input: S,
    work: W,
    slots: Slots<F>,
}

struct Slots<F: TryFuture> {
    limit: usize,
    backlog: usize,
    in_order: bool,
    fail_fast: bool,
    cancel: Option<(CancellationToken, Pin<Box<WaitForCancellationFutureOwned>>)>,
    on_progress: Option<Box<dyn FnMut(Tally) + Send>>,
    /// Whether the input may give more.
    open: bool,
    running: FuturesUnordered<Numbered<F>>,
    /// Results that wait for an earlier one, and the index that they wait for.
    held: BTreeMap<usize, ItemResult<F>>,
    awaited: usize,
    ready: VecDeque<(usize, ItemResult<F>)>,
    tally: Tally,
}

impl<S: Stream, W: FnMut(S::Item) -> F, F: TryFuture> FanOut<S, W, F> {
    /// Like [`fan_out`], for an input that is a stream.
    pub fn new(input: S, work: W) -> Self {
        let slots = Slots {
            limit: DEFAULT_LIMIT,
            backlog: DEFAULT_BACKLOG,
            in_order: false,
            fail_fast: false,
            cancel: None,
            on_progress: None,
            open: true,
            running: FuturesUnordered::new(),
            held: BTreeMap::new(),
            awaited: 0,
            ready: VecDeque::new(),
            tally: Tally::default(),
        };
        Self { input, work, slots }
    }

    /// Sets how many items run at once; the next starts when any ends. Zero counts as one.
    pub fn limit(mut self, limit: usize) -> Self {
        self.slots.limit = limit.max(1);
        self
    }

    /// Gives results in the order of the input, and not as they finish.
    pub fn in_order(mut self) -> Self {
        self.slots.in_order = true;
        self
    }

    /// Sets how many results may wait behind a slow item before no more start. 8,192 by default.
    pub fn backlog(mut self, backlog: usize) -> Self {
        self.slots.backlog = backlog.max(1);
        self
    }

    /// Cancels at the first error. That error is given at once, even ahead of its place in the
    /// order, so that `?` finds the cause and not an item that was cancelled for it.
    pub fn fail_fast(mut self) -> Self {
        self.slots.fail_fast = true;
        self
    }

    /// When `token` fires, the running items end as [`ItemError::Cancelled`], finished ones are
    /// still given, and the rest of the input is left unread.
    pub fn cancelled_by(mut self, token: &CancellationToken) -> Self {
        self.slots.cancel = Some((token.clone(), Box::pin(token.clone().cancelled_owned())));
        self
    }

    /// Calls `show` as each item finishes, even if its result must wait for its turn.
    pub fn on_progress(mut self, show: impl FnMut(Tally) + Send + 'static) -> Self {
        self.slots.on_progress = Some(Box::new(show));
        self
    }

    /// The next index and result, or `None` at the end. Cancel safe.
    pub async fn next(&mut self) -> Option<(usize, ItemResult<F>)>
    where
        S: Unpin,
    {
        StreamExt::next(self).await
    }
}

impl<S: Stream, W: FnMut(S::Item) -> F, F: TryFuture> Stream for FanOut<S, W, F> {
    type Item = (usize, ItemResult<F>);

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut this = self.project();
        let slots = this.slots;
        loop {
            if slots.cancel.as_ref().is_some_and(|(token, _)| token.is_cancelled()) {
                slots.stop();
            }
            if let Some(next) = slots.ready.pop_front() {
                return Poll::Ready(Some(next));
            }
            while slots.has_room()
                && let Poll::Ready(item) = this.input.as_mut().poll_next(cx)
            {
                match item {
                    Some(item) => slots.start(|| (this.work)(item)),
                    None => slots.open = false,
                }
            }
            match slots.running.poll_next_unpin(cx) {
                Poll::Ready(Some((index, result))) => slots.finish(index, result),
                _ if !slots.ready.is_empty() => {}
                Poll::Ready(None) if !slots.open => return Poll::Ready(None),
                _ => match &mut slots.cancel {
                    Some((_, fired)) => std::task::ready!(fired.poll_unpin(cx)),
                    None => return Poll::Pending,
                },
            }
        }
    }
}

impl<F: TryFuture> Slots<F> {
    fn has_room(&self) -> bool {
        self.open
            && self.running.len() < self.limit
            && self.held.len() < self.backlog
            && self.ready.is_empty()
    }

    fn start(&mut self, work: impl FnOnce() -> F) {
        let index = self.tally.started;
        self.tally.started += 1;
        match shield(work) {
            Ok(future) => self.running.push(Numbered { index, future }),
            Err(panic) => self.finish(index, Err(panic)),
        }
    }

    fn finish(&mut self, index: usize, result: ItemResult<F>) {
        self.tally.finished += 1;
        self.tally.failed += usize::from(result.is_err());
        self.on_progress.iter_mut().for_each(|show| show(self.tally));
        if self.fail_fast && result.is_err() {
            self.ready.push_back((index, result));
            self.stop();
        } else if self.in_order && index != self.awaited {
            self.held.insert(index, result);
        } else {
            self.ready.push_back((index, result));
            self.awaited += 1;
            while let Some(result) = self.held.remove(&self.awaited) {
                self.ready.push_back((self.awaited, result));
                self.awaited += 1;
            }
        }
    }

    fn stop(&mut self) {
        (self.open, self.fail_fast, self.cancel) = (false, false, None);
        let running = std::mem::take(&mut self.running);
        let mut dropped: Vec<_> = Pin::new(&running).iter_pin_ref().map(|it| it.index).collect();
        dropped.sort_unstable();
        dropped.into_iter().for_each(|index| self.finish(index, Err(ItemError::Cancelled)));
        self.ready.extend(std::mem::take(&mut self.held));
    }
}

#[pin_project]
struct Numbered<F> {
    index: usize,
    #[pin]
    future: F,
}

impl<F: TryFuture> Future for Numbered<F> {
    type Output = (usize, ItemResult<F>);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let polled = shield(|| this.future.try_poll(cx).map_err(ItemError::Failed));
        polled.unwrap_or_else(|panic| Poll::Ready(Err(panic))).map(|result| (*this.index, result))
    }
}

fn shield<T, E>(work: impl FnOnce() -> T) -> Result<T, ItemError<E>> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| ItemError::Panicked(panic_text(panic)))
}

impl<S, W, F: TryFuture> fmt::Debug for FanOut<S, W, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FanOut").field("tally", &self.slots.tally).finish_non_exhaustive()
    }
}
