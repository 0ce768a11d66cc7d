//! The idle timeout.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::FutureExt;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

/// Longer than any process lives, and short enough to add to an instant.
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Measures how long a server has kept us waiting. The clock runs only from the moment that we
/// wait, so a slow reader is never taken for a silent server.
///
/// The timer is moved when it goes off too early, not for every chunk.
#[derive(Default)]
pub(super) struct Silence {
    waiting_since: Option<Instant>,
    alarm: Option<Alarm>,
}

struct Alarm {
    at: Instant,
    wakes: Waker,
    _timer: Pin<Box<Sleep>>,
}

impl Silence {
    pub fn broken(&mut self) {
        self.waiting_since = None;
    }

    /// Ready once the silence has lasted for `limit`.
    pub fn poll_longer_than(&mut self, limit: Duration, cx: &mut Context<'_>) -> Poll<()> {
        let now = Instant::now();
        let at = *self.waiting_since.get_or_insert(now) + limit.min(FOR_EVER);
        if now >= at {
            return Poll::Ready(());
        }
        let will_do =
            |alarm: &Alarm| now < alarm.at && alarm.at <= at && alarm.wakes.will_wake(cx.waker());
        if self.alarm.as_ref().is_some_and(will_do) {
            return Poll::Pending;
        }
        let mut timer = Box::pin(sleep_until(at));
        // This is its only poll, so it must not be put off by tokio's cooperative budget.
        let elapsed = unconstrained(&mut timer).poll_unpin(cx);
        self.alarm = Some(Alarm { at, wakes: cx.waker().clone(), _timer: timer });
        elapsed
    }
}
