//! MCP tools as ordinary ones.

use std::sync::Arc;

use super::catalog::{RemoteTool, full_name, is_among};
use super::link::Link;
use super::output::shown;
use crate::agent::allowed_arguments;
use crate::message::Target;
use crate::tool::{MAX_NAME_LEN, is_name_char};
use crate::{
    Error, Secrets, Session, Tool, ToolCall, ToolContext, ToolError, ToolOutput, ToolSpec, Value,
    async_trait,
};

struct Promoted {
    link: Arc<Link>,
    tool: String,
    spec: ToolSpec,
}

pub(super) fn tool(link: &Arc<Link>, tool: &RemoteTool) -> Result<Arc<dyn Tool>, Error> {
    let name = tool.name.chars().map(|c| if is_name_char(c) { c } else { '_' }).take(MAX_NAME_LEN);
    let spec = ToolSpec::new(
        name.collect::<String>(),
        &tool.listed.description,
        tool.listed.schema.clone(),
    );
    spec.check()?;
    Ok(Arc::new(Promoted { link: link.clone(), tool: tool.listed.name.clone(), spec }))
}

pub(super) async fn direct(link: &Arc<Link>) -> Vec<Result<Arc<dyn Tool>, Error>> {
    if link.server.direct.is_empty() {
        return Vec::new();
    }
    let catalog = match link.catalog().await {
        Ok(catalog) => catalog,
        Err(error) => return vec![Err(error)],
    };
    let (named, all) = (&link.server.direct, catalog.tools());
    let unknown = named.chunks(1).filter(|name| !all.iter().any(|it| is_among(name, it)));
    let unknown = unknown.filter_map(|name| catalog.find(&name[0]).err().map(Err));
    all.iter().filter(|it| is_among(named, it)).map(|it| tool(link, it)).chain(unknown).collect()
}

/// The call as hooks see it, whether or not its tool is promoted.
pub(super) fn inner_call(link: &Link, tool: &str, arguments: Value) -> ToolCall {
    let mut call = ToolCall::new("", full_name(&link.name, tool), arguments);
    call.target = Some(Box::new(Target { server: link.name.clone(), tool: tool.into() }));
    call
}

/// Asks the hooks about an inner call that a wrapper around our tool hid from the loop.
pub(super) async fn allowed(mut call: ToolCall, cx: &ToolContext) -> Result<ToolCall, ToolOutput> {
    if let Some(session) = cx.get::<Session>() {
        call.id.clone_from(&cx.call().id);
        call.arguments = allowed_arguments(session.agent().hooks(), &call, cx).await?;
    }
    Ok(call)
}

#[async_trait]
impl Tool for Promoted {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    fn secrets(&self) -> Secrets {
        self.link.secrets()
    }

    fn inner_call(&self, arguments: &Value) -> Option<ToolCall> {
        Some(inner_call(&self.link, &self.tool, arguments.clone()))
    }

    async fn call(&self, arguments: Value, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        let call = match cx.inner_call() {
            Some(call) => call.clone(),
            None => match allowed(inner_call(&self.link, &self.tool, arguments), &cx).await {
                Ok(call) => call,
                Err(refusal) => return Ok(refusal),
            },
        };
        Ok(shown(
            self.link.call(&self.tool, &call.arguments, &cx).await,
            self.link.settings.max_output_bytes,
        ))
    }
}
