//! Carries a batch's progress updates to its reader, in order, without ever making a tool wait.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::task::Waker;

use futures::task::AtomicWaker;

use super::ToolOutput;
use crate::sync::lock;

/// The backlog is bounded for each call, so a noisy tool cannot push out another's updates.
pub(crate) struct Progress {
    #[cfg(feature = "workspace")]
    pub id: u64,
    backlog: usize,
    unread: Mutex<Unread>,
    reader: AtomicWaker,
}

#[derive(Default)]
struct Unread {
    /// The position of the call that sent each unread update.
    order: Vec<usize>,
    calls: Vec<Call>,
}

#[derive(Default)]
struct Call {
    updates: VecDeque<ToolOutput>,
    returned: bool,
}

impl Unread {
    fn call(&mut self, position: usize) -> &mut Call {
        if self.calls.len() <= position {
            self.calls.resize_with(position + 1, Call::default);
        }
        &mut self.calls[position]
    }
}

impl Progress {
    pub fn new(backlog: usize) -> Self {
        Self {
            #[cfg(feature = "workspace")]
            id: fastrand::u64(..),
            backlog,
            unread: Mutex::default(),
            reader: AtomicWaker::new(),
        }
    }

    pub fn send(&self, position: usize, update: ToolOutput) {
        let mut unread = lock(&self.unread);
        let call = unread.call(position);
        if call.returned {
            return;
        }
        call.updates.push_back(update);
        if call.updates.len() > self.backlog {
            call.updates.pop_front();
        } else {
            unread.order.push(position);
            self.reader.wake();
        }
    }

    /// Refuses further updates of this call.
    pub fn close(&self, position: usize) {
        lock(&self.unread).call(position).returned = true;
    }

    /// Takes every unread update, and wakes `reader` on the next.
    pub fn take(&self, reader: &Waker) -> Vec<(usize, ToolOutput)> {
        self.reader.register(reader);
        let Unread { order, calls } = &mut *lock(&self.unread);
        order.drain(..).filter_map(|at| Some((at, calls[at].updates.pop_front()?))).collect()
    }
}
