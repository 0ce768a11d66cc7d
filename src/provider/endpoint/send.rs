//! One request, up to the response's headers.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Uri};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::reply::{Continuation, Reply};
use super::vendor::{self, NeedsKey};
use super::{Config, Connection};
use crate::error::{Error, ErrorKind};
use crate::provider::Request;
use crate::provider::codec::classify;
use crate::provider::model::Host;
use crate::provider::tab::Stage;
use crate::transport::{HttpRequest, HttpResponse, Transport, secrets_of};

pub(super) const LONGEST_ERROR_BODY: usize = 64 << 10;
const LONGEST_MESSAGE: usize = 2000;
const LONGEST_REQUEST_ID: usize = 200;
const ERROR_BODY_WAIT: Duration = Duration::from_secs(5);

impl Config {
    /// Checks the set-up, and returns where and how to send.
    pub(super) fn ready(&self) -> Result<(Uri, &dyn Transport), Error> {
        let at_its_own_url = self.base_url == self.vendor.base_url;
        let needs_key = self.vendor.needs_key == NeedsKey::Always
            || (self.vendor.needs_key == NeedsKey::AtItsOwnUrl && at_its_own_url);
        let own_credentials = ["authorization", self.vendor.codec.key_header().0];
        let needs_key =
            needs_key && !own_credentials.iter().any(|name| self.headers.contains_key(*name));
        let missing_key = self.key.missing(self.vendor.name).filter(|_| needs_key);
        if let Some(error) = self.mistake.clone().or(missing_key) {
            return Err(error);
        }
        if self.wants_socket() && !cfg!(feature = "websocket") {
            return Err(Error::config("a WebSocket connection needs the `websocket` feature"));
        }
        let transport = self.transport.as_deref().ok_or_else(|| {
            Error::config("there is no HTTP client: enable the `http` feature, or set a transport")
        })?;
        Ok((self.uri()?, transport))
    }

