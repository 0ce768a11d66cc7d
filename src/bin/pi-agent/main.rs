//! The `pi-agent` command: flags, signals and exit codes around the library.

mod flags;
mod prompt;
mod saving;
mod setup;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use futures::StreamExt;
use pi_agent::{BoxError, CancellationToken, ErrorKind, Prompt, Session, stdio, subagent};
use tokio::io::{stderr, stdin, stdout};
use tokio_util::io::{ReaderStream, StreamReader};

use flags::{Flags, Mode};

/// How long a signalled run may take over its last events, in case nobody reads them.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(5);
/// What a shell reports for a process that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

fn main() -> ExitCode {
    let flags = Flags::parse().with_level_from_model();
    // Keeps a shell from reading our keys out of /proc.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);

    // One thread starts sooner, and the tools do their work on others.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(BoxError::from).and_then(|runtime| {
        let result = runtime.block_on(until_signalled(&flags));
        // A read of stdin cannot be interrupted, so it is not waited for.
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::BrokenPipe) => CLOSED_PIPE.into(),
        _ => {
            report("error", error);
            ExitCode::FAILURE
        }
    })
}

fn report(level: &str, message: impl Display) {
    // It may quote a model or a server, which must not drive the terminal.
    let message = message.to_string().replace(|c: char| c.is_control() && c != '\n', " ");
    // `eprintln!` would panic on a closed pipe.
    let _ = writeln!(io::stderr(), "{level}: {message}");
}

async fn until_signalled(flags: &Flags) -> Result<ExitCode, BoxError> {
    if flags.subagent {
        subagent::serve(|brief| flags.child(brief), stdin(), stdout()).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let mcp = flags.mcp()?;
    let (session, stop) =
        (flags.open(flags.agent(mcp.as_ref()).await?).await?, CancellationToken::new());
    let signal = signal()?;
    let mut serving = pin!(async {
        let served = serve(flags, &session, &stop).await;
        let closed = session.close().await;
        if let Some(mcp) = &mcp {
            mcp.shutdown().await;
            mcp.warnings().iter().for_each(|warning| report("warning", warning));
        }
        served.and(closed.map_err(Into::into))
    });
    let code = tokio::select! {
        served = &mut serving => return served.map(|()| ExitCode::SUCCESS),
        code = signal => code,
    };
    stop.cancel();
    session.abort();
    let _ = tokio::time::timeout(SHUTDOWN_LIMIT, serving).await;
    Ok(code.into())
}

async fn serve(flags: &Flags, session: &Session, stop: &CancellationToken) -> Result<(), BoxError> {
    let input = StreamReader::new(
        ReaderStream::with_capacity(stdin(), 64 << 10).take_until(Box::pin(stop.cancelled())),
    );
    if flags.mode == Mode::Rpc {
        if !flags.prompt.is_empty() {
            return Err("rpc mode takes its prompts as commands on stdin".into());
        }
        return Ok(stdio::rpc(session, input, stdout()).await?);
    }
    let prompt = match prompt::read(&flags.prompt, input).await? {
        _ if stop.is_cancelled() => return Ok(()),
        said if !said.is_empty() => said.into(),
        _ if !session.messages().is_empty() => Prompt(Vec::new()),
        _ => return Err("there is no prompt; give one as an argument or on stdin".into()),
    };
    if flags.mode == Mode::Text && io::stdout().is_terminal() {
        stdio::text(session, prompt, stdout(), stderr()).await??;
    } else if flags.mode == Mode::Text {
        stdio::answer(session, prompt, stdout(), stderr()).await??;
    } else if let Err(failed) = stdio::json(session, prompt, stdout()).await?
        // The reply's `stopReason` tells the reader that it was cut.
        && failed.kind() != ErrorKind::Truncated
    {
        return Err(failed.into());
    }
    Ok(())
}

/// Waits for a signal to stop, and gives the exit code that a shell would report for it.
#[cfg(unix)]
fn signal() -> io::Result<impl Future<Output = u8>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = hangup.recv() => 129,
            _ = interrupt.recv() => 130,
            _ = terminate.recv() => 143,
        }
    })
}

#[cfg(windows)]
fn signal() -> io::Result<impl Future<Output = u8>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.map_or(1, |()| 130) })
}
