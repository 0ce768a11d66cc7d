//! RPC commands, and the answers that only read a session.

use serde::Deserialize;

use crate::message::UserMessage;
use crate::{Content, Delivery, Message, QueueMode, Session, Thinking, Value, json};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub(super) enum Command {
    Prompt(Said),
    Steer(Said),
    FollowUp(Said),
    Abort,
    ClearQueue,
    Compact { custom_instructions: Option<String> },
    NewSession,
    SwitchSession { session_path: std::path::PathBuf },
    Fork { entry_id: String },
    GetForkMessages,
    GetState,
    GetMessages,
    GetLastAssistantText,
    GetSessionStats,
    SetSteeringMode { mode: QueueMode },
    SetFollowUpMode { mode: QueueMode },
    SetThinkingLevel { level: Thinking },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Said {
    message: String,
    images: Option<Vec<Content>>,
    pub streaming_behavior: Option<Delivery>,
}

impl From<Said> for Message {
    fn from(said: Said) -> Self {
        UserMessage::new(
            [Content::text(said.message)].into_iter().chain(said.images.into_iter().flatten()),
        )
        .into()
    }
}

pub(super) fn texts(messages: &[Message]) -> Vec<String> {
    messages.iter().map(Message::text).collect()
}

pub(super) fn state(session: &Session) -> Value {
    let (model, queued) = (session.model(), session.queued());
    // Pi's clients know no level for the model's default.
    let level = match session.thinking() {
        Thinking::Default if model.facts.thinks_by_default => Thinking::Medium,
        Thinking::Default => Thinking::Off,
        level => level,
    };
    let mut state = json!({
        "model": { "id": model.id, "name": model.id, "provider": model.provider, "api": model.api },
        "thinkingLevel": level,
        "isStreaming": session.is_running(),
        "isCompacting": false,
        "steeringMode": session.steering_mode(),
        "followUpMode": session.follow_up_mode(),
        "sessionId": session.id(),
        "autoCompactionEnabled": super::sessions::compaction(session).is_some(),
        "messageCount": session.messages().len(),
        "pendingMessageCount": queued.steering.len() + queued.follow_up.len(),
    });
    if let Some(file) = session.agent().store().and_then(|store| store.path(session.id())) {
        state["sessionFile"] = json!(file.to_string_lossy());
    }
    state
}

pub(super) fn last_text(session: &Session) -> Value {
    let messages = session.messages();
    let last = messages
        .iter()
        .rev()
        .filter_map(Message::as_assistant)
        .find(|reply| !reply.content.is_empty());
    json!({ "text": last.map(|reply| reply.text()).filter(|text| !text.is_empty()) })
}

pub(super) fn stats(session: &Session) -> Value {
    let (messages, usage) = (session.messages(), session.usage());
    let replies = || messages.iter().filter_map(Message::as_assistant);
    json!({
        "sessionId": session.id(),
        "userMessages": messages.iter().filter(|message| matches!(message, Message::User(_))).count(),
        "assistantMessages": replies().count(),
        "toolCalls": replies().flat_map(|reply| reply.tool_calls()).count(),
        "toolResults": messages.iter().filter_map(Message::as_tool_result).count(),
        "totalMessages": messages.len(),
        "tokens": {
            "input": usage.input, "output": usage.output, "cacheRead": usage.cache_read,
            "cacheWrite": usage.cache_write, "total": usage.total_tokens(),
        },
        "cost": usage.cost.map(|cost| cost.total),
    })
}
