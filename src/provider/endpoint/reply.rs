//! A response body as a stream of deltas.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use http::HeaderValue;
use secrecy::SecretString;
use serde_json::{Map, Value};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Config;
use super::send::{LONGEST_ERROR_BODY, name_request, request_id};
use super::silence::Silence;
use crate::error::{Error, ErrorKind};
use crate::loose::Surrogates;
use crate::provider::DEFAULT_MAX_MESSAGE_BYTES;
use crate::provider::Delta;
use crate::provider::codec::{DecodeError, Decoder, classify};
use crate::queue::Queue;
use crate::transport::{HttpResponse, SseEvent, SseParser};

/// How long to wait for usage after the stop reason, and for the body's end after the last event.
const LINGER: Duration = Duration::from_secs(5);

pub(super) struct Reply {
    config: Arc<Config>,
    key: Option<SecretString>,
    cancel: CancellationToken,
    status: u16,
    request_id: Option<HeaderValue>,
    body: BoxStream<'static, Result<Bytes, Error>>,
    events: SseParser,
    decoder: Box<dyn Decoder>,
    surrogates: Surrogates,
    ready: Queue<Delta>,
    state: State,
    /// The body's first bytes, kept until they prove to be an event stream.
    opening: Option<Vec<u8>>,
    /// Bytes since the last delta, which bounds a body that never says anything.
    fruitless: usize,
    silence: Silence,
    lingers: bool,
    /// Deltas since we last had to wait, when the loop would have noticed an abort by itself.
    unchecked: usize,
}

/// What it takes to ask for the rest of a reply, and to join that to the first part.
pub(super) struct Continuation {
    pub fields: Map<String, Value>,
    pub output_so_far: u64,
    decoder: Box<dyn Decoder>,
}

enum State {
    Reading,
    /// The body has ended, and what is left of it is being decoded.
    Draining(Option<Error>),
    Failed(Error),
    Done,
}

impl Reply {
    pub fn new(
        config: Arc<Config>,
        response: HttpResponse,
        key: Option<SecretString>,
        cancel: CancellationToken,
        continued: Option<Continuation>,
    ) -> Self {
        let (decoder, ready) = match continued {
            Some(continued) => (continued.decoder, Queue::default()),
            None => (
                config.vendor.codec.decoder(),
                Queue::from_iter([Delta::Start(config.model.clone())]),
            ),
        };
        Self {
            key,
            cancel,
            status: response.status().as_u16(),
            request_id: request_id(response.headers()),
            body: response.into_body(),
            events: SseParser::new(config.max_event_bytes),
            decoder,
            surrogates: Surrogates::default(),
            ready,
            state: State::Reading,
            opening: Some(Vec::new()),
            fruitless: 0,
            silence: Silence::default(),
            lingers: false,
            unchecked: 0,
            config,
        }
    }

    /// After its end: how to ask for more, if the server has left the reply unfinished.
    pub fn into_continuation(mut self) -> Option<Continuation> {
        let (fields, output_so_far) = self.decoder.continuation()?;
        Some(Continuation { fields, output_so_far, decoder: self.decoder })
    }

