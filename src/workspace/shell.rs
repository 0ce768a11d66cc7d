//! The `bash` and `powershell` tools: one tool with two programs.

use std::io::{self, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tempfile::NamedTempFile;
use tokio::io::AsyncReadExt;
use tokio::process::ChildStdout;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::tail::Tail;
use super::{Workspace, check_masks};
use crate::process::{self, Tree};
use crate::tool::time_limit;
use crate::{FnTool, Secrets, ToolContext, ToolError, ToolOutput, tool_fn};

const BETWEEN_UPDATES: Duration = Duration::from_millis(100);
/// How long output may trail a command's exit. What it left in the background can hold the pipe for ever.
const TRAILING: Duration = Duration::from_millis(200);
/// A longer command goes in a file, since systems limit the length of an argument.
const LONGEST_ARGUMENT: usize = 30_000;
const SCRIPT_VARIABLE: &str = "PI_AGENT_SCRIPT";

pub(super) struct Shell {
    name: &'static str,
    program: &'static str,
    flags: &'static [&'static str],
    prelude: &'static str,
    /// Runs the file that [`SCRIPT_VARIABLE`] names, and that file's ending.
    script: (&'static str, &'static str),
}

pub(super) static BASH: Shell = Shell {
    name: "bash",
    program: "bash",
    flags: &["-c"],
    // A prompt on the terminal, such as for a password, then fails instead of stopping for ever.
    prelude: "trap '' TTIN TTOU 2>/dev/null; ",
    script: (r#". "$PI_AGENT_SCRIPT""#, ".sh"),
};

pub(super) static POWERSHELL: Shell = Shell {
    name: "powershell",
    program: if cfg!(windows) { "powershell" } else { "pwsh" },
    flags: &["-NoLogo", "-NoProfile", "-NonInteractive", "-Command"],
    prelude: "",
    script: (". $env:PI_AGENT_SCRIPT", ".ps1"),
};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Command {
    /// The command, which may have several lines.
    command: String,
    /// Seconds after which it is killed.
    timeout: Option<f64>,
}

pub(super) fn tool(shell: &'static Shell, workspace: &Workspace) -> FnTool<Command> {
    let about = format!(
        "Runs a {} command in the working folder, without input, and returns its output and errors together. Of long \
        output it shows the last 2000 lines or 50 KiB, and names a file with more. Whatever the command leaves \
        running is killed when it ends.",
        shell.name
    );
    let mut secrets = Secrets::default();
    for (name, value) in &workspace.shell_env {
        secrets.consider(&name.to_string_lossy(), &value.to_string_lossy());
    }
    let (mode, workspace) = (workspace.shell_mode, Arc::new(workspace.clone()));
    tool_fn(shell.name, about, move |command, cx| run(shell, workspace.clone(), command, cx))
        .with_mode(mode)
        .with_secrets(secrets)
}

async fn run(
    shell: &Shell,
    workspace: Arc<Workspace>,
    args: Command,
    cx: ToolContext,
) -> Result<ToolOutput, ToolError> {
    let limit = time_limit(args.timeout)?;
    check_masks("", &args.command)?;
    let (mut tree, mut pipe, _script) = start(shell, &workspace, &args.command)
        .map_err(|error| format!("could not start `{}`: {error}", shell.program))?;
    cx.update(());

    let memory = workspace.roots.memory(cx.get().as_ref());
    let (mut tail, mut buffer) = (Tail::new(&memory.spill), vec![0; 64 << 10]);
    let (mut open, mut unshown, mut next_update) = (true, false, Instant::now());
    let mut deadline = std::pin::pin!(sleep(limit));
    let failure = loop {
        tokio::select! {
            status = tree.child.wait() => match status? {
                status if status.success() => break None,
                status => break Some(match status.code() {
                    Some(code) => format!("The command exited with code {code}."),
                    None => format!("The command ended by {status}."),
                }),
            },
            () = cx.cancellation().cancelled() => break Some("The command was aborted.".into()),
            () = &mut deadline => break Some(format!("The command timed out after {limit:?}.")),
            read = pipe.read(&mut buffer), if open => {
                let bytes = &buffer[..read?];
                tail.push(bytes);
                open = !bytes.is_empty();
                unshown |= open;
            }
            () = sleep_until(next_update), if unshown => {
                cx.update(tail.text().0);
                (unshown, next_update) = (false, Instant::now() + BETWEEN_UPDATES);
            }
        }
    };
    let mut drain = async || {
        while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
            tail.push(&buffer[..length]);
        }
    };
    if failure.is_none() {
        let _ = timeout(TRAILING, drain()).await;
    }
    tree.end().await;
    let _ = timeout(TRAILING, drain()).await;
    Ok(tail.finish(failure))
}

/// Starts the command with one pipe for both its outputs, which keeps them in their order.
fn start(
    shell: &Shell,
    workspace: &Workspace,
    text: &str,
) -> io::Result<(Tree, ChildStdout, Option<NamedTempFile>)> {
    let (reader, writer) = io::pipe()?;
    let mut command = process::command(shell.program);
    let (text, script) = if text.len() > LONGEST_ARGUMENT {
        let (run_it, ending) = shell.script;
        let mut script = NamedTempFile::with_suffix(ending)?;
        script.write_all(text.as_bytes())?;
        command.env(SCRIPT_VARIABLE, script.path());
        (run_it, Some(script))
    } else {
        (text, None)
    };
    command
        .args(shell.flags)
        .arg([shell.prelude, text].concat())
        .current_dir(workspace.roots.cwd())
        .envs(workspace.shell_env.iter().cloned());
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    #[cfg(unix)]
    let reader = std::os::fd::OwnedFd::from(reader);
    #[cfg(windows)]
    let reader = std::os::windows::io::OwnedHandle::from(reader);
    Ok((Tree::spawn(command)?, ChildStdout::from_std(reader.into())?, script))
}
