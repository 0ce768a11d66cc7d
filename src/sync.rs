//! A lock that outlives a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Panics of tools and hooks are caught, so poison must not spread them to the rest of a session.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
