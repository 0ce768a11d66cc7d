//! The flags.

use std::time::Duration;

use clap::{Parser, ValueEnum};
use pi_agent::provider::Connection;
use pi_agent::{Thinking, Value};

/// Runs a coding agent in the working folder.
///
/// The key comes from the provider's usual variable, such as ANTHROPIC_API_KEY or OPENAI_API_KEY. A
/// compatible server at your own URL gets OPENAI_COMPATIBLE_API_KEY, if it is set.
#[derive(Clone, Parser)]
#[command(name = "pi-agent", version)]
pub struct Flags {
    /// What to ask. Piped input, and the text of any @FILE, is added to it
    pub prompt: Vec<String>,
    /// Answer and exit, as the text and json modes always do
    #[arg(short, long)]
    print: bool,
    /// anthropic, openai, google, openai-compatible, openrouter, groq, deepseek, mistral, xai, ollama,
    /// llama.cpp or vllm
    #[arg(long, value_name = "NAME", required_unless_present = "subagent")]
    pub provider: Option<String>,
    /// The model's name at that provider. It may end in a thinking level, such as :high
    #[arg(long, value_name = "NAME", required_unless_present = "subagent")]
    pub model: Option<String>,
    /// Another server that speaks the provider's format
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// For openai: auto, sse or websocket
    #[arg(long, value_name = "KIND", default_value = "auto")]
    pub transport: Connection,
    /// How to talk on stdin and stdout
    #[arg(long, value_enum, default_value_t)]
    pub mode: Mode,
    /// Any of read, grep, find, ls, write, edit, bash, powershell, subagent and subagent_spawn, which
    /// brings all five job tools [default: read,grep,find,ls]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub tools: Option<Vec<String>>,
    /// Adds the mcp tool, with the servers in this file. May be repeated
    #[arg(long, value_name = "FILE")]
    pub mcp_config: Vec<std::path::PathBuf>,
    /// Drop the default tools
    #[arg(long)]
    pub no_tools: bool,
    /// off, minimal, low, medium, high, xhigh or max [default: as stored, or the model's own]
    #[arg(long, value_name = "LEVEL")]
    pub thinking: Option<Thinking>,
    /// Replaces the built-in system prompt and any SYSTEM.md
    #[arg(long, value_name = "TEXT|FILE", allow_hyphen_values = true)]
    pub system_prompt: Option<String>,
    /// How long the server may be silent [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub idle_timeout: Option<Duration>,
    /// The most turns in one run [default: 200]
    #[arg(long, value_name = "COUNT")]
    pub max_turns: Option<usize>,
    /// Keep the conversation in this file, and go on with it if the file exists. An id names one of this
    /// folder's conversations
    #[arg(long, value_name = "FILE|ID", conflicts_with_all = ["no_session", "resume"])]
    pub session: Option<std::path::PathBuf>,
    /// Go on with this folder's latest conversation. Without a prompt, finish what it left open
    #[arg(short = 'c', long = "continue", conflicts_with = "no_session")]
    pub resume: bool,
    /// Save nothing
    #[arg(long)]
    pub no_session: bool,
    /// The model's window, for a model that is not known or a local server
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(1..))]
    pub context_window: Option<u64>,
    /// The most tokens in one answer. A thinking level's budget comes on top
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_tokens: Option<u32>,
    /// Send the model no images
    #[arg(long)]
    pub text_only: bool,
    /// Adds a header to every request. A value of $NAME is read from that variable, which keeps a
    /// secret off the command line. May be repeated
    #[arg(long, value_name = "NAME:VALUE")]
    pub header: Vec<String>,
    /// Adds a field to every request body. A value that is not JSON is a string. May be repeated
    #[arg(long, value_name = "NAME=JSON", value_parser = body_field)]
    pub body_field: Vec<(String, Value)>,
    /// Lets the file tools into a path that they leave alone, such as .env or .git. May be repeated
    #[arg(long, value_name = "PATH")]
    pub allow_path: Vec<std::path::PathBuf>,
    /// Read the project's .pi/ and .agents/skills
    #[arg(long)]
    pub trust_project: bool,
    /// Be another agent's child, whose brief comes on stdin
    #[arg(long, hide = true)]
    pub subagent: bool,
}

impl Flags {
    /// Reads `--model name:high` as Pi does.
    pub fn with_level_from_model(mut self) -> Self {
        let parts = self.model.as_deref().and_then(|model| model.rsplit_once(':'));
        if let Some((name, Ok(level))) = parts.map(|(name, level)| (name, level.parse())) {
            self.thinking = self.thinking.or(Some(level));
            self.model = Some(name.into());
        }
        self
    }
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Mode {
    /// The answer on stdout, and tool activity on stderr
    #[default]
    Text,
    /// An event a line
    Json,
    /// Commands on stdin; responses and events on stdout
    Rpc,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("expected a positive number of seconds")
}

fn body_field(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=JSON")?;
    match serde_json::from_str(value) {
        Ok(json) => Ok((name.into(), json)),
        Err(error) if value.trim_start().starts_with(['{', '[', '"']) => Err(error.to_string()),
        Err(_) => Ok((name.into(), value.into())),
    }
}
