//! Vendors are data: a format, a URL and the variable that holds the key.

use crate::error::Error;
use crate::provider::codec::{AnthropicMessages, ChatCompletions, Codec, Gemini, Responses};

pub(super) struct Vendor {
    pub name: &'static str,
    pub codec: &'static dyn Codec,
    pub base_url: &'static str,
    pub key_variable: &'static str,
    pub needs_key: NeedsKey,
}

#[derive(PartialEq)]
pub(super) enum NeedsKey {
    Always,
    /// Another server of the same format may need none.
    AtItsOwnUrl,
    Never,
}

use NeedsKey::{Always, AtItsOwnUrl, Never};

pub(super) const OPENAI_URL: &str = "https://api.openai.com/v1";
const CHAT: &dyn Codec = &ChatCompletions { terse: false };

const fn vendor(
    name: &'static str,
    codec: &'static dyn Codec,
    base_url: &'static str,
    key_variable: &'static str,
    needs_key: NeedsKey,
) -> Vendor {
    Vendor { name, codec, base_url, key_variable, needs_key }
}

#[rustfmt::skip]
pub(super) static ALL: [Vendor; 12] = [
    vendor("anthropic", &AnthropicMessages, "https://api.anthropic.com", "ANTHROPIC_API_KEY", Always),
    vendor("openai", &Responses, OPENAI_URL, "OPENAI_API_KEY", AtItsOwnUrl),
    vendor("google", &Gemini, "https://generativelanguage.googleapis.com/v1beta", "GEMINI_API_KEY", Always),
    vendor("openai-compatible", CHAT, OPENAI_URL, "OPENAI_API_KEY", AtItsOwnUrl),
    vendor("openrouter", CHAT, "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", AtItsOwnUrl),
    vendor("groq", CHAT, "https://api.groq.com/openai/v1", "GROQ_API_KEY", AtItsOwnUrl),
    vendor("deepseek", CHAT, "https://api.deepseek.com", "DEEPSEEK_API_KEY", AtItsOwnUrl),
    vendor("mistral", &ChatCompletions { terse: true }, "https://api.mistral.ai/v1", "MISTRAL_API_KEY", AtItsOwnUrl),
    vendor("xai", CHAT, "https://api.x.ai/v1", "XAI_API_KEY", AtItsOwnUrl),
    vendor("ollama", CHAT, "http://localhost:11434/v1", "OLLAMA_API_KEY", Never),
    vendor("llama.cpp", CHAT, "http://localhost:8080/v1", "LLAMA_API_KEY", Never),
    vendor("vllm", CHAT, "http://localhost:8000/v1", "VLLM_API_KEY", Never),
];

pub(super) static ANTHROPIC: &Vendor = &ALL[0];
pub(super) static OPENAI: &Vendor = &ALL[1];
pub(super) static GOOGLE: &Vendor = &ALL[2];
pub(super) static OPENAI_COMPATIBLE: &Vendor = &ALL[3];

pub(super) fn named(name: &str) -> Result<&'static Vendor, Error> {
    ALL.iter().find(|vendor| vendor.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let known = ALL.each_ref().map(|vendor| vendor.name).join(", ");
        Error::config(format!("no provider is called `{name}`; the names are {known}"))
    })
}
