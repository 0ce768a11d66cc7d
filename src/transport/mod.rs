//! How a request reaches a server, and how its event stream is framed.

#[cfg(feature = "http")]
mod client;
mod sse;

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use tokio::io::{AsyncRead, AsyncWrite};

pub use bytes::Bytes;
#[cfg(feature = "http")]
pub use client::HttpTransport;
#[cfg(feature = "mcp")]
pub(crate) use client::client_for;
pub use http;
#[cfg(feature = "http")]
pub use reqwest;
pub use sse::{SseEvent, SseParser};

use crate::error::Error;

/// A request whose body is a list of buffers, so that a long history is sent without being copied.
pub type HttpRequest = http::Request<Vec<Bytes>>;

/// A response whose body arrives in pieces. Dropping it must end the request.
pub type HttpResponse = http::Response<BoxStream<'static, Result<Bytes, Error>>>;

/// A connection that is no longer HTTP.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Sends HTTP requests. Replace it to use another client, or to test without a network.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Returns once the headers have arrived, whatever the status.
    ///
    /// Report a failed connection as [`ErrorKind::Network`](crate::ErrorKind::Network), so that it
    /// is retried. Timeouts and retries are the caller's business. Do not follow redirects: the
    /// headers hold a key.
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error>;

    /// Sends an HTTP/1.1 upgrade request, and gives the connection if the server switches protocols.
    /// With `None`, which is the default, the caller uses [`send`](Self::send) instead.
    async fn upgrade(&self, _request: HttpRequest) -> Option<http::Response<Box<dyn Duplex>>> {
        None
    }
}

#[async_trait]
impl<T: Transport + ?Sized> Transport for Arc<T> {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error> {
        (**self).send(request).await
    }

    async fn upgrade(&self, request: HttpRequest) -> Option<http::Response<Box<dyn Duplex>>> {
        (**self).upgrade(request).await
    }
}

/// What a request carries that may be a secret, each after the name that it goes under: its
/// sensitive headers, and the values of its query.
pub(crate) fn secrets_of<'a>(
    uri: &'a http::Uri,
    headers: &'a http::HeaderMap,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    // Placeholder keys such as "x" or "none" are no secrets, and removing them would garble text.
    const SHORTEST_SECRET: usize = 6;
    let in_headers =
        headers.iter().filter(|(_, value)| value.is_sensitive()).flat_map(|(name, value)| {
            let words = value.to_str().unwrap_or_default().split([' ', ';', ',', '=', '"']);
            words.map(|word| (name.as_str(), word))
        });
    let in_query =
        uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    in_headers
        .chain(in_query)
        .filter(|(_, secret)| secret.len() >= SHORTEST_SECRET && *secret != "Bearer")
}
