//! A spending limit that concurrent requests cannot overshoot.

use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::metered::{Attempt, Meter, Metered, prompt_bound};
use crate::error::{Error, ErrorKind};
use crate::message::Usage;
use crate::provider::{Model, Provider, Request};
use crate::sync::lock;

/// The output limit that a request without one is given, and the least that it is cut down to.
const DEFAULT_OUTPUT: u32 = 8192;
/// The same for a model that thinks although no level is set, which takes from that limit.
const DEFAULT_OUTPUT_WITH_THINKING: u32 = 32_768;
const SMALLEST_OUTPUT: u32 = 256;
/// What a provider may raise a smaller thinking budget or output limit to.
const SMALLEST_THINKING: u32 = 1024;
const SMALLEST_LIMIT: u32 = 16;

/// Limits what all the providers that it wraps may spend together.
///
/// Each attempt first reserves the most that it could cost: a token for every byte of its prompt,
/// and its output limit. If that does not fit, it waits for those under way to settle, and then
/// fails with [`ErrorKind::BudgetSpent`]. A request without an output limit gets one of 8,192
/// tokens, or of 32,768 if its model thinks by default, or less when the budget is nearly spent.
///
/// An attempt is charged what the server counted. One that breaks off is charged all that it might
/// have cost, and one that the server turns away is charged nothing.
///
/// ```
/// # use pi_agent::{Endpoint, provider::Budget};
/// let budget = Budget::dollars(5.0);
/// let model = budget.wrap(Endpoint::anthropic("claude-sonnet-5-6"));
/// assert_eq!(budget.spent(), 0.0);
/// ```
#[derive(Clone)]
pub struct Budget(Arc<Purse>);

struct Purse {
    unit: Unit,
    limit: f64,
    /// Held by the request that is next, which makes the others a fair queue.
    turn: tokio::sync::Mutex<()>,
    settled: Notify,
    ledger: Mutex<Ledger>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    Tokens,
    Dollars,
}

#[derive(Default)]
struct Ledger {
    spent: f64,
    reserved: f64,
    under_way: usize,
}

/// The most tokens that an attempt can use, and what those would cost.
#[derive(Clone, Copy)]
struct Reservation {
    prompt: u64,
    output: u64,
    amount: f64,
}

impl Budget {
    /// A budget in tokens of any kind.
    pub fn tokens(limit: u64) -> Self {
        Self::new(Unit::Tokens, limit as f64)
    }

    /// A budget in US dollars. Building an agent fails if a model under it has no prices.
    pub fn dollars(limit: f64) -> Self {
        Self::new(Unit::Dollars, limit)
    }

    fn new(unit: Unit, limit: f64) -> Self {
        let (turn, settled, ledger) = Default::default();
        Self(Arc::new(Purse { unit, limit, turn, settled, ledger }))
    }

    /// Puts `provider` under this budget.
    pub fn wrap<P: Provider>(&self, provider: P) -> Arc<dyn Provider> {
        Arc::new(Metered { meter: self.0.clone(), provider: Arc::new(provider) })
    }

    /// What has been charged so far, in the budget's unit.
    pub fn spent(&self) -> f64 {
        lock(&self.0.ledger).spent
    }
}

impl Purse {
    /// The most that a token of the prompt, and one of the output, can cost.
    fn rates(&self, model: &Model, prompt: u64) -> Result<(f64, f64), Error> {
        match (self.unit, model.prices_for(prompt)) {
            (Unit::Tokens, _) => Ok((1.0, 1.0)),
            (Unit::Dollars, Some(it))
                if [it.input, it.output, it.cache_read, it.cache_write]
                    .iter()
                    .all(|price| (0.0..f64::INFINITY).contains(price)) =>
            {
                Ok((it.input.max(it.cache_read).max(it.cache_write) / 1e6, it.output / 1e6))
            }
            _ => Err(Error::config(format!(
                "a budget in dollars needs prices for `{}` and any fallbacks",
                model.id
            ))),
        }
    }

