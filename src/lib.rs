//! An embeddable agent runtime: one small loop, parallel tools, streaming providers and a mock.
//!
//! ```
//! use pi_agent::testing::{Reply, ScriptedProvider};
//! use pi_agent::{Agent, json, tool_fn};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct City {
//!     name: String,
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), pi_agent::Error> {
//! let weather = tool_fn("weather", "Current weather in a city", |city: City, _cx| async move {
//!     Ok(format!("17 degrees in {}", city.name))
//! });
//!
//! // For a real model: `pi_agent::Endpoint::anthropic("claude-sonnet-5-6")`.
//! let model = ScriptedProvider::new([
//!     Reply::call("weather", json!({ "name": "Paris" })),
//!     Reply::text("It is mild."),
//! ]);
//! let agent = Agent::builder(model).system("Be brief.").tool(weather).build()?;
//!
//! assert_eq!(agent.prompt("How is Paris today?").await?.text(), "It is mild.");
//! # Ok(()) }
//! ```
//!
//! An [`Agent`] is configuration, a [`Session`] is one conversation, and a [`Run`] is one prompt's
//! stream of [`Event`]s. The seams are [`Tool`], [`Hook`], [`Provider`],
//! [`Transport`](transport::Transport) and [`Store`](store::Store).
//!
//! Everything runs on tokio, with its timers on; [`Endpoint`] needs its I/O too.

mod agent;
mod compaction;
mod error;
mod event;
pub mod executor;
pub mod feed;
mod loose;
#[cfg(feature = "mcp")]
pub mod mcp;
pub mod message;
mod private;
#[cfg(any(feature = "mcp", feature = "subagent", feature = "workspace"))]
mod process;
pub mod provider;
mod queue;
#[cfg(feature = "resources")]
pub mod resources;
mod secrets;
#[cfg(feature = "stdio")]
pub mod stdio;
pub mod store;
#[cfg(feature = "subagent")]
pub mod subagent;
mod sync;
#[cfg(feature = "temporal")]
pub mod temporal;
pub mod testing;
#[cfg(any(feature = "resources", feature = "workspace"))]
mod text;
mod tool;
pub mod transport;
#[cfg(feature = "workspace")]
pub mod workspace;

pub use agent::{
    Agent, AgentBuilder, Decision, Delivery, Hook, HookResult, Input, Next, Notifier, Outcome,
    Prompt, QueueMode, Queued, Run, RunError, RunSetup, Sent, Session, Status, Summary, Turn,
};
pub use compaction::{Compacted, Compaction};
pub use error::{BoxError, Error, ErrorKind};
pub use event::{EndReason, Event, RecoveryStep, Update};
#[doc(no_inline)]
pub use executor::fan_out;
#[doc(no_inline)]
pub use message::{Approval, Content, Message, ToolCall, Usage, Verdict};
#[doc(no_inline)]
pub use provider::{Endpoint, Provider, Request, RetryPolicy, Thinking};
pub use secrets::Secrets;
pub use tool::{
    Access, Context, ExecutionMode, FnTool, Folders, Tool, ToolContext, ToolError, ToolOutput,
    ToolSpec, tool_fn,
};

// What our signatures name, so that using them takes no further dependency.
#[doc(no_inline)]
pub use {
    async_trait::async_trait,
    futures,
    serde_json::{Value, json},
    tokio_util::sync::CancellationToken,
};

/// Compiles and runs the code in the README and the guides.
#[cfg(all(doctest, feature = "full"))]
mod guides {
    macro_rules! guides {
        ($($name:ident: $path:literal,)*) => {$(
            #[doc = include_str!($path)]
            mod $name {}
        )*};
    }

    guides! {
        readme: "../README.md",
        sessions: "../docs/sessions.md",
        conversations: "../docs/conversations.md",
        tools: "../docs/tools.md",
        hooks: "../docs/hooks.md",
        providers: "../docs/providers.md",
        models: "../docs/models.md",
        recovery: "../docs/recovery.md",
        secrets: "../docs/secrets.md",
        testing: "../docs/testing.md",
        workspace: "../docs/workspace.md",
        resources: "../docs/resources.md",
        subagents: "../docs/subagents.md",
        mcp: "../docs/mcp.md",
        cli: "../docs/cli.md",
    }

    #[cfg(feature = "postgres")]
    guides! { deployment: "../docs/deployment.md", }
}
