//! A scripted model and recorded traffic, for testing agents without a network.
//!
//! The scripted model's waits use tokio's clock, so under `#[tokio::test(start_paused = true)]` they take no time.
//!
//! ```
//! use pi_agent::Agent;
//! use pi_agent::testing::{Reply, ScriptedProvider};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), pi_agent::Error> {
//! let model = ScriptedProvider::new([Reply::text("Half an ans").cut(), Reply::text("Hello.")]);
//! let agent = Agent::builder(model.clone()).build()?;
//!
//! assert_eq!(agent.prompt("Hi").await?.text(), "Hello.");
//! assert_eq!(model.requests().len(), 2);
//! # Ok(()) }
//! ```

mod cassette;
mod reply;
mod secrets;

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::error::Error;
use crate::provider::{DeltaStream, Facts, Model, Prices, Provider, Request};
use crate::sync::lock;
pub use cassette::{Recorder, Replayer};
pub use reply::Reply;

/// A [`Provider`] that plays [`Reply`]s. Clones share the script and what it has seen.
#[derive(Clone)]
pub struct ScriptedProvider {
    answer: Arc<dyn Fn(&Request) -> Reply + Send + Sync>,
    requests: Arc<Mutex<Vec<Request>>>,
    calls: Arc<AtomicUsize>,
    model: Model,
}

impl ScriptedProvider {
    /// Plays one reply for each request, in order. A request after the last fails the run.
    pub fn new(replies: impl IntoIterator<Item = impl Into<Reply>>) -> Self {
        let replies: Mutex<VecDeque<Reply>> =
            Mutex::new(replies.into_iter().map(Into::into).collect());
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let seen = requests.clone();
        let provider = Self::from_fn(move |request| {
            let mut seen = lock(&seen);
            seen.push(request.clone());
            lock(&replies).pop_front().unwrap_or_else(|| {
                Reply::error(Error::config(format!(
                    "the script has no reply for request {}",
                    seen.len()
                )))
            })
        });
        Self { requests, ..provider }
    }

    /// Answers each request with what `answer` makes of it. The requests are not kept.
    pub fn from_fn(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let (requests, calls) = Default::default();
        Self {
            answer: Arc::new(answer),
            requests,
            calls,
            model: Model::new("scripted", "scripted", "scripted"),
        }
    }

    /// Sets the model's name, which goes on each reply.
    #[must_use]
    pub fn named(mut self, model: &str) -> Self {
        self.model.id = model.into();
        self
    }

    /// Sets what tokens cost.
    #[must_use]
    pub fn prices(mut self, prices: Prices) -> Self {
        self.model.prices = Some(prices);
        self
    }

    /// Changes what is known about the model, such as its context window.
    #[must_use]
    pub fn facts(mut self, change: impl FnOnce(&mut Facts)) -> Self {
        change(self.model.facts_mut());
        self
    }

    /// The requests that a provider made by [`new`](Self::new) has been sent.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.requests).clone()
    }
}

impl Provider for ScriptedProvider {
    fn stream(&self, request: Request) -> DeltaStream {
        let next_id = || format!("call_{}", self.calls.fetch_add(1, Ordering::Relaxed) + 1);
        (self.answer)(&request).play(self.model(), next_id, request.cancellation)
    }

    fn model(&self) -> Model {
        self.model.clone()
    }
}

impl fmt::Debug for ScriptedProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedProvider").field("model", &self.model.id).finish_non_exhaustive()
    }
}
