//! Turns any history into one that a strict server accepts. The only place that does.
//!
//! A history is cut into segments: the messages before the first usable reply, then each usable
//! reply with what follows it. A segment's repair depends only on itself and on the ids used
//! before it, so a growing history keeps the bytes that it had, and with them its prompt cache.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::Model;
use super::assembler::MADE_UP_ID;
use crate::message::{
    AssistantMessage, Block, Content, Message, StopReason, ToolCall, ToolResultMessage, UserMessage,
};
use crate::tool::{MAX_NAME_LEN, is_name, is_name_char};

/// Said for the user where a server would otherwise find nothing to answer.
const NUDGE: &str = "Continue.";
/// Said for the model where a server takes no user message right after a result.
pub(super) const ACKNOWLEDGEMENT: &str = "I have the results.";
const NO_IMAGE: &str = "[An image was left out: this model takes only text.]";
const NO_DETAILS: &str = "The tool failed without a message.";
/// Nine letters or digits is the one shape of id that every known server takes.
const NEW_ID_LEN: usize = 9;

/// Which call ids a server accepts.
#[derive(Clone, Copy, Debug)]
pub(super) struct IdRule(pub fn(&str) -> bool);

impl IdRule {
    pub const STRICTEST: Self = Self(|id| is_name(id) && id.len() <= 40);
}

/// The unit that a codec encodes.
#[derive(Clone, Debug)]
pub(super) enum Part {
    User(Arc<UserMessage>),
    /// A reply, and one result for each of its calls, in their order.
    Reply(Arc<AssistantMessage>, Vec<Arc<ToolResultMessage>>),
}

impl Part {
    pub fn messages(self) -> Vec<Message> {
        match self {
            Self::User(message) => vec![Message::User(message)],
            Self::Reply(reply, results) => {
                let results = results.into_iter().map(Message::ToolResult);
                [Message::Assistant(reply)].into_iter().chain(results).collect()
            }
        }
    }

    /// Whether it ends on the user's side, with something for the model to answer.
    pub fn asks(&self) -> bool {
        !matches!(self, Self::Reply(_, results) if results.is_empty())
    }
}

#[derive(Debug)]
pub(super) struct Repair {
    model: Model,
    ids: IdRule,
    used_ids: HashSet<String>,
}

impl Repair {
    pub fn new(model: Model, ids: IdRule) -> Self {
        Self { model, ids, used_ids: HashSet::new() }
    }

    /// Repairs the segments from `start` on, and gives each with the position at which it begins.
    /// `opening` says that the first is the history's first, which has no reply.
    pub fn segments(
        &mut self,
        history: &[Message],
        mut start: usize,
        mut opening: bool,
    ) -> Vec<(usize, Vec<Part>)> {
        let mut segments = Vec::new();
        while opening || start < history.len() {
            let reply = history.get(start).and_then(usable_reply).filter(|_| !opening);
            let rest = &history[start + usize::from(!opening)..];
            let length = rest.iter().position(|next| usable_reply(next).is_some());
            let rest = &rest[..length.unwrap_or(rest.len())];
            segments.push((start, self.segment(reply, rest)));
            start += usize::from(!opening) + rest.len();
            opening = false;
        }
        segments
    }

    /// Frees the ids of a part that has left the history.
    pub fn forget(&mut self, part: &Part) {
        if let Part::Reply(reply, _) = part {
            for call in reply.tool_calls() {
                self.used_ids.remove(&call.id);
            }
        }
    }

    fn segment(&mut self, reply: Option<&Arc<AssistantMessage>>, rest: &[Message]) -> Vec<Part> {
        let mut parts: Vec<_> = reply.map(|reply| self.exchange(reply, rest)).into_iter().collect();
        // Another model's paused turn may have held nothing but hosted blocks.
        parts.retain(|part| !matches!(part, Part::Reply(reply, _) if reply.content.is_empty()));
        let is_paused = !parts.is_empty() && reply.is_some_and(|reply| reply.is_paused());
        parts.extend(rest.iter().filter_map(|message| self.user(message)).map(Part::User));
        if self.model.facts.quirks.no_user_after_tool
            && let [exchange @ Part::Reply(..), _, ..] = &parts[..]
            && exchange.asks()
        {
            let between = AssistantMessage::new([Block::text(ACKNOWLEDGEMENT)], StopReason::Stop);
            parts.insert(
                1,
                Part::Reply(AssistantMessage { timestamp: 0, ..between }.into(), Vec::new()),
            );
        }
        if !parts.last().is_some_and(Part::asks) && !is_paused {
            let nudge = UserMessage { content: vec![Content::text(NUDGE)], timestamp: 0 };
            parts.push(Part::User(nudge.into()));
        }
        parts
    }

    fn user(&self, message: &Message) -> Option<Arc<UserMessage>> {
        let (content, timestamp) = match message {
            Message::User(user) if self.is_fit(&user.content) && !user.content.is_empty() => {
                return Some(user.clone());
            }
            Message::User(user) => (self.fit(&user.content), user.timestamp),
            Message::Custom(custom) => (self.fit(&custom.content), custom.timestamp),
            Message::Other(_) => (self.fit(&[Content::text(message.text())]), 0),
            _ => return None,
        };
        (!content.is_empty()).then(|| UserMessage { content, timestamp }.into())
    }

