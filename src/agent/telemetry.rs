//! Tracing spans, named as in OpenTelemetry's GenAI conventions.

use serde_json::{Value, json};
use tracing::field::{Empty, display};
use tracing::{Span, info_span};

use super::Session;
use super::builder::Config;
use super::driver::Scope;
use crate::error::Error;
use crate::executor::JobError;
use crate::message::{AssistantMessage, Block, Message, StopReason, ToolCall, Usage};
use crate::provider::{Model, Request};
use crate::tool::ToolOutput;

/// A span with the fields that every operation has.
macro_rules! operation {
    (parent: $parent:expr, $name:literal, $kind:literal, $($fields:tt)*) => {
        info_span!(
            target: "pi_agent", parent: $parent, $name,
            gen_ai.operation.name = $name, otel.kind = $kind, otel.status_code = Empty,
            "error.type" = Empty, $($fields)*
        )
    };
}

/// A span for an operation that uses a model.
macro_rules! model_operation {
    ($name:literal, $kind:literal, $model:expr, $($fields:tt)*) => {
        operation!(
            parent: Span::current(), $name, $kind,
            gen_ai.provider.name = &*$model.provider, gen_ai.request.model = &*$model.id,
            gen_ai.usage.input_tokens = Empty, gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_creation.input_tokens = Empty, $($fields)*
        )
    };
}

pub(super) fn run_span(session: &Session) -> Span {
    model_operation!(
        "invoke_agent",
        "internal",
        session.model(),
        gen_ai.conversation.id = session.id()
    )
}

pub(super) fn request_span(config: &Config, model: &Model, request: Option<&Request>) -> Span {
    let content = request.filter(|_| config.trace_content);
    model_operation!(
        "chat", "client", model,
        otel.name = %format_args!("chat {}", model.id),
        gen_ai.conversation.id = request.map(|request| &*request.session_id),
        gen_ai.request.max_tokens = request.and_then(|request| request.options.max_tokens),
        gen_ai.request.temperature = request.and_then(|request| request.options.temperature),
        gen_ai.response.id = Empty,
        gen_ai.response.finish_reasons = Empty,
        gen_ai.system_instructions = content.map(|request| display(json!([text_part("text", &request.system)]))),
        gen_ai.input.messages = content.map(|request| display(messages(request))),
        gen_ai.output.messages = Empty,
    )
}

pub(super) fn tool_span(scope: &Scope, call: &ToolCall) -> Span {
    operation!(
        parent: &scope.span, "execute_tool", "internal",
        otel.name = %format_args!("execute_tool {}", call.name),
        gen_ai.tool.name = call.name,
        gen_ai.tool.call.id = call.id,
        "gen_ai.tool.type" = "function",
        gen_ai.tool.call.arguments = scope.config().trace_content.then(|| display(&call.arguments)),
        gen_ai.tool.call.result = Empty,
    )
}

pub(super) fn record_run(span: &Span, messages: &[Message], error: Option<&Error>) {
    if !span.is_disabled() {
        record_usage(span, Usage::of(messages));
        record_error(span, error.map(|error| format!("{:?}", error.kind())));
    }
}

pub(super) fn record_reply(
    span: &Span,
    config: &Config,
    reply: &AssistantMessage,
    error: Option<&Error>,
) {
    let kind = error.map(|error| format!("{:?}", error.kind()));
    if let Some(notice) = reply.retry {
        let (attempt, delay) = (notice.attempt, notice.delay);
        tracing::warn!(target: "pi_agent", parent: span, { "error.type" = kind, attempt, ?delay }, "retrying the request");
    } else if !span.is_disabled() {
        let reason = match reply.stop_reason {
            StopReason::Stop => "stop",
            StopReason::Length => "length",
            StopReason::ToolUse => "tool_call",
            _ => "error",
        };
        span.record("gen_ai.response.id", reply.response_id.as_deref());
        span.record("gen_ai.response.finish_reasons", display(json!([reason])));
        if config.trace_content {
            let output = json!([{ "role": "assistant", "parts": reply_parts(reply), "finish_reason": reason }]);
            span.record("gen_ai.output.messages", display(output));
        }
        record_usage(span, reply.usage);
        record_error(span, kind);
    }
}

pub(super) fn record_tool(
    span: &Span,
    config: &Config,
    output: &ToolOutput,
    error: Option<&JobError>,
) {
    if config.trace_content {
        span.record("gen_ai.tool.call.result", output.text());
    }
    let kind = match error {
        Some(JobError::TimedOut(_)) => "Timeout",
        Some(JobError::Panicked(_)) => "Panic",
        Some(_) => "Aborted",
        None => "ToolError",
    };
    record_error(span, output.is_error.then(|| kind.to_owned()));
}

fn record_usage(span: &Span, usage: Usage) {
    // OpenTelemetry has no unsigned integers, and its bridge would turn one into a string.
    let record = |field, count: u64| span.record(field, i64::try_from(count).ok());
    record("gen_ai.usage.input_tokens", usage.prompt_tokens());
    record("gen_ai.usage.output_tokens", usage.output);
    record("gen_ai.usage.cache_read.input_tokens", usage.cache_read);
    record("gen_ai.usage.cache_creation.input_tokens", usage.cache_write);
}

/// Only the kind: an error's text can quote a prompt.
fn record_error(span: &Span, kind: Option<String>) {
    if let Some(kind) = kind {
        span.record("error.type", kind).record("otel.status_code", "ERROR");
    }
}

fn messages(request: &Request) -> Value {
    request.messages().iter().filter_map(message).collect()
}

fn message(message: &Message) -> Option<Value> {
    let (role, parts) = match message {
        Message::Assistant(reply) if !reply.failed() => ("assistant", reply_parts(reply)),
        Message::ToolResult(result) => (
            "tool",
            json!([{ "type": "tool_call_response", "id": result.tool_call_id, "response": result.text() }]),
        ),
        Message::User(_) | Message::Custom(_) => {
            ("user", json!([text_part("text", &message.text())]))
        }
        _ => return None,
    };
    Some(json!({ "role": role, "parts": parts }))
}

fn reply_parts(reply: &AssistantMessage) -> Value {
    let part = |block: &Block| match block {
        Block::Hosted { data } => Value::clone(data),
        Block::Text { text, .. } => text_part("text", text),
        Block::Thinking { text, .. } => text_part("reasoning", text),
        Block::ToolCall(call) => {
            json!({ "type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments })
        }
    };
    reply.content.iter().map(part).collect()
}

fn text_part(kind: &str, text: &str) -> Value {
    json!({ "type": kind, "content": text })
}
