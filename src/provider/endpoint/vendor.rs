//! Vendors are data: a format, a URL and the variable that holds the key.

use crate::error::Error;
use crate::provider::codec::{AnthropicMessages, ChatCompletions, Codec, Gemini, Responses};
use crate::provider::model::Server;

pub(super) struct Vendor {
    pub name: &'static str,
    pub server: Server,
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

const OPENAI_URL: &str = "https://api.openai.com/v1";
const CHAT: &dyn Codec = &ChatCompletions { terse: false };

const fn vendor(
    name: &'static str,
    server: Server,
    codec: &'static dyn Codec,
    base_url: &'static str,
    key_variable: &'static str,
    needs_key: NeedsKey,
) -> Vendor {
    Vendor { name, server, codec, base_url, key_variable, needs_key }
}

#[rustfmt::skip]
pub(super) static ALL: [Vendor; 12] = [
    vendor("anthropic", Server::Anthropic, &AnthropicMessages, "https://api.anthropic.com", "ANTHROPIC_API_KEY", Always),
    vendor("openai", Server::OpenAi, &Responses, OPENAI_URL, "OPENAI_API_KEY", AtItsOwnUrl),
    vendor("google", Server::Google, &Gemini, "https://generativelanguage.googleapis.com/v1beta", "GEMINI_API_KEY", Always),
    vendor("openai-compatible", Server::Compatible, CHAT, OPENAI_URL, "OPENAI_API_KEY", AtItsOwnUrl),
    vendor("openrouter", Server::OpenRouter, CHAT, "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", AtItsOwnUrl),
    vendor("groq", Server::Groq, CHAT, "https://api.groq.com/openai/v1", "GROQ_API_KEY", AtItsOwnUrl),
    vendor("deepseek", Server::DeepSeek, CHAT, "https://api.deepseek.com", "DEEPSEEK_API_KEY", AtItsOwnUrl),
    vendor("mistral", Server::Mistral, &ChatCompletions { terse: true }, "https://api.mistral.ai/v1", "MISTRAL_API_KEY", AtItsOwnUrl),
    vendor("xai", Server::XAi, CHAT, "https://api.x.ai/v1", "XAI_API_KEY", AtItsOwnUrl),
    vendor("ollama", Server::Ollama, CHAT, "http://localhost:11434/v1", "OLLAMA_API_KEY", Never),
    vendor("llama.cpp", Server::Local, CHAT, "http://localhost:8080/v1", "LLAMA_API_KEY", Never),
    vendor("vllm", Server::Local, CHAT, "http://localhost:8000/v1", "VLLM_API_KEY", Never),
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
