//! Starts child processes so that none outlives its owner, however the owner ends.
//!
//! On Unix each child gets a process group, led by a tiny shell that holds a pipe from the owner.
//! When the pipe closes, because the owner let go or died, that shell kills the group. On Linux it
//! also finds those that left the group, by a tag in the environment that they inherited.

#[cfg(any(feature = "mcp", feature = "subagent"))]
mod piped;

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, Command};
use tokio::time::timeout;

#[cfg(any(feature = "mcp", feature = "subagent"))]
pub(crate) use piped::Stderr;

/// How long a tree has between being asked to end and being killed.
const TERM_GRACE: Duration = Duration::from_millis(500);

#[cfg(any(feature = "subagent", feature = "workspace"))]
/// Whether an environment variable is likely to hold a model provider's credentials.
fn is_provider_key(name: &std::ffi::OsStr) -> bool {
    const OTHERS: [&str; 5] = [
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_OAUTH_TOKEN",
        "AWS_BEARER_TOKEN_BEDROCK",
        "HF_TOKEN",
        "OPENAI_ADMIN_KEY",
    ];
    let name = name.to_string_lossy().to_ascii_uppercase();
    name.contains("API_KEY") || name.contains("APIKEY") || OTHERS.contains(&&*name)
}

/// A command that inherits the environment, less the providers' keys.
#[cfg(any(feature = "subagent", feature = "workspace"))]
pub(crate) fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_provider_key(name)) {
        command.env_remove(name);
    }
    command
}

/// A child and everything that it starts. Dropping it kills them all.
pub(crate) struct Tree {
    // First, so that it is dropped while the child can still be traced to its descendants.
    guard: Guard,
    pub child: Child,
}

impl Tree {
    /// Takes the command whole, so that the child's ends of any pipes in it are closed here.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (guard, child) = Guard::spawn(command.kill_on_drop(true))?;
        Ok(Self { guard, child })
    }

    /// Asks a child that is still running to end, then kills whatever is left and waits for it.
    pub async fn end(mut self) {
        if !matches!(self.child.try_wait(), Ok(Some(_))) {
            self.guard.ask();
            let _ = timeout(TERM_GRACE, self.child.wait()).await;
        }
        self.guard.kill().await;
        let _ = self.child.kill().await;
    }
}

#[cfg(unix)]
struct Guard {
    watcher: Child,
    group: Option<rustix::process::Pid>,
}

#[cfg(unix)]
impl Guard {
    const WATCHER: &str = r#"
        trap '' HUP INT QUIT TERM TSTP TTIN TTOU
        read -r _
        for _ in 1 2 3 4 5; do
            found=$(grep -lsF "$1=" /proc/[0-9]*/environ)
            [ -n "$found" ] || break
            for file in $found; do file=${file%/*}; kill -s KILL "${file##*/}"; done
        done
        kill -s KILL 0"#;
    const SWEEP_LIMIT: Duration = Duration::from_secs(1);

    fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        let tag = format!("PI_AGENT_TREE_{}", uuid::Uuid::new_v4().simple());
        let mut watcher = Command::new("/bin/sh");
        watcher
            .args(["-c", Self::WATCHER, "pi-agent-watcher", &tag])
            .current_dir("/")
            .process_group(0);
        watcher.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        let watcher =
            watcher.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let leader = watcher.id().and_then(|id| i32::try_from(id).ok());
        let leader = leader.ok_or_else(|| io::Error::other("the watcher has no process id"))?;
        let guard = Self { watcher, group: rustix::process::Pid::from_raw(leader) };
        Ok((guard, command.process_group(leader).env(tag, "1").spawn()?))
    }

    fn ask(&self) {
        self.signal(rustix::process::Signal::TERM);
    }

    async fn kill(mut self) {
        // Waiting closes the pipe. The signal is for a watcher that the child stopped or killed.
        let _ = timeout(Self::SWEEP_LIMIT, self.watcher.wait()).await;
        self.signal(rustix::process::Signal::KILL);
    }

    fn signal(&self, signal: rustix::process::Signal) {
        // It fails only if the group is already empty.
        let _ = self.group.map(|group| rustix::process::kill_process_group(group, signal));
    }
}

/// Windows has no watcher: the tree is killed by `taskkill`, and not if the owner dies.
#[cfg(not(unix))]
struct Guard(Option<u32>);

#[cfg(not(unix))]
impl Guard {
    fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        command.spawn().map(|child| (Self(child.id()), child))
    }

    fn ask(&self) {
        if let Some(id) = self.0 {
            let mut kill = std::process::Command::new("taskkill");
            let _ = kill
                .args(["/T", "/F", "/PID", &id.to_string()])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status();
        }
    }

    async fn kill(mut self) {
        self.0 = None;
    }
}

#[cfg(not(unix))]
impl Drop for Guard {
    fn drop(&mut self) {
        self.ask();
    }
}
