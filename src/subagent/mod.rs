//! Delegation: a subagent is a tool call that runs a task in a conversation of its own.
//! Feature `subagent`.
//!
//! ```
//! use pi_agent::subagent::Subagents;
//! use pi_agent::testing::{Reply, ScriptedProvider};
//! use pi_agent::{Agent, json};
//!
//! # #[tokio::main] async fn main() -> Result<(), pi_agent::Error> {
//! let model = ScriptedProvider::new([
//!     Reply::call("subagent", json!({ "task": "Name a prime" })),
//!     Reply::text("Seven."), // the child
//!     Reply::text("It says seven."),
//! ]);
//! let agent = Agent::builder(model).tool(Subagents::new().tool()).build()?;
//! assert!(agent.prompt("Ask someone").await?.messages[2].text().contains("Seven."));
//! # Ok(()) }
//! ```
//!
//! A child has no work tool that its parent lacks, has its parent's roots, and cannot delegate.

mod blocking;
mod brief;
mod child;
mod in_process;
mod jobs;
mod lighten;
mod mailbox;
mod plan;
mod process;
mod report;
mod running;
mod serve;
mod task;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use crate::resources::Definition;
use crate::{Error, Provider, Session, Tool, ToolContext, ToolError};
pub use brief::Brief;
pub use in_process::Parent;
pub use jobs::{JobInfo, JobMessage, Jobs, Waited};
pub use process::{ChildProcess, Guard};
pub use report::{Report, State};
pub use serve::serve;
pub use task::Task;

/// A skill that tells a model when and how to delegate, as the text of a `SKILL.md` file.
pub const SKILL: &str = include_str!("../../skills/subagents/SKILL.md");

/// The body of [`SKILL`], to add to a system prompt. Children's prompts leave it out.
pub fn guide() -> &'static str {
    SKILL.rsplit("---").next().unwrap_or(SKILL).trim()
}

/// The bounds on delegation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Tasks in one `subagent` call. 8 by default.
    pub tasks: usize,
    /// How many of those run at once. 4 by default.
    pub concurrency: usize,
    /// Jobs that one session runs at once. 8 by default.
    pub active_jobs: usize,
    /// Finished jobs that a session remembers. 32 by default.
    pub kept_jobs: usize,
    /// Unanswered requests of one job, in both directions together. 4 by default.
    pub open_requests: usize,
    /// A longer task is refused. 50 KiB by default.
    pub task_bytes: usize,
    /// A longer message is refused. 48 KiB by default.
    pub message_bytes: usize,
    /// A longer result is cut, and says how to read the rest. 32 KiB by default.
    pub result_bytes: usize,
    /// A longer error is cut. 8 KiB by default.
    pub error_bytes: usize,
    /// How long any child may run, whatever its task says. No limit by default.
    pub time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            tasks: 8,
            concurrency: 4,
            active_jobs: 8,
            kept_jobs: 32,
            open_requests: 4,
            task_bytes: 50 << 10,
            message_bytes: 48 << 10,
            result_bytes: 32 << 10,
            error_bytes: 8 << 10,
            time: Duration::MAX,
        }
    }
}

type Models = dyn Fn(&str) -> Result<Arc<dyn Provider>, Error> + Send + Sync;

/// How children are run, and the maker of the tools that run them.
#[derive(Clone, Default)]
pub struct Subagents {
    definitions: Arc<Vec<Definition>>,
    models: Option<Arc<Models>>,
    process: Option<Arc<ChildProcess>>,
    limits: Limits,
}

impl Subagents {
    /// Children that run in this process, on their parent's provider and under its hooks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds kinds of subagent that a task can name. Of two with one name, the first counts.
    #[must_use]
    pub fn define(mut self, definitions: impl IntoIterator<Item = Definition>) -> Self {
        Arc::make_mut(&mut self.definitions).extend(definitions);
        self
    }

    /// Gives the provider for a [`Definition`] that names another model than its parent's. The
    /// parent's budget and rate limit apply to it only if you wrap it in them.
    #[must_use]
    pub fn models<P: Provider>(
        self,
        find: impl Fn(&str) -> Result<P, Error> + Send + Sync + 'static,
    ) -> Self {
        Self { models: Some(Arc::new(move |name| Ok(Arc::new(find(name)?) as _))), ..self }
    }

    /// Runs each child as a process.
    #[must_use]
    pub fn in_processes(self, process: ChildProcess) -> Self {
        Self { process: Some(Arc::new(process)), ..self }
    }

    /// Replaces the limits.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// The `subagent` tool, which returns when its children have.
    pub fn tool(&self) -> Arc<dyn Tool> {
        Arc::new(blocking::tool(self))
    }

    /// `subagent_spawn`, `subagent_wait`, `subagent_send`, `subagent_inspect` and `subagent_cancel`.
    pub fn job_tools(&self) -> Vec<Arc<dyn Tool>> {
        jobs::tools(self)
    }

    /// The background jobs of a session: the same ones that its model sees through the tools.
    pub fn jobs(&self, session: &Session) -> Jobs {
        Jobs::new(self.clone(), session.clone())
    }

    /// The end of a tool's description.
    fn catalogue(&self) -> String {
        let kinds =
            self.definitions.iter().map(|it| format!("\n- {}: {}", it.name, it.description));
        match kinds.collect::<String>() {
            kinds if kinds.is_empty() => " Leave `agent` out.".into(),
            kinds => format!(" `agent` is optional, and one of:{kinds}"),
        }
    }
}

impl fmt::Debug for Subagents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subagents").field("limits", &self.limits).finish_non_exhaustive()
    }
}

fn session_of(cx: &ToolContext) -> Result<Session, ToolError> {
    cx.get().ok_or_else(|| "this tool works only inside a run".into())
}

/// Refuses a text that is blank or too long.
fn check_text(what: &str, text: &str, limit: usize) -> Result<(), Error> {
    match text.len() {
        _ if text.trim().is_empty() => Err(Error::invalid(format!("the {what} is empty"))),
        size if size > limit => Err(Error::new(
            crate::ErrorKind::TooLarge,
            format!("the {what} has {size} bytes, and the limit is {limit} ({} KiB)", limit >> 10),
        )),
        _ => Ok(()),
    }
}