    /// Its errors never show the URL, whose query may hold a secret.
    fn uri(&self) -> Result<Uri, Error> {
        let (base, query) = self.base_url.split_once('?').unwrap_or((&self.base_url, ""));
        let mut url = self.vendor.codec.url(base.trim_end_matches('/'), &self.model.id);
        if !query.is_empty() {
            url.extend([if url.contains('?') { "&" } else { "?" }, query]);
        }
        match Uri::try_from(url) {
            Ok(uri)
                if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) =>
            {
                Err(Error::config("the base URL has a user name; send credentials as a header"))
            }
            Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => Ok(uri),
            _ => Err(Error::config(
                "the base URL must look like `http://host:port/path` or `https://host/path`",
            )),
        }
    }

    pub(super) async fn send(
        self: Arc<Self>,
        request: Request,
        rest: Option<Continuation>,
    ) -> Result<Reply, Error> {
        let key = timeout(self.idle_timeout, self.key.get()).await.unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Timeout, "the API key did not arrive in time"))
        })?;
        let more = rest.as_ref().map(|rest| &rest.fields);
        match self.exchange(&request, key.as_ref(), more).await {
            Ok(response) => {
                request.tabs.note(Stage::Accepted);
                Ok(Reply::new(self, response, key, request.cancellation, rest))
            }
            Err(error) => Err(self.presentable(error, key.as_ref())),
        }
    }

    async fn exchange(
        self: &Arc<Self>,
        request: &Request,
        key: Option<&SecretString>,
        more: Option<&Map<String, Value>>,
    ) -> Result<HttpResponse, Error> {
        let (uri, transport) = self.ready()?;
        let mut headers = self.headers(key)?;
        if let Some((name, feature)) = self.vendor.codec.features(&self.model, request) {
            // Added to those that the user has asked for.
            let theirs = headers.get(name).map(|theirs| [theirs.as_bytes(), b","].concat());
            let all = [&theirs.unwrap_or_default(), feature.as_bytes()].concat();
            if let Ok(mut all) = HeaderValue::from_bytes(&all) {
                all.set_sensitive(headers.contains_key(name));
                headers.insert(name, all);
            }
        }
        #[cfg(feature = "websocket")]
        if self.wants_socket()
            && let Some(response) = Box::pin(super::socket::exchange(self, request, &headers)).await
        {
            return response;
        }
        let mut http = HttpRequest::new(request.encoded.body(self, request, more));
        (*http.method_mut(), *http.uri_mut(), *http.headers_mut()) = (Method::POST, uri, headers);
        let response = timeout(self.idle_timeout, transport.send(http)).await;
        let response = response.map_err(|_| self.silence())??;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, mut chunks) = response.into_parts();
        let mut body = Vec::new();
        let read = async {
            while body.len() < LONGEST_ERROR_BODY
                && let Some(Ok(chunk)) = chunks.next().await
            {
                body.extend_from_slice(&chunk);
            }
        };
        // The status says enough if the rest of the body never comes.
        let _ = timeout(self.idle_timeout.min(ERROR_BODY_WAIT), read).await;
        let error = classify(head.status.as_u16(), &head.headers, &String::from_utf8_lossy(&body));
        let error = match head.status.as_u16() {
            300..400 => {
                error.with_note("redirects are not followed; use the final URL as the base URL")
            }
            404 | 405 => error.with_note(
                "check the model's name, and that the base URL has its path, such as /v1",
            ),
            _ => error,
        };
        Err(name_request(error, request_id(&head.headers).as_ref()))
    }

    fn headers(&self, key: Option<&SecretString>) -> Result<HeaderMap, Error> {
        let codec = self.vendor.codec;
        let mut headers = HeaderMap::with_capacity(8);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("pi-agent/", env!("CARGO_PKG_VERSION"))),
        );
        for &(name, value) in codec.headers() {
            headers.insert(name, HeaderValue::from_static(value));
        }
        if let Some(key) = key {
            let (name, prefix) = codec.key_header();
            let mut value =
                HeaderValue::try_from([prefix, key.expose_secret()].concat()).map_err(|_| {
                    Error::new(
                        ErrorKind::Auth,
                        "the API key has a character that HTTP does not allow",
                    )
                })?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        headers.extend(self.headers.clone());
        Ok(headers)
    }

    pub(super) fn silence(&self) -> Error {
        Error::new(
            ErrorKind::Timeout,
            format!("the server sent nothing for {:?}", self.idle_timeout),
        )
    }

    /// Removes secrets, and only then shortens the message: half a key would not be recognised.
    pub(super) fn presentable(&self, error: Error, key: Option<&SecretString>) -> Error {
        let (uri, headers) =
            (self.uri().unwrap_or_default(), self.headers(key).unwrap_or_default());
        let secrets = secrets_of(&uri, &headers).map(|(_, secret)| secret).collect();
        error.redact(&secrets).shortened(LONGEST_MESSAGE)
    }

    fn wants_socket(&self) -> bool {
        let by_default = cfg!(feature = "websocket")
            && self.connection == Connection::Auto
            && self.dialect.host == Host::OpenAi;
        std::ptr::eq(self.vendor, vendor::OPENAI)
            && (by_default || self.connection == Connection::WebSocket)
    }
}

/// The server's name for a request, under Anthropic's header or OpenAI's.
pub(super) fn request_id(headers: &HeaderMap) -> Option<HeaderValue> {
    let id = headers.get("request-id").or_else(|| headers.get("x-request-id"))?;
    // A copy, because the original keeps the connection's whole read buffer alive.
    HeaderValue::from_bytes(id.as_bytes()).ok().filter(|id| id.len() <= LONGEST_REQUEST_ID)
}

pub(super) fn name_request(error: Error, id: Option<&HeaderValue>) -> Error {
    match id.and_then(|id| id.to_str().ok()) {
        Some(id) => error.with_request_id(id),
        None => error,
    }
}
