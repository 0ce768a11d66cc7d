//! File, search and shell tools for a coding agent. Feature `workspace`.
//!
//! ```no_run
//! use pi_agent::workspace::Workspace;
//! use pi_agent::{Agent, Endpoint};
//!
//! # async fn run() -> Result<(), pi_agent::Error> {
//! let tools = Workspace::new(".")?.tools(["read", "grep", "edit", "bash"])?;
//! let agent = Agent::builder(Endpoint::anthropic("claude-sonnet-5-6")).tools(tools).build()?;
//! println!("{}", agent.prompt("Make the tests pass.").await?.text());
//! # Ok(()) }
//! ```
//!
//! The file tools stay inside the workspace's roots. The shells do not: they can do whatever this
//! process can.

mod edit;
mod find;
mod grep;
mod guarded;
mod image;
mod listing;
mod ls;
mod read;
mod respell;
mod roots;
mod seen;
mod shell;
mod skipped;
mod spill;
mod splice;
mod tail;
mod target;
mod walk;
mod write;

use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{
    Access, CancellationToken, Error, ExecutionMode, FnTool, Secrets, Tool, ToolContext, ToolError,
    ToolOutput, tool_fn,
};
use roots::{Need, Roots};

/// The most that one call shows the model.
const MAX_LINES: usize = 2000;
const MAX_BYTES: usize = 50 << 10;

/// The folders that tools may work in, and the maker of those tools.
#[derive(Clone)]
pub struct Workspace {
    roots: Roots,
    shell_mode: ExecutionMode,
    shell_env: Vec<(OsString, OsString)>,
}

impl Workspace {
    /// The tools that change nothing.
    pub const READ_ONLY: [&str; 4] = ["read", "grep", "find", "ls"];
    /// Every tool.
    pub const ALL: [&str; 8] =
        ["read", "grep", "find", "ls", "write", "edit", "bash", "powershell"];

    /// A workspace with one root, against which relative paths resolve and in which shells start.
    pub fn new(root: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self {
            roots: Roots::new(root.as_ref())?,
            shell_mode: ExecutionMode::Exclusive,
            shell_env: Vec::new(),
        })
    }

    /// Adds a root that may be read and written.
    pub fn with_root(mut self, root: impl AsRef<Path>) -> Result<Self, Error> {
        self.roots.add(root.as_ref(), Need::Write)?;
        Ok(self)
    }

    /// Adds roots that may be read. What another root makes writable stays so.
    pub fn with_readable(
        mut self,
        roots: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self, Error> {
        roots.into_iter().try_for_each(|root| self.roots.add(root.as_ref(), Need::Read))?;
        Ok(self)
    }

    /// Lets the file tools into a file or folder that they would leave alone: one that usually holds
    /// secrets, such as `.env`, or for writing one in `.git`, `.pi` or `.agents`. It adds no root.
    pub fn with_allowed(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        self.roots.allow(path.as_ref())?;
        Ok(self)
    }

    /// Sets how shell calls share a batch. Exclusive by default, since a command may touch anything.
    #[must_use]
    pub fn with_shell_mode(self, shell_mode: ExecutionMode) -> Self {
        Self { shell_mode, ..self }
    }

    /// Gives shells a variable, even one that would be withheld as a provider's key.
    #[must_use]
    pub fn with_shell_env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.shell_env.push((name.into(), value.into()));
        self
    }

    /// The tools with these names, out of [`ALL`](Self::ALL).
    pub fn tools(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<Arc<dyn Tool>>, Error> {
        names.into_iter().map(|name| self.tool(name.as_ref())).collect()
    }

    fn tool(&self, name: &str) -> Result<Arc<dyn Tool>, Error> {
        Ok(match name {
            "read" => self.settle(self.file_tool::<read::Read>(name)),
            "grep" => self.settle(self.file_tool::<grep::Grep>(name)),
            "find" => self.settle(self.file_tool::<find::Find>(name)),
            "ls" => self.settle(self.file_tool::<ls::Ls>(name)),
            "write" => self.settle(self.file_tool::<write::Write>(name)),
            "edit" => self.settle(self.file_tool::<edit::Edit>(name)),
            "bash" => self.settle(shell::tool(&shell::BASH, self)),
            "powershell" => self.settle(shell::tool(&shell::POWERSHELL, self)),
            _ => {
                let message =
                    format!("no tool is called `{name}`; the names are {}", Self::ALL.join(", "));
                return Err(Error::config(message));
            }
        })
    }

    fn settle<A: DeserializeOwned + 'static>(&self, tool: FnTool<A>) -> Arc<dyn Tool> {
        let (workspace, spec) = (self.clone(), tool.spec());
        Arc::new(tool.in_folders(self.roots.folders.clone(), move |folders| {
            let mut moved = workspace.clone();
            moved.roots.folders = folders;
            moved.tool(spec.name()).ok()
        }))
    }

    fn file_tool<C: FileCall>(&self, name: &str) -> FnTool<C> {
        let roots = Arc::new(self.roots.clone());
        let for_keys = roots.clone();
        let tool = tool_fn(name, C::ABOUT, move |call: C, cx| {
            let roots = roots.clone();
            let work = move || {
                let place = roots.locate(call.path(), C::NEED, cx.get().as_ref());
                let result = place.and_then(|place| call.run(&place, &cx));
                result.map_err(|error| ToolError::new(format!("{:.300}: {error}", call.path())))
            };
            async { tokio::task::spawn_blocking(work).await? }
        });
        let tool =
            tool.with_access(move |call| match (C::NEED, for_keys.key(call.path(), C::NEED)) {
                (Need::Read, key) => Access::new().reads(key),
                (Need::Write, key) => Access::new().writes(key),
            });
        if C::NEED == Need::Read { tool.read_only() } else { tool }
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace").field("root", &self.roots.cwd()).finish_non_exhaustive()
    }
}

/// What the tools keep for one conversation.
#[derive(Default)]
struct Memory {
    seen: seen::Seen,
    spill: spill::Spill,
}

/// The arguments of a tool that works on one path, on a thread that may block.
trait FileCall: DeserializeOwned + JsonSchema + Send + 'static {
    const ABOUT: &str;
    const NEED: Need;

    fn path(&self) -> &str;

    fn run(&self, place: &roots::Place<'_>, cx: &ToolContext) -> Result<ToolOutput, ToolError>;
}

fn check(cancel: &CancellationToken) -> Result<(), ToolError> {
    if cancel.is_cancelled() { Err("the call was cancelled".into()) } else { Ok(()) }
}

/// A mask in place of a secret would destroy it.
fn check_masks(old: &str, new: &str) -> Result<(), ToolError> {
    let count = |text: &str| memchr::memmem::find_iter(text.as_bytes(), Secrets::MASK).count();
    let masks = count(new);
    if masks > 0 && masks > count(old) {
        let mask = Secrets::MASK;
        return Err(format!(
            "`{mask}` only stands for a secret, and must not be written; use `edit` on the text around it"
        )
        .into());
    }
    Ok(())
}
