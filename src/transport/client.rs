//! The transport built on reqwest.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::Uri;
use http_body::{Body, Frame, SizeHint};
use reqwest::{Client, ClientBuilder, redirect};

use super::{Duplex, HttpRequest, HttpResponse, Transport};
use crate::error::{Error, ErrorKind};

/// The default transport: reqwest with rustls. Clones share one connection pool.
///
/// It follows no redirects, and honours the usual proxy variables, SOCKS too, except for plain HTTP to this
/// machine.
#[derive(Clone, Debug, Default)]
pub struct HttpTransport(Arc<Clients>);

/// Built on first use, because reading the system's trust store takes milliseconds and a local
/// server needs none.
#[derive(Debug, Default)]
struct Clients {
    local: OnceLock<Result<Client, Error>>,
    remote: OnceLock<Result<Client, Error>>,
    /// HTTP/2 has no upgrades.
    remote_http1: OnceLock<Result<Client, Error>>,
}

impl HttpTransport {
    /// A transport with a pool of its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses your own settings, such as a proxy or certificates. Redirects are turned off, because
    /// reqwest would pass an `x-api-key` header on to any host.
    pub fn from_builder(builder: ClientBuilder) -> Result<Self, Error> {
        let client = build(builder)?;
        let [local, remote, remote_http1] = std::array::from_fn(|_| Ok(client.clone()).into());
        Ok(Self(Arc::new(Clients { local, remote, remote_http1 })))
    }

    fn client(&self, uri: &Uri, upgrades: bool) -> Result<&Client, Error> {
        let client = if is_local(uri) {
            self.0.local.get_or_init(|| build(client_for(uri)))
        } else if upgrades {
            self.0.remote_http1.get_or_init(|| build(Client::builder().http1_only()))
        } else {
            self.0.remote.get_or_init(|| build(Client::builder()))
        };
        client.as_ref().map_err(Error::clone)
    }
}

#[async_trait]
impl Transport for HttpTransport {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error> {
        let uri = request.uri().clone();
        let failed = |error: reqwest::Error| {
            // The rest of a URL may hold a secret.
            let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
            let message = format!("could not reach {}{port}", uri.host().unwrap_or_default());
            let kind = if error.is_builder() { ErrorKind::Config } else { ErrorKind::Network };
            let error = Error::new(kind, message).with_cause(error.without_url());
            // rustls's error arrives inside others that cannot be unwrapped.
            if error.to_string().contains("invalid peer certificate") {
                error
                    .with_transient(false)
                    .with_note("SSL_CERT_FILE can name an authority to trust")
            } else {
                error
            }
        };
        let request = request.map(|buffers| reqwest::Body::wrap(Buffers(buffers.into_iter())));
        let response = self.client(&uri, false)?.execute(request.try_into().map_err(failed)?).await;
        response.map(convert).map_err(failed)
    }

    async fn upgrade(&self, request: HttpRequest) -> Option<http::Response<Box<dyn Duplex>>> {
        let client = self.client(request.uri(), true).ok()?;
        let response = client
            .get(request.uri().to_string())
            .headers(request.headers().clone())
            .send()
            .await
            .ok()?;
        let (status, headers) = (response.status(), response.headers().clone());
        if status != http::StatusCode::SWITCHING_PROTOCOLS {
            return None;
        }
        let mut upgraded = http::Response::new(Box::new(response.upgrade().await.ok()?) as _);
        (*upgraded.status_mut(), *upgraded.headers_mut()) = (status, headers);
        Some(upgraded)
    }
}

fn build(builder: ClientBuilder) -> Result<Client, Error> {
    let built = builder.redirect(redirect::Policy::none()).build();
    built.map_err(|error| Error::config("could not set up the HTTP client").with_cause(error))
}

/// A server on this machine needs neither a proxy nor the trust store.
pub(crate) fn client_for(uri: &Uri) -> ClientBuilder {
    if is_local(uri) { Client::builder().no_proxy().tls_certs_only([]) } else { Client::builder() }
}

fn is_local(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    loopback && uri.scheme() == Some(&http::uri::Scheme::HTTP)
}

/// Not `http::Response::from`, which would put the body in another box.
fn convert(mut response: reqwest::Response) -> HttpResponse {
    let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
    let broke = |error: reqwest::Error| {
        Error::new(ErrorKind::Network, "the connection broke").with_cause(error.without_url())
    };
    let chunks = stream::poll_fn(move |cx| {
        pin!(response.chunk()).poll(cx).map(|chunk| chunk.map_err(broke).transpose())
    });
    let mut converted = HttpResponse::new(chunks.boxed());
    (*converted.status_mut(), *converted.headers_mut()) = (status, headers);
    converted
}

/// A body of known length, which hyper writes with vectored I/O.
struct Buffers(std::vec::IntoIter<Bytes>);

impl Body for Buffers {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.next().map(|buffer| Ok(Frame::data(buffer))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.len() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.as_slice().iter().map(|buffer| buffer.len() as u64).sum())
    }
}