    fn exchange(&mut self, original: &Arc<AssistantMessage>, rest: &[Message]) -> Part {
        let mut answers: HashMap<&str, VecDeque<_>> = HashMap::new();
        for result in rest.iter().filter_map(Message::as_tool_result) {
            answers.entry(&result.tool_call_id).or_default().push_back(result);
        }
        let own = self.model.wrote(original);
        let (mut reply, mut results) = (original.clone(), Vec::new());
        for (index, block) in original.content.iter().enumerate() {
            let Block::ToolCall(call) = block else { continue };
            let fit = self.call(call, own);
            let answer = answers.get_mut(call.id.as_str()).and_then(VecDeque::pop_front);
            results.push(self.result(answer, &fit));
            if !Arc::ptr_eq(&fit, call) {
                Arc::make_mut(&mut reply).content[index] = Block::ToolCall(fit);
            }
        }
        let keep = |block: &Block| match block {
            Block::Text { text, signature } => !is_blank(text) || (own && signature.is_some()),
            Block::Thinking { text, signature, .. } => {
                own && (signature.is_some() || !is_blank(text))
            }
            Block::ToolCall(_) => true,
            // The output limit may have parted a hosted call from its result.
            Block::Hosted { .. } => own && original.stop_reason != StopReason::Length,
        };
        if !own || !reply.content.iter().all(keep) {
            let content = &mut Arc::make_mut(&mut reply).content;
            content.retain(keep);
            for block in content.iter_mut().filter(|_| !own) {
                if let Block::Text { signature, .. } = block {
                    *signature = None;
                }
            }
        }
        Part::Reply(reply, results)
    }

    fn call(&mut self, original: &Arc<ToolCall>, own: bool) -> Arc<ToolCall> {
        let mut call = original.clone();
        let mut attempt = self.used_ids.len();
        while call.id.is_empty() || !self.ids.0(&call.id) || !self.used_ids.insert(call.id.clone())
        {
            let id = new_id(&original.id, attempt);
            // One that we made up stays recognisable, where the format allows.
            let marked = original.id.starts_with(MADE_UP_ID).then(|| format!("{MADE_UP_ID}{id}"));
            Arc::make_mut(&mut call).id = marked.filter(|marked| self.ids.0(marked)).unwrap_or(id);
            attempt += 1;
        }
        if !is_name(&call.name) {
            let name = call.name.chars().map(|c| if is_name_char(c) { c } else { '_' });
            let name: String = name.take(MAX_NAME_LEN).collect();
            Arc::make_mut(&mut call).name = if name.is_empty() { "unnamed".into() } else { name };
        }
        if !call.arguments.is_object() {
            Arc::make_mut(&mut call).arguments = serde_json::json!({});
        }
        if !own && call.signature.is_some() {
            Arc::make_mut(&mut call).signature = None;
        }
        call
    }

    fn result(
        &self,
        found: Option<&Arc<ToolResultMessage>>,
        call: &ToolCall,
    ) -> Arc<ToolResultMessage> {
        let missing = || ToolResultMessage { timestamp: 0, ..ToolResultMessage::interrupted(call) };
        let mut result = found.cloned().unwrap_or_else(|| missing().into());
        if result.tool_call_id != call.id || result.tool_name != call.name {
            let result = Arc::make_mut(&mut result);
            (result.tool_call_id, result.tool_name) = (call.id.clone(), call.name.clone());
        }
        if !self.is_fit(&result.content) {
            Arc::make_mut(&mut result).content = self.fit(&result.content);
        }
        if result.is_error && result.content.iter().all(|part| part.as_text().is_none()) {
            Arc::make_mut(&mut result).content.push(Content::text(NO_DETAILS));
        }
        result
    }

    fn is_fit(&self, content: &[Content]) -> bool {
        content
            .iter()
            .all(|part| part.as_text().map_or(self.model.facts.images, |text| !is_blank(text)))
    }

    fn fit(&self, content: &[Content]) -> Vec<Content> {
        let mut fit: Vec<_> =
            content.iter().filter(|part| !part.as_text().is_some_and(is_blank)).collect();
        let unseen = |part: &Content| !self.model.facts.images && part.as_text().is_none();
        fit.dedup_by(|a, b| unseen(a) && unseen(b));
        fit.into_iter()
            .map(|part| if unseen(part) { Content::text(NO_IMAGE) } else { part.clone() })
            .collect()
    }
}

fn usable_reply(message: &Message) -> Option<&Arc<AssistantMessage>> {
    let reply = message.as_assistant().filter(|reply| !reply.failed())?;
    let says_something = |block: &Block| match block {
        Block::Text { text, .. } => !is_blank(text),
        Block::Thinking { .. } => false,
        Block::ToolCall(_) => true,
        Block::Hosted { .. } => reply.is_paused(),
    };
    reply.content.iter().any(says_something).then_some(reply)
}

pub(super) fn is_blank(text: &str) -> bool {
    text.trim_start().is_empty()
}

fn new_id(old: &str, attempt: usize) -> String {
    let mut hasher = DefaultHasher::new();
    (old, attempt).hash(&mut hasher);
    format!("{:016x}", hasher.finish())[..NEW_ID_LEN].to_owned()
}
