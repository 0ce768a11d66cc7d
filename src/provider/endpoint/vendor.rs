//! Vendors are data: a format, a URL and the variable that holds the key.

use crate::error::Error;
use crate::provider::codec::{AnthropicMessages, ChatCompletions, Codec};

pub(super) struct Vendor {
    pub name: &'static str,
    pub codec: &'static dyn Codec,
    pub base_url: &'static str,
    pub key_variable: &'static str,
    /// Whether a server at another URL may need no key.
    pub key_optional: bool,
}

pub(super) static ANTHROPIC: Vendor = Vendor {
    name: "anthropic",
    codec: &AnthropicMessages,
    base_url: "https://api.anthropic.com",
    key_variable: "ANTHROPIC_API_KEY",
    key_optional: false,
};

pub(super) static OPENAI_COMPATIBLE: Vendor = Vendor {
    name: "openai-compatible",
    codec: &ChatCompletions,
    base_url: "https://api.openai.com/v1",
    key_variable: "OPENAI_API_KEY",
    key_optional: true,
};

static ALL: [&Vendor; 2] = [&ANTHROPIC, &OPENAI_COMPATIBLE];

pub(super) fn named(name: &str) -> Result<&'static Vendor, Error> {
    ALL.into_iter().find(|vendor| vendor.name == name).ok_or_else(|| {
        let known = ALL.map(|vendor| vendor.name).join(", ");
        Error::config(format!("no provider is called `{name}`; the names are {known}"))
    })
}
