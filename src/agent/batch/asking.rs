//! The calls of a batch that wait for an approval, and those that wait for them.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::{FutureExt, StreamExt};

use super::{Batch, Stage};
use crate::agent::approval::Ask;
use crate::agent::call::Answer;
use crate::agent::driver::Scope;
use crate::agent::ledger::{OpenBatch, OpenCall, Step};
use crate::agent::{Approval, Session, Verdict};
use crate::error::panic_text;
use crate::event::Event;
use crate::executor::unblocked;
use crate::message::ToolResultMessage;

const NOBODY: &str = "It needs an approval, and nobody is there to give one.";

impl Batch {
    /// Takes up a batch of ours after a pause or a crash. What may have run does not run again.
    pub fn reopen(scope: &Arc<Scope>, session: &Session, open: OpenBatch) -> Self {
        let mut batch = Self::new(scope, session);
        batch.adopt(&open.reply);
        batch.recorded = open.recorded.len();
        let mut recorded =
            open.recorded.into_iter().map(|message| Answer { message, terminate: false });
        for (position, OpenCall { started, answer, ask }) in open.calls.into_iter().enumerate() {
            let (call, stage) = &mut batch.calls[position];
            let interrupted = || Answer {
                message: ToolResultMessage::interrupted(call).into(),
                terminate: false,
            };
            match answer.or(recorded.next()).or_else(|| started.then(interrupted)) {
                Some(answer) => *stage = Stage::Answered(answer),
                None => batch.asks.extend(ask.map(|ask| (position, ask))),
            }
        }
        batch
    }

    /// The batch as it waits, and an event for each call that was shown as started.
    pub(super) fn into_open(mut self) -> Option<(OpenBatch, Vec<Event>)> {
        let (mut recorded, mut calls, mut pauses) = (Vec::new(), Vec::new(), Vec::new());
        for (position, (call, stage)) in std::mem::take(&mut self.calls).into_iter().enumerate() {
            let ask = self.asks.remove(&position);
            let answer = if let Stage::Answered(answer) = stage {
                Some(answer)
            } else {
                self.if_withheld(&call)
            };
            if answer.is_none() && position < self.shown {
                let approval = ask
                    .clone()
                    .filter(|ask| ask.verdict.is_none())
                    .map(|ask| Arc::new(ask.approval));
                pauses.push(Event::ToolExecutionPause { call, approval });
            }
            recorded.extend(
                answer.iter().filter(|_| position < self.recorded).map(|it| it.message.clone()),
            );
            calls.push(OpenCall { started: false, answer, ask });
        }
        Some((OpenBatch { reply: self.reply?, recorded, is_ours: true, calls }, pauses))
    }

    /// Those of the checked calls that neither need an approval nor conflict with an earlier one that does.
    pub(super) fn free(&mut self, group: Range<usize>) -> Vec<usize> {
        let checked = group.filter_map(|position| match &self.calls[position].1 {
            Stage::Checked(checked) => Some((position, checked.as_ref().as_ref().ok()?)),
            _ => None,
        });
        if self.skip.is_cancelled() || checked.clone().all(|(_, call)| call.approval.is_none()) {
            return checked.map(|(position, _)| position).collect();
        }
        let jobs =
            checked.clone().map(|(_, call)| (call.mode, &call.access, call.approval.is_some()));
        let free = checked
            .clone()
            .zip(unblocked(jobs))
            .filter_map(|((at, _), is_free)| is_free.then_some(at));
        let free = free.collect();
        let wanted: Vec<_> =
            checked.filter_map(|(at, call)| Some((at, call.approval.clone()?))).collect();
        wanted.into_iter().for_each(|(position, approval)| self.ask(position, approval));
        free
    }

    /// Notes the request, and puts it to the host's approver, each once.
    fn ask(&mut self, position: usize, approval: Approval) {
        if self.asks.get(&position).is_none_or(|ask| ask.approval.id != approval.id) {
            self.scope.step(|| Step::Ask { call: position, approval: approval.clone() });
            self.asks.insert(position, Ask::new(approval.clone(), self.asks.get(&position)));
        }
        if self.asked_live.insert(approval.id.clone()) {
            let (scope, skip) = (self.scope.clone(), self.skip.clone());
            self.verdicts.push(Box::pin(async move {
                let config = scope.config();
                let asked = async { config.approver.as_ref()?(approval, scope.cx.clone()).await };
                let verdict =
                    skip.run_until_cancelled(AssertUnwindSafe(asked).catch_unwind()).await;
                let verdict = verdict.transpose().unwrap_or_else(|panic| {
                    tracing::warn!(target: "pi_agent", panic = panic_text(panic), "the approver panicked");
                    None
                });
                let verdict = verdict.flatten();
                (
                    position,
                    verdict.or_else(|| config.never_pauses.then(|| Verdict::Deny(NOBODY.into()))),
                )
            }));
        }
    }

    /// Takes a live verdict, after which its call is checked again. `false` if no more can come.
    pub(super) fn poll_verdict(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        while let Some((position, verdict)) = ready!(self.verdicts.poll_next_unpin(cx)) {
            if let (Some(verdict), Some(ask)) = (verdict, self.asks.get_mut(&position))
                && let stage @ Stage::Checked(_) = &mut self.calls[position].1
            {
                self.scope.step(|| Step::Decide { call: position, verdict: verdict.clone() });
                (ask.verdict, *stage) = (Some(verdict), Stage::New);
                return Poll::Ready(true);
            }
        }
        Poll::Ready(false)
    }
}
