//! A child that is talked to over stdin and stdout, and whose stderr explains a failure.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Tree;
use crate::Secrets;

const KEPT_BYTES: usize = 16 << 10;
/// How long stderr may stay open after the child has gone.
const TRAILING: Duration = Duration::from_millis(100);

impl Tree {
    /// `secrets` are kept out of what is shown of its stderr.
    pub fn piped(
        mut command: Command,
        secrets: Secrets,
    ) -> io::Result<(Self, ChildStdin, ChildStdout, Stderr)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut tree = Self::spawn(command)?;
        let child = &mut tree.child;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let (sender, heard) = watch::channel(Heard::default());
        let reader = AbortOnDropHandle::new(tokio::spawn(drain(stderr, sender)));
        Ok((tree, stdin, stdout, Stderr { heard, secrets, _reader: reader }))
    }
}

/// The end of a child's stderr, which is read all the time so that the child never blocks on it.
pub(crate) struct Stderr {
    heard: watch::Receiver<Heard>,
    secrets: Secrets,
    _reader: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Heard {
    total: u64,
    tail: Vec<u8>,
}

impl Stderr {
    #[cfg(feature = "subagent")]
    pub fn total(&self) -> u64 {
        self.heard.borrow().total
    }

    /// Waits until there is more.
    #[cfg(feature = "subagent")]
    pub async fn grows(&mut self) {
        if self.heard.changed().await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn last_words(&self) -> String {
        let mut heard = self.heard.clone();
        let _ = tokio::time::timeout(TRAILING, heard.wait_for(|_| false)).await;
        self.secrets.redact(&crate::text::decode(&heard.borrow().tail)).into()
    }
}

async fn drain(mut stderr: ChildStderr, heard: watch::Sender<Heard>) {
    let mut buffer = vec![0; KEPT_BYTES];
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        heard.send_modify(|Heard { total, tail }| {
            *total += length as u64;
            tail.extend_from_slice(&buffer[..length]);
            tail.drain(..tail.len().saturating_sub(KEPT_BYTES));
        });
    }
}
