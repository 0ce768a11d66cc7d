//! The points at which a host steps in.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use crate::error::{BoxError, Error, ErrorKind};
use crate::executor::{JobError, supervise};
use crate::message::{AssistantMessage, Message, ToolCall, ToolResultMessage, UserMessage};
use crate::provider::Request;
use crate::tool::{Context, ToolOutput};

/// What a hook returns.
pub type HookResult<T = ()> = Result<T, BoxError>;

/// Steps into a run. Every method has a default, and hooks are called in the order they were added.
///
/// If a hook around a tool call fails or panics, that call gets an error result. Anywhere else the
/// run ends with [`ErrorKind::Hook`](crate::ErrorKind::Hook). A hook may take as long as it likes,
/// but after an abort it has only the grace period.
#[async_trait]
#[allow(unused_variables, reason = "the names document the methods")]
pub trait Hook: Any + Send + Sync + 'static {
    /// Before a session's first run.
    async fn session_start(&self, session_id: &str, cx: &Context) -> HookResult {
        Ok(())
    }

    /// Rewrites or consumes a user message, prompted or queued, before it joins the transcript.
    async fn input(&self, message: &mut UserMessage, cx: &Context) -> HookResult<Input> {
        Ok(Input::Keep)
    }

    /// Adds messages to a run's prompt, or changes the system prompt for that run. A run that
    /// goes on with a paused or crashed batch takes no messages.
    async fn before_run(&self, setup: &mut RunSetup, cx: &Context) -> HookResult {
        Ok(())
    }

    /// Changes one request. The transcript stays as it is.
    async fn transform_context(&self, request: &mut Request, cx: &Context) -> HookResult {
        Ok(())
    }

    /// Decides on a call, whose `arguments` are valid and coerced.
    ///
    /// A gateway's call, such as to `mcp`, is followed by its [inner call](crate::Tool::inner_call).
    /// A read-only call may be asked about while its reply is still streaming, and then never run.
    async fn before_tool_call(
        &self,
        call: &ToolCall,
        arguments: &Value,
        cx: &Context,
    ) -> HookResult<Decision> {
        Ok(Decision::Allow)
    }

    /// Changes the result of a call that ran, even if it failed.
    async fn after_tool_call(
        &self,
        call: &ToolCall,
        output: &mut ToolOutput,
        cx: &Context,
    ) -> HookResult {
        Ok(())
    }

    /// Decides what follows a turn. After a failed reply the run ends, but for [`Next::Retry`].
    async fn finish_turn(&self, turn: &Turn<'_>, cx: &Context) -> HookResult<Next> {
        Ok(Next::AsUsual)
    }

    /// When a session that has run is closed. If its last handle is dropped instead, this is called
    /// in a background task.
    async fn session_end(&self, session_id: &str) -> HookResult {
        Ok(())
    }
}

/// What becomes of a user message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// It goes on, with any changes.
    Keep,
    /// The hook has dealt with it, and the model never sees it.
    Consume,
}

/// How a run is about to begin.
#[derive(Debug)]
#[non_exhaustive]
pub struct RunSetup {
    /// The system prompt of this run's requests.
    pub system: String,
    /// The messages that open the run and join the transcript.
    pub messages: Vec<Message>,
    /// A window in tokens that this run's results are cut to fit, if it is below the model's own.
    pub context_window: Option<u64>,
}

/// Whether a call may run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Decision {
    /// This hook has no objection.
    Allow,
    /// The call goes on with these arguments, which are validated again and shown to later hooks.
    Rewrite(Value),
    /// The call waits for a person, who is shown this reason. See [`Approval`](crate::Approval).
    Ask(String),
    /// The call does not run, and this is its result.
    Answer(ToolOutput),
}

impl Decision {
    /// Has the call wait for a person.
    pub fn ask(reason: impl Into<String>) -> Self {
        Self::Ask(reason.into())
    }

    /// Refuses the call, and tells the model why.
    pub fn block(reason: impl Into<String>) -> Self {
        Self::Answer(ToolOutput::error(reason.into()))
    }
}

