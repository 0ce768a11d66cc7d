//! Keeps requests and tokens under a server's limits.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::metered::{Attempt, Meter, Metered, prompt_bound};
use crate::error::{Error, ErrorKind};
use crate::provider::{Model, Provider, Request};
use crate::sync::lock;

const WINDOW: Duration = Duration::from_secs(60);
const BYTES_PER_TOKEN: u64 = 4;
/// After a 429 that names no wait.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);

/// Limits the requests and tokens in any minute, over all the providers that it wraps.
///
/// Requests wait their turn in order. Each reserves an estimate of its prompt, and its output limit
/// if it has one; the server's own count then replaces that. One that is larger than the whole
/// limit goes alone. A 429 pauses every user for as long as the server asks.
///
/// ```
/// # use pi_agent::{Endpoint, provider::RateLimit};
/// let account = RateLimit::new().requests_per_minute(50).tokens_per_minute(40_000);
/// let large = account.wrap(Endpoint::anthropic("claude-opus-5-6"));
/// let small = account.wrap(Endpoint::anthropic("claude-haiku-5-5"));
/// ```
#[derive(Clone, Default)]
pub struct RateLimit(Arc<Limiter>);

#[derive(Default)]
struct Limiter {
    /// Held by the request that is next, which makes the others a fair queue.
    turn: tokio::sync::Mutex<()>,
    settled: Notify,
    state: Mutex<State>,
}

struct State {
    max_requests: usize,
    max_tokens: u64,
    max_pause: Duration,
    /// When each request of the last minute began, and its tokens.
    window: VecDeque<(Instant, u64)>,
    tokens: u64,
    /// How many requests have left the window, which is the number of the first that is in it.
    expired: usize,
    pause: Option<(Instant, Duration)>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            max_requests: usize::MAX,
            max_tokens: u64::MAX,
            max_pause: WINDOW,
            window: VecDeque::new(),
            tokens: 0,
            expired: 0,
            pause: None,
        }
    }
}

impl RateLimit {
    /// No limits yet, but the shared pause after a 429.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits the requests that begin in any minute.
    #[must_use]
    pub fn requests_per_minute(self, requests: usize) -> Self {
        lock(&self.0.state).max_requests = requests;
        self
    }

    /// Limits the tokens, prompt and output, of the requests that begin in any minute.
    #[must_use]
    pub fn tokens_per_minute(self, tokens: u64) -> Self {
        lock(&self.0.state).max_tokens = tokens;
        self
    }

    /// Sets the longest pause that is waited out. During a longer one, requests fail with
    /// [`ErrorKind::RateLimited`] without being sent. 60 seconds by default.
    #[must_use]
    pub fn max_pause(self, max_pause: Duration) -> Self {
        lock(&self.0.state).max_pause = max_pause;
        self
    }

    /// Puts `provider` under this limit.
    pub fn wrap<P: Provider>(&self, provider: P) -> Arc<dyn Provider> {
        Arc::new(Metered { meter: self.0.clone(), provider: Arc::new(provider) })
    }
}

impl State {
    fn pause_left(&self) -> Duration {
        self.pause.map_or(Duration::ZERO, |(since, length)| length.saturating_sub(since.elapsed()))
    }

    /// How long until there may be room, unless there is now.
    fn wait_for(&mut self, tokens: u64) -> Result<Option<Duration>, Error> {
        while let Some((_, tokens)) =
            self.window.pop_front_if(|(began, _)| began.elapsed() >= WINDOW)
        {
            (self.tokens, self.expired) = (self.tokens - tokens, self.expired + 1);
        }
        let is_full = self.window.len() >= self.max_requests
            || (self.tokens > 0 && self.tokens + tokens > self.max_tokens);
        match self.pause_left() {
            Duration::ZERO => Ok(self
                .window
                .front()
                .filter(|_| is_full)
                .map(|(began, _)| WINDOW.saturating_sub(began.elapsed()))),
            left if left <= self.max_pause => Ok(Some(left)),
            left => Err(Error::new(ErrorKind::RateLimited, "the server has asked for a pause")
                .with_retry_after(left)),
        }
    }
}

impl Meter for Limiter {
    /// The request's number.
    type Reservation = usize;

    fn mark(model: Model) -> Model {
        Model { rate_limited: true, ..model }
    }

    async fn reserve(&self, request: &mut Request, _: &Model) -> Result<usize, Error> {
        let counts_tokens = lock(&self.state).max_tokens < u64::MAX;
        let estimate = || {
            prompt_bound(request) / BYTES_PER_TOKEN
                + u64::from(request.options.output_limit().unwrap_or(0))
        };
        let tokens = if counts_tokens { estimate() } else { 0 };
        let _turn = self.turn.lock().await;
        loop {
            let settled = self.settled.notified();
            let wait = {
                let mut state = lock(&self.state);
                let Some(wait) = state.wait_for(tokens)? else {
                    state.window.push_back((Instant::now(), tokens));
                    state.tokens += tokens;
                    return Ok(state.expired + state.window.len() - 1);
                };
                wait
            };
            let _ = timeout(wait, settled).await;
        }
    }

    fn settle(&self, number: usize, attempt: &Attempt) {
        let state = &mut *lock(&self.state);
        if let Some((_, tokens)) =
            number.checked_sub(state.expired).and_then(|at| state.window.get_mut(at))
        {
            let used = match attempt.final_usage() {
                Some(usage) => usage.total_tokens().min(u32::MAX.into()),
                None if attempt.was_turned_away() => 0,
                None => *tokens + attempt.streamed_bytes / BYTES_PER_TOKEN,
            };
            state.tokens = state.tokens - std::mem::replace(tokens, used) + used;
        }
        // A fallback within keeps that model waiting by itself, and the next need not.
        if let Some(Err(error)) = &attempt.end
            && error.kind() == ErrorKind::RateLimited
            && !attempt.is_replaced
        {
            state.pause = Some((
                Instant::now(),
                state.pause_left().max(error.retry_after().unwrap_or(DEFAULT_PAUSE)),
            ));
        }
        self.settled.notify_waiters();
    }

    fn check(&self, _: &Model) -> Result<(), Error> {
        let state = lock(&self.state);
        if state.max_requests == 0 || state.max_tokens == 0 {
            Err(Error::config("a rate limit must be at least 1"))
        } else {
            Ok(())
        }
    }
}

impl fmt::Debug for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit").finish_non_exhaustive()
    }
}
