//! One line of a conversation's record.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::message::Message;

/// One thing that happened to a conversation, as a line of Pi's session format. Cheap to clone.
///
/// A store keeps its [`json`](Self::json), and makes it again with [`parse`](Self::parse). So what
/// this crate does not know of an entry is never lost.
#[derive(Clone)]
pub struct Entry {
    id: Arc<str>,
    parent_id: Option<Arc<str>>,
    kind: Cow<'static, str>,
    message: Option<Message>,
    json: Bytes,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head<'a, M> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    id: Cow<'a, str>,
    parent_id: Option<Arc<str>>,
    message: Option<M>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a, F> {
    #[serde(rename = "type")]
    kind: &'a str,
    id: &'a str,
    parent_id: Option<&'a str>,
    timestamp: String,
    #[serde(flatten)]
    fields: F,
}

impl Entry {
    /// Reads the JSON of an entry.
    pub fn parse(json: impl Into<Bytes>) -> Result<Self, serde_json::Error> {
        let json = json.into();
        let text = str::from_utf8(&json).map_err(serde::de::Error::custom)?;
        let Head { kind, id, parent_id, message } =
            serde_json::from_str(text).or_else(|error| {
                // Another kind of entry may mean something else by `message`.
                let head = serde_json::from_str::<Head<'_, IgnoredAny>>(text).ok();
                let Head { kind, id, parent_id, .. } =
                    head.filter(|it| it.kind != "message").ok_or(error)?;
                Ok::<_, serde_json::Error>(Head { kind, id, parent_id, message: None })
            })?;
        let (kind, message) = match (&*kind, message) {
            ("message", None) => return Err(serde::de::Error::missing_field("message")),
            ("message", message) => ("message".into(), message),
            _ => (kind.into_owned().into(), None),
        };
        Ok(Self { id: id.into(), parent_id, kind, message, json })
    }

    /// The JSON, on one line.
    pub fn json(&self) -> &str {
        str::from_utf8(&self.json).unwrap_or_default()
    }

    /// Unique within its conversation.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The entry that it follows. Two with one parent are branches.
    pub fn parent_id(&self) -> Option<&str> {
        self.parent_id.as_deref()
    }

    /// Its `type`, such as `message` or `compaction`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The message, if it is of the kind `message`.
    pub fn message(&self) -> Option<&Message> {
        self.message.as_ref()
    }

    pub(crate) fn new(
        kind: &'static str,
        id: Arc<str>,
        parent_id: Option<Arc<str>>,
        fields: impl Serialize,
        message: Option<Message>,
    ) -> Self {
        let line =
            Line { kind, id: &id, parent_id: parent_id.as_deref(), timestamp: now(), fields };
        // Our own types have only text keys, so this cannot fail.
        let json = serde_json::to_vec(&line).unwrap_or_default().into();
        Self { id, parent_id, kind: kind.into(), message, json }
    }

    pub(crate) fn shared_id(&self) -> Arc<str> {
        self.id.clone()
    }

    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        serde_json::from_slice(&self.json)
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("id", &self.id)
            .field("kind", &self.kind)
            .finish_non_exhaustive()
    }
}

pub(super) fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}
