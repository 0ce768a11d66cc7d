//! The child's side of a child process.

use futures::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::brief::Brief;
use super::child::Ending;
use super::lighten::lighten;
use super::mailbox;
use super::running::{END, MAX_LINE_BYTES};
use crate::{Agent, BoxError, json, stdio};

/// Makes this process a [`ChildProcess`](super::ChildProcess): reads a brief from `input`, and runs
/// its task as JSON mode would, on the agent that `make` gives.
///
/// That agent must have the brief's model and the tools that its parent may name. The child keeps
/// only those, and the agent's hooks and limits. When `input` ends, the run is aborted.
pub async fn serve(
    make: impl FnOnce(&Brief) -> Result<Agent, BoxError>,
    input: impl AsyncRead + Unpin,
    mut out: impl AsyncWrite + Unpin,
) -> Result<(), BoxError> {
    let mut lines = FramedRead::new(input, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
    let brief: Brief =
        serde_json::from_str(&lines.next().await.transpose()?.unwrap_or_default())
            .map_err(|error| format!("stdin does not begin with a parent's brief: {error}"))?;
    let agent = make(&brief)?;
    let provider = agent.session().provider();
    if let model = provider.model().id
        && *model != brief.model
    {
        return Err(format!("the child has the model `{model}`, not `{}`", brief.model).into());
    }
    let session = brief.session(&agent, provider)?;
    let read = async {
        while let Some(Ok(line)) = lines.next().await
            && let Ok(letter) = serde_json::from_str(&line)
        {
            mailbox::deliver(&session, letter);
        }
        session.abort();
        std::future::pending().await
    };
    let result = tokio::select! {
        // The run must have begun before an abort can reach it.
        biased;
        result = stdio::json_with(&session, brief.task.into(), &mut out, lighten) => result?,
        never = read => never,
    };
    let end = json!({ "type": END, "ending": Ending::of(result) });
    out.write_all(format!("{end}\n").as_bytes()).await?;
    Ok(out.flush().await?)
}