    fn charge(&self, usage: Usage, model: &Model) -> Option<f64> {
        match self.unit {
            Unit::Tokens => Some(usage.total_tokens() as f64),
            Unit::Dollars => model.cost(&usage).map(|cost| cost.total),
        }
    }
}

impl Meter for Purse {
    type Reservation = Reservation;

    fn mark(model: Model) -> Model {
        Model { budgeted: true, ..model }
    }

    async fn reserve(&self, request: &mut Request, model: &Model) -> Result<Reservation, Error> {
        self.check(model)?;
        let prompt = prompt_bound(request);
        let (prompt_rate, output_rate) = self.rates(model, prompt)?;
        let thinks_unasked =
            model.facts.thinks_by_default && request.options.thinking_budget().is_none();
        let default_output =
            if thinks_unasked { DEFAULT_OUTPUT_WITH_THINKING } else { DEFAULT_OUTPUT };
        let thinking =
            request.options.thinking_budget().map_or(0, |budget| budget.max(SMALLEST_THINKING));
        let plan = |answer: u32| {
            let output = u64::from(answer.max(SMALLEST_LIMIT)) + u64::from(thinking);
            Reservation {
                prompt,
                output,
                amount: prompt as f64 * prompt_rate + output as f64 * output_rate,
            }
        };
        let _turn = self.turn.lock().await;
        loop {
            let settled = self.settled.notified();
            {
                let mut ledger = lock(&self.ledger);
                let left = self.limit - ledger.spent;
                let affordable = ((left - prompt as f64 * prompt_rate) / output_rate) as u32;
                let answer = request.options.max_tokens.unwrap_or(
                    affordable
                        .saturating_sub(thinking.saturating_add(1))
                        .clamp(SMALLEST_OUTPUT, default_output),
                );
                let reservation = plan(answer);
                if reservation.amount <= left - ledger.reserved {
                    (ledger.reserved, ledger.under_way) =
                        (ledger.reserved + reservation.amount, ledger.under_way + 1);
                    request.options.max_tokens = Some(answer);
                    return Ok(reservation);
                }
                if reservation.amount > left {
                    let (unit, digits) =
                        if self.unit == Unit::Tokens { ("tokens", 0) } else { ("dollars", 4) };
                    let message = format!(
                        "the budget has {left:.digits$} {unit} left, and the request could take {:.digits$}",
                        reservation.amount
                    );
                    return Err(Error::new(ErrorKind::BudgetSpent, message));
                }
            }
            settled.await;
        }
    }

    fn settle(&self, reservation: Reservation, attempt: &Attempt) {
        let counted = attempt.usage.filter(|usage| usage.prompt_tokens() > 0);
        let worst = counted.unwrap_or(Usage { input: reservation.prompt, ..Usage::default() });
        let usage = match (attempt.final_usage(), &attempt.end) {
            (Some(usage), _) => usage,
            _ if attempt.was_turned_away() => Usage::default(),
            (None, Some(Ok(()))) => Usage {
                output: attempt.streamed_bytes.min(reservation.output),
                cost: None,
                ..worst
            },
            (None, _) => Usage { output: reservation.output, cost: None, ..worst },
        };
        let mut ledger = lock(&self.ledger);
        ledger.spent += self.charge(usage, &attempt.model).unwrap_or(reservation.amount);
        ledger.under_way -= 1;
        // Rounding must not leave a sliver that the next request would wait on for ever.
        ledger.reserved =
            if ledger.under_way == 0 { 0.0 } else { ledger.reserved - reservation.amount };
        self.settled.notify_waiters();
    }

    fn check(&self, model: &Model) -> Result<(), Error> {
        if self.limit >= 0.0 {
            self.rates(model, 0).map(drop)
        } else {
            Err(Error::config("a budget must be zero or more"))
        }
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget")
            .field("unit", &self.0.unit)
            .field("limit", &self.0.limit)
            .field("spent", &self.spent())
            .finish()
    }
}
