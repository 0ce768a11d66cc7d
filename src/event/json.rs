//! Events in the shape of Pi's JSON mode.

use std::borrow::Cow;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use super::{Event, Update};
use crate::message::{Block, Content, Message, Usage, json_size};

/// Serialises `{"type": KIND, KEY: VALUE, ...}`. A key after `;` is left out if its value is `None`.
macro_rules! tagged {
    ($to:ident, $kind:literal $(, $key:literal: $value:expr)* $(; $optional:literal: $maybe:expr)?) => {{
        let mut map = $to.serialize_map(None)?;
        map.serialize_entry("type", $kind)?;
        $(map.serialize_entry($key, &$value)?;)*
        $(if let Some(value) = $maybe {
            map.serialize_entry($optional, &value)?;
        })?
        map.end()
    }};
}

#[derive(serde::Serialize)]
struct ToolResult<'a> {
    content: &'a [Content],
    #[serde(skip_serializing_if = "Value::is_null")]
    details: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<&'a Usage>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    terminate: bool,
}

/// Long arguments are only in a call's start event, since it may have thousands of updates.
fn repeated(arguments: &Value) -> Cow<'_, Value> {
    const LONGEST_REPEATED: usize = 8 << 10;
    if json_size(arguments) > LONGEST_REPEATED {
        Cow::Owned(json!({}))
    } else {
        Cow::Borrowed(arguments)
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::AgentStart => tagged!(to, "agent_start"),
            Self::TurnStart => tagged!(to, "turn_start"),
            Self::MessageStart { message } => tagged!(to, "message_start", "message": message),
            Self::MessageUpdate { update, usage } => {
                tagged!(to, "message_update", "usage": usage, "assistantMessageEvent": update)
            }
            Self::MessageEnd { message } => tagged!(to, "message_end", "message": message),
            Self::ToolExecutionStart { call } => tagged!(
                to, "tool_execution_start",
                "toolCallId": call.id, "toolName": call.name, "args": call.arguments
            ),
            Self::ToolExecutionUpdate { call, content, details } => tagged!(
                to, "tool_execution_update",
                "toolCallId": call.id, "toolName": call.name, "args": repeated(&call.arguments),
                "partialResult": ToolResult { content, details, usage: None, terminate: false }
            ),
            Self::ToolExecutionEnd { call, result, terminate } => {
                let (content, details) = (&result.content, &result.details);
                let usage = result.usage.as_deref();
                tagged!(
                    to, "tool_execution_end",
                    "toolCallId": call.id, "toolName": call.name,
                    "result": ToolResult { content, details, usage, terminate: *terminate },
                    "isError": result.is_error; "durationMs": result.duration_ms
                )
            }
            Self::ToolExecutionPause { call, approval } => {
                let content = &[Content::text("Not run yet: it is waiting for an approval.")];
                tagged!(
                    to, "tool_execution_end",
                    "toolCallId": call.id, "toolName": call.name,
                    "result": ToolResult { content, details: &Value::Null, usage: None, terminate: false },
                    "isError": true, "paused": true; "approval": approval
                )
            }
            Self::Recovery { step, messages } => {
                tagged!(to, "recovery", "step": step, "messageCount": messages)
            }
            Self::Custom(json) => json.serialize(to),
            Self::TurnEnd { message, tool_results } => {
                let message = Message::Assistant(message.clone());
                let results: Vec<_> =
                    tool_results.iter().cloned().map(Message::ToolResult).collect();
                tagged!(to, "turn_end", "message": message, "toolResults": results)
            }
            // Retries happen inside a run, so no run is ever followed by one.
            Self::AgentEnd { messages, error, .. } => {
                let error = error.as_ref().map(|error| {
                    json!({ "kind": format!("{:?}", error.kind()), "message": error.to_string() })
                });
                tagged!(to, "agent_end", "messages": messages, "willRetry": false; "error": error)
            }
        }
    }
}

impl Serialize for Update {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::TextStart { index } => tagged!(to, "text_start", "contentIndex": index),
            Self::TextDelta { index, delta } => {
                tagged!(to, "text_delta", "contentIndex": index, "delta": delta)
            }
            Self::TextEnd { index, content } => {
                tagged!(to, "text_end", "contentIndex": index, "content": content)
            }
            Self::ThinkingStart { index } => tagged!(to, "thinking_start", "contentIndex": index),
            Self::ThinkingDelta { index, delta } => {
                tagged!(to, "thinking_delta", "contentIndex": index, "delta": delta)
            }
            Self::ThinkingEnd { index, content } => {
                tagged!(to, "thinking_end", "contentIndex": index, "content": content)
            }
            Self::ToolCallStart { index, id, name } => {
                tagged!(to, "toolcall_start", "contentIndex": index, "id": id, "toolName": name)
            }
            Self::ToolCallDelta { index, delta } => {
                tagged!(to, "toolcall_delta", "contentIndex": index, "delta": delta)
            }
            Self::ToolCallEnd { index, call } => {
                let call = Block::ToolCall(call.clone());
                tagged!(to, "toolcall_end", "contentIndex": index, "toolCall": call)
            }
        }
    }
}
