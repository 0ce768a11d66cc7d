//! One reply from an endpoint. It takes more than one request if a refusal corrects the model's
//! facts, or if the server sends the reply in pieces.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};

use super::reply::Reply;
use super::{Config, Endpoint, correction};
use crate::error::Error;
use crate::message::RetryNotice;
use crate::provider::{Delta, Facts, Finish, Request};

/// The most refusals that one request may learn from.
const MAX_CORRECTIONS: u32 = 8;
/// The most requests for the rest of one reply.
const MAX_CONTINUATIONS: u32 = 32;

pub(super) struct Attempts {
    state: State,
    /// Boxed, because a delta never touches it.
    asked: Box<Asked>,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost every delta a cache miss")]
enum State {
    Sending(BoxFuture<'static, Result<Reply, Error>>),
    Reading(Reply),
    Done,
}

struct Asked {
    endpoint: Endpoint,
    /// With this request's corrections, which the endpoint keeps only if a reply proves them right.
    config: Arc<Config>,
    request: Request,
    corrections: u32,
    continuations: u32,
}

impl Attempts {
    pub fn new(endpoint: &Endpoint, request: Request) -> Self {
        let config = endpoint.config();
        let asked =
            Asked { endpoint: endpoint.clone(), config, request, corrections: 0, continuations: 0 };
        Self { state: asked.send(), asked: Box::new(asked) }
    }

    /// Ends the stream, unless the server has more of this reply to give.
    fn after_end(&mut self, finish: Finish) -> Option<Delta> {
        let asked = &mut *self.asked;
        if asked.corrections > 0 {
            asked.endpoint.remember(asked.config.clone());
        }
        if let State::Reading(reply) = std::mem::replace(&mut self.state, State::Done)
            && asked.continuations < MAX_CONTINUATIONS
            && let Some(rest) = reply.into_continuation()
        {
            let limit = asked.config.output_limit(&asked.request);
            if limit.is_none_or(|limit| rest.output_so_far < limit) {
                asked.continuations += 1;
                let sent = asked.config.clone().send(asked.request.clone(), Some(rest));
                self.state = State::Sending(sent.boxed());
                return None;
            }
        }
        Some(Delta::End(finish))
    }

    /// Asks again if the refusal shows what was wrong with the model's facts.
    fn after_failure(&mut self, error: Error) -> Result<Delta, Error> {
        let asked = &mut *self.asked;
        self.state = State::Done;
        if let Some(window) =
            correction::stated_window(&asked.config.model.facts, &asked.request, &error)
        {
            let learn = |facts: &mut Facts| {
                facts.context_window = Some(window);
                facts.quirks.refuses_overflow = !facts.quirks.cuts_prompts;
            };
            asked.config = asked.config.with_facts(learn);
            asked.endpoint.remember(asked.endpoint.config().with_facts(learn));
        }
        match correction::corrected(&asked.config, &asked.request, &error) {
            Some(config) if asked.corrections < MAX_CORRECTIONS => asked.config = config,
            _ => return Err(error),
        }
        asked.corrections += 1;
        self.state = asked.send();
        let notice = RetryNotice {
            attempt: asked.corrections,
            max_attempts: MAX_CORRECTIONS,
            delay: Duration::ZERO,
        };
        Ok(Delta::Restart { error, notice })
    }
}

impl Asked {
    fn send(&self) -> State {
        State::Sending(self.config.clone().send(self.request.clone(), None).boxed())
    }
}

impl Stream for Attempts {
    type Item = Result<Delta, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            let error = match &mut self.state {
                State::Reading(reply) => match ready!(reply.poll_next_unpin(cx)) {
                    Some(Ok(Delta::End(finish))) => match self.after_end(finish) {
                        Some(end) => return Poll::Ready(Some(Ok(end))),
                        None => continue,
                    },
                    Some(Ok(Delta::Usage(usage))) => {
                        let Asked { config, request, .. } = &*self.asked;
                        match correction::silent_cut(&config.model, request, usage.prompt_tokens())
                        {
                            Some(error) => error,
                            None => return Poll::Ready(Some(Ok(Delta::Usage(usage)))),
                        }
                    }
                    Some(Err(error)) => error,
                    delta => return Poll::Ready(delta),
                },
                State::Sending(sent) => match ready!(sent.poll_unpin(cx)) {
                    Ok(reply) => {
                        self.state = State::Reading(reply);
                        continue;
                    }
                    Err(error) => error,
                },
                State::Done => return Poll::Ready(None),
            };
            return Poll::Ready(Some(self.after_failure(error)));
        }
    }
}
