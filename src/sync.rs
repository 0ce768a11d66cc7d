//! A lock that outlives a panic, and two ways to wait.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::error::Error;

/// Panics of tools and hooks are caught, so poison must not spread them to the rest of a session.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Asks `find` now and after each `notify_waiters`, until it has an answer.
pub(crate) async fn until<T>(changed: &Notify, mut find: impl FnMut() -> Option<T>) -> T {
    loop {
        let change = changed.notified();
        if let Some(found) = find() {
            return found;
        }
        change.await;
    }
}

pub(crate) async fn until_aborted<T>(
    abort: &CancellationToken,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    abort.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::aborted()))
}
