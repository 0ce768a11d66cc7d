//! Where a conversation stands.

use tokio_util::sync::CancellationToken;

use super::Session;
use super::history::History;
use crate::event::EndReason;
use crate::message::{Message, StopReason};
use crate::tool::{Context, WeakContext};

/// Where a conversation stands. It is the same after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Nothing is left to do. It says how the last run ended, if there was one.
    Idle(Option<EndReason>),
    /// A run has the session.
    Running,
    /// Calls wait for [approvals](Session::approvals).
    Waiting,
    /// A failure, an abort, a limit or a crash left work that [`Session::finish`] takes up.
    Interrupted,
}

impl Session {
    /// Where the conversation stands. Queued messages do not count.
    pub fn status(&self) -> Status {
        let state = self.state();
        if state.phase.is_idle() { state.history.status() } else { Status::Running }
    }
}

impl History {
    /// As it stands without a run.
    pub fn status(&self) -> Status {
        if let Some(open) = &self.open {
            let waits = open.approvals().any(|(_, ask)| ask.verdict.is_none());
            return if waits { Status::Waiting } else { Status::Interrupted };
        }
        match self.last_spoken() {
            None => Status::Idle(None),
            Some(_) if self.was_stopped => Status::Idle(Some(EndReason::Stopped)),
            Some(Message::Assistant(reply)) if reply.failed() || reply.is_paused() => {
                Status::Interrupted
            }
            Some(Message::Assistant(reply)) if reply.stop_reason == StopReason::Length => {
                Status::Idle(Some(EndReason::Truncated))
            }
            Some(Message::Assistant(_)) => Status::Idle(Some(EndReason::Completed)),
            Some(_) => Status::Interrupted,
        }
    }

    pub fn last_spoken(&self) -> Option<&Message> {
        self.messages.iter().rfind(|message| message.is_spoken())
    }
}

/// The run that has a session, if one has.
#[derive(Default)]
pub(super) struct Phase(Option<Holder>);

struct Holder {
    abort: CancellationToken,
    /// Weak, because a run's values hold its session.
    cx: WeakContext,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    /// It will look at the inbox again.
    Working,
    /// It will not, and is storing what is left.
    Ending,
    /// Only its last event is left.
    Ended,
}

impl Phase {
    pub fn begin(&mut self, cx: &Context) {
        let abort = cx.cancellation().clone();
        self.0 = Some(Holder { abort, cx: cx.downgrade(), progress: Progress::Working });
    }

    pub fn advance(&mut self, progress: Progress) {
        if let Some(holder) = &mut self.0 {
            holder.progress = progress;
        }
    }

    /// Frees the session, unless another run than that of `cx` has it by now.
    pub fn release(&mut self, cx: &Context) -> bool {
        self.0.take_if(|holder| holder.cx.is(cx)).is_some()
    }

    /// Takes the session from a run that has ended, and says whether it is free.
    pub fn give_way(&mut self) -> bool {
        self.0.take_if(|holder| holder.progress == Progress::Ended);
        self.is_idle()
    }

    pub fn abort(&self) {
        if let Some(holder) = &self.0 {
            holder.abort.cancel();
        }
    }

    pub fn context(&self) -> Option<Context> {
        self.0.as_ref()?.cx.upgrade()
    }

    pub fn is_idle(&self) -> bool {
        self.0.is_none()
    }

    pub fn takes_messages(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|it| it.progress == Progress::Working && !it.abort.is_cancelled())
    }

    pub fn is_ending(&self) -> bool {
        self.0.as_ref().is_some_and(|it| it.progress != Progress::Ended) && !self.takes_messages()
    }
}
