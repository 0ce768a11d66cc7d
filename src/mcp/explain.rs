//! A server's failures, as errors that name it and hold none of its secrets.

use std::sync::atomic::Ordering::Relaxed;

use rmcp::ServiceError;
use rmcp::transport::DynamicTransportError;

use super::connection::Connection;
use super::discovery::{HttpError, challenge_in};
use super::link::Link;
use super::tap::is_session_lost;
use crate::error::Chain;
use crate::{Error, ErrorKind};

const MAX_ERROR_CHARS: usize = 8000;

impl Link {
    /// Says what went wrong with a request, and gives up a connection that is no good.
    pub async fn explain(&self, connection: &Connection, error: ServiceError) -> Error {
        match error {
            ServiceError::TransportSend(error) if self.server.url.is_some() => {
                connection.retire();
                self.http_error(&error)
            }
            ServiceError::TransportClosed | ServiceError::TransportSend(_) => {
                let is_retriable =
                    connection.signals.turned_away.load(Relaxed) && !connection.is_shared();
                let last_words = connection.close().await;
                let why = connection
                    .signals
                    .fault
                    .get()
                    .map_or("the connection closed before it answered", |it| it);
                let error = self.error(ErrorKind::Network, format!("{why}{last_words}"));
                if is_retriable { error.with_status(400) } else { error }
            }
            ServiceError::Timeout { timeout } => self.error(
                ErrorKind::Timeout,
                format!("it gave no answer and no progress for {timeout:?}"),
            ),
            ServiceError::Cancelled { .. } => {
                self.error(ErrorKind::Aborted, "the call was cancelled")
            }
            ServiceError::McpError(error)
                if self.server.url.is_some() && is_session_lost(&error) =>
            {
                connection.retire();
                self.error(ErrorKind::Network, error.message).with_status(400)
            }
            ServiceError::McpError(error) => self
                .error(ErrorKind::Rejected, format!("{} (code {})", error.message, error.code.0)),
            error => self.error(ErrorKind::Protocol, error),
        }
    }

    pub fn error(&self, kind: ErrorKind, why: impl ToString) -> Error {
        let mut secrets = self.server.secrets();
        secrets.merge(&self.secrets());
        let why = secrets.redact(&why.to_string()).into_owned();
        Error::new(kind, format!("MCP server `{}`: {why}", self.name)).shortened(MAX_ERROR_CHARS)
    }

    pub fn http_error(&self, error: &DynamicTransportError) -> Error {
        let http = error.error.downcast_ref::<HttpError>();
        match (http.and_then(challenge_in), &self.auth) {
            (Some(challenge), Some(auth)) => match auth.challenged(challenge) {
                Ok(()) => self.error(ErrorKind::Auth, "it needs a sign-in"),
                Err(why) => self.error(ErrorKind::Rejected, why),
            },
            (Some(_), None) => {
                self.error(ErrorKind::Rejected, "it refused the credentials in its entry")
            }
            (None, _) if let Some(HttpError::Client(cause)) = http => {
                self.error(ErrorKind::Network, Chain(cause))
            }
            (None, _) => self.error(ErrorKind::Network, Chain(&*error.error)),
        }
    }
}
