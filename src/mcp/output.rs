//! Calls and reads, and what the model is shown of their results.

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, ClientRequest, ContentBlock,
    ReadResourceRequest, ReadResourceRequestParams, ResourceContents, ServerResult,
};

use serde::Deserialize;

use super::connection::Lease;
use super::link::Link;
use crate::sync::until_aborted;
use crate::{Content, Error, ErrorKind, ToolContext, ToolOutput, Value, json};

/// What every provider takes, by its first bytes. Another image would make a provider refuse the
/// conversation from then on.
const IMAGES: [(&[u8], &str); 4] = [
    (b"\x89PNG", "image/png"),
    (b"\xff\xd8\xff", "image/jpeg"),
    (b"GIF8", "image/gif"),
    (b"RIFF", "image/webp"),
];
const MAX_IMAGE_BYTES: usize = 5 << 20;
/// Larger structured content is kept only as text. Parsed, it takes many times the memory.
const MAX_DETAILS_BYTES: usize = 256 << 10;

impl Link {
    pub async fn call(
        &self,
        tool: &str,
        arguments: &Value,
        cx: &ToolContext,
    ) -> Result<ToolOutput, Error> {
        if !self.is_connected() {
            until_aborted(cx.cancellation(), Box::pin(self.run(async |_, _| Ok(())))).await?;
        }
        let result = self.run(|lease, catalog| async move {
            catalog.find(tool)?.check(arguments)?;
            let mut call = CallToolRequestParams::new(tool.to_owned());
            call.arguments = arguments.as_object().cloned();
            self.ask(lease, ClientRequest::CallToolRequest(CallToolRequest::new(call)), cx).await
        });
        let result = match result.await? {
            ServerResult::CallToolResult(result) => result,
            other => salvage(json!(other)),
        };
        let mut content: Vec<_> = result.content.into_iter().map(block).collect();
        let mut details = json!({ "server": self.name, "tool": tool });
        if let Some(structured) = result.structured_content.filter(|it| !it.is_null()) {
            let text = structured.to_string();
            if !content.iter().filter_map(Content::as_text).any(|shown| repeats(shown, &structured))
            {
                content.push(Content::text(&text));
            }
            if text.len() <= MAX_DETAILS_BYTES {
                details["structuredContent"] = structured;
            }
        }
        let mut output = ToolOutput::new(content).with_details(details);
        output.is_error = result.is_error == Some(true);
        Ok(self.masked(output))
    }

    pub async fn read(&self, uri: &str, cx: &ToolContext) -> Result<ToolOutput, Error> {
        let request = ReadResourceRequest::new(ReadResourceRequestParams::new(uri));
        let request = || ClientRequest::ReadResourceRequest(request.clone());
        match self.run(|lease, _| self.ask(lease, request(), cx)).await? {
            ServerResult::ReadResourceResult(it) => {
                Ok(self.masked(it.contents.into_iter().map(resource).collect::<Vec<_>>().into()))
            }
            _ => Err(self.error(ErrorKind::Protocol, "its answer is not a resource")),
        }
    }

    async fn ask(
        &self,
        lease: Lease,
        request: ClientRequest,
        cx: &ToolContext,
    ) -> Result<ServerResult, Error> {
        let patience = self.server.call_timeout.unwrap_or(self.settings.call_timeout);
        match lease.request(request, cx, self.secrets(), patience).await {
            Ok(result) => Ok(result),
            Err(error) => Err(Box::pin(self.explain(&lease, error)).await),
        }
    }

    /// An agent would do it too, but a host may call the tool without one.
    fn masked(&self, mut output: ToolOutput) -> ToolOutput {
        self.secrets().mask_output(&mut output);
        output
    }
}

/// What the model is shown for an outcome. The agent cuts it at `limit` bytes of text.
pub(super) fn shown(outcome: Result<ToolOutput, Error>, limit: usize) -> ToolOutput {
    outcome.unwrap_or_else(|error| failure(&error)).with_max_bytes(limit)
}

/// An error as one line of a longer result.
pub(super) fn in_brief(error: &Error) -> String {
    format!("{:.600}", failure(error).text())
}

fn failure(error: &Error) -> ToolOutput {
    match error.kind() {
        ErrorKind::Auth => ToolOutput::error(format!(
            "auth_required: {error}. Call `mcp` with the action `auth` and that server."
        ))
        .with_details(json!({ "error": "auth_required" })),
        _ => ToolOutput::error(error.to_string()),
    }
}

/// What can be read of a result that breaks the protocol. The rest is shown as JSON.
fn salvage(json: Value) -> CallToolResult {
    let block = |it: &Value| {
        ContentBlock::deserialize(it).unwrap_or_else(|_| ContentBlock::text(it.to_string()))
    };
    let mut result = CallToolResult::success(match &json["content"] {
        Value::Array(blocks) => blocks.iter().map(block).collect(),
        Value::String(text) => vec![ContentBlock::text(text)],
        _ => vec![block(&json)],
    });
    result.is_error = json["isError"].as_bool();
    result.structured_content = json.get("structuredContent").cloned();
    result
}

/// Servers are asked to repeat structured content as text, and many wrap their text as one field.
fn repeats(text: &str, structured: &Value) -> bool {
    let fields = structured.as_object().filter(|fields| fields.len() == 1);
    fields.is_some_and(|fields| fields.values().all(|value| value == text))
        || serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *structured)
}

fn block(block: ContentBlock) -> Content {
    match block {
        ContentBlock::Text(it) => Content::text(it.text),
        ContentBlock::Image(it) => binary(it.data, it.mime_type),
        ContentBlock::Audio(it) => binary(it.data, it.mime_type),
        ContentBlock::Resource(it) => resource(it.resource),
        other => Content::text(json!(other).to_string()),
    }
}

fn resource(contents: ResourceContents) -> Content {
    match contents {
        ResourceContents::TextResourceContents { text, .. } => Content::text(text),
        ResourceContents::BlobResourceContents { blob, mime_type, .. } => {
            binary(blob, mime_type.unwrap_or_default())
        }
        other => Content::text(json!(other).to_string()),
    }
}

fn binary(base64: String, kind: String) -> Content {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let is_shown = kind.starts_with("image/") && base64.len() <= MAX_IMAGE_BYTES;
    match BASE64_STANDARD.decode(&base64) {
        Ok(bytes)
            if is_shown
                && let Some((_, kind)) = IMAGES.iter().find(|it| bytes.starts_with(it.0)) =>
        {
            Content::image(base64, *kind)
        }
        Ok(bytes) if kind.starts_with("text/") => Content::text(crate::text::decode(&bytes)),
        Ok(bytes) => {
            Content::text(format!("[{} bytes of {kind:.100}, which cannot be shown]", bytes.len()))
        }
        Err(_) => Content::text(format!("[{kind:.100} that is not valid base64]")),
    }
}
