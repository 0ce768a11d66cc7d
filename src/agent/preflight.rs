//! The checks before a call: its tool, its arguments, the hooks and any approval.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::approval::Ask;
use super::builder::Registered;
use super::call::unfinished;
use super::driver::Scope;
use super::{Approval, Decision, Verdict};
use crate::error::panic_text;
use crate::executor::JobError;
use crate::message::ToolCall;
use crate::tool::{Access, ExecutionMode, Tool, ToolOutput};

const MOST_TOOLS_LISTED: usize = 100;

/// A call that has passed.
pub(super) struct Cleared {
    pub tool: Arc<dyn Tool>,
    pub mode: ExecutionMode,
    pub timeout: Duration,
    pub arguments: Value,
    pub inner: Option<Arc<ToolCall>>,
    pub access: Access,
    pub read_only: bool,
    /// What it must wait for.
    pub approval: Option<Approval>,
    /// What a person has put in place of the model's arguments.
    pub changed: Option<Value>,
}

/// Whether a call's tool, going by its unchecked arguments, would let it start early.
pub(super) fn looks_read_only(scope: &Scope, call: &ToolCall) -> bool {
    let tool = scope.tool(&call.name);
    tool.is_some_and(|it| shield(|| it.tool.is_read_only(&call.arguments)).unwrap_or(false))
}

/// Finds the tool, validates the arguments and asks the hooks. An `Err` is the call's result.
pub(super) async fn preflight(
    scope: &Scope,
    call: &ToolCall,
    skip: &CancellationToken,
    asked: Option<Ask>,
) -> Result<Cleared, ToolOutput> {
    let mut hooks = Hooks { scope, skip, reason: None };
    hooks.still_wanted()?;
    if let Some(Ask { verdict: Some(Verdict::Deny(why)), .. }) = &asked {
        return Err(ToolOutput::error(format!("Not run: it was denied. {why}").trim()));
    }
    let mut changed = asked.as_ref().and_then(Ask::changed);
    let config = scope.config();
    let Registered { tool, spec, mode, timeout } =
        scope.tool(&call.name).ok_or_else(|| unknown(scope, call))?;
    if let Some(problem) = &call.arguments_error {
        return Err(ToolOutput::error(format!(
            "The arguments are not a valid JSON object: {problem}"
        )));
    }
    let validate = |arguments| {
        shield(|| spec.validate_parsed(arguments, call.respelt))?.map_err(ToolOutput::error)
    };
    let inner_call = |arguments: &Value| {
        shield(|| tool.inner_call(arguments).map(|inner| ToolCall { id: call.id.clone(), ..inner }))
    };
    let mut arguments = validate(call.arguments.clone())?;
    let (mut inner, has_hooks) = (inner_call(&arguments)?, !config.hooks.is_empty());
    if let Some(changed) = changed.as_mut().filter(|_| inner.is_none()) {
        *changed = validate(changed.take())?;
        arguments = changed.clone();
    }
    // Two calls of one name are one, which hooks are asked about once.
    if has_hooks && inner.as_ref().is_none_or(|inner| inner.name != call.name) {
        arguments = hooks.consult(call, arguments, validate).await?;
        inner = inner_call(&arguments)?;
    }
    if let Some(inner) = inner.as_mut().filter(|_| has_hooks || changed.is_some()) {
        inner.arguments = changed.clone().unwrap_or(inner.arguments.take());
        inner.arguments = hooks.consult(inner, inner.arguments.clone(), Ok).await?;
    }

    let (name, shown) =
        inner.as_ref().map_or((&call.name, &arguments), |it| (&it.name, &it.arguments));
    let approval = match asked {
        Some(Ask { verdict: Some(Verdict::ApproveWith(_)), .. })
            if changed.as_ref() == Some(shown) =>
        {
            None
        }
        Some(Ask { approval, verdict: verdict @ (None | Some(Verdict::Approve)), .. })
            if (&approval.tool, &approval.arguments) == (name, shown) =>
        {
            verdict.is_none().then_some(approval)
        }
        // What was asked about is not what would run now.
        asked => hooks.reason.or(asked.map(|ask| ask.approval.reason)).map(|reason| Approval {
            id: uuid::Uuid::new_v4().simple().to_string(),
            call_id: call.id.clone(),
            tool: name.clone(),
            arguments: shown.clone(),
            reason,
        }),
    };
    let changed = changed.map(|_| shown.clone());
    let (access, read_only) = shield(|| (tool.access(&arguments), tool.is_read_only(&arguments)))?;
    let (tool, mode, inner) = (tool.clone(), *mode, inner.map(Arc::new));
    let timeout = timeout.unwrap_or(config.tool_timeout);
    Ok(Cleared { tool, mode, timeout, arguments, inner, access, read_only, approval, changed })
}

struct Hooks<'a> {
    scope: &'a Scope,
    skip: &'a CancellationToken,
    /// Why the first hook that asked for an approval did. A later one may still block the call.
    reason: Option<String>,
}

impl Hooks<'_> {
    /// Takes a call past every hook, and returns the arguments that they leave it with.
    async fn consult(
        &mut self,
        call: &ToolCall,
        mut arguments: Value,
        validate: impl Fn(Value) -> Result<Value, ToolOutput>,
    ) -> Result<Value, ToolOutput> {
        for hook in &self.scope.config().hooks {
            let asked = hook.before_tool_call(call, &arguments, &self.scope.cx);
            let decision = self.scope.guard("before_tool_call", asked).await;
            let decision =
                decision.map_err(|error| ToolOutput::error(format!("Not run: {error}")))?;
            self.still_wanted()?;
            match decision {
                Decision::Allow => {}
                Decision::Ask(reason) => _ = self.reason.get_or_insert(reason),
                Decision::Rewrite(new) => arguments = validate(new)?,
                Decision::Answer(output) => return Err(output),
            }
        }
        Ok(arguments)
    }

    fn still_wanted(&self) -> Result<(), ToolOutput> {
        if self.skip.is_cancelled() {
            Err(unfinished(&JobError::Skipped, self.scope))
        } else {
            Ok(())
        }
    }
}

pub(super) fn unknown(scope: &Scope, call: &ToolCall) -> ToolOutput {
    let names = scope.config().specs.iter().map(|spec| spec.name());
    let names: Vec<_> =
        names.filter(|name| !scope.withholds(name)).take(MOST_TOOLS_LISTED).collect();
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
