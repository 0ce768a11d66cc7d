//! Text mode, for a person or a pipe.

use std::io::{self, Write};

use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::output::Output;
use super::runs::Runs;
use crate::{ErrorKind, Event, Message, Outcome, Prompt, RecoveryStep, RunError, Session};

/// Runs one prompt for a person. The model's text streams to `out`, without the control characters
/// that could drive a terminal. Tool calls, their failures and retries go to `log`, a line each.
///
/// Text cannot be taken back, so what a failed attempt had streamed stays, ended by a line break.
/// Notices and errors are as in [`json`](super::json()).
pub async fn text(
    session: &Session,
    prompt: impl Into<Prompt>,
    out: impl AsyncWrite + Unpin,
    log: impl AsyncWrite + Unpin,
) -> io::Result<Result<Outcome, RunError>> {
    let (mut out, mut log, mut in_line) = (Output::new(out), Output::new(log), false);
    let mut runs = Runs::new(session, prompt);
    while let Some(event) = out.wait_for(runs.next()).await? {
        if let Some(text) = event.text_delta().filter(|text| !text.is_empty()) {
            let harmless = text.split(|c: char| c.is_control() && c != '\n' && c != '\t');
            harmless.for_each(|piece| out.pending.extend_from_slice(piece.as_bytes()));
            in_line = !text.ends_with('\n');
        } else if matches!(event, Event::MessageEnd { .. }) && std::mem::take(&mut in_line) {
            out.pending.push(b'\n');
        }
        if let Some(activity) = activity(&event) {
            // A model or a file must not be able to drive the terminal or forge a line.
            let line: String =
                activity.chars().take(200).map(|c| if c.is_control() { ' ' } else { c }).collect();
            writeln!(log.pending, "{line}")?;
            out.flush().await?;
            // The answer matters even if nobody reads the log.
            let _ = log.flush().await;
            log.pending.clear();
        }
    }
    out.flush().await?;
    Ok(runs.result().await)
}

/// Like [`text`], for a program: `out` gets only the final answer, as it is. If the run fails it gets
/// nothing, unless the failure is that the output limit cut that answer.
pub async fn answer(
    session: &Session,
    prompt: impl Into<Prompt>,
    mut out: impl AsyncWrite + Unpin,
    log: impl AsyncWrite + Unpin,
) -> io::Result<Result<Outcome, RunError>> {
    let result = text(session, prompt, tokio::io::sink(), log).await?;
    let mut answer = match &result {
        Ok(outcome) => outcome.text(),
        Err(failed) if failed.kind() == ErrorKind::Truncated => failed.outcome.text(),
        Err(_) => String::new(),
    };
    if !answer.is_empty() && !answer.ends_with('\n') {
        answer.push('\n');
    }
    out.write_all(answer.as_bytes()).await?;
    out.flush().await.map(|()| result)
}

fn activity(event: &Event) -> Option<String> {
    Some(match event {
        Event::ToolExecutionStart { call } => format!("[{}] {}", call.name, call.arguments),
        Event::ToolExecutionEnd { call, result, .. } if result.is_error => {
            format!(
                "[{} failed] {}",
                call.name,
                result.text().lines().rfind(|line| !line.starts_with("</")).unwrap_or_default()
            )
        }
        Event::MessageEnd { message: Message::Assistant(reply) } => {
            format!("[retrying in {:.1?}] {}", reply.retry?.delay, reply.error_message.as_deref()?)
        }
        Event::Recovery { step, messages } => {
            let what = match step {
                RecoveryStep::Reasoning => "removed stale reasoning from",
                RecoveryStep::Images => "left out images of",
                RecoveryStep::Results => "cut the results in",
                RecoveryStep::OldestTurns => "left out the oldest",
            };
            format!("[recovering] {what} {messages} messages")
        }
        Event::Custom(it) if it["type"] == "compaction_end" => match it["errorMessage"].as_str() {
            Some(error) => format!("[compaction failed] {error}"),
            None => format!("[compacted] from {} tokens", it["result"]["tokensBefore"]),
        },
        _ => return None,
    })
}
