//! Typed output, as one more tool and one more hook.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::builder::Config;
use super::intake::Start;
use super::{Hook, HookResult, Next, Prompt, Run, Session, Turn, Verdict, allowed_arguments};
use crate::error::{Error, ErrorKind};
use crate::event::EndReason;
use crate::message::{Message, StopReason, ToolCall, ToolResultMessage};
use crate::sync::lock;
use crate::tool::{
    Context, ExecutionMode, Tool, ToolContext, ToolError, ToolOutput, ToolSpec, parse,
};

const NAME: &str = "final_answer";
const RECEIVED: &str = "Answer received.";
const DESCRIPTION: &str = "Delivers your final answer. Call it exactly once, when the work is done. \
    An answer given as plain text cannot be read.";

impl Session {
    /// Like [`prompt`](Self::prompt), but awaiting the run gives a `T`.
    ///
    /// The model is offered one more tool, `final_answer`, with `T`'s schema; a reply that is just
    /// the JSON will do too. If the answer is invalid the model is told why, and after
    /// [`max_output_repairs`](crate::AgentBuilder::max_output_repairs) more tries the run fails with
    /// [`ErrorKind::InvalidOutput`].
    pub fn prompt_as<T>(&self, prompt: impl Into<Prompt>) -> Run<T>
    where
        T: DeserializeOwned + JsonSchema + Send + 'static,
    {
        self.start_as(Start::Prompt(prompt.into()))
    }

    /// Like [`retry`](Self::retry), after a [`prompt_as`](Self::prompt_as) whose request failed.
    pub fn retry_as<T: DeserializeOwned + JsonSchema + Send + 'static>(&self) -> Run<T> {
        self.start_as(Start::Retry)
    }

    /// Like [`resume`](Self::resume), for a typed answer.
    pub fn resume_as<T: DeserializeOwned + JsonSchema + Send + 'static>(&self) -> Run<T> {
        self.start_as(Start::Resume)
    }

    /// Like [`decide`](Self::decide), after a typed run has failed with [`ErrorKind::Paused`].
    pub fn decide_as<T: DeserializeOwned + JsonSchema + Send + 'static>(
        &self,
        approval: &str,
        verdict: Verdict,
    ) -> Run<T> {
        self.start_as(Start::Decide(approval.into(), verdict))
    }

    fn start_as<T: DeserializeOwned + JsonSchema + Send + 'static>(&self, start: Start) -> Run<T> {
        let answer = Arc::new(FinalAnswer::<T>::new(&self.agent().0));
        let agent =
            match self.agent().to_builder().tool(answer.clone()).hook(answer.clone()).finish() {
                Ok(agent) => agent,
                Err(error) => return Run::refused(error),
            };
        Run::start_with(self, &agent, start, move |outcome| {
            if outcome.reason == EndReason::Paused {
                return Err(Error::new(ErrorKind::Paused, "the run is waiting for an approval"));
            }
            let attempts = &mut *lock(&answer.attempts);
            attempts.value.take().ok_or_else(|| {
                let problem =
                    attempts.problem.as_deref().unwrap_or("the run ended before it answered");
                Error::new(
                    ErrorKind::InvalidOutput,
                    format!("the model gave no valid answer: {problem}"),
                )
            })
        })
    }
}

/// Arguments must be an object, so any other `T` travels in one.
#[derive(Deserialize, JsonSchema)]
#[schemars(description = "")]
struct Wrapped<T> {
    value: T,
}

struct FinalAnswer<T> {
    spec: ToolSpec,
    wrapped: bool,
    /// The agent's own.
    hooks: Vec<Arc<dyn Hook>>,
    attempts: Mutex<Attempts<T>>,
}

struct Attempts<T> {
    value: Option<T>,
    problem: Option<String>,
    repairs_left: usize,
}

impl<T: DeserializeOwned + JsonSchema> FinalAnswer<T> {
    fn new(config: &Config) -> Self {
        let repairs_left = config.max_output_repairs;
        let plain = ToolSpec::of_data::<T>(NAME, DESCRIPTION);
        let wrapped = plain.check().is_err()
            || plain.parameters()["properties"].as_object().is_none_or(|fields| fields.is_empty());
        let spec = if wrapped { ToolSpec::of_data::<Wrapped<T>>(NAME, DESCRIPTION) } else { plain };
        Self {
            spec,
            wrapped,
            hooks: config.hooks.clone(),
            attempts: Mutex::new(Attempts { value: None, problem: None, repairs_left }),
        }
    }

