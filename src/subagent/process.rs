//! Which program runs a child, and when it may not.

use std::ffi::OsString;
use std::sync::Arc;
use std::{fmt, io};

use super::brief::Brief;
use super::child::Child;
use super::running::Running;
use crate::provider::Model;
use crate::{Error, Session, Tool, process};

const STOCK_TOOLS: &str = "read grep find ls write edit bash powershell";

/// What a host enforces in its own process, and so not in a child's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// The agent's hooks.
    Hooks,
    /// A [`Budget`](crate::provider::Budget) around its provider.
    Budget,
    /// A [`RateLimit`](crate::provider::RateLimit) around its provider.
    RateLimit,
}

/// The program that runs a child. It gets the environment without any key but its own provider's.
#[derive(Clone)]
#[must_use]
pub struct ChildProcess {
    program: OsString,
    args: Vec<OsString>,
    env: Vec<(String, String)>,
    is_stock: bool,
    enforced: Vec<Guard>,
    max_output_bytes: u64,
}

impl ChildProcess {
    /// The `pi-agent` binary. Its children can have only the workspace tools, and a provider that is
    /// [portable](crate::Provider::portable).
    pub fn stock(program: impl Into<OsString>) -> Self {
        Self { is_stock: true, ..Self::new(program) }.args([
            "--mode",
            "json",
            "--no-session",
            "--subagent",
        ])
    }

    /// A program of your own, which calls [`serve`](super::serve).
    pub fn new(program: impl Into<OsString>) -> Self {
        let (program, (args, env, enforced)) = (program.into(), Default::default());
        Self { program, args, env, is_stock: false, enforced, max_output_bytes: 128 << 20 }
    }

    /// Adds arguments, which other users of the machine can read.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Gives it a variable, even one that would be withheld as a key.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Vouches that the child has its own guard of this kind. An agent that has a guard which nobody
    /// vouched for refuses to start the child.
    pub fn child_enforces(mut self, guard: Guard) -> Self {
        self.enforced.push(guard);
        self
    }

    /// Sets how much it may write before it fails as a flood: 128 MiB by default, and in any case
    /// 1 MiB more for each second that it has run.
    pub fn max_output_bytes(self, max_output_bytes: u64) -> Self {
        Self { max_output_bytes, ..self }
    }

    pub(super) fn can_run(&self, name: &str, tool: &Arc<dyn Tool>) -> bool {
        !self.is_stock || (STOCK_TOOLS.split(' ').any(|it| it == name) && tool.folders().is_some())
    }

    pub(super) fn start(
        &self,
        brief: &Brief,
        model: &Model,
        parent: &Session,
    ) -> Result<Box<dyn Child>, Error> {
        let models = [model, &parent.model()];
        for (guard, is_there) in [
            (Guard::Hooks, !parent.agent().hooks().is_empty()),
            (Guard::Budget, models.iter().any(|it| it.budgeted)),
            (Guard::RateLimit, models.iter().any(|it| it.rate_limited)),
        ] {
            if is_there && !self.enforced.contains(&guard) {
                return Err(Error::config(format!(
                    "a child process would escape this agent's {guard:?}; the host must run children in \
                    process, or call `child_enforces(Guard::{guard:?})`"
                )));
            }
        }
        if self.is_stock && brief.endpoint.is_none() {
            return Err(Error::config(
                "a child of the stock binary cannot see this provider: it must be an `Endpoint` with its \
                key in the environment, and no header or transport of its own",
            ));
        }
        let running = self.spawn(brief).map_err(|cause| {
            Error::config(format!("could not start {}", self.program.display())).with_cause(cause)
        });
        Ok(Box::new(running?))
    }

    fn spawn(&self, brief: &Brief) -> io::Result<Running> {
        let variable = brief.endpoint.as_ref().and_then(|endpoint| endpoint.key_variable());
        let key = variable.and_then(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
        let mut command = process::command(&self.program);
        command.args(&self.args).envs(key).envs(self.env.iter().cloned());
        let mut running = Running::spawn(command, self.max_output_bytes)?;
        running.send(brief).map(|()| running)
    }
}

impl fmt::Debug for ChildProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChildProcess").field("program", &self.program).finish_non_exhaustive()
    }
}
