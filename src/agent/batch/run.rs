//! The loop's step for a batch: check, launch, report, and record or pause.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;

use super::{Batch, News, Stage};
use crate::agent::driver::Driver;
use crate::message::ToolResultMessage;

/// How a batch came out.
#[derive(Default)]
pub(in crate::agent) struct Settled {
    /// In call order.
    pub results: Vec<Arc<ToolResultMessage>>,
    /// Whether all of them ask to end the run.
    pub terminate: bool,
    /// Whether the rest wait for an approval.
    pub paused: bool,
}

impl Driver {
    /// Runs the reply's calls, as far as they can go without an approval that nobody has given.
    pub(in crate::agent) async fn run_calls(&mut self) -> Settled {
        while let Some(group) = self.batch.as_ref().and_then(|batch| batch.next_group()) {
            self.check(group.clone()).await;
            self.batch().launch(group.clone());
            if self.watch().await == News::Verdict {
                continue;
            }
            let results = self.batch().take_answered();
            self.record(results);
            let batch = self.batch();
            match (batch.recorded < group.end, batch.skip.is_cancelled()) {
                (true, true) => {}
                (true, false) => return self.pause().await,
                (false, _) => self.announce().await,
            }
        }
        let answers = self.batch.take().into_iter().flat_map(|batch| batch.calls);
        let answers = answers.filter_map(|(_, stage)| match stage {
            Stage::Answered(answer) => Some((answer.message, answer.terminate)),
            _ => None,
        });
        let (results, hints): (Vec<_>, Vec<_>) = answers.unzip();
        Settled { results, terminate: !hints.is_empty() && !hints.contains(&false), paused: false }
    }

    async fn check(&mut self, group: Range<usize>) {
        for position in group {
            if let Some(start) = self.batch().show(position) {
                self.emit(start).await;
            }
            poll_fn(|cx| self.batch().poll_check(position, cx)).await;
            if let Some(end) = self.batch().refuse(position) {
                self.store_answers().await;
                self.emit_end(end).await;
            }
        }
    }

    /// Shows the events of the running calls, until none is left or a live verdict comes.
    async fn watch(&mut self) -> News {
        let mut events = Vec::new();
        loop {
            match poll_fn(|cx| self.batch().poll_news(&mut events, cx)).await {
                News::Events => self.store_answers().await,
                other => return other,
            }
            for event in events.drain(..) {
                self.emit_end(event).await;
            }
        }
    }

    /// A result that is next in order is stored as the message that it will be, and so only once.
    async fn store_answers(&mut self) {
        if !self.batch().unstored.is_empty() {
            let results = self.batch().take_answered();
            self.record(results);
            self.batch().note_unstored();
            self.store().await;
        }
    }

    async fn pause(&mut self) -> Settled {
        let Some((open, pauses)) = self.batch.take().and_then(Batch::into_open) else {
            return Settled::default();
        };
        let results = open.recorded.clone();
        self.session.state().history.open = Some(open);
        self.store().await;
        for pause in pauses {
            self.emit(pause).await;
        }
        self.announce().await;
        Settled { results, terminate: false, paused: true }
    }
}
