//! The `pi-agent` command: flags, signals and exit codes around the library.

mod flags;
mod saving;
mod setup;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use futures::StreamExt;
use pi_agent::{BoxError, CancellationToken, Content, ErrorKind, Prompt, Session, stdio, subagent};
use tokio::io::{AsyncRead, AsyncReadExt, stderr, stdin, stdout};
use tokio_util::io::{ReaderStream, StreamReader};

use flags::{Flags, Mode};

const MAX_STDIN_BYTES: u64 = 32 << 20;
/// How long a signalled run may take over its last events, in case nobody reads them.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(5);
/// What a shell reports for a process that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

fn main() -> ExitCode {
    let flags = Flags::parse();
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
    let prompt = match prompt(flags, input).await? {
        _ if stop.is_cancelled() => return Ok(()),
        said if !said.is_empty() => said.into(),
        _ if !session.messages().is_empty() => Prompt(Vec::new()),
        _ => return Err("there is no prompt; give one as an argument or on stdin".into()),
    };
    if flags.mode == Mode::Text {
        stdio::text(session, prompt, stdout(), stderr()).await??;
    } else if let Err(failed) = stdio::json(session, prompt, stdout()).await?
        // The reply's `stopReason` tells the reader that it was cut.
        && failed.kind() != ErrorKind::Truncated
    {
        return Err(failed.into());
    }
    Ok(())
}

/// After a `/command`, piped text is a block of its own, which the expansion leaves as it is.
async fn prompt(flags: &Flags, input: impl AsyncRead + Unpin) -> Result<Vec<Content>, BoxError> {
    let mut piped = Vec::new();
    if !io::stdin().is_terminal()
        && input.take(MAX_STDIN_BYTES + 1).read_to_end(&mut piped).await? as u64 > MAX_STDIN_BYTES
    {
        return Err(format!("stdin is over the limit of {MAX_STDIN_BYTES} bytes").into());
    }
    let is_command = flags.prompt.first().is_some_and(|word| word.starts_with('/'));
    let requote = |(at, word): (usize, &String)| match word.contains(' ') && is_command && at > 0 {
        true if word.contains('"') => format!("'{word}'"),
        true => format!("\"{word}\""),
        false => word.clone(),
    };
    let words = flags.prompt.iter().enumerate().map(requote).collect::<Vec<_>>().join(" ");
    let (piped, ..) = encoding_rs::UTF_8.decode(&piped);
    let parts: Vec<_> = [words.as_str(), piped.trim_end()]
        .into_iter()
        .filter(|part| !part.trim().is_empty())
        .collect();
    match parts[..] {
        [] => Ok(Vec::new()),
        [_, _] if is_command => Ok(parts.into_iter().map(Content::text).collect()),
        _ => Ok(vec![Content::text(parts.join("\n\n"))]),
    }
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
