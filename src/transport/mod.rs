//! How a request reaches a server, and how its event stream is framed.

#[cfg(feature = "http")]
mod client;
mod sse;

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

pub use bytes::Bytes;
#[cfg(feature = "http")]
pub use client::HttpTransport;
pub use http;
#[cfg(feature = "http")]
pub use reqwest;
pub use sse::{SseEvent, SseParser};

use crate::error::Error;

/// A request whose body is a list of buffers, so that a long history is sent without being copied.
pub type HttpRequest = http::Request<Vec<Bytes>>;

/// A response whose body arrives in pieces. Dropping it must end the request.
pub type HttpResponse = http::Response<BoxStream<'static, Result<Bytes, Error>>>;

/// Sends HTTP requests. Replace it to use another client, or to test without a network.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Returns once the headers have arrived, whatever the status.
    ///
    /// Report a failed connection as [`ErrorKind::Network`](crate::ErrorKind::Network), so that it
    /// is retried. Timeouts and retries are the caller's business. Do not follow redirects: the
    /// headers hold a key.
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error>;
}

#[async_trait]
impl<T: Transport + ?Sized> Transport for Arc<T> {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error> {
        (**self).send(request).await
    }
}
