//! The flags, and the agent that they describe.

use std::time::Duration;

use clap::{Parser, ValueEnum};
use pi_agent::provider::Connection;
use pi_agent::resources::Resources;
use pi_agent::workspace::Workspace;
use pi_agent::{Agent, BoxError, Endpoint, Thinking};

const SYSTEM_PROMPT: &str = "You are a careful programmer working in the user's project. Look at the code before you \
    speak of it or change it, and make calls that do not depend on each other together. Answer briefly, and say \
    plainly what you did not check.";

/// Runs a coding agent in the working folder.
///
/// The key comes from the provider's usual variable, such as ANTHROPIC_API_KEY or OPENAI_API_KEY. A
/// compatible server at your own URL may need none.
#[derive(Parser)]
#[command(name = "pi-agent", version)]
pub struct Flags {
    /// What to ask. Piped input is added to it
    pub prompt: Vec<String>,
    /// Answer and exit, as the text and json modes always do
    #[arg(short, long)]
    print: bool,
    /// anthropic, openai, google, openai-compatible, openrouter, groq, deepseek, mistral, xai, ollama,
    /// llama.cpp or vllm
    #[arg(long, value_name = "NAME")]
    provider: String,
    /// The model's name at that provider
    #[arg(long, value_name = "NAME")]
    model: String,
    /// Another server that speaks the provider's format
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// For openai: auto, sse or websocket
    #[arg(long, value_name = "KIND", default_value = "auto")]
    transport: Connection,
    /// How to talk on stdin and stdout
    #[arg(long, value_enum, default_value_t)]
    pub mode: Mode,
    /// Any of read, grep, find, ls, write, edit, bash and powershell [default: read,grep,find,ls]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tools: Option<Vec<String>>,
    /// Offer no tools but those that --tools names
    #[arg(long)]
    no_tools: bool,
    /// off, minimal, low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL", default_value = "off")]
    thinking: Thinking,
    /// Replaces the built-in system prompt and any SYSTEM.md
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system_prompt: Option<String>,
    /// How long the server may be silent [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    idle_timeout: Option<Duration>,
    /// The most turns in one run [default: 200]
    #[arg(long, value_name = "COUNT")]
    max_turns: Option<usize>,
    /// Save nothing, which is so in any case
    #[arg(long)]
    no_session: bool,
    /// Read the project's .pi/ and .agents/skills
    #[arg(long)]
    trust_project: bool,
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

impl Flags {
    pub fn agent(&self) -> Result<Agent, BoxError> {
        let cwd = std::env::current_dir()?;
        let search = Resources::search().user_dirs().project(&cwd);
        let resources = if self.trust_project { search.trust_project() } else { search }.load();
        resources.problems().iter().for_each(|problem| crate::report("warning", problem));

        let workspace = Workspace::new(&cwd)?.with_readable(resources.skill_folders())?;
        let system = self.system_prompt.as_deref().or(resources.system_prompt());
        let system = system.map_or_else(
            || format!("{SYSTEM_PROMPT}\n\nThe working folder is {}.", cwd.display()),
            Into::into,
        );
        let mut agent = Agent::builder(self.endpoint()?).system(system).thinking(self.thinking);
        if let Some(turns) = self.max_turns {
            agent = agent.max_turns(turns);
        }
        Ok(agent.tools(workspace.tools(self.tool_names())?).hook(resources).build()?)
    }

    fn endpoint(&self) -> Result<Endpoint, BoxError> {
        let endpoint = Endpoint::named(&self.provider, &self.model)?.connection(self.transport);
        let endpoint = self.base_url.as_deref().into_iter().fold(endpoint, Endpoint::base_url);
        Ok(self.idle_timeout.into_iter().fold(endpoint, Endpoint::idle_timeout))
    }

    fn tool_names(&self) -> Vec<&str> {
        let Some(given) = &self.tools else {
            return if self.no_tools { Vec::new() } else { Workspace::READ_ONLY.into() };
        };
        let mut seen = std::collections::HashSet::new();
        given
            .iter()
            .map(|name| name.trim())
            .filter(|name| !name.is_empty() && seen.insert(*name))
            .collect()
    }
}
