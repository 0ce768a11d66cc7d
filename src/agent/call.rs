//! One tool call: the checks before it, its task, and the hooks after it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::builder::Registered;
use super::driver::Scope;
use super::{Decision, telemetry};
use crate::error::panic_text;
use crate::executor::{Job, JobError, Ticket};
use crate::message::{Content, ToolCall, ToolResultMessage, millis};
use crate::tool::{Access, ExecutionMode, Progress, Tool, ToolContext, ToolOutput};

const MOST_TOOLS_LISTED: usize = 100;

/// A call that may run.
pub(super) struct Approved {
    tool: Arc<dyn Tool>,
    mode: ExecutionMode,
    timeout: Duration,
    arguments: Value,
    inner: Option<Arc<ToolCall>>,
    access: Access,
    pub read_only: bool,
}

/// A call's result.
#[derive(Clone)]
pub(super) struct Answer {
    pub message: Arc<ToolResultMessage>,
    pub terminate: bool,
}

impl Answer {
    pub fn new(call: &ToolCall, output: ToolOutput, ran_for: Option<Duration>) -> Self {
        let ToolOutput { content, details, is_error, terminate, usage } = output;
        let duration_ms = ran_for.map(millis);
        let message = ToolResultMessage {
            details,
            is_error,
            usage,
            duration_ms,
            ..ToolResultMessage::new(call, content)
        };
        Self { message: Arc::new(message), terminate }
    }
}

/// What the model is told about a call that the executor did not see through.
pub(super) fn unfinished(error: &JobError, scope: &Scope) -> ToolOutput {
    ToolOutput::error(match error {
        JobError::Skipped if scope.abort().is_cancelled() => "Not run: the run was aborted.".into(),
        JobError::Skipped => "Skipped: a new message from the user came first.".into(),
        error => format!("The tool {error}. It may have taken effect in part."),
    })
}

/// Whether a call's tool, going by its unchecked arguments, would let it start early.
pub(super) fn looks_read_only(scope: &Scope, call: &ToolCall) -> bool {
    let tool = scope.config().tool(&call.name);
    tool.is_some_and(|it| {
        catch_unwind(AssertUnwindSafe(|| it.tool.is_read_only(&call.arguments))).unwrap_or(false)
    })
}

/// Finds the tool, validates the arguments and asks the hooks. An `Err` is the call's result.
pub(super) async fn preflight(
    scope: &Scope,
    call: &ToolCall,
    skip: &CancellationToken,
) -> Result<Approved, ToolOutput> {
    still_wanted(scope, skip)?;
    let config = scope.config();
    let Registered { tool, spec, mode, timeout } =
        config.tool(&call.name).ok_or_else(|| unknown(scope, call))?;
    if let Some(problem) = &call.arguments_error {
        return Err(ToolOutput::error(format!(
            "The arguments are not a valid JSON object: {problem}"
        )));
    }
    let validate = |arguments| {
        shield(|| spec.validate_parsed(arguments, call.respelt))?.map_err(ToolOutput::error)
    };
    let mut arguments = validate(call.arguments.clone())?;
    let inner_call = |arguments: &Value| {
        shield(|| tool.inner_call(arguments).map(|inner| ToolCall { id: call.id.clone(), ..inner }))
    };
    let mut inner = inner_call(&arguments)?;
    // Two calls of one name are one, which hooks are asked about once.
    if !config.hooks.is_empty() && inner.as_ref().is_none_or(|inner| inner.name != call.name) {
        arguments = consult(scope, skip, call, arguments, validate).await?;
        inner = inner_call(&arguments)?;
    }
    if let Some(inner) = inner.as_mut().filter(|_| !config.hooks.is_empty()) {
        inner.arguments = consult(scope, skip, inner, inner.arguments.clone(), Ok).await?;
    }
    let (access, read_only) = shield(|| (tool.access(&arguments), tool.is_read_only(&arguments)))?;
    let (timeout, inner) = (timeout.unwrap_or(config.tool_timeout), inner.map(Arc::new));
    Ok(Approved { tool: tool.clone(), mode: *mode, timeout, arguments, inner, access, read_only })
}