/// A turn that is about to end.
#[derive(Debug)]
#[non_exhaustive]
pub struct Turn<'a> {
    /// Its place in the run, from 1.
    pub number: usize,
    /// The reply.
    pub message: &'a AssistantMessage,
    /// The results, in call order.
    pub tool_results: &'a [Arc<ToolResultMessage>],
    /// Why the run is failing, if it is.
    pub error: Option<&'a Error>,
}

/// What follows a turn. `End` from any hook wins.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Next {
    /// Another turn if there are results to show or messages queued.
    AsUsual,
    /// Another turn in any case, which opens with these messages, if any.
    Continue(Vec<Message>),
    /// Another turn even if the reply failed, because the hook has removed the cause.
    Retry,
    /// The run ends, and the queues keep what they have.
    End,
}

#[async_trait]
impl<H: Hook + ?Sized> Hook for Arc<H> {
    async fn session_start(&self, session_id: &str, cx: &Context) -> HookResult {
        (**self).session_start(session_id, cx).await
    }

    async fn input(&self, message: &mut UserMessage, cx: &Context) -> HookResult<Input> {
        (**self).input(message, cx).await
    }

    async fn before_run(&self, setup: &mut RunSetup, cx: &Context) -> HookResult {
        (**self).before_run(setup, cx).await
    }

    async fn transform_context(&self, request: &mut Request, cx: &Context) -> HookResult {
        (**self).transform_context(request, cx).await
    }

    async fn before_tool_call(
        &self,
        call: &ToolCall,
        arguments: &Value,
        cx: &Context,
    ) -> HookResult<Decision> {
        (**self).before_tool_call(call, arguments, cx).await
    }

    async fn after_tool_call(
        &self,
        call: &ToolCall,
        output: &mut ToolOutput,
        cx: &Context,
    ) -> HookResult {
        (**self).after_tool_call(call, output, cx).await
    }

    async fn finish_turn(&self, turn: &Turn<'_>, cx: &Context) -> HookResult<Next> {
        (**self).finish_turn(turn, cx).await
    }

    async fn session_end(&self, session_id: &str) -> HookResult {
        (**self).session_end(session_id).await
    }
}

pub(super) struct Permissions<F>(pub F);

#[async_trait]
impl<F: Fn(&ToolCall, &Value) -> Decision + Send + Sync + 'static> Hook for Permissions<F> {
    async fn before_tool_call(
        &self,
        call: &ToolCall,
        arguments: &Value,
        _: &Context,
    ) -> HookResult<Decision> {
        Ok(self.0(call, arguments))
    }
}

/// Calls one hook method, which may fail, panic or outstay an abort.
pub(super) async fn guarded<T>(
    method: &str,
    call: impl Future<Output = HookResult<T>>,
    cx: &Context,
    grace: impl FnOnce() -> Duration,
) -> Result<T, Error> {
    match supervise(call, cx.cancellation(), grace).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(cause)) => {
            Err(Error::new(ErrorKind::Hook, format!("the {method} hook failed")).with_cause(cause))
        }
        Err(JobError::Cancelled) => Err(Error::aborted()),
        Err(error) => Err(Error::new(ErrorKind::Hook, format!("the {method} hook {error}"))),
    }
}

/// Asks the hooks about a call that the loop has not seen, and gives the arguments that they allow.
/// Such a call cannot wait for an approval. An `Err` is the call's result.
pub(crate) async fn allowed_arguments(
    hooks: &[Arc<dyn Hook>],
    call: &ToolCall,
    cx: &Context,
) -> Result<Value, ToolOutput> {
    let mut arguments = call.arguments.clone();
    for hook in hooks {
        match hook.before_tool_call(call, &arguments, cx).await {
            Ok(Decision::Allow) => {}
            Ok(Decision::Rewrite(new)) => arguments = new,
            Ok(Decision::Answer(output)) => return Err(output),
            Ok(Decision::Ask(_)) => return Err(ToolOutput::error("It needs an approval.")),
            Err(error) => {
                return Err(ToolOutput::error(format!("It could not be checked: {error}")));
            }
        }
    }
    Ok(arguments)
}
