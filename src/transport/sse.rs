//! Server-sent event framing.

use std::num::NonZeroUsize;

use bytes::Bytes;

use crate::error::{Error, ErrorKind};

/// One server-sent event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SseEvent<'a> {
    /// The `event` field, or `message` if there was none.
    pub name: &'a str,
    /// The `data` lines, joined with line feeds.
    pub data: &'a str,
}

/// Splits a byte stream into events, however its chunks are cut. It does no I/O.
#[derive(Debug)]
pub struct SseParser {
    decoder: sse_core::SseDecoder,
    limit: usize,
    input: Bytes,
    current: Option<sse_core::MessageEvent>,
}

impl SseParser {
    /// A parser that refuses an event of more than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        let decoder =
            sse_core::SseDecoder::with_limit(NonZeroUsize::new(limit).unwrap_or(NonZeroUsize::MIN));
        Self { decoder, limit, input: Bytes::new(), current: None }
    }

    /// Adds the stream's next chunk.
    pub fn push(&mut self, chunk: Bytes) {
        self.input =
            if self.input.is_empty() { chunk } else { [&*self.input, &*chunk].concat().into() };
    }

    /// The next complete event, or `None` if more input is needed.
    pub fn next_event(&mut self) -> Result<Option<SseEvent<'_>>, Error> {
        while let Some(event) = self.decoder.next(&mut self.input) {
            let too_large = |_| {
                Error::new(
                    ErrorKind::TooLarge,
                    format!("an event is over the limit of {} bytes", self.limit),
                )
            };
            if let sse_core::SseEvent::Message(event) = event.map_err(too_large)? {
                let event = self.current.insert(event);
                return Ok(Some(SseEvent { name: &event.event, data: &event.data }));
            }
        }
        Ok(None)
    }
}