/// Takes a call past every hook, and returns the arguments that they leave it with.
async fn consult(
    scope: &Scope,
    skip: &CancellationToken,
    call: &ToolCall,
    mut arguments: Value,
    validate: impl Fn(Value) -> Result<Value, ToolOutput>,
) -> Result<Value, ToolOutput> {
    for hook in &scope.config().hooks {
        let asked = hook.before_tool_call(call, &arguments, &scope.cx);
        let decision = scope.guard("before_tool_call", asked).await;
        let decision = decision.map_err(|error| ToolOutput::error(format!("Not run: {error}")))?;
        still_wanted(scope, skip)?;
        match decision {
            Decision::Allow => {}
            Decision::Rewrite(new) => arguments = validate(new)?,
            Decision::Answer(output) => return Err(output),
        }
    }
    Ok(arguments)
}

fn still_wanted(scope: &Scope, skip: &CancellationToken) -> Result<(), ToolOutput> {
    if skip.is_cancelled() { Err(unfinished(&JobError::Skipped, scope)) } else { Ok(()) }
}

fn unknown(scope: &Scope, call: &ToolCall) -> ToolOutput {
    let names: Vec<_> =
        scope.config().specs.iter().take(MOST_TOOLS_LISTED).map(|spec| spec.name()).collect();
    let known = if names.is_empty() { "none".into() } else { names.join(", ") };
    ToolOutput::error(format!(
        "There is no tool called `{:.100}`. Available tools: {known}.",
        call.name
    ))
}

fn shield<T>(check: impl FnOnce() -> T) -> Result<T, ToolOutput> {
    catch_unwind(AssertUnwindSafe(check)).map_err(|panic| {
        ToolOutput::error(format!("Not run: checking the call panicked: {}", panic_text(panic)))
    })
}

/// All that a call's task needs.
pub(super) struct Launch {
    pub scope: Arc<Scope>,
    pub call: Arc<ToolCall>,
    pub position: usize,
    pub progress: Arc<Progress>,
    /// For a call that starts early: fires when its reply has proved good.
    pub confirmed: Option<CancellationToken>,
}

impl Launch {
    pub fn job(self, approved: Approved) -> Job<Answer> {
        let Approved { tool, mode, timeout, arguments, inner, access, .. } = approved;
        let job = Job::with_ticket(move |ticket| self.run(ticket, tool, arguments, inner));
        job.mode(mode).access(access).timeout(timeout)
    }

    async fn run(
        self,
        ticket: Ticket,
        tool: Arc<dyn Tool>,
        arguments: Value,
        inner: Option<Arc<ToolCall>>,
    ) -> Result<Answer, JobError> {
        let Self { scope, call, position, progress, confirmed } = self;
        let (config, mut began) = (scope.config(), None);
        let ran = ticket.run(|cancel| {
            let (_, span) = began.insert((Instant::now(), telemetry::tool_span(&scope, &call)));
            let run = scope.cx.with_cancellation(cancel);
            let (call, inner, progress) = (call.clone(), inner.clone(), progress.clone());
            let cx = ToolContext { run, call, inner, progress, position };
            tool.call(arguments, cx).instrument(span.clone())
        });
        let ran = ran.await;
        let (since, span) = began.ok_or(JobError::Skipped)?;
        let ran_for = since.elapsed();
        progress.close(position);
        let error = ran.as_ref().err().cloned();
        let mut output = match ran {
            Ok(returned) => returned.unwrap_or_else(ToolOutput::from),
            Err(error) => unfinished(&error, &scope),
        };

        if let Some(confirmed) = confirmed.filter(|_| !config.hooks.is_empty()) {
            // Later calls of the reply must not wait for its end behind this one.
            drop(ticket);
            confirmed.cancelled().await;
        }
        let target = inner.filter(|_| !config.hooks.is_empty()).and_then(|it| it.target.clone());
        let aimed =
            target.map(|target| ToolCall { target: Some(target), ..ToolCall::clone(&call) });
        for hook in &config.hooks {
            let asked =
                hook.after_tool_call(aimed.as_ref().unwrap_or(&call), &mut output, &scope.cx);
            // The hook may be there to remove a secret, so without it nothing is shown.
            if let Err(error) = scope.guard("after_tool_call", asked).await {
                let withheld = format!("The tool ran, but its result is withheld: {error}");
                output = ToolOutput { usage: output.usage, ..ToolOutput::error(withheld) };
                break;
            }
        }
        let (size, limit) =
            (output.content.iter().map(Content::size).sum::<usize>(), config.max_message_bytes);
        if size > limit {
            let refusal = format!(
                "The tool ran, but its result of {size} bytes is over the limit of {limit}."
            );
            output = ToolOutput { content: vec![Content::text(refusal)], is_error: true, ..output };
        }
        telemetry::record_tool(&span, config, &output, error.as_ref());
        Ok(Answer::new(&call, output, Some(ran_for)))
    }
}
