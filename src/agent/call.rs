//! One tool call's task: the tool, and the hooks after it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::driver::Scope;
use super::overlong::{Cutter, PAGER};
use super::preflight::Cleared;
use super::{Session, telemetry};
use crate::executor::{Job, JobError, Ticket};
use crate::message::{Content, ToolCall, ToolResultMessage, millis};
use crate::tool::{Progress, ToolContext, ToolOutput};

/// A call's result.
#[derive(Clone)]
pub(super) struct Answer {
    pub message: Arc<ToolResultMessage>,
    pub terminate: bool,
}

impl Answer {
    pub fn new(call: &ToolCall, output: ToolOutput, ran_for: Option<Duration>) -> Self {
        let ToolOutput { content, details, is_error, terminate, usage, .. } = output;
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

    /// Cuts a text of more than `limit` bytes.
    async fn limited(self, limit: usize, scope: &Scope) -> Result<Self, JobError> {
        if self.message.text_bytes() <= limit || self.message.tool_name == PAGER.spec.name() {
            return Ok(self);
        }
        let Some(session) = scope.cx.get::<Session>() else { return Ok(self) };
        let cutter = Cutter::new(&session, scope.config());
        let cut = tokio::task::spawn_blocking(move || cutter.cut(&self.message, limit)).await;
        Ok(Self {
            message: cut.map_err(|_| JobError::Cancelled)?.into(),
            terminate: self.terminate,
        })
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
    pub fn job(self, mut cleared: Cleared) -> Job<Answer> {
        let (mode, access, timeout) =
            (cleared.mode, std::mem::take(&mut cleared.access), cleared.timeout);
        Job::with_ticket(move |ticket| self.run(ticket, cleared))
            .mode(mode)
            .access(access)
            .timeout(timeout)
    }

    async fn run(self, ticket: Ticket, cleared: Cleared) -> Result<Answer, JobError> {
        let Cleared { tool, arguments, inner, read_only, changed, .. } = cleared;
        let Self { scope, call, position, progress, confirmed } = self;
        let (config, mut began) = (scope.config(), None);
        let max_result_bytes = scope.max_result_bytes.load(Relaxed);
        let ran = ticket.run(|cancel| {
            let (_, span) = began.insert((Instant::now(), telemetry::tool_span(&scope, &call)));
            let run = scope.cx.with_cancellation(cancel);
            let (call, inner, progress) = (call.clone(), inner.clone(), progress.clone());
            let cx = ToolContext { run, call, inner, progress, position, max_result_bytes };
            let (scope, tool) = (&scope, &tool);
            let ran = async move {
                if let Some(journal) = &scope.journal {
                    journal
                        .admit(position, read_only)
                        .await
                        .inspect_err(|error| scope.fail(error))
                        .map_err(|error| format!("Not run: {error}"))?;
                    if cx.cancellation().is_cancelled() {
                        return Err("Not run: the run was aborted.".into());
                    }
                }
                tool.call(arguments, cx).await
            };
            ran.instrument(span.clone())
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
        scope.secrets().mask_output(&mut output);

        if let Some(changed) = changed {
            output
                .content
                .push(Content::text(format!("[The user changed the arguments to {changed}]")));
        }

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
        let limit =
            output.max_bytes.map_or(max_result_bytes, |own| max_result_bytes.min(own as usize));
        Answer::new(&call, output, Some(ran_for)).limited(limit, &scope).await
    }
}
