//! The Responses API's WebSocket mode: one socket for a conversation, and only the new items on it.
//!
//! A socket belongs to the request that is using it, and goes back to its conversation only after a
//! reply has ended well. So after any failure the next request starts afresh with the whole history.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::{SinkExt, StreamExt, stream};
use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderMap, HeaderValue};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::{client::generate_key, derive_accept_key};
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_util::sync::CancellationToken;

use super::Config;
use crate::error::{Error, ErrorKind};
use crate::provider::Request;
use crate::sync::lock;
use crate::transport::{Duplex, HttpRequest, HttpResponse};

const MAX_PINGS: usize = 50_000;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(15);
/// After this many failures in a row a conversation uses HTTP, and tries a socket again later.
const FAILURES_BEFORE_HTTP: usize = 2;
const HTTP_SPELL: Duration = Duration::from_secs(300);
/// The server closes a socket after an hour, even in a reply, so an older one gets no new request.
const MAX_AGE: Duration = Duration::from_secs(45 * 60);
/// Errors that say nothing against the request, only against this socket.
const STALE_SOCKET: [&str; 2] =
    ["previous_response_not_found", "websocket_connection_limit_reached"];

/// What one conversation keeps between requests.
#[derive(Default)]
pub(super) struct Link {
    idle: Option<Idle>,
    failures: usize,
    failed_at: Option<Instant>,
}

impl Link {
    fn fail(&mut self, count: usize) {
        (self.failures, self.failed_at) = (self.failures + count, Some(Instant::now()));
    }

    fn is_given_up(&self) -> bool {
        self.failures >= FAILURES_BEFORE_HTTP
            && self.failed_at.is_some_and(|at| at.elapsed() < HTTP_SPELL)
    }
}

struct Socket {
    stream: WebSocketStream<Box<dyn Duplex>>,
    /// What it was opened with. Other credentials need another socket.
    headers: HeaderMap,
    /// The id of the response that the server remembers.
    previous: Option<String>,
    opened: Instant,
    /// Each ping leaves a pong to write, which piles up if the server does not read.
    pings: usize,
}

/// A socket between two requests. A task reads it, which answers the server's pings while tools run.
/// Dropping this closes the socket.
struct Idle {
    wanted: oneshot::Sender<()>,
    task: JoinHandle<Option<Socket>>,
}

impl Idle {
    fn new(mut socket: Socket) -> Self {
        let (wanted, is_wanted) = oneshot::channel();
        let task = tokio::spawn(async move {
            let too_old = sleep_until(socket.opened + MAX_AGE);
            tokio::select! {
                biased;
                () = too_old => None,
                // Any event means that the socket has closed or is out of step.
                _ = socket.next_event() => None,
                asked = is_wanted => asked.ok().map(|()| socket),
            }
        });
        Self { wanted, task }
    }

    async fn take(self) -> Option<Socket> {
        self.wanted.send(()).ok()?;
        self.task.await.ok()?
    }
}

