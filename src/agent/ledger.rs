//! What is stored of a batch of calls, so that a run can go on after a pause or a crash.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::approval::Ask;
use super::call::Answer;
use super::{Approval, Verdict};
use crate::message::{AssistantMessage, Message, ToolResultMessage};
use crate::store::replay::STEP;
use crate::tool::ToolOutput;

const VERSION: u64 = 1;
const OVERTAKEN: &str = "Not run: the conversation went on before the call had its approval.";

/// Our `custom` entries. `call` counts the calls of the last reply from 0.
#[derive(Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub(super) enum Step {
    /// No call of this reply has a side effect before its `Start`.
    Batch,
    Start {
        call: usize,
    },
    /// A result that must wait for earlier ones before it joins the transcript, or that ends the run.
    Finish {
        call: usize,
        result: Arc<ToolResultMessage>,
        terminate: bool,
    },
    Ask {
        call: usize,
        approval: Approval,
    },
    Decide {
        call: usize,
        verdict: Verdict,
    },
    /// The conversation goes on from this entry's parent. What its calls did is on another branch.
    Branch,
}

impl Step {
    pub fn fields(self) -> Value {
        let mut data = json!(self);
        data["version"] = json!(VERSION);
        let mut fields = json!({ "customType": STEP });
        fields["data"] = data;
        fields
    }
}

/// Whether the transcript ends with results that all asked to end the run. That is stored with them, so
/// it holds even if the process died before the run had ended.
pub(super) fn tools_ended_the_run(messages: &[Message], customs: &[Value]) -> bool {
    let mut spoken = messages.iter().rev().filter(|it| it.is_spoken()).peekable();
    let results = std::iter::from_fn(|| spoken.next_if(|it| it.as_tool_result().is_some())).count();
    let calls = spoken.next().and_then(Message::as_assistant).map(|it| it.tool_calls().count());
    let ending =
        customs.iter().filter(|it| it["customType"] == STEP && it["data"]["terminate"] == true);
    results > 0 && calls == Some(results) && ending.count() == results
}

/// A reply at the end of the transcript whose calls do not all have their results there.
pub(super) struct OpenBatch {
    pub reply: Arc<AssistantMessage>,
    /// The results that are in the transcript.
    pub recorded: Vec<Arc<ToolResultMessage>>,
    /// Whether a call without a `Start` is certain to have had no effect.
    pub is_ours: bool,
    pub calls: Vec<OpenCall>,
}

#[derive(Default)]
pub(super) struct OpenCall {
    pub started: bool,
    pub answer: Option<Answer>,
    pub ask: Option<Ask>,
}

impl OpenBatch {
    pub fn find(messages: &[Message], customs: Vec<Value>) -> Option<Self> {
        let mut spoken = messages.iter().rev().filter(|it| it.is_spoken());
        let mut recorded: Vec<_> =
            spoken.clone().map_while(Message::as_tool_result).cloned().collect();
        recorded.reverse();
        let reply = spoken.nth(recorded.len())?.as_assistant();
        let reply = reply.filter(|it| !it.failed() && it.tool_calls().count() > recorded.len())?;
        let mut batch = Self {
            reply: reply.clone(),
            recorded,
            is_ours: false,
            calls: reply.tool_calls().map(|_| OpenCall::default()).collect(),
        };
        for entry in customs.iter().filter(|entry| entry["customType"] == STEP) {
            let step = Step::deserialize(&entry["data"])
                .ok()
                .filter(|_| entry["data"]["version"] == VERSION);
            if step.and_then(|step| batch.take(step)).is_none() {
                batch.is_ours = false;
            }
        }
        let in_order =
            reply.tool_calls().zip(&batch.recorded).all(|(call, it)| call.id == it.tool_call_id);
        batch.is_ours &= in_order;
        Some(batch)
    }

    pub fn approvals(&self) -> impl Iterator<Item = (usize, &Ask)> {
        let calls = self.calls.iter().enumerate().skip(self.recorded.len());
        let waiting =
            calls.filter(|(_, call)| self.is_ours && !call.started && call.answer.is_none());
        waiting.filter_map(|(position, call)| Some((position, call.ask.as_ref()?)))
    }

    /// The results that are missing, without running anything.
    pub fn close(self) -> Vec<Message> {
        let answered: HashSet<_> =
            self.recorded.iter().map(|result| &result.tool_call_id).collect();
        let is_paused = self.approvals().next().is_some();
        let open = self
            .reply
            .tool_calls()
            .zip(self.calls)
            .filter(|(call, _)| !answered.contains(&call.id));
        let results = open.map(|(call, open)| match open.answer {
            Some(answer) => answer.message,
            None if is_paused && !open.started => {
                Answer::new(call, ToolOutput::error(OVERTAKEN), None).message
            }
            None => ToolResultMessage::interrupted(call).into(),
        });
        results.map(Message::ToolResult).collect()
    }

    /// `None` for a step that leaves us unsure of what has run.
    fn take(&mut self, step: Step) -> Option<()> {
        match step {
            Step::Batch => self.is_ours = true,
            Step::Start { call } => self.calls.get_mut(call)?.started = true,
            Step::Finish { call, result, terminate } => {
                self.calls.get_mut(call)?.answer = Some(Answer { message: result, terminate });
            }
            Step::Ask { call, approval } => {
                let ask = &mut self.calls.get_mut(call)?.ask;
                *ask = Some(Ask::new(approval, ask.as_ref()));
            }
            Step::Decide { call, verdict } => {
                self.calls.get_mut(call)?.ask.as_mut()?.verdict = Some(verdict)
            }
            Step::Branch => return None,
        }
        Some(())
    }
}
