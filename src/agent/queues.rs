//! Input that waits for the loop.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::message::Message;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

pub(super) struct Queues([(QueueMode, VecDeque<Message>); 4]);

impl Queues {
    pub fn new(steering: QueueMode, follow_up: QueueMode) -> Self {
        Self(
            [QueueMode::All, steering, QueueMode::All, follow_up]
                .map(|mode| (mode, VecDeque::new())),
        )
    }

    pub fn mode(&mut self, lane: Lane) -> &mut QueueMode {
        &mut self.0[lane as usize].0
    }

    pub fn lane(&mut self, lane: Lane) -> &mut VecDeque<Message> {
        &mut self.0[lane as usize].1
    }

    pub fn first_waiting(&self, lanes: &[Lane]) -> Option<Lane> {
        lanes.iter().copied().find(|&lane| !self.0[lane as usize].1.is_empty())
    }

    /// One turn's share of the first of `lanes` that has any.
    pub fn take(&mut self, lanes: &[Lane]) -> Option<(Lane, Vec<Message>)> {
        let lane = self.first_waiting(lanes)?;
        let (mode, waiting) = &mut self.0[lane as usize];
        let count = if *mode == QueueMode::All { waiting.len() } else { 1 };
        Some((lane, waiting.drain(..count).collect()))
    }

    pub fn put_back(&mut self, lane: Lane, messages: Vec<Message>) {
        messages.into_iter().rev().for_each(|message| self.lane(lane).push_front(message));
    }

    pub fn clear(&mut self, lanes: &[Lane]) -> Vec<Message> {
        lanes.iter().flat_map(|&lane| std::mem::take(self.lane(lane))).collect()
    }

    pub fn snapshot(&self) -> Queued {
        let [(_, redirects), (_, steering), (_, notices), (_, follow_up)] = &self.0;
        Queued {
            steering: redirects.iter().chain(steering).cloned().collect(),
            notices: notices.iter().cloned().collect(),
            follow_up: follow_up.iter().cloned().collect(),
        }
    }
}
