//! One line of a conversation's record.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Deserializer;
use serde_json::de::StrRead;

use crate::loose::{Brackets, Surrogates};
use crate::message::Message;

/// An entry wraps arguments that may be as deep as `serde_json` allows a whole document to be.
const MAX_DEPTH: usize = 256;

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
        // Serde would read the fields from an array too.
        if json.trim_ascii_start().starts_with(b"[") {
            return Err(serde::de::Error::custom("an entry must be an object"));
        }
        let (id, parent_id, kind, message) = leniently(&json, |from| {
            let Head::<Message> { kind, id, parent_id, message } = Head::deserialize(from)?;
            Ok((id.into(), parent_id, kind_of(kind), message))
        })
        .or_else(|error| {
            // Another kind of entry may mean something else by `message`.
            let head = serde_json::from_slice::<Head<'_, IgnoredAny>>(&json).ok();
            let head = head
                .filter(|it| it.kind != "message" && str::from_utf8(&json).is_ok())
                .ok_or(error)?;
            Ok::<_, serde_json::Error>((head.id.into(), head.parent_id, kind_of(head.kind), None))
        })?;
        let message = match message {
            None if kind == "message" => return Err(serde::de::Error::missing_field("message")),
            message => message.filter(|_| kind == "message"),
        };
        Ok(Self { id, parent_id, kind, message, json })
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
        leniently(&self.json, |from| T::deserialize(from))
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

fn kind_of(kind: Cow<'_, str>) -> Cow<'static, str> {
    if kind == "message" { "message".into() } else { kind.into_owned().into() }
}

/// Also reads what is merely deep, and the halves of characters that JavaScript leaves in cut text.
fn leniently<T>(
    json: &[u8],
    read: impl Fn(&mut Deserializer<StrRead<'_>>) -> Result<T, serde_json::Error>,
) -> Result<T, serde_json::Error> {
    let whole = |mut from: Deserializer<StrRead<'_>>| {
        read(&mut from).and_then(|it| from.end().map(|()| it))
    };
    let text = str::from_utf8(json).map_err(serde::de::Error::custom)?;
    whole(Deserializer::from_str(text)).or_else(|_| {
        let (mended, mut brackets) = (Surrogates::default().mend(text), Brackets::default());
        let mut from = Deserializer::from_str(mended.as_deref().unwrap_or(text));
        brackets.feed(text);
        if brackets.closed() && brackets.deepest <= MAX_DEPTH {
            from.disable_recursion_limit();
        }
        whole(from)
    })
}

pub(super) fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}
