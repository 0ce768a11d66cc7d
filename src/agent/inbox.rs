//! Messages that wait for the loop, and how they are stored meanwhile.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::journal::Journal;
use crate::message::Message;
use crate::store::Entry;
use crate::store::replay::INBOX;

/// How much of a queue one turn takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum QueueMode {
    /// The oldest message, so that each gets an answer of its own.
    #[default]
    OneAtATime,
    /// Everything.
    All,
}

/// The messages that are waiting, in the order of their delivery.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Queued {
    /// Redirects, then steering messages.
    pub steering: Vec<Message>,
    /// What [`Notifier`](crate::Notifier)s have sent.
    pub notices: Vec<Message>,
    /// Follow-ups.
    pub follow_up: Vec<Message>,
}

/// When a message that is sent during a run reaches the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Delivery {
    /// At the next turn, as with [`Session::steer`](crate::Session::steer).
    Steer,
    /// The same, but calls that have not started are skipped.
    Redirect,
    /// When the model has nothing more to do.
    FollowUp,
}

impl From<Delivery> for Lane {
    fn from(how: Delivery) -> Self {
        match how {
            Delivery::Steer => Self::Steering,
            Delivery::Redirect => Self::Redirect,
            Delivery::FollowUp => Self::FollowUp,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Lane {
    Redirect,
    Steering,
    Notice,
    FollowUp,
}

impl Lane {
    /// What may open the next turn while the model still has work to do.
    pub const URGENT: &[Self] = &[Self::Redirect, Self::Steering, Self::Notice];
    pub const ALL: &[Self] = &[Self::Redirect, Self::Steering, Self::Notice, Self::FollowUp];
}

#[derive(Clone)]
pub(super) struct Waiting {
    /// Counts up in the order of acceptance.
    pub number: u64,
    pub lane: Lane,
    pub message: Message,
    /// Whether the `input` hooks have passed it. Only then may it be stored.
    pub is_vetted: bool,
    entry: Option<Arc<str>>,
}

pub(super) struct Inbox {
    /// By number.
    waiting: Vec<Waiting>,
    next: u64,
    /// Those with a lower number were left by an earlier run.
    first_new: u64,
    modes: [QueueMode; 4],
    journal: Option<Arc<Journal>>,
}

impl Inbox {
    pub fn new(steering: QueueMode, follow_up: QueueMode, journal: Option<Arc<Journal>>) -> Self {
        let modes = [QueueMode::All, steering, QueueMode::All, follow_up];
        Self { waiting: Vec::new(), next: 0, first_new: 0, modes, journal }
    }

    pub fn mode(&mut self, lane: Lane) -> &mut QueueMode {
        &mut self.modes[lane as usize]
    }

    pub fn count(&self, lane: Lane) -> usize {
        self.waiting.iter().filter(|it| it.lane == lane).count()
    }

    pub fn first_waiting(&self, lanes: &[Lane]) -> Option<Lane> {
        lanes.iter().copied().find(|&lane| self.waiting.iter().any(|it| it.lane == lane))
    }

    /// Returns its number.
    pub fn push(&mut self, lane: Lane, message: Message, is_vetted: bool) -> u64 {
        self.waiting.push(Waiting { number: self.next, lane, message, is_vetted, entry: None });
        self.store_new();
        self.next += 1;
        self.next - 1
    }

    /// Stores what may be stored and is not yet. Without the claim, that could collide with another
    /// replica's run.
    pub fn store_new(&mut self) {
        let Some(journal) = self.journal.as_ref().filter(|it| it.is_sole_writer()) else { return };
        let new = self.waiting.iter_mut().filter(|it| it.is_vetted && it.entry.is_none());
        new.for_each(|it| it.store(journal));
    }

    /// Keeps the messages whose entries a failed write has lost.
    pub fn check_against(&mut self, stored: &[Entry]) {
        for waiting in &mut self.waiting {
            waiting.entry.take_if(|id| stored.iter().all(|entry| entry.id() != &**id));
        }
    }

    /// One turn's share of the first of `lanes` that has any. It must be [put back](Self::put_back) or
    /// [forgotten](Self::forget).
    pub fn take(&mut self, lanes: &[Lane]) -> Vec<Waiting> {
        let Some(lane) = self.first_waiting(lanes) else { return Vec::new() };
        let count = if *self.mode(lane) == QueueMode::All { usize::MAX } else { 1 };
        self.waiting.extract_if(.., |it| it.lane == lane).take(count).collect()
    }

    /// Like [`take`](Self::take), for all of the user's messages that an earlier run left.
    pub fn take_left_over(&mut self) -> Vec<Waiting> {
        let is_left_over = |it: &mut Waiting| it.number < self.first_new && it.lane != Lane::Notice;
        self.waiting.extract_if(.., is_left_over).collect()
    }

    pub fn run_ends(&mut self) {
        self.first_new = self.next;
    }

    pub fn put_back(&mut self, taken: Vec<Waiting>) {
        self.waiting.extend(taken);
        self.waiting.sort_by_key(|it| it.number);
    }

    /// Stores that these wait no longer.
    pub fn forget(&self, taken: &[Waiting]) {
        let entries: Vec<_> = taken.iter().filter_map(|it| it.entry.as_deref()).collect();
        if let Some(journal) =
            self.journal.as_ref().filter(|it| !entries.is_empty() && !it.is_behind())
        {
            journal.note("custom", json!({ "customType": INBOX, "data": { "taken": entries } }));
        }
    }

    pub fn remove(&mut self, is_it: impl Fn(&Waiting) -> bool) -> Vec<Message> {
        let mut removed: Vec<_> = self.waiting.extract_if(.., |it| is_it(it)).collect();
        self.forget(&removed);
        removed.sort_by_key(|it| it.lane as usize);
        removed.into_iter().map(|it| it.message).collect()
    }

    /// Puts what a store has in place of what was stored from here. It all counts as left over.
    pub fn take_up(&mut self, stored: Vec<(Arc<str>, serde_json::Value)>) {
        let read = |(entry, data): (Arc<str>, serde_json::Value)| {
            let (lane, message) =
                (Lane::deserialize(&data["lane"]), Message::deserialize(&data["message"]));
            Some(Waiting {
                number: 0,
                lane: lane.ok()?,
                message: message.ok()?,
                is_vetted: true,
                entry: Some(entry),
            })
        };
        let unstored =
            std::mem::take(&mut self.waiting).into_iter().filter(|it| it.entry.is_none());
        let (old, new): (Vec<_>, Vec<_>) = unstored.partition(|it| it.number < self.first_new);
        self.waiting = stored.into_iter().filter_map(read).chain(old).collect();
        self.first_new = self.next + self.waiting.len() as u64;
        self.waiting.extend(new);
        for waiting in &mut self.waiting {
            waiting.number = self.next;
            self.next += 1;
        }
    }

    /// A new branch begins with an empty inbox, so what waits is stored on it again.
    pub fn store_again(&mut self) {
        if let Some(journal) = &self.journal {
            self.waiting
                .iter_mut()
                .filter(|it| it.entry.is_some())
                .for_each(|it| it.store(journal));
        }
    }

    pub fn snapshot(&self) -> Queued {
        let of = |lane| {
            self.waiting.iter().filter(move |it| it.lane == lane).map(|it| it.message.clone())
        };
        Queued {
            steering: of(Lane::Redirect).chain(of(Lane::Steering)).collect(),
            notices: of(Lane::Notice).collect(),
            follow_up: of(Lane::FollowUp).collect(),
        }
    }
}

impl Waiting {
    fn store(&mut self, journal: &Journal) {
        let data = json!({ "lane": self.lane, "message": self.message });
        self.entry = Some(journal.note("custom", json!({ "customType": INBOX, "data": data })));
    }
}
