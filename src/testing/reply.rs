//! One scripted reply.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::message::Usage;
use crate::provider::{Delta, DeltaStream, Finish, Model};

/// What a [`ScriptedProvider`](super::ScriptedProvider) streams for one request, step by step.
///
/// Text streams a word at a time. Calls get the ids `call_1`, `call_2` and so on. A string converts
/// into a text reply.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Reply {
    steps: Vec<Step>,
    blocks: usize,
    has_calls: bool,
    latency: Duration,
    pace: Duration,
    ending: Ending,
}

#[derive(Clone, Debug)]
enum Step {
    Send(Result<Delta, Error>),
    Wait(Duration),
}

#[derive(Clone, Debug, Default)]
enum Ending {
    #[default]
    Proper,
    Truncated,
    Failed(Error),
    Cut,
}

impl Reply {
    /// An empty reply, to add to.
    pub fn new() -> Self {
        Self::default()
    }

    /// A reply that begins with text.
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::new().and_text(text)
    }

    /// A reply that begins with reasoning.
    pub fn thinking(text: impl AsRef<str>) -> Self {
        Self::new().block(text.as_ref(), |block, text| Delta::Thinking { block, text })
    }

    /// A reply that begins with a tool call.
    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::new().and_call(tool, arguments)
    }

    /// A request that fails before anything is streamed.
    pub fn error(error: Error) -> Self {
        Self::new().then_fail(error)
    }

    /// Adds a text block.
    pub fn and_text(self, text: impl AsRef<str>) -> Self {
        self.block(text.as_ref(), |block, text| Delta::Text { block, text })
    }

    /// Adds a tool call.
    pub fn and_call(self, tool: &str, arguments: Value) -> Self {
        self.and_raw_call(tool, &arguments.to_string())
    }

    /// Adds a tool call whose arguments are this text, which need not be valid JSON.
    pub fn and_raw_call(self, tool: &str, arguments: &str) -> Self {
        let open = Delta::ToolCall { block: self.blocks, id: String::new(), name: tool.into() };
        Self { has_calls: true, ..self }
            .send(open)
            .block(arguments, |block, json| Delta::Arguments { block, json })
    }

    /// Goes silent for a while at this point.
    pub fn and_wait(mut self, time: Duration) -> Self {
        self.steps.push(Step::Wait(time));
        self
    }

    /// Reports usage at this point.
    pub fn usage(self, usage: Usage) -> Self {
        self.send(Delta::Usage(usage))
    }

    /// Waits before the reply begins.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// Waits before each word.
    pub fn pace(self, pace: Duration) -> Self {
        Self { pace, ..self }
    }

    /// Ends as if the output limit had been reached.
    pub fn truncated(self) -> Self {
        Self { ending: Ending::Truncated, ..self }
    }

    /// Ends with an error. A transient one is retried, which takes the script's next reply.
    pub fn then_fail(self, error: Error) -> Self {
        Self { ending: Ending::Failed(error), ..self }
    }

    /// Just stops, like a lost connection. That is retried too.
    pub fn cut(self) -> Self {
        Self { ending: Ending::Cut, ..self }
    }

    fn send(mut self, delta: Delta) -> Self {
        self.steps.push(Step::Send(Ok(delta)));
        self
    }

    fn block(mut self, text: &str, delta: impl Fn(usize, String) -> Delta) -> Self {
        let block = self.blocks;
        self.blocks += 1;
        let words = text.split_inclusive(' ').map(|word| delta(block, word.into()));
        words.chain([Delta::BlockEnd { block }]).fold(self, Self::send)
    }

    pub(super) fn play(
        self,
        model: Model,
        mut next_id: impl FnMut() -> String,
        cancel: CancellationToken,
    ) -> DeltaStream {
        let mut steps = vec![Step::Wait(self.latency)];
        if !self.steps.is_empty() {
            steps.push(Step::Send(Ok(Delta::Start(model))));
        }
        for mut step in self.steps {
            match &mut step {
                Step::Send(Ok(Delta::ToolCall { id, .. })) => *id = next_id(),
                Step::Send(Ok(
                    Delta::Text { .. } | Delta::Thinking { .. } | Delta::Arguments { .. },
                )) => {
                    steps.push(Step::Wait(self.pace));
                }
                _ => {}
            }
            steps.push(step);
        }
        let end = match self.ending {
            Ending::Proper => Some(Ok(if self.has_calls { Finish::ToolUse } else { Finish::Stop })),
            Ending::Truncated => Some(Ok(Finish::Length)),
            Ending::Failed(error) => Some(Err(error)),
            Ending::Cut => None,
        };
        steps.extend(end.map(|end| Step::Send(end.map(Delta::End))));
        let deltas =
            stream::unfold((steps.into_iter(), cancel), |(mut steps, cancel)| async move {
                loop {
                    match steps.next()? {
                        _ if cancel.is_cancelled() => {
                            return Some((Err(Error::aborted()), (Vec::new().into_iter(), cancel)));
                        }
                        Step::Send(item) => return Some((item, (steps, cancel))),
                        Step::Wait(Duration::ZERO) => {}
                        Step::Wait(time) => tokio::time::sleep(time).await,
                    }
                }
            });
        deltas.boxed()
    }
}

impl From<&str> for Reply {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl From<String> for Reply {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}
