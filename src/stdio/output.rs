//! Writing in batches, without ever keeping a reader waiting.

use std::io;
use std::pin::pin;

use futures::future::poll_immediate;
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::message::AssistantMessage;
use crate::{EndReason, Event, Message, Update, Usage, json};

const BATCH_BYTES: usize = 64 << 10;

pub(super) struct Output<W> {
    writer: W,
    pub pending: Vec<u8>,
}

impl<W: AsyncWrite + Unpin> Output<W> {
    pub fn new(writer: W) -> Self {
        Self { writer, pending: Vec::new() }
    }

    /// Awaits `next`, first writing what is pending if that would mean a wait or if there is much.
    pub async fn wait_for<T>(&mut self, next: impl Future<Output = T>) -> io::Result<T> {
        let mut next = pin!(next);
        if self.pending.len() < BATCH_BYTES
            && let Some(ready) = poll_immediate(&mut next).await
        {
            return Ok(ready);
        }
        self.flush().await?;
        Ok(next.await)
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        if !self.pending.is_empty() {
            self.writer.write_all(&self.pending).await?;
            self.pending.clear();
            self.writer.flush().await?;
        }
        Ok(())
    }
}

/// Pi's JSON lines: the events, and those that its command line adds.
pub(super) struct Lines<W> {
    pub out: Output<W>,
    /// The retry that is under way.
    attempt: Option<u32>,
    /// The last update's usage, and its line up to the update. Deltas mostly repeat it.
    opening: Option<(Usage, Vec<u8>)>,
}

impl<W: AsyncWrite + Unpin> Lines<W> {
    pub fn new(writer: W) -> Self {
        Self { out: Output::new(writer), attempt: None, opening: None }
    }

    pub fn push(&mut self, line: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.out.pending, line)?;
        self.out.pending.push(b'\n');
        Ok(())
    }

    pub fn event(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::MessageUpdate { update, usage } => self.update(update, usage),
            Event::MessageEnd { message: Message::Assistant(reply) } => {
                self.push(event)?;
                self.retry(reply)
            }
            _ => self.push(event),
        }
    }

    pub fn settled(&mut self, reason: EndReason) -> io::Result<()> {
        self.push(&json!({ "type": "agent_settled", "aborted": reason == EndReason::Aborted }))
    }

    fn update(&mut self, update: &Update, usage: &Usage) -> io::Result<()> {
        let (_, opening) = match &mut self.opening {
            Some(known) if known.0 == *usage => known,
            stale => {
                let usage_json = serde_json::to_string(usage)?;
                let line = format!(
                    r#"{{"type":"message_update","usage":{usage_json},"assistantMessageEvent":"#
                );
                stale.insert((*usage, line.into()))
            }
        };
        self.out.pending.extend_from_slice(opening);
        serde_json::to_writer(&mut self.out.pending, update)?;
        self.out.pending.extend_from_slice(b"}\n");
        Ok(())
    }

    fn retry(&mut self, reply: &AssistantMessage) -> io::Result<()> {
        let error = &reply.error_message;
        let under_way =
            std::mem::replace(&mut self.attempt, reply.retry.map(|notice| notice.attempt));
        self.push(&match (reply.retry, under_way) {
            (Some(notice), _) => json!({
                "type": "auto_retry_start", "attempt": notice.attempt, "maxAttempts": notice.max_attempts,
                "delayMs": notice.delay.as_millis(), "errorMessage": error,
            }),
            (None, Some(attempt)) if reply.failed() => {
                json!({ "type": "auto_retry_end", "success": false, "attempt": attempt, "finalError": error })
            }
            (None, Some(attempt)) => json!({ "type": "auto_retry_end", "success": true, "attempt": attempt }),
            (None, None) => return Ok(()),
        })
    }
}
