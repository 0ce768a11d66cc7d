//! Records real traffic once, and plays it back in tests.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::secrets::{could_be, learn, redact_reply};
use crate::secrets::{REDACTED, Secrets};
use crate::sync::lock;
use crate::transport::{HttpRequest, HttpResponse, Transport, http};
use crate::{Error, ErrorKind, Value, async_trait};

const VERSION: u32 = 1;
/// The only headers that are kept, since they decide on retries.
const KEPT_HEADERS: [&str; 3] = ["retry-after", "retry-after-ms", "x-should-retry"];

#[derive(Serialize, Deserialize)]
struct Cassette {
    version: u32,
    exchanges: Vec<Exchange>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Exchange {
    path: String,
    request: Value,
    /// `None` if no response came.
    status: Option<u16>,
    headers: Vec<(String, String)>,
    body: String,
}

impl Exchange {
    /// What identifies a request: no host, query or header.
    fn asked(request: &HttpRequest) -> Self {
        let mut json: Value = serde_json::from_slice(&request.body().concat()).unwrap_or_default();
        // These hold the session's id, which is new in every run.
        for name in ["prompt_cache_key", "session_id"] {
            json.as_object_mut().map(|fields| fields.shift_remove(name));
        }
        let path = request.uri().path().into();
        Self { path, request: json, status: None, headers: Vec::new(), body: String::new() }
    }
}

/// A [`Transport`] that passes requests on and remembers them, for a [`Replayer`]. Clones share it.
///
/// It keeps no request header and no query, and removes their secrets from both bodies.
#[derive(Clone)]
pub struct Recorder {
    transport: Arc<dyn Transport>,
    takes: Arc<Mutex<Vec<Take>>>,
    secrets: Arc<Mutex<Secrets>>,
}

/// Scrubbed only when it is saved: a secret can span two chunks, or be known from a later request.
struct Take {
    exchange: Exchange,
    body: Vec<u8>,
}

impl Recorder {
    /// Records what goes through `transport`.
    pub fn new(transport: impl Transport) -> Self {
        Self { transport: Arc::new(transport), takes: Arc::default(), secrets: Arc::default() }
    }

    /// Writes all that has been recorded so far, as JSON. Fails, and writes nothing, if a reply
    /// spells out a secret across its events.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let secrets = lock(&self.secrets).clone();
        let scrubbed = |Take { exchange, body }: &Take| {
            let mut exchange = exchange.clone();
            exchange.path = secrets.redact(&exchange.path).into();
            secrets.replace_in_json(&mut exchange.request, REDACTED);
            exchange.body = redact_reply(&secrets, &String::from_utf8_lossy(body))?;
            Ok(exchange)
        };
        let exchanges = lock(&self.takes).iter().map(scrubbed).collect::<io::Result<_>>()?;
        let cassette = Cassette { version: VERSION, exchanges };
        std::fs::write(path, serde_json::to_string_pretty(&cassette)? + "\n")
    }
}

#[async_trait]
impl Transport for Recorder {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error> {
        learn(&mut lock(&self.secrets), &request);
        let takes = self.takes.clone();
        let number = {
            let mut takes = lock(&takes);
            takes.push(Take { exchange: Exchange::asked(&request), body: Vec::new() });
            takes.len() - 1
        };
        let response = self.transport.send(request).await?;
        {
            let header = |name: &str| {
                Some((name.to_owned(), response.headers().get(name)?.to_str().ok()?.to_owned()))
            };
            let exchange = &mut lock(&takes)[number].exchange;
            (exchange.status, exchange.headers) = (
                Some(response.status().as_u16()),
                KEPT_HEADERS.into_iter().filter_map(header).collect(),
            );
        }
        Ok(response.map(|body| {
            body.inspect(move |chunk| lock(&takes)[number].body.extend(chunk.iter().flatten()))
                .boxed()
        }))
    }
}

/// A [`Transport`] that answers from a [`Recorder`]'s file. Clones share it.
///
/// Each request gets the first unused exchange with the same path and body, so concurrent runs may
/// come in any order. A request that was not recorded fails, and says where it differs.
#[derive(Clone)]
pub struct Replayer(Arc<Mutex<Vec<Exchange>>>);

impl Replayer {
    /// Reads a recording.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let read = || match serde_json::from_slice(&std::fs::read(path)?)? {
            Cassette { version: VERSION, exchanges } => Ok(exchanges),
            Cassette { version, .. } => {
                Err(io::Error::other(format!("its version is {version}, not {VERSION}")))
            }
        };
        let failed = |cause| {
            Error::config(format!("could not read the recording {}", path.display()))
                .with_cause(cause)
        };
        Ok(Self(Arc::new(Mutex::new(read().map_err(failed)?))))
    }

    /// How many exchanges have not been asked for.
    pub fn unused(&self) -> usize {
        lock(&self.0).len()
    }
}

#[async_trait]
impl Transport for Replayer {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error> {
        let asked = Exchange::asked(&request);
        let mut unused = lock(&self.0);
        let Some(at) = unused.iter().position(|it| {
            could_be(&it.path, &asked.path) && difference(&it.request, &asked.request).is_none()
        }) else {
            let hint = match unused.first() {
                Some(next) if !could_be(&next.path, &asked.path) => {
                    format!("the next was to {}", next.path)
                }
                Some(next) => format!(
                    "it differs from the next at `{}`",
                    difference(&next.request, &asked.request).unwrap_or_default()
                ),
                None => "all have been used".into(),
            };
            return Err(Error::config(format!("the request is not in the recording: {hint}")));
        };
        let Exchange { status, headers, body, .. } = unused.remove(at);
        let status = status.ok_or_else(|| {
            Error::new(ErrorKind::Network, "the recorded request got no response")
        })?;
        let head = headers
            .into_iter()
            .fold(http::Response::builder().status(status), |head, (name, value)| {
                head.header(name, value)
            });
        let response = head.body(stream::iter([Ok(body.into())]).boxed());
        response.map_err(|cause| Error::config("the recording is damaged").with_cause(cause))
    }
}

/// The JSON pointer of the first place where a request differs from a recorded one.
fn difference(recorded: &Value, asked: &Value) -> Option<String> {
    let within = |key: &dyn Display, pair: Option<(&Value, &Value)>| {
        let rest = pair.map_or(Some(String::new()), |(a, b)| difference(a, b))?;
        Some(format!("/{key}{rest}"))
    };
    match (recorded, asked) {
        (Value::Array(a), Value::Array(b)) => {
            (0..a.len().max(b.len())).find_map(|at| within(&at, a.get(at).zip(b.get(at))))
        }
        (Value::Object(a), Value::Object(b)) => {
            let mut keys = a.keys().chain(b.keys().filter(|key| !a.contains_key(*key)));
            keys.find_map(|key| within(key, a.get(key).zip(b.get(key))))
        }
        (Value::String(a), Value::String(b)) => (!could_be(a, b)).then(String::new),
        _ => (recorded != asked).then(String::new),
    }
}
