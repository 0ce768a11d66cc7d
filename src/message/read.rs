//! Reads a message straight into its type, which matters when a long conversation is opened.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::{Content, Message};

// Not derived: a known role with damaged fields must fail, not pass as `Other`.
impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(ByRole)
    }
}

struct ByRole;

impl<'de> Visitor<'de> for ByRole {
    type Value = Message;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a message: an object with a role")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Message, A::Error> {
        let (key, value): (String, Value) =
            map.next_entry()?.ok_or(A::Error::missing_field("role"))?;
        let rest = MapAccessDeserializer::new(map);
        if let ("role", Some(role)) = (&*key, value.as_str()) {
            return with_role(role, rest);
        }
        let mut fields = Map::deserialize(rest)?;
        fields.insert(key, value);
        let role = fields.get("role").and_then(Value::as_str).map(str::to_owned);
        with_role(&role.ok_or(A::Error::missing_field("role"))?, Value::from(fields))
            .map_err(A::Error::custom)
    }
}

fn with_role<'de, D: Deserializer<'de>>(role: &str, fields: D) -> Result<Message, D::Error> {
    match role {
        "user" => Deserialize::deserialize(fields).map(Message::User),
        "assistant" => Deserialize::deserialize(fields).map(Message::Assistant),
        "toolResult" => Deserialize::deserialize(fields).map(Message::ToolResult),
        "custom" => Deserialize::deserialize(fields).map(Message::Custom),
        _ => {
            let all = [("role".into(), role.into())].into_iter().chain(Map::deserialize(fields)?);
            Ok(Message::Other(Value::Object(all.collect()).into()))
        }
    }
}

/// Pi writes a lone text as a bare string.
pub(super) fn text_or_list<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Content>, D::Error> {
    from.deserialize_any(TextOrList)
}

struct TextOrList;

impl<'de> Visitor<'de> for TextOrList {
    type Value = Vec<Content>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a text or a list of content")
    }

    fn visit_str<E>(self, text: &str) -> Result<Vec<Content>, E> {
        Ok(vec![Content::text(text)])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<Content>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list))
    }
}
