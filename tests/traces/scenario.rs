//! The recordings' format. Unknown keys are refused, so that none is silently left unplayed.

use std::collections::HashMap;

use pi_agent::message::{AssistantMessage, Block, StopReason};
use pi_agent::{Content, ExecutionMode, Message, QueueMode};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value, json};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Scenario {
    about: IgnoredAny,
    recorded_with: IgnoredAny,
    /// Our reader is always inline.
    inline_listener: IgnoredAny,
    pub config: Config,
    pub history: Vec<Value>,
    pub tools: Vec<Map<String, Value>>,
    pub calls: HashMap<String, Map<String, Value>>,
    pub hooks: Hooks,
    pub replies: Vec<Reply>,
    pub steps: Vec<Action>,
    pub inject: Vec<Action>,
    pub expected: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub tool_execution: ExecutionMode,
    pub steering_mode: QueueMode,
    pub follow_up_mode: QueueMode,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Reply {
    pub content: Value,
    pub stop_reason: Option<StopReason>,
    pub error_message: Option<String>,
    pub delay_ms: u64,
    pub no_start: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Tool {
    pub name: String,
    pub mode: ExecutionMode,
    pub parameters: Option<Value>,
    pub updates: Vec<Update>,
    pub delay_ms: u64,
    pub error: Option<String>,
    pub result: Option<Value>,
    pub details: Value,
    pub is_error: bool,
    pub terminate: bool,
    pub abort_delay_ms: u64,
    pub ignore_abort: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Update {
    pub at_ms: u64,
    pub text: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Hooks {
    pub before: Option<HashMap<String, CallHook>>,
    pub after: Option<HashMap<String, CallHook>>,
    pub finish_turn: HashMap<usize, String>,
    pub transform_context: Transform,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct CallHook {
    pub block: bool,
    pub reason: Option<String>,
    pub content: Option<Value>,
    pub details: Option<Value>,
    pub is_error: Option<bool>,
    pub terminate: Option<bool>,
    pub delay_ms: u64,
    pub error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Transform {
    pub keep_last: usize,
    pub append: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Action {
    pub r#do: String,
    pub content: Value,
    pub messages: Option<Vec<Value>>,
    pub on: String,
    pub nth: Option<usize>,
    pub after_ms: u64,
}

pub fn blocks<B: DeserializeOwned>(content: &Value) -> Vec<B> {
    let list = match content {
        Value::Null => json!([]),
        Value::String(text) => json!([{ "type": "text", "text": text }]),
        list => list.clone(),
    };
    serde_json::from_value(list).unwrap()
}

pub fn user(content: &Value) -> Message {
    pi_agent::message::UserMessage::new(blocks::<Content>(content)).into()
}

pub fn history_message(json: &Value) -> Message {
    if json["role"] != "assistant" {
        return serde_json::from_value(json.clone()).unwrap();
    }
    let reason: Option<StopReason> = serde_json::from_value(json["stopReason"].clone()).unwrap();
    AssistantMessage::new(blocks::<Block>(&json["content"]), reason.unwrap_or(StopReason::Stop))
        .into()
}
