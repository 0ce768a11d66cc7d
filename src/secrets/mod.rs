//! Values that must not be shown, and their removal from text.

mod likely;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use crate::message::Content;
use crate::tool::ToolOutput;

/// What stands for a secret in an error or a recording.
pub(crate) const REDACTED: &str = "[redacted]";

/// Values that are masked in tools' results and updates.
///
/// An agent masks those of its [provider](crate::Provider::secrets), of its
/// [tools](crate::Tool::secrets) and of the environment, and any that you
/// [give it](crate::AgentBuilder::secret). They cannot be read back.
///
/// ```
/// let secrets = pi_agent::Secrets::from_iter(["hunter2"]);
/// assert_eq!(secrets.mask("password=hunter2"), "password=[redacted:secret]");
/// ```
#[derive(Clone, Default)]
pub struct Secrets(
    /// The longest first, so that one which holds another goes whole.
    Vec<Arc<str>>,
);

impl Secrets {
    /// What stands for a secret in a result. It is unlike ordinary text, so that a tool can refuse to
    /// write it.
    pub const MASK: &str = "[redacted:secret]";

    /// Adds a value, without the white space around it.
    pub fn insert(&mut self, secret: &str) {
        self.add(secret.trim().into());
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|secret| self.add(secret.clone()));
    }

    /// The text with [`MASK`](Self::MASK) in place of each secret.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace(text, Self::MASK)
    }

    /// The text with [`REDACTED`] in place of each secret.
    pub(crate) fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace(text, REDACTED)
    }

    pub(crate) fn occur_in(&self, text: &str) -> bool {
        self.0.iter().any(|secret| contains(text, secret))
    }

    pub(crate) fn mask_output(&self, output: &mut ToolOutput) {
        if self.0.is_empty() {
            return;
        }
        for part in &mut output.content {
            if let Content::Text { text } = part {
                self.replace_in_place(text, Self::MASK);
            }
        }
        self.replace_in_json(&mut output.details, Self::MASK);
    }

    pub(crate) fn replace_in_json(&self, json: &mut Value, mask: &str) {
        match json {
            Value::String(text) => self.replace_in_place(text, mask),
            Value::Array(items) => items.iter_mut().for_each(|it| self.replace_in_json(it, mask)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|value| self.replace_in_json(value, mask));
                if fields.keys().any(|key| self.occur_in(key)) {
                    let old = std::mem::take(fields).into_iter();
                    fields.extend(old.map(|(key, value)| (self.replace(&key, mask).into(), value)));
                }
            }
            _ => {}
        }
    }

    fn replace_in_place(&self, text: &mut String, mask: &str) {
        if let Cow::Owned(masked) = self.replace(text, mask) {
            *text = masked;
        }
    }

    fn replace<'a>(&self, text: &'a str, mask: &str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for secret in &self.0 {
            if contains(&text, secret) {
                text = text.replace(&**secret, mask).into();
            }
        }
        text
    }

    fn add(&mut self, secret: Arc<str>) {
        if !secret.is_empty() && !self.0.contains(&secret) {
            let place = self.0.partition_point(|other| other.len() >= secret.len());
            self.0.insert(place, secret);
        }
    }
}

/// Several times faster than `str::contains` for a needle as long as a key.
fn contains(text: &str, secret: &str) -> bool {
    text.len() >= secret.len() && memchr::memmem::find(text.as_bytes(), secret.as_bytes()).is_some()
}

impl<S: AsRef<str>> FromIterator<S> for Secrets {
    fn from_iter<I: IntoIterator<Item = S>>(values: I) -> Self {
        let mut secrets = Self::default();
        values.into_iter().for_each(|value| secrets.insert(value.as_ref()));
        secrets
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}