    /// Decodes one event, or else reads one chunk.
    fn advance(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if let Some(event) = self.events.next_event()? {
            self.opening = None;
            let decoded = decode(&mut *self.decoder, &event, &mut self.surrogates, &mut self.ready);
            return Poll::Ready(match decoded {
                // The body ended in the middle of this event.
                Err(DecodeError::Json(_)) if matches!(self.state, State::Draining(_)) => Ok(()),
                Err(DecodeError::Json(error)) => {
                    let message = format!("could not read an event ({error}): {}", event.data);
                    Err(Error::new(ErrorKind::Protocol, message))
                }
                Err(DecodeError::Failed(error)) => Err(error),
                Ok(()) => Ok(()),
            });
        }
        if let State::Draining(broke) = &mut self.state {
            let broke = broke.take();
            return Poll::Ready(self.end(broke));
        }
        match ready!(self.poll_chunk(cx)) {
            Some(Ok(chunk)) => return Poll::Ready(self.take_chunk(chunk)),
            Some(Err(error)) => self.state = State::Draining(Some(error)),
            None => self.state = State::Draining(None),
        }
        // Some servers leave out the blank line after their last event.
        self.events.push(Bytes::from_static(b"\n\n"));
        Poll::Ready(Ok(()))
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Error>>> {
        if let Poll::Ready(chunk) = self.body.poll_next_unpin(cx) {
            // After the stop reason the clock runs on, or keep-alives would hold the reply open.
            if !self.lingers {
                self.silence.broken();
            }
            return Poll::Ready(chunk);
        }
        self.unchecked = 0;
        let idle = self.config.idle_timeout;
        self.lingers = self.decoder.may_end();
        let patience = if self.lingers { idle.min(LINGER) } else { idle };
        self.silence.poll_longer_than(patience, cx).map(|()| Some(Err(self.config.silence())))
    }

    fn take_chunk(&mut self, chunk: Bytes) -> Result<(), Error> {
        self.fruitless += chunk.len().max(1);
        if self.fruitless / 2 > self.config.max_event_bytes.max(chunk.len()) {
            let message =
                format!("the server sent {} bytes without adding to the reply", self.fruitless);
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let limit = self.config.max_event_bytes.max(DEFAULT_MAX_MESSAGE_BYTES);
        if self.decoder.held_bytes() > limit {
            let message = format!("the reply is over the limit of {limit} bytes");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        if let Some(opening) = &mut self.opening {
            opening
                .extend_from_slice(&chunk[..chunk.len().min(LONGEST_ERROR_BODY - opening.len())]);
        }
        self.events.push(chunk);
        Ok(())
    }

    fn end(&mut self, broke: Option<Error>) -> Result<(), Error> {
        if self.decoder.may_end() {
            self.decoder.end(&mut self.ready)?;
            self.state = State::Done;
            return Ok(());
        }
        let opening = self.opening.take().unwrap_or_default();
        let opening = String::from_utf8_lossy(&opening);
        let is_framing = |line: &str| {
            let fields = [":", "data:", "event:", "id:", "retry:"];
            fields.iter().any(|field| line.starts_with(field) || field.starts_with(line.trim()))
        };
        Err(match broke {
            Some(error) => error,
            None if opening.trim_start_matches('\u{feff}').lines().all(is_framing) => {
                Error::cut_short()
            }
            None => classify(self.status, &http::HeaderMap::new(), &opening),
        })
    }

    /// A connection goes back to its pool only if its body is read to the end, which may come a
    /// moment after the last event or never.
    fn release_connection(&mut self) {
        let mut body = std::mem::replace(&mut self.body, stream::empty().boxed());
        if matches!(self.state, State::Reading) {
            tokio::spawn(timeout(LINGER, async move { body.by_ref().take(4).count().await }));
        }
    }
}

impl Stream for Reply {
    type Item = Result<Delta, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = &mut *self;
        loop {
            if let Some(delta) = this.ready.pop() {
                (this.fruitless, this.lingers) = (0, false);
                this.silence.broken();
                this.unchecked += 1;
                if this.unchecked > 1 && this.cancel.is_cancelled() {
                    (this.ready, this.state) = (Queue::default(), State::Failed(Error::aborted()));
                    continue;
                }
                if let Delta::End(_) = delta {
                    this.release_connection();
                    this.state = State::Done;
                }
                return Poll::Ready(Some(Ok(delta)));
            }
            match &this.state {
                State::Done => return Poll::Ready(None),
                State::Failed(error) => {
                    let error = name_request(error.clone(), this.request_id.as_ref());
                    let error = this.config.presentable(error, this.key.as_ref());
                    this.state = State::Done;
                    return Poll::Ready(Some(Err(error)));
                }
                State::Reading | State::Draining(_) => {
                    if let Err(error) = ready!(this.advance(cx)) {
                        this.state = State::Failed(error);
                    }
                }
            }
        }
    }
}

fn decode(
    decoder: &mut dyn Decoder,
    event: &SseEvent<'_>,
    surrogates: &mut Surrogates,
    out: &mut Queue<Delta>,
) -> Result<(), DecodeError> {
    if event.data.trim_ascii_start().is_empty() {
        return Ok(());
    }
    match decoder.event(&event.name, &event.data, out) {
        Err(DecodeError::Json(error)) => match surrogates.mend(&event.data) {
            Some(data) => decoder.event(&event.name, &data, out),
            None => Err(error.into()),
        },
        other => other,
    }
}
