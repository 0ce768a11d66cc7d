//! A way on when a request is refused because of its history.
//!
//! The steps, in order: remove stale reasoning, leave out images, cut oversized results, let the
//! hooks write a summary, and leave out the oldest turns. Our steps change a [`Draft`] of the
//! transcript, which is kept only once the server has accepted it. A hook's summary is kept at once.

mod draft;
mod images;
mod oldest;
mod reasoning;
mod results;

use std::sync::Arc;
use std::time::Duration;

use super::driver::Driver;
use super::overlong::Cutter;
use crate::error::{Error, ErrorKind};
use crate::event::{Event, RecoveryStep};
use crate::message::{AssistantMessage, Message, RetryNotice};
use crate::provider::{Complaint, Model, Request};
use draft::Draft;

/// The most steps for one reply.
const MAX_STEPS: u32 = 24;
/// The most of the window that a prompt must leave free, and at most an eighth.
const REPLY_TOKENS: u64 = 2048;
/// A lower number in a refusal is something else than a window.
const SMALLEST_WINDOW: u64 = 512;
/// How far the server's count may be above our estimate before we take it for a mistake.
const MAX_UNDERESTIMATE: u64 = 3;

/// What has been tried for the reply that is being asked for.
#[derive(Default)]
pub(super) struct Recovery {
    draft: Draft,
    images: images::Search,
    steps: u32,
    /// Of the last overflow.
    room: Option<Room>,
}

/// What fits, in estimated tokens.
#[derive(Clone, Copy)]
struct Room {
    /// For the whole request.
    total: u64,
    /// The part that is not in the transcript: the system prompt, the tools and what hooks add.
    fixed: u64,
    /// The model's window, if it is known.
    window: Option<u64>,
}

impl Room {
    /// What is left for the messages other than the user's latest prompt.
    fn beside(self, prompt: &[Message]) -> u64 {
        self.total.saturating_sub(self.fixed + tokens(prompt))
    }

    /// Whether the parts that must stay are too much by themselves.
    fn is_hopeless(self, prompt: &[Message]) -> bool {
        self.window.is_some_and(|window| self.fixed + tokens(prompt) >= usable(window))
    }
}

fn tokens(messages: &[Message]) -> u64 {
    messages.iter().map(Message::estimated_tokens).sum()
}

fn usable(window: u64) -> u64 {
    window - REPLY_TOKENS.min(window / 8)
}

impl Driver {
    /// The transcript as the next request should have it.
    pub(super) fn drafted(&self) -> Arc<Vec<Message>> {
        let history = &self.session.state().history;
        match &self.recovery {
            Some(recovery) => Arc::new(recovery.draft.applied_to(history)),
            None => history.messages.clone(),
        }
    }

    /// The server has taken the draft, so it becomes the transcript.
    pub(super) fn keep_draft(&mut self) {
        if let Some(recovery) = self.recovery.take() {
            let journal = self.scope.journal.as_deref();
            recovery.draft.commit(&mut self.session.state().history, journal);
        }
    }

    /// Before a request that would not fit: cuts oversized results, and says whether there were any.
    pub(super) fn make_room(&mut self, request: &Request, model: &Model) -> bool {
        let Some(window) = self.window(model) else { return false };
        let estimate = request.estimated_tokens();
        let size = self.calibrated(request, estimate);
        if size <= usable(window) || self.is_out_of_steps() {
            return false;
        }
        let total = window.saturating_mul(estimate) / size.max(1);
        self.cut_results(self.room(request, total, Some(window)))
    }

    /// Stands in for the refusal of a server that may cut a long prompt in silence.
    pub(super) fn check_size(&self, request: &Request, model: &Model) -> Result<(), Error> {
        let facts = &model.facts;
        let Some(window) = facts.context_window.filter(|_| !facts.quirks.refuses_overflow) else {
            return Ok(());
        };
        let size = self.calibrated(request, request.estimated_tokens());
        if size <= usable(window) {
            return Ok(());
        }
        // Where a shorter history would not help, only the server can tell whether it fits. Our count
        // is an estimate, so the prompt itself is refused only if it is far too long.
        let prompt = self.session.latest_prompt();
        let is_far_too_long = tokens(&prompt) > window.saturating_add(window / 2);
        if self.room(request, window, Some(window)).is_hopeless(&prompt) && !is_far_too_long {
            return Ok(());
        }
        let message = format!(
            "a request of about {size} tokens leaves no room in a context window of {window}"
        );
        Err(Error::new(ErrorKind::ContextOverflow, message))
    }

    /// Fails a reply that the window cut, and not the output limit, if a shorter history would help.
    pub(super) fn check_cut(&self, reply: &AssistantMessage, model: &Model) -> Result<(), Error> {
        let Some(window) = self.window(model) else { return Ok(()) };
        let is_full = reply.usage.total_tokens().abs_diff(window) <= window / 100;
        if is_full && reply.usage.prompt_tokens() > window / 2 {
            return Err(Error::window_filled());
        }
        Ok(())
    }

