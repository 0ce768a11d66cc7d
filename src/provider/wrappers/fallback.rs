//! Asks the next model when one is down.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::message::RetryNotice;
use crate::provider::{Delta, DeltaStream, Model, PriceTier, Prices, Provider, Request};
use crate::secrets::Secrets;
use crate::sync::lock;

/// A list of models, each asked if those before it are down.
///
/// A model is down if it fails in a [transient](Error::is_transient) way or has no credit, before
/// or in the middle of its stream. It then goes to the back of the list for a while, for every
/// agent that shares this value. Any other failure is not passed down the list, but a stand-in's
/// does not keep a request from the models that it stands in for.
#[derive(Clone)]
pub struct Fallback {
    choices: Vec<Arc<Choice>>,
    cooldown: Duration,
}

struct Choice {
    rank: usize,
    provider: Box<dyn Provider>,
    /// When it last failed, and for how long that counts.
    down: Mutex<Option<(Instant, Duration)>>,
}

impl Fallback {
    /// Begins with the preferred model.
    pub fn new(first: impl Provider) -> Self {
        Self { choices: Vec::new(), cooldown: Duration::from_secs(30) }.or(first)
    }

    /// Adds a model after the others.
    #[must_use]
    pub fn or(mut self, next: impl Provider) -> Self {
        let rank = self.choices.len();
        self.choices.push(Arc::new(Choice {
            rank,
            provider: Box::new(next),
            down: Mutex::default(),
        }));
        self
    }

    /// Sets how long a model that was down is asked last, unless its server names a longer wait.
    /// 30 seconds by default.
    #[must_use]
    pub fn cooldown(self, cooldown: Duration) -> Self {
        Self { cooldown, ..self }
    }
}

impl Provider for Fallback {
    fn stream(&self, request: Request) -> DeltaStream {
        let mut untried = self.choices.clone();
        untried.sort_by_cached_key(|choice| {
            lock(&choice.down).is_some_and(|(since, spell)| since.elapsed() < spell)
        });
        let attempts = Attempts {
            request,
            untried: untried.into(),
            current: None,
            cooldown: self.cooldown,
            failures: 0,
            waits: Vec::new(),
        };
        stream::unfold(attempts, async |mut attempts| Some((attempts.next().await?, attempts)))
            .boxed()
    }

    /// The first model, at the highest prices of all, so that a budget around this reserves enough.
    fn model(&self) -> Model {
        let others = self.choices[1..].iter().map(|choice| choice.provider.model());
        others.fold(self.choices[0].provider.model(), combined)
    }

    fn check(&self) -> Result<(), Error> {
        self.choices.iter().try_for_each(|choice| choice.provider.check())
    }

    fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        self.choices.iter().for_each(|choice| secrets.merge(&choice.provider.secrets()));
        secrets
    }
}

/// `first`, at the higher of the two models' prices for every size of prompt.
fn combined(first: Model, other: Model) -> Model {
    let dearer = |prompt_tokens: u64| {
        let (a, b) = (first.prices_for(prompt_tokens)?, other.prices_for(prompt_tokens)?);
        Some(Prices {
            input: a.input.max(b.input),
            output: a.output.max(b.output),
            cache_read: a.cache_read.max(b.cache_read),
            cache_write: a.cache_write.max(b.cache_write),
        })
    };
    let tiers = first.facts.price_tiers.iter().chain(&other.facts.price_tiers);
    let tiers = tiers.filter_map(|&PriceTier { above, .. }| {
        Some(PriceTier { above, prices: dearer(above.saturating_add(1))? })
    });
    let mut both = first.clone();
    both.prices = dearer(0);
    both.facts_mut().price_tiers = tiers.collect();
    both.budgeted |= other.budgeted;
    both.rate_limited |= other.rate_limited;
    both
}

struct Attempts {
    request: Request,
    untried: VecDeque<Arc<Choice>>,
    current: Option<(Arc<Choice>, DeltaStream)>,
    cooldown: Duration,
    failures: u32,
    /// What each transient failure so far has asked for.
    waits: Vec<Option<Duration>>,
}

impl Attempts {
    async fn next(&mut self) -> Option<Result<Delta, Error>> {
        let Some((choice, deltas)) = &mut self.current else {
            let choice = self.untried.pop_front()?;
            let (model, deltas) =
                (choice.provider.model(), choice.provider.stream(self.request.clone()));
            self.current = Some((choice, deltas));
            // Said at once, so that even a failed attempt carries its own model's name.
            return Some(Ok(Delta::Start(model)));
        };
        let error = match deltas.next().await.unwrap_or_else(|| Err(Error::cut_short())) {
            Ok(end @ Delta::End(_)) => {
                *lock(&choice.down) = None;
                (self.current, self.untried) = (None, VecDeque::new());
                return Some(Ok(end));
            }
            Ok(delta) => return Some(Ok(delta)),
            Err(error) => error,
        };
        if error.is_transient()
            || matches!(error.kind(), ErrorKind::OutOfCredit | ErrorKind::Network)
        {
            *lock(&choice.down) =
                Some((Instant::now(), self.cooldown.max(error.retry_after().unwrap_or_default())));
            self.waits.extend(error.is_transient().then(|| error.retry_after()));
        } else if let ErrorKind::Aborted | ErrorKind::Refused | ErrorKind::TooLarge = error.kind() {
            (self.untried, self.waits) = Default::default();
        } else {
            // Such as a stale key or a small window, which the preferred models may not have.
            self.untried.retain(|other| other.rank < choice.rank);
        }
        (self.current, self.failures) = (None, self.failures + 1);
        if self.untried.is_empty() {
            // Another round is worth it as soon as any of the models may have recovered.
            return Some(Err(match self.waits.iter().min() {
                Some(&soonest) => error.with_transient(true).with_wait(soonest),
                None => error,
            }));
        }
        let max_attempts = self.failures + self.untried.len() as u32 - 1;
        Some(Ok(Delta::Restart {
            error,
            notice: RetryNotice { attempt: self.failures, max_attempts, delay: Duration::ZERO },
        }))
    }
}

impl fmt::Debug for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.choices.iter().map(|choice| choice.provider.model().id))
            .finish()
    }
}
