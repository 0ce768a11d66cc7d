//! The agent that the flags describe.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use pi_agent::mcp::{Mcp, McpBuilder};
use pi_agent::resources::{Resources, agent_dir};
use pi_agent::subagent::{self, Brief, ChildProcess, Guard, Subagents};
use pi_agent::workspace::Workspace;
use pi_agent::{Agent, AgentBuilder, BoxError, Compaction, Endpoint, Error, ErrorKind};

use crate::flags::Flags;

const SYSTEM_PROMPT: &str = "You are a careful programmer working in the user's project. Look at the code before you \
    speak of it or change it, and make calls that do not depend on each other together. Answer briefly, and say \
    plainly what you did not check.";

impl Flags {
    pub fn mcp(&self) -> Result<Option<Mcp>, Error> {
        if self.mcp_config.is_empty() {
            return Ok(None);
        }
        let state_dir = agent_dir().map(|dir| dir.join("pi-agent"));
        let builder = state_dir.into_iter().fold(Mcp::builder(), McpBuilder::state_dir);
        let mcp = self.mcp_config.iter().try_fold(builder, McpBuilder::config_file)?.build();
        mcp.problems().for_each(|problem| crate::report("warning", problem));
        Ok(Some(mcp))
    }

    pub async fn agent(&self, mcp: Option<&Mcp>) -> Result<AgentBuilder, BoxError> {
        let (cwd, resources) = (std::env::current_dir()?, self.resources()?);
        resources.problems().iter().for_each(|problem| crate::report("warning", problem));

        let workspace = self.workspace()?.with_readable(resources.skill_folders())?;
        let own = match &self.system_prompt {
            Some(path) if names_a_file(path) => Some(crate::prompt::file(path)?),
            text => text.clone(),
        };
        let mut system = own.as_deref().or(resources.system_prompt()).map_or_else(
            || format!("{SYSTEM_PROMPT}\n\nThe working folder is {}.", cwd.display()),
            Into::into,
        );
        let (names, mut tools) = (self.tool_names(), Vec::new());
        for &name in &names {
            match name {
                "mcp" if mcp.is_some() => {}
                "subagent" => tools.push(self.subagents(&resources)?.tool()),
                "subagent_spawn" => tools.extend(self.subagents(&resources)?.job_tools()),
                _ => tools.extend(
                    workspace
                        .tools([name])
                        .map_err(|error| format!("{error}, subagent, subagent_spawn"))?,
                ),
            }
        }
        if let Some(mcp) = mcp {
            tools.push(Arc::new(mcp.clone()));
            for tool in mcp.direct_tools().await {
                tools.extend(tool.inspect_err(|problem| crate::report("warning", problem)));
            }
        }
        if self.system_prompt.is_none() && names.iter().any(|name| name.starts_with("subagent")) {
            system.extend(["\n\n", subagent::guide()]);
        }
        let agent = self.builder(self.endpoint(self.model.as_deref().unwrap_or_default())?);
        Ok(agent.system(system).tools(tools).hook(resources))
    }

    /// The brief narrows the tools, and gives them its parent's folders.
    pub fn child(&self, brief: &Brief) -> Result<Agent, BoxError> {
        let tools = self.workspace()?.tools(Workspace::ALL)?;
        Ok(self.builder(brief.endpoint()?).tools(tools).hook(self.resources()?).build()?)
    }

    fn workspace(&self) -> Result<Workspace, Error> {
        self.allow_path.iter().try_fold(Workspace::new(".")?, Workspace::with_allowed)
    }

    fn builder(&self, endpoint: Endpoint) -> AgentBuilder {
        let mut agent = Agent::builder(endpoint).hook(Compaction::new());
        if let Some(turns) = self.max_turns {
            agent = agent.max_turns(turns);
        }
        if let Some(tokens) = self.max_tokens {
            agent = agent.max_tokens(tokens);
        }
        agent
    }

    fn resources(&self) -> Result<Resources, BoxError> {
        let search = Resources::search().user_dirs().project(std::env::current_dir()?);
        Ok(if self.trust_project { search.trust_project() } else { search }.load())
    }

    fn subagents(&self, resources: &Resources) -> Result<Subagents, BoxError> {
        // The hooks are the resources and compaction, which a child sets up for itself.
        let child = ChildProcess::stock(std::env::current_exe()?)
            .child_enforces(Guard::Hooks)
            .args(self.trust_project.then_some("--trust-project"))
            .args(self.allow_path.iter().map(|path| format!("--allow-path={}", path.display())))
            .args(self.max_tokens.map(|tokens| format!("--max-tokens={tokens}")))
            .args(self.max_turns.map(|turns| format!("--max-turns={turns}")));
        let flags = self.clone();
        let subagents = Subagents::new()
            .define(resources.definitions().iter().cloned())
            .models(move |model| flags.endpoint(model));
        // A header may be a secret, which is not handed to another process.
        Ok(if self.header.is_empty() { subagents.in_processes(child) } else { subagents })
    }

    fn endpoint(&self, model: &str) -> Result<Endpoint, Error> {
        let provider = self.provider.as_deref().unwrap_or_default();
        let mut endpoint = Endpoint::named(provider, model)?.connection(self.transport);
        if let Some(url) = &self.base_url {
            endpoint = endpoint.base_url(url);
        }
        if let Some(timeout) = self.idle_timeout {
            endpoint = endpoint.idle_timeout(timeout);
        }
        if let Some(tokens) = self.context_window {
            endpoint = endpoint.context_window(tokens);
        }
        if self.text_only {
            endpoint = endpoint.text_only();
        }
        for header in &self.header {
            let (name, value) = name_and_value(header)?;
            endpoint = endpoint.header(name, value);
        }
        for (name, value) in &self.body_field {
            endpoint = endpoint.body_field(name, value.clone());
        }
        Ok(endpoint)
    }

    fn tool_names(&self) -> Vec<&str> {
        let Some(given) = &self.tools else {
            return if self.no_tools { Vec::new() } else { Workspace::READ_ONLY.into() };
        };
        let mut seen = HashSet::new();
        let names = given.iter().map(|name| name.trim());
        names.filter(|name| !name.is_empty() && seen.insert(*name)).collect()
    }
}

/// Not left to clap, whose errors would show the value.
fn name_and_value(header: &str) -> Result<(&str, String), Error> {
    let mistake = |why: String| Error::new(ErrorKind::Config, format!("--header {why}"));
    let (name, value) =
        header.split_once([':', '=']).ok_or_else(|| mistake("takes NAME:VALUE".into()))?;
    let value = match value.trim().strip_prefix('$') {
        Some(variable) => std::env::var(variable)
            .map_err(|_| mistake(format!("names ${variable}, which is not set")))?,
        None => value.into(),
    };
    Ok((name.trim(), value.trim().into()))
}

fn names_a_file(text: &str) -> bool {
    let looks_like_one = !text.contains(' ') && [".md", ".txt"].iter().any(|it| text.ends_with(it));
    looks_like_one || Path::new(text).is_file()
}
