//! Reading JSON as models and gateways really write it.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// A field that is usually a string. Missing, null and `""` all mean absent.
#[derive(Debug, Default)]
pub(crate) enum Loose<'a> {
    #[default]
    Absent,
    Text(Cow<'a, str>),
    Other(Box<Value>),
}

impl Loose<'_> {
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The string, or else the JSON text of what came in its place.
    pub fn into_string(self) -> Option<String> {
        match self {
            Self::Absent => None,
            Self::Text(text) => Some(text.into_owned()),
            Self::Other(json) => Some(json.to_string()),
        }
    }

    pub fn into_json(self) -> Option<Value> {
        match self {
            Self::Absent => None,
            Self::Text(text) => Some(text.into()),
            Self::Other(json) => Some(*json),
        }
    }
}

// By hand, because an untagged enum would buffer every delta's text.
impl<'de: 'a, 'a> Deserialize<'de> for Loose<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(LooseVisitor)
    }
}

struct LooseVisitor;

impl LooseVisitor {
    fn text<E>(text: Cow<'_, str>) -> Result<Loose<'_>, E> {
        Ok(if text.is_empty() { Loose::Absent } else { Loose::Text(text) })
    }

    fn other<'a, E>(json: impl Into<Value>) -> Result<Loose<'a>, E> {
        Ok(Loose::Other(Box::new(json.into())))
    }
}

impl<'de> Visitor<'de> for LooseVisitor {
    type Value = Loose<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Self::Value, E> {
        Self::text(text.into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Self::text(text.to_owned().into())
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(Loose::Absent)
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Self::Value, E> {
        if flag { Self::other(flag) } else { Ok(Loose::Absent) }
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        Self::other(number)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        Self::other(number)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self::Value, E> {
        Self::other(number)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Self::other(Value::deserialize(SeqAccessDeserializer::new(items))?)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
        Self::other(Value::deserialize(MapAccessDeserializer::new(fields))?)
    }
}

/// Reads the first item of a list that may be null or empty, without allocating for the list.
pub(crate) fn first<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    struct First<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for First<T> {
        type Value = Option<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let first = items.next_element::<Option<T>>()?;
            while first.is_some() && items.next_element::<IgnoredAny>()?.is_some() {}
            Ok(first.flatten())
        }
    }

    from.deserialize_any(First(PhantomData))
}

/// Watches JSON text arrive in pieces, and knows when its outermost bracket has closed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Brackets {
    depth: usize,
    pub deepest: usize,
    in_string: bool,
    escaped: bool,
    closed: bool,
}

impl Brackets {
    pub fn feed(&mut self, piece: &str) {
        let mut rest = piece.as_bytes();
        while let Some((&byte, after)) = rest.split_first() {
            if std::mem::take(&mut self.escaped) {
                rest = after;
                continue;
            }
            if self.in_string {
                let Some(at) = memchr::memchr2(b'"', b'\\', rest) else { return };
                self.escaped = rest[at] == b'\\';
                self.in_string = self.escaped;
                rest = &rest[at + 1..];
                continue;
            }
            rest = after;
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => {
                    (self.depth, self.deepest) = (self.depth + 1, self.deepest.max(self.depth + 1))
                }
                b'}' | b']' => {
                    self.closed |= self.depth == 1;
                    self.depth = self.depth.saturating_sub(1);
                }
                _ => {}
            }
        }
    }

    pub fn closed(&self) -> bool {
        self.closed
    }
}

/// Rewrites the escapes of unpaired surrogates, which `serde_json` refuses.
///
/// Servers that cut text into UTF-16 units end one delta with a high half and start the next with
/// the low half. Those are joined again; any other half becomes U+FFFD.
#[derive(Debug, Default)]
pub(crate) struct Surrogates {
    held_high: Option<String>,
}

impl Surrogates {
    /// The mended text, if it needed mending.
    pub fn mend(&mut self, json: &str) -> Option<String> {
        let mut earlier_high = self.held_high.take();
        let (mut mended, mut copied, mut at) = (String::new(), 0, 0);
        while let Some(found) = json.get(at..).and_then(|rest| rest.find('\\')) {
            at += found;
            let replacement = match (half(json, at), half(json, at + ESCAPE_LEN)) {
                (Some(Half::High), Some(Half::Low)) => {
                    at += 2 * ESCAPE_LEN;
                    continue;
                }
                (None, _) => {
                    at += 2;
                    continue;
                }
                (Some(Half::High), _) if json[at + ESCAPE_LEN..].starts_with('"') => {
                    self.held_high = Some(json[at..at + ESCAPE_LEN].to_owned());
                    String::new()
                }
                (Some(Half::Low), _) if json[..at].ends_with('"') && earlier_high.is_some() => {
                    earlier_high.take().unwrap_or_default() + &json[at..at + ESCAPE_LEN]
                }
                _ => char::REPLACEMENT_CHARACTER.into(),
            };
            mended.extend([&json[copied..at], &replacement]);
            at += ESCAPE_LEN;
            copied = at;
        }
        (copied > 0).then(|| mended + &json[copied..])
    }
}

const ESCAPE_LEN: usize = r"\uD800".len();

enum Half {
    High,
    Low,
}

fn half(json: &str, at: usize) -> Option<Half> {
    let digits = json.get(at..at + ESCAPE_LEN)?.strip_prefix(r"\u")?;
    match u16::from_str_radix(digits, 16).ok()? {
        0xD800..=0xDBFF => Some(Half::High),
        0xDC00..=0xDFFF => Some(Half::Low),
        _ => None,
    }
}
