//! A child process at work: its brief and letters go to its stdin, and events come from its stdout.

use std::io;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::child::{Child, Ending, Heard, Letter};
use crate::process::{Stderr, Tree};
use crate::{Secrets, Value, async_trait};

pub(super) const MAX_LINE_BYTES: usize = 64 << 20;
/// The type of a child's last line.
pub(super) const END: &str = "subagent_end";
/// A long job earns this much more output each second, which is above what a noisy build shows.
const BYTES_A_SECOND: u64 = 1 << 20;
/// How long output may trail a child's exit, and its exit its output.
const TRAILING: Duration = Duration::from_millis(200);

pub(super) struct Running {
    tree: Tree,
    stdin: ChildStdin,
    unsent: BytesMut,
    lines: FramedRead<ChildStdout, LinesCodec>,
    stderr: Stderr,
    written: u64,
    max_output_bytes: u64,
    started: Instant,
    exited: Option<Instant>,
}

impl Running {
    pub fn spawn(command: Command, max_output_bytes: u64) -> io::Result<Self> {
        let given = command.as_std().get_envs().filter_map(|(_, value)| value?.to_str());
        let secrets = Secrets::of_given(given);
        let (tree, stdin, stdout, stderr) = Tree::piped(command, secrets)?;
        let lines = FramedRead::new(stdout, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        let (unsent, started) = (BytesMut::new(), Instant::now());
        Ok(Self {
            tree,
            stdin,
            unsent,
            lines,
            stderr,
            written: 0,
            max_output_bytes,
            started,
            exited: None,
        })
    }

    pub fn send(&mut self, line: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer((&mut self.unsent).writer(), line)?;
        self.unsent.put_u8(b'\n');
        Ok(())
    }

    /// The next line, or `None` if the child has gone. What it started may hold its stdout for ever.
    async fn line(&mut self) -> Result<Option<String>, String> {
        loop {
            let earned = self.started.elapsed().as_secs() * BYTES_A_SECOND;
            let limit = self.max_output_bytes.saturating_add(earned);
            if self.written + self.stderr.total() > limit {
                return Err(format!("its process wrote over the limit of {limit} bytes"));
            }
            tokio::select! {
                line = self.lines.next() => {
                    let line = line.transpose().map_err(|error| format!("its output is unreadable: {error}"))?;
                    self.written += line.as_ref().map_or(0, |line| line.len() as u64 + 1);
                    return Ok(line);
                }
                _ = self.stdin.write_all_buf(&mut self.unsent), if !self.unsent.is_empty() => self.unsent.clear(),
                () = self.stderr.grows() => {}
                _ = self.tree.child.wait(), if self.exited.is_none() => self.exited = Some(Instant::now()),
                () = sleep_until(self.exited.unwrap_or(self.started) + TRAILING), if self.exited.is_some() => {
                    return Ok(None);
                }
            }
        }
    }

    async fn exit(&mut self) -> String {
        match timeout(TRAILING, self.tree.child.wait()).await {
            Ok(Ok(status)) => format!("its process ended without a result ({status})"),
            _ => "its process closed stdout without a result".into(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeltaLine {
    assistant_message_event: BlockDelta,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BlockDelta {
    content_index: u64,
    delta: String,
}

#[async_trait]
impl Child for Running {
    async fn next(&mut self, held_block: Option<u64>) -> Result<Heard, Ending> {
        let Some(line) = self.line().await.map_err(Ending::Broken)? else {
            return Err(Ending::Broken(self.exit().await));
        };
        if let Some(Ok(DeltaLine { assistant_message_event: it })) =
            held_block.map(|_| serde_json::from_str(&line))
            && held_block == Some(it.content_index)
        {
            return Ok(Heard::More(it.delta));
        }
        let rubbish =
            || Ending::Broken(format!("its process wrote a line that is no event: {line:.200}"));
        let event: Value = serde_json::from_str(&line).map_err(|_| rubbish())?;
        match event["type"].as_str().ok_or_else(rubbish)? {
            END => Err(Ending::deserialize(&event["ending"]).map_err(|_| rubbish())?),
            _ => Ok(Heard::Event(event)),
        }
    }

    fn deliver(&mut self, letter: Letter) {
        // A letter is plain text, which always serialises.
        let _ = self.send(&letter);
    }

    async fn end(self: Box<Self>) -> String {
        let Self { mut tree, stdin, stderr, .. } = *self;
        drop(stdin);
        let _ = timeout(TRAILING, tree.child.wait()).await;
        tree.end().await;
        stderr.last_words().await
    }
}
