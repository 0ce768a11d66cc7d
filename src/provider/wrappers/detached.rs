//! Reads a reply in a task of its own. A request that holds a place in a shared limit then gives it
//! up in time, whether or not anyone polls its run.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures::{StreamExt, stream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;
use tracing::Instrument;

use crate::provider::{DEFAULT_MAX_MESSAGE_BYTES, Delta, DeltaStream};
use crate::sync::lock;

/// Room for any reply that is accepted by default. Past it, the task waits for the reader.
const MAX_UNREAD_BYTES: usize = 2 * DEFAULT_MAX_MESSAGE_BYTES;
const BYTES_A_DELTA: usize = 64;

pub(super) fn detached(deltas: DeltaStream) -> DeltaStream {
    // A stream does nothing until it is polled.
    stream::once(async { start(deltas) }).flatten().boxed()
}

/// Dropping it drops the reply at once, and not when the task next runs.
struct Owner<S> {
    source: Arc<Mutex<Option<S>>>,
    task: JoinHandle<()>,
}

impl<S> Drop for Owner<S> {
    fn drop(&mut self) {
        self.task.abort();
        let _dropped_outside_the_lock = lock(&self.source).take();
    }
}

fn start(deltas: DeltaStream) -> DeltaStream {
    let source = Arc::new(Mutex::new(Some(AssertUnwindSafe(deltas).catch_unwind())));
    let (sender, mut unread) = mpsc::unbounded_channel();
    let (shared, room) = (source.clone(), Arc::new(Semaphore::new(MAX_UNREAD_BYTES)));
    let read = async move {
        let next = || {
            poll_fn(|cx| {
                lock(&shared).as_mut().map_or(Poll::Ready(None), |it| it.poll_next_unpin(cx))
            })
        };
        while let Some(item) = next().await {
            let size = item.iter().flatten().map(Delta::size).sum::<usize>() + BYTES_A_DELTA;
            let place = room.clone().acquire_many_owned(size.min(MAX_UNREAD_BYTES) as u32).await;
            let _ = sender.send((item, place));
        }
    };
    let owner = Owner { source, task: tokio::spawn(read.in_current_span()) };
    let deltas = stream::poll_fn(move |cx| {
        let _kept_as_long_as_the_stream = &owner;
        unread.poll_recv(cx)
    });
    // A provider's panic belongs to the run that asked it.
    deltas.map(|(item, _)| item.unwrap_or_else(|panic| resume_unwind(panic))).boxed()
}
