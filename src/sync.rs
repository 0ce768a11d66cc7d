//! A lock that outlives a panic, and a wait for what it guards.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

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
