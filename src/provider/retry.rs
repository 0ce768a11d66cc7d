//! Asks again when a reply fails for a reason that may pass.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{Stream, StreamExt};
use pin_project::pin_project;
use tokio::time::{Sleep, sleep};

use super::{Delta, DeltaStream, Provider, Request};
use crate::error::Error;
use crate::message::RetryNotice;

/// When to try a request again. Only [transient](Error::is_transient) failures are retried, before
/// or in the middle of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// How many more attempts follow the first. 3 by default.
    pub max_retries: u32,
    /// The wait before the first retry, which doubles each time and is cut by up to a quarter at
    /// random. 1 second by default. A wait that the server names replaces it.
    pub first_delay: Duration,
    /// The longest wait. If the server asks for more, the request fails at once. 60 seconds by
    /// default.
    pub max_delay: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            max_retries: 3,
            first_delay: Duration::from_secs(1),
            max_delay: Duration::from_secs(60),
        }
    }
}

impl RetryPolicy {
    /// No retries.
    pub fn never() -> Self {
        Self { max_retries: 0, ..Self::default() }
    }

    /// Streams one reply from `provider`, with a [`Delta::Restart`] before each retry.
    ///
    /// An agent does this for every request; call it to ask a provider directly.
    pub fn stream(self, provider: Arc<dyn Provider>, request: Request) -> DeltaStream {
        self.attempts(provider, request).boxed()
    }

    pub(crate) fn attempts(self, provider: Arc<dyn Provider>, request: Request) -> Retrying {
        let state = State::Streaming(provider.stream(request.clone()));
        Retrying { policy: self, provider, request, retries: 0, state }
    }

    fn plan(&self, error: &Error, retries: u32) -> Result<RetryNotice, Error> {
        if !error.is_transient() || retries >= self.max_retries {
            return Err(error.clone());
        }
        let delay = match error.retry_after() {
            Some(asked) if asked > self.max_delay => {
                let limit = self.max_delay;
                let note =
                    format!("the server asked to wait {asked:.0?}, and the limit is {limit:?}");
                return Err(error.clone().with_note(note));
            }
            Some(asked) => asked,
            None => {
                let full = self.first_delay.saturating_mul(2u32.saturating_pow(retries));
                full.min(self.max_delay) / 100 * fastrand::u32(75..=100)
            }
        };
        Ok(RetryNotice { attempt: retries + 1, max_attempts: self.max_retries, delay })
    }
}

#[pin_project]
pub(crate) struct Retrying {
    policy: RetryPolicy,
    provider: Arc<dyn Provider>,
    request: Request,
    retries: u32,
    #[pin]
    state: State,
}

#[pin_project(project = Projected)]
enum State {
    Streaming(DeltaStream),
    Waiting(#[pin] Sleep),
    Done,
}

impl Retrying {
    pub fn request(&self) -> &Request {
        &self.request
    }
}

impl Stream for Retrying {
    type Item = Result<Delta, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut this = self.project();
        let item = loop {
            match this.state.as_mut().project() {
                Projected::Streaming(deltas) => break ready!(deltas.poll_next_unpin(cx)),
                Projected::Waiting(wait) if !this.request.cancellation.is_cancelled() => {
                    ready!(wait.poll(cx));
                    this.state.set(State::Streaming(this.provider.stream(this.request.clone())));
                }
                Projected::Waiting(_) => break Some(Err(Error::aborted())),
                Projected::Done => return Poll::Ready(None),
            }
        };
        let (next, item) = match item.unwrap_or_else(|| Err(Error::cut_short())) {
            Ok(end @ Delta::End(_)) => (State::Done, Ok(end)),
            Ok(delta) => return Poll::Ready(Some(Ok(delta))),
            Err(error) => match this.policy.plan(&error, *this.retries) {
                Ok(notice) => {
                    *this.retries += 1;
                    (State::Waiting(sleep(notice.delay)), Ok(Delta::Restart { error, notice }))
                }
                Err(error) => (State::Done, Err(error)),
            },
        };
        this.state.set(next);
        Poll::Ready(Some(item))
    }
}