    /// Takes the first step that may mend a refusal, if there is one before the summary. An overflow
    /// that came as another kind of error gets its proper kind.
    pub(super) fn recover(&mut self, error: &mut Error, request: &Request) -> Option<RetryNotice> {
        let is_refusal = matches!(error.kind(), ErrorKind::Rejected | ErrorKind::ContextOverflow);
        if !is_refusal || self.interruption().is_some() || self.is_out_of_steps() {
            return None;
        }
        let complaint = Complaint::new(&error.to_string());
        let size = request.estimated_tokens();
        let is_mended = if error.kind() == ErrorKind::ContextOverflow || complaint.is_overflow() {
            *error = error.clone().with_kind(ErrorKind::ContextOverflow);
            self.shrink(request, &complaint, error.status())
        } else if complaint.is_about_stale_reasoning() {
            self.step(RecoveryStep::Reasoning, |recovery, messages| {
                reasoning::remove(&mut recovery.draft, messages)
            })
        } else if complaint.says_too_many_images() {
            let most = complaint.stated_limit(u64::MAX);
            self.step(RecoveryStep::Images, |recovery, messages| {
                images::thin_out(&mut recovery.draft, messages, most)
            })
        } else if complaint.is_about_images() || complaint.names_no_cause() {
            let model = self.session.model();
            self.step(RecoveryStep::Images, |recovery, messages| {
                recovery.images.next(&mut recovery.draft, messages, &model, &complaint)
            })
        } else if complaint.compares_a_size_near(size) {
            *error = error.clone().with_kind(ErrorKind::ContextOverflow);
            self.shrink(request, &complaint, error.status())
        } else {
            false
        };
        let attempt = self.recovery.as_ref().filter(|_| is_mended)?.steps;
        Some(RetryNotice { attempt, max_attempts: MAX_STEPS, delay: Duration::ZERO })
    }

    /// The last step, for an overflow that no hook has dealt with. Says whether to ask again.
    pub(super) fn leave_out_oldest(&mut self, error: &Error) -> bool {
        let room = self.recovery.as_ref().and_then(|recovery| recovery.room);
        let Some(mut room) = room.filter(|_| error.kind() == ErrorKind::ContextOverflow) else {
            return false;
        };
        let prompt = self.session.latest_prompt();
        if room.is_hopeless(&prompt) || self.is_out_of_steps() {
            return false;
        }
        let transcript = self.session.messages();
        loop {
            let beside = room.beside(&prompt);
            if self.step(RecoveryStep::OldestTurns, |recovery, _| {
                oldest::leave_out(&mut recovery.draft, &transcript, &prompt, beside)
            }) {
                return true;
            }
            if beside == 0 {
                return false;
            }
            // By our estimate it fits already, so the server counts more than we do.
            room.total -= beside.div_ceil(3);
            if self.cut_results(room) {
                return true;
            }
        }
    }

    /// The steps for an overflow that come before the summary. Says whether they were enough.
    fn shrink(&mut self, request: &Request, complaint: &Complaint, status: Option<u16>) -> bool {
        let is_in_bytes = status == Some(413) || complaint.mentions(&["bytes", "payload"]);
        if images::are_the_bulk(request, is_in_bytes)
            && self.step(RecoveryStep::Images, |recovery, messages| {
                images::thin_out(&mut recovery.draft, messages, None)
            })
        {
            return true;
        }
        let size = request.estimated_tokens();
        let window = self.session.model().facts.context_window;
        let stated =
            complaint.stated_limit(size).filter(|&limit| limit >= SMALLEST_WINDOW && !is_in_bytes);
        let has_overflowed = self.recovery.as_ref().is_some_and(|it| it.room.is_some());
        let total = match stated.or(window) {
            Some(limit) if limit < size => limit,
            // Nothing says how much is too much, so each refusal takes off more.
            _ if has_overflowed => size / 3 * 2,
            _ => size,
        };
        let room = self.room(request, total, window);
        self.recovery.get_or_insert_default().room = Some(room);
        !room.is_hopeless(&self.session.latest_prompt())
            && self.cut_results(room)
            && room.fixed + tokens(&self.drafted()) <= usable(total)
    }

    fn cut_results(&mut self, room: Room) -> bool {
        let cutter = Cutter::new(&self.session, self.scope.config());
        let room = room.beside(&self.session.latest_prompt());
        let has_cut = self.step(RecoveryStep::Results, |recovery, messages| {
            results::cut(&mut recovery.draft, messages, room, &cutter)
        });
        let drafted = self.drafted();
        self.session.state().history.cuts.add(&drafted);
        has_cut
    }

    /// Takes a step, which gives the number of messages that it changed, and reports it.
    fn step(
        &mut self,
        step: RecoveryStep,
        take: impl FnOnce(&mut Recovery, &[Message]) -> usize,
    ) -> bool {
        let drafted = self.drafted();
        let recovery = self.recovery.get_or_insert_default();
        let messages = take(recovery, &drafted);
        if messages > 0 {
            recovery.steps += 1;
            self.outbox.push(Event::Recovery { step, messages });
        }
        messages > 0
    }

    fn is_out_of_steps(&self) -> bool {
        self.recovery.as_ref().is_some_and(|recovery| recovery.steps >= MAX_STEPS)
    }

    fn room(&self, request: &Request, total: u64, window: Option<u64>) -> Room {
        let added_by_hooks = tokens(request.messages()).saturating_sub(tokens(&self.drafted()));
        Room { total, fixed: request.preamble_tokens() + added_by_hooks, window }
    }

    /// The estimate, or what the server last counted of the same history if that is more.
    fn calibrated(&self, request: &Request, estimate: u64) -> u64 {
        let history = &self.session.state().history;
        if !Arc::ptr_eq(&request.messages, &history.messages) {
            return estimate;
        }
        history.context_tokens().clamp(estimate, estimate.saturating_mul(MAX_UNDERESTIMATE))
    }
}
