//! The agent, its sessions, and the loop that runs them.

// First, so that rustdoc opens a session's page with `prompt`.
mod session;

mod approval;
mod batch;
mod builder;
mod call;
mod driver;
mod history;
mod hook;
mod inbox;
mod intake;
mod journal;
mod ledger;
mod lifecycle;
mod notices;
mod open;
mod outcome;
mod overlong;
mod preflight;
mod recovery;
mod reply;
mod run;
mod send;
mod status;
mod stored;
mod telemetry;
mod turns;
mod typed;
mod watchdog;

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::message::{Approval, Verdict};
use crate::provider::Provider;
use crate::store::Store;
use crate::tool::{Tool, ToolSpec};
pub use builder::AgentBuilder;
use builder::Config;
pub use history::Summary;
pub(crate) use hook::allowed_arguments;
pub use hook::{Decision, Hook, HookResult, Input, Next, RunSetup, Turn};
pub use inbox::{Delivery, QueueMode, Queued};
pub use intake::Prompt;
#[cfg(feature = "temporal")]
pub(crate) use intake::vet;
pub use notices::Notifier;
pub use outcome::{Outcome, RunError};
pub use run::Run;
pub use send::Sent;
pub use session::Session;
pub use status::Status;

/// A model with its instructions, tools, hooks and limits. Immutable, and cheap to clone.
///
/// Conversations live in [`Session`]s, of which one agent can have any number at once.
#[derive(Clone)]
pub struct Agent(Arc<Config>);

impl Agent {
    /// Starts to describe an agent that asks `provider`.
    pub fn builder(provider: impl Provider) -> AgentBuilder {
        AgentBuilder::new(Arc::new(provider))
    }

    /// Starts to describe a variation of this agent.
    pub fn to_builder(&self) -> AgentBuilder {
        AgentBuilder(Config::clone(&self.0))
    }

    /// Starts to describe an agent with this one's options and limits, and none of its tools, hooks
    /// or store.
    pub fn sibling(&self, provider: impl Provider) -> AgentBuilder {
        let (provider, (tools, hooks, store)) = (Arc::new(provider), Default::default());
        AgentBuilder(Config { provider, tools, hooks, store, ..Config::clone(&self.0) })
    }

    /// Runs one prompt in a session of its own, which ends with the run.
    pub fn prompt(&self, prompt: impl Into<Prompt>) -> Run {
        self.one_shot().prompt(prompt)
    }

    /// Runs one prompt for a typed answer. See [`Session::prompt_as`].
    pub fn prompt_as<T>(&self, prompt: impl Into<Prompt>) -> Run<T>
    where
        T: DeserializeOwned + JsonSchema + Send + 'static,
    {
        self.one_shot().prompt_as(prompt)
    }

    /// A new, empty conversation with a random id.
    pub fn session(&self) -> Session {
        self.0.open.create(self, false)
    }

    /// The conversation with this id: what the agent's store has of it, or else a new one.
    ///
    /// With a store, a conversation that this agent has open already gives another handle to the same
    /// session. Opening writes nothing: calls that were left without a result get one from the next run.
    pub async fn open(&self, id: &str) -> Result<Session, Error> {
        self.0.open.get(self, id).await
    }

    /// The tools that the model is offered.
    pub fn tools(&self) -> &[ToolSpec] {
        &self.0.specs
    }

    /// The tool of this name.
    pub fn tool(&self, name: &str) -> Option<&Arc<dyn Tool>> {
        self.0.tool(name).map(|registered| &registered.tool)
    }

    /// The hooks, in order.
    pub fn hooks(&self) -> &[Arc<dyn Hook>] {
        &self.0.hooks
    }

    /// Where its conversations are kept.
    pub fn store(&self) -> Option<&Arc<dyn Store>> {
        self.0.store.as_ref()
    }

    /// The system prompt, before any hook has added to it.
    pub fn system(&self) -> &str {
        &self.0.system
    }

    /// The most turns in one run.
    pub fn max_turns(&self) -> usize {
        self.0.max_turns
    }

    fn one_shot(&self) -> Session {
        self.0.open.create(self, true)
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut agent = f.debug_struct("Agent");
        agent.field("model", &self.0.provider.model().id).field("tools", &self.0.specs);
        agent.finish_non_exhaustive()
    }
}