/// Counts a reply that never gave its socket back as a failure, unless it was aborted.
struct UnderWay {
    link: Arc<Mutex<Link>>,
    abort: CancellationToken,
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        let mut link = lock(&self.link);
        if link.idle.is_none() && !self.abort.is_cancelled() {
            link.fail(1);
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Glance {
    r#type: String,
    response: Option<Ended>,
    code: Value,
    error: Value,
}

#[derive(Deserialize)]
struct Ended {
    id: Option<String>,
}

/// Sends the request on a socket, and gives its events as a response of server-sent events. `None`
/// means that HTTP should be used instead.
pub(super) async fn exchange(
    config: &Arc<Config>,
    request: &Request,
    headers: &HeaderMap,
) -> Option<Result<HttpResponse, Error>> {
    let link = request.encoded.link(config, request);
    while !lock(&link).is_given_up() {
        let idle = lock(&link).idle.take();
        let idle = match idle {
            Some(idle) => idle.take().await.filter(|socket| socket.headers == *headers),
            None => None,
        };
        let is_fresh = idle.is_none();
        let socket = match idle {
            Some(socket) => Some(socket),
            None => timeout(HANDSHAKE_LIMIT.min(config.idle_timeout), connect(config, headers))
                .await
                .ok()
                .flatten(),
        };
        let Some(mut socket) = socket else {
            lock(&link).fail(FAILURES_BEFORE_HTTP);
            break;
        };
        let message = request.encoded.socket_message(config, request, socket.previous.take());
        let first = timeout(config.idle_timeout, async {
            socket.stream.send(Message::Text(message.try_into().ok()?)).await.ok()?;
            socket.next_event().await.ok()
        });
        match first.await {
            Ok(Some(first)) if !is_stale(&first) => {
                return Some(Ok(response(first, socket, link, request)));
            }
            // The server may be working on it, so to ask again is the retry policy's decision.
            Err(_) => {
                lock(&link).fail(1);
                return Some(Err(config.silence()));
            }
            // A server may close an idle socket whenever it likes.
            _ => lock(&link).fail(usize::from(is_fresh)),
        }
    }
    tracing::debug!(target: "pi_agent", "using HTTP in place of a WebSocket");
    None
}

async fn connect(config: &Config, headers: &HeaderMap) -> Option<Socket> {
    let (uri, transport) = config.ready().ok()?;
    let (mut request, key) = (HttpRequest::default(), generate_key());
    (*request.uri_mut(), *request.headers_mut()) = (uri, headers.clone());
    let asks = [
        (CONNECTION, "upgrade"),
        (UPGRADE, "websocket"),
        (SEC_WEBSOCKET_VERSION, "13"),
        (SEC_WEBSOCKET_KEY, &key),
    ];
    for (name, value) in asks {
        request.headers_mut().insert(name, HeaderValue::from_str(value).ok()?);
    }
    let response = transport.upgrade(request).await?;
    if *response.headers().get(SEC_WEBSOCKET_ACCEPT)? != derive_accept_key(key.as_bytes()) {
        return None;
    }
    let limit = Some(config.max_event_bytes);
    let settings = WebSocketConfig::default()
        .read_buffer_size(8 << 10)
        .max_message_size(limit)
        .max_frame_size(limit);
    let stream =
        WebSocketStream::from_raw_socket(response.into_body(), Role::Client, Some(settings)).await;
    Some(Socket {
        stream,
        headers: headers.clone(),
        previous: None,
        opened: Instant::now(),
        pings: 0,
    })
}

impl Socket {
    async fn next_event(&mut self) -> Result<String, Error> {
        loop {
            return match self.stream.next().await {
                Some(Ok(Message::Text(text))) => Ok(text.as_str().to_owned()),
                Some(Ok(Message::Close(_))) | None => Err(Error::cut_short()),
                Some(Ok(_)) if self.pings < MAX_PINGS => {
                    self.pings += 1;
                    continue;
                }
                Some(Ok(_)) => {
                    Err(Error::new(ErrorKind::Protocol, "the server sent endless pings"))
                }
                Some(Err(cause @ tungstenite::Error::Capacity(_))) => {
                    Err(Error::new(ErrorKind::TooLarge, "an event is over the limit")
                        .with_cause(cause))
                }
                Some(Err(cause)) => {
                    Err(Error::new(ErrorKind::Network, "the WebSocket broke").with_cause(cause))
                }
            };
        }
    }
}

/// Parses only those events that have one of `words` in them, which a delta seldom has.
fn glance(event: &str, words: &[&str]) -> Glance {
    let worth_it = words.iter().any(|word| event.contains(word));
    worth_it.then(|| serde_json::from_str(event).ok()).flatten().unwrap_or_default()
}

fn is_stale(event: &str) -> bool {
    let Glance { r#type, code, error, .. } = glance(event, &STALE_SOCKET);
    r#type == "error" && STALE_SOCKET.iter().any(|stale| code == *stale || error["code"] == *stale)
}

fn response(
    first: String,
    socket: Socket,
    link: Arc<Mutex<Link>>,
    request: &Request,
) -> HttpResponse {
    const ENDS: [&str; 2] = ["response.completed", "response.incomplete"];
    let link = UnderWay { link, abort: request.cancellation.clone() };
    let events = stream::try_unfold(Some((Some(first), socket, link)), async |state| {
        let Some((first, mut socket, under_way)) = state else { return Ok(None) };
        let event = match first {
            Some(event) => event,
            None => socket.next_event().await?,
        };
        if is_stale(&event) {
            return Err(Error::cut_short());
        }
        // In JSON, a line break can only be white space.
        let framed = Bytes::from(["data: ", &event.replace(['\r', '\n'], " "), "\n\n"].concat());
        let Glance { r#type, response, .. } = glance(&event, &ENDS);
        if !ENDS.contains(&r#type.as_str()) {
            return Ok(Some((framed, Some((None, socket, under_way)))));
        }
        socket.previous = response.and_then(|response| response.id);
        *lock(&under_way.link) = Link { idle: Some(Idle::new(socket)), ..Link::default() };
        Ok(Some((framed, None)))
    });
    HttpResponse::new(events.boxed())
}
