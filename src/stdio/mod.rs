//! Serves an agent over a reader and a writer, so that any binary can be another program's child.
//! Feature `stdio`.
//!
//! [`json()`] and [`rpc`] use the lines of Pi's modes of those names.
//!
//! ```
//! use pi_agent::testing::ScriptedProvider;
//! use pi_agent::{Agent, stdio};
//!
//! # #[tokio::main] async fn main() -> Result<(), pi_agent::BoxError> {
//! let session = Agent::builder(ScriptedProvider::new(["Hello."])).build()?.session();
//! let mut lines = Vec::new(); // or `tokio::io::stdout()`
//! stdio::json(&session, "Hi", &mut lines).await??;
//! assert!(lines.ends_with(b"{\"type\":\"agent_settled\",\"aborted\":false}\n"));
//! # Ok(()) }
//! ```
//!
//! If writing fails, the run is dropped, which stops it.

mod commands;
mod output;
mod rpc;
mod runs;
mod sessions;
mod text;

use std::io;

use tokio::io::AsyncWrite;

use crate::{Event, Outcome, Prompt, RunError, Session};
use output::Lines;
pub use rpc::rpc;
use runs::Runs;
pub use text::{answer, text};

/// Runs one prompt, and writes a session header and then each event as a line of JSON.
///
/// A prompt without messages takes up what the session left unfinished.
/// It goes on for as long as the session [expects a notice](Session::next_run), with a run for each.
/// The outer error is the writer's; the inner one is the first that a run had.
pub async fn json(
    session: &Session,
    prompt: impl Into<Prompt>,
    out: impl AsyncWrite + Unpin,
) -> io::Result<Result<Outcome, RunError>> {
    json_with(session, prompt.into(), out, |event| event).await
}

/// Like [`json()`], but each event goes through `change`.
pub(crate) async fn json_with(
    session: &Session,
    prompt: Prompt,
    out: impl AsyncWrite + Unpin,
    change: impl Fn(Event) -> Event,
) -> io::Result<Result<Outcome, RunError>> {
    let mut lines = Lines::new(out);
    lines.push(&crate::store::header(session.id()))?;
    let mut runs = Runs::new(session, prompt);
    while let Some(event) = lines.out.wait_for(runs.next()).await? {
        lines.event(&change(event))?;
    }
    let result = runs.result().await;
    lines.settled(result.as_ref().map_or_else(|failed| failed.outcome.reason, |it| it.reason))?;
    lines.out.flush().await.map(|()| result)
}
