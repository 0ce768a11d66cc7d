//! Calls that wait for a person.

use futures::future::BoxFuture;
use serde_json::Value;

use super::intake::Start;
use super::ledger::Step;
use super::{Run, Session};
use crate::error::Error;
use crate::message::{Approval, Message, Verdict};
use crate::tool::Context;

pub(super) type Approver =
    dyn Fn(Approval, Context) -> BoxFuture<'static, Option<Verdict>> + Send + Sync;

#[derive(Clone)]
pub(super) struct Ask {
    pub approval: Approval,
    pub verdict: Option<Verdict>,
    /// The arguments that an earlier verdict on this call gave.
    earlier: Option<Value>,
}

impl Ask {
    pub fn new(approval: Approval, previous: Option<&Self>) -> Self {
        Self { approval, verdict: None, earlier: previous.and_then(Self::changed) }
    }

    /// What a person has put in place of the model's arguments.
    pub fn changed(&self) -> Option<Value> {
        match &self.verdict {
            Some(Verdict::ApproveWith(arguments)) => Some(arguments.clone()),
            _ => self.earlier.clone(),
        }
    }
}

impl Session {
    /// What a paused run is waiting for.
    pub fn approvals(&self) -> Vec<Approval> {
        let state = self.state();
        let asks = state.history.open.iter().flat_map(|batch| batch.approvals());
        asks.filter(|(_, ask)| ask.verdict.is_none()).map(|(_, ask)| ask.approval.clone()).collect()
    }

    /// Stores a verdict and goes on with the paused run, in this process or any other.
    ///
    /// The first verdict stands. Once its call has started, another fails with
    /// [`NotFound`](crate::ErrorKind::NotFound), or during that run with [`Busy`](crate::ErrorKind::Busy).
    pub fn decide(&self, approval: &str, verdict: Verdict) -> Run {
        Run::start(self, self.agent(), Start::Decide(approval.into(), verdict))
    }

    /// The results of a paused batch that wait for an earlier call's.
    pub(crate) fn held_results(&self) -> Vec<Message> {
        let state = self.state();
        let calls =
            state.history.open.iter().flat_map(|batch| &batch.calls[batch.recorded.len()..]);
        calls.filter_map(|call| Some(Message::ToolResult(call.answer.clone()?.message))).collect()
    }

    pub(super) fn note_verdict(&self, id: &str, verdict: Verdict) -> Result<(), Error> {
        let unknown =
            || Error::not_found(format!("approval `{id:.100}` is unknown, or has had its answer"));
        let mut state = self.state();
        let batch = state.history.open.as_mut().ok_or_else(unknown)?;
        let (position, _) =
            batch.approvals().find(|(_, ask)| ask.approval.id == id).ok_or_else(unknown)?;
        let Some(ask) = batch.calls[position].ask.as_mut().filter(|ask| ask.verdict.is_none())
        else {
            return Ok(());
        };
        // A slip of the person's must not use up the approval.
        if let (Verdict::ApproveWith(arguments), Some(tool)) =
            (&verdict, self.agent().0.tool(&ask.approval.tool))
        {
            tool.spec.validate(arguments.clone()).map_err(Error::invalid)?;
        }
        ask.verdict = Some(verdict.clone());
        if let Some(journal) = self.journal() {
            journal.step(Step::Decide { call: position, verdict });
        }
        Ok(())
    }
}