    fn accept(&self, arguments: Value) -> Result<(), String> {
        let value =
            if self.wrapped { parse::<Wrapped<T>>(arguments)?.value } else { parse(arguments)? };
        lock(&self.attempts).value = Some(value);
        Ok(())
    }

    /// Reads an answer that was accepted before a pause or a crash.
    fn recall(&self, turn: &Turn<'_>, result: &ToolResultMessage) -> Result<(), String> {
        let call = turn.message.tool_calls().find(|call| call.id == result.tool_call_id);
        match call {
            // In its place, a hook may have answered the call.
            Some(call) if lock(&self.attempts).value.is_none() && result.text() == RECEIVED => {
                let given =
                    if result.details.is_null() { &call.arguments } else { &result.details };
                self.accept(self.spec.validate(given.clone())?)
            }
            _ => Ok(()),
        }
    }

    /// Takes a reply that is nothing but JSON, perhaps in a code fence.
    async fn accept_text(&self, text: &str, cx: &Context) -> Result<(), String> {
        let text = text.trim();
        let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
        let json = fenced.map_or(text, |fenced| fenced.trim_start_matches("json"));
        let json: Value =
            serde_json::from_str(json).map_err(|_| format!("`{NAME}` was not called."))?;
        let bare = self.wrapped
            && !json.as_object().is_some_and(|it| it.len() == 1 && it.contains_key("value"));
        let arguments = self.spec.validate(if bare { json!({ "value": json }) } else { json })?;
        self.accept(self.pass_hooks(arguments, cx).await?)
    }

    /// Shows the hooks the call that a text stands for, and gives the arguments that they allow.
    async fn pass_hooks(&self, arguments: Value, cx: &Context) -> Result<Value, String> {
        let call = ToolCall::new(NAME, NAME, arguments);
        let allowed = allowed_arguments(&self.hooks, &call, cx).await.map_err(|it| it.text())?;
        let arguments = self.spec.validate(allowed)?;
        let mut output = ToolOutput::new(RECEIVED);
        for hook in &self.hooks {
            let checked = hook.after_tool_call(&call, &mut output, cx).await;
            checked.map_err(|error| format!("The answer could not be checked: {error}"))?;
        }
        if output.is_error { Err(output.text()) } else { Ok(arguments) }
    }
}

#[async_trait]
impl<T: DeserializeOwned + JsonSchema + Send + 'static> Tool for FinalAnswer<T> {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    /// Of two answers in one reply, the later one counts.
    fn execution_mode(&self) -> ExecutionMode {
        ExecutionMode::Exclusive
    }

    async fn call(&self, arguments: Value, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        // What a hook or a person changed must outlast a pause too.
        let changed = (arguments != cx.call().arguments).then(|| arguments.clone());
        self.accept(arguments)?;
        Ok(ToolOutput::new(RECEIVED).with_details(json!(changed)))
    }
}

#[async_trait]
impl<T: DeserializeOwned + JsonSchema + Send + 'static> Hook for FinalAnswer<T> {
    async fn finish_turn(&self, turn: &Turn<'_>, cx: &Context) -> HookResult<Next> {
        let (tried, reminder) =
            match turn.tool_results.iter().rfind(|result| result.tool_name == NAME) {
                Some(result) if result.is_error => (Err(result.text()), false),
                Some(result) => (self.recall(turn, result), false),
                None if turn.message.stop_reason == StopReason::Length
                    && turn.tool_results.is_empty() =>
                {
                    (Err("The output limit cut the answer.".into()), true)
                }
                None if turn.tool_results.is_empty() && turn.error.is_none() => {
                    (self.accept_text(&turn.message.text(), cx).await, true)
                }
                None => return Ok(Next::AsUsual),
            };
        let Err(problem) = tried else {
            // Steering that came meanwhile may change the answer.
            let steered =
                cx.get::<Session>().is_some_and(|session| !session.queued().steering.is_empty());
            return Ok(if steered { Next::AsUsual } else { Next::End });
        };
        if cx.cancellation().is_cancelled() {
            return Ok(Next::Continue(Vec::new()));
        }
        let reminder = reminder
            .then(|| Message::user(format!("{problem}\nGive your answer by calling `{NAME}`.")));
        let attempts = &mut *lock(&self.attempts);
        (attempts.value, attempts.problem) = (None, Some(problem));
        let Some(left) = attempts.repairs_left.checked_sub(1) else { return Ok(Next::End) };
        attempts.repairs_left = left;
        Ok(Next::Continue(reminder.into_iter().collect()))
    }
}
