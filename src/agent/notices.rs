//! Messages from work that outlives a run, such as a background job.

use std::fmt;
use std::sync::{Arc, Weak};

use tokio_util::sync::{CancellationToken, DropGuard};

use super::inbox::Lane;
use super::session::{Shared, State};
use super::{Run, Session};
use crate::error::Error;
use crate::message::Message;

#[derive(Default)]
pub(super) struct Notices {
    senders: usize,
    /// Whether one has come since a run last began. So a run that fails is not begun again and again.
    fresh: bool,
    /// Whether there was an abort since a run or a sender last began.
    halted: bool,
    /// Dropping it tells the senders to stop.
    pub open: Option<DropGuard>,
}

impl Notices {
    pub fn run_begins(&mut self) {
        (self.fresh, self.halted) = (false, false);
    }

    /// What is queued must not undo an abort by starting the next run.
    pub fn halt(&mut self) {
        (self.fresh, self.halted) = (false, true);
    }
}

impl State {
    fn has_notice(&self) -> bool {
        self.notices.fresh && self.inbox.first_waiting(&[Lane::Notice]).is_some()
    }
}

/// Sends messages to a session without keeping it alive. While one exists, the session expects more.
///
/// Notices open the next turn like steering, all at once. If there is no run they wait for one: see
/// [`Session::noticed`] and [`Session::next_run`].
pub struct Notifier {
    session: Weak<Shared>,
    closed: CancellationToken,
}

impl Session {
    /// A sender of notices, for work that goes on in the background. Refused if their queue is full.
    pub fn notifier(&self) -> Result<Notifier, Error> {
        let mut state = self.room_in(Lane::Notice)?;
        state.notices.senders += 1;
        state.notices.halted = false;
        let open = state.notices.open.get_or_insert_with(|| CancellationToken::new().drop_guard());
        Ok(Notifier { session: Arc::downgrade(&self.0), closed: open.token().child_token() })
    }

    /// Waits until the session is idle with a new notice, which [`resume`](Self::resume) answers.
    pub async fn noticed(&self) {
        self.until(|state| state.phase.is_idle() && state.has_notice()).await;
    }

    /// Whether a new notice is waiting or a [`Notifier`] may still send one, unless it was aborted.
    pub fn expects_notice(&self) -> bool {
        let state = self.state();
        !state.notices.halted && (state.has_notice() || state.notices.senders > 0)
    }

    /// The run that answers the next notice, or `None` once the session
    /// [expects](Self::expects_notice) no more.
    pub async fn next_run(&self) -> Option<Run> {
        let is_quiet = |state: &State| state.notices.senders == 0 || state.notices.halted;
        self.until(|state| state.phase.is_idle() && (state.has_notice() || is_quiet(state))).await;
        self.expects_notice().then(|| self.resume())
    }

    /// Takes the first notice that `is_it` out of the queue, if the model has not had it yet.
    pub fn withdraw_notice(&self, is_it: impl Fn(&Message) -> bool) -> Option<Message> {
        let wanted = self.queued().notices.into_iter().find(is_it)?;
        self.state().inbox.remove(|it| it.lane == Lane::Notice && it.message.is(&wanted)).pop()
    }

    /// Tells the senders to stop, and gives them the grace period to do so.
    pub(super) async fn end_notifiers(&self) {
        if self.state().notices.open.take().is_some() {
            let ended = self.until(|state| state.notices.senders == 0);
            let _ = tokio::time::timeout(self.agent().0.abort_grace, ended).await;
        }
    }
}

impl Notifier {
    /// Queues a message, unless the queue is full.
    pub fn send(&self, message: impl Into<Message>) -> Result<(), Error> {
        if let Some(session) = self.session() {
            drop(session.room_in(Lane::Notice)?);
            self.push(message.into());
        }
        Ok(())
    }

    /// Queues a last message, which a full queue does not refuse.
    pub fn finish(self, message: impl Into<Message>) {
        self.push(message.into());
    }

    /// Fires when the session is closed, reset or dropped. The work should then stop.
    pub fn cancellation(&self) -> &CancellationToken {
        &self.closed
    }

    fn push(&self, message: Message) {
        if let Some(session) = self.session().filter(|_| !self.closed.is_cancelled()) {
            session.change(|state| {
                state.inbox.push(Lane::Notice, message, false);
                state.notices.fresh = true;
            });
        }
    }

    fn session(&self) -> Option<Session> {
        self.session.upgrade().map(Session)
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        if let Some(session) = self.session() {
            session.change(|state| state.notices.senders -= 1);
        }
    }
}

impl fmt::Debug for Notifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notifier").finish_non_exhaustive()
    }
}
