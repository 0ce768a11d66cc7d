//! One request, and the events of its reply.

use std::future::poll_fn;
use std::option;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use futures::future::Either;
use futures::{StreamExt, stream};
use tokio::time::Instant;
use tracing::Span;

use super::batch::Batch;
use super::driver::Driver;
use super::ledger::Step;
use super::run::Outbox;
use super::telemetry;
use crate::error::{Error, ErrorKind, panic_text};
use crate::event::Event;
use crate::message::{AssistantMessage, Message, RetryNotice};
use crate::provider::{Assembler, Delta, Finish, Model, Options, Request, Retrying};

/// After an abort, deltas that have arrived already are kept, up to this many.
const DELTAS_AFTER_ABORT: usize = 256;

/// One request's stream, over all its attempts.
struct Source<'a> {
    deltas: Pin<&'a mut Deltas>,
    model: Model,
    span: Span,
    taken: usize,
}

/// The provider's stream, or the error that kept it from being asked.
type Deltas = Either<Retrying, stream::Iter<option::IntoIter<Result<Delta, Error>>>>;

fn no_deltas(error: Option<Error>) -> Deltas {
    Either::Right(stream::iter(error.map(Err)))
}

enum Ending {
    Final(Result<Finish, Error>),
    Restart(Error, RetryNotice),
}

impl Driver {
    /// Asks the model, and records each attempt. Returns the last, and leaves its calls in `batch`.
    pub(super) async fn stream_reply(&mut self) -> Arc<AssistantMessage> {
        let (deltas, model, span) = self.ask().await;
        let mut source = Source { deltas: pin!(deltas), model, span, taken: 0 };
        loop {
            let (reply, ending) = self.attempt(&mut source).await;
            let (end, retry) = match ending {
                Ending::Restart(error, notice) => (Err(error), Some(notice)),
                Ending::Final(end) => {
                    // The request shares the transcript, which could not grow in place beside it.
                    source.deltas.set(no_deltas(None));
                    (end, None)
                }
            };
            let error = end.as_ref().err().cloned();
            let message = self.close_reply(reply, end, retry);
            telemetry::record_reply(&source.span, self.scope.config(), &message, error.as_ref());
            self.announced = self.added.len();
            if retry.is_none() && self.failure.is_none() {
                self.failure = error;
            }
            self.store().await;
            self.emit_end(Event::MessageEnd { message: Message::Assistant(message.clone()) }).await;
            if retry.is_none() {
                return message;
            }
        }
    }

    /// Ends a reply, and puts it in the transcript and its calls in the batch in one step.
    pub(super) fn close_reply(
        &mut self,
        reply: Assembler,
        end: Result<Finish, Error>,
        retry: Option<RetryNotice>,
    ) -> Arc<AssistantMessage> {
        let mut message = reply.finish(end.as_ref().copied(), &mut |event| self.outbox.push(event));
        message.retry = retry;
        let message = Arc::new(message);
        self.record(vec![Message::Assistant(message.clone())]);
        if let Some(discarded) = self.batch.take_if(|batch| !batch.fits(&message)) {
            self.session.0.lifecycle.wind_down(discarded.halt().1);
        }
        if !message.failed() && message.tool_calls().next().is_some() {
            self.scope.step(|| Step::Batch);
            self.batch().adopt(&message);
        }
        message
    }

    async fn ask(&mut self) -> (Deltas, Model, Span) {
        let request = self.request().await;
        let (provider, config) = (self.session.state().provider.clone(), self.scope.config());
        let model = provider.model();
        let span = telemetry::request_span(config, &model, request.as_ref().ok());
        let deltas = request.and_then(|request| {
            span.in_scope(|| shield(|| config.retry.attempts(provider, request)))
        });
        (deltas.map_or_else(|error| no_deltas(Some(error)), Either::Left), model, span)
    }

    async fn request(&mut self) -> Result<Request, Error> {
        self.interruption().map_or(Ok(()), Err)?;
        let (scope, session, config) = (&self.scope, &self.session.0, self.scope.config());
        let (messages, thinking) = {
            let state = self.session.state();
            (state.history.messages.clone(), state.thinking)
        };
        let mut request = Request {
            system: self.system.clone(),
            tools: config.specs.clone(),
            options: Options { thinking, ..config.options },
            session_id: session.id.clone(),
            cancellation: scope.abort().clone(),
            tabs: Default::default(),
            latest_reply: messages
                .iter()
                .rev()
                .filter_map(Message::as_assistant)
                .find(|reply| !reply.failed())
                .cloned(),
            messages,
            encoded: session.encoded.clone(),
        };
        for hook in &config.hooks {
            scope
                .guard("transform_context", hook.transform_context(&mut request, &scope.cx))
                .await?;
        }
        self.interruption().map_or(Ok(request), Err)
    }

    /// Opens a reply and streams it up to its end. The caller must close it at once.
    async fn attempt(&mut self, source: &mut Source<'_>) -> (Assembler, Ending) {
        let (asked, scope) = (Instant::now(), self.scope.clone());
        let mut abort = pin!(scope.abort().cancelled());
        let starts_early = Batch::starts_early(scope.config());
        loop {
            let next = poll_fn(|cx| {
                if let Some(batch) = &mut self.batch {
                    batch.poll_early(cx);
                }
                let polled = source.span.in_scope(|| shield(|| source.deltas.poll_next_unpin(cx)));
                match polled.unwrap_or_else(|panic| Poll::Ready(Some(Err(panic)))) {
                    Poll::Pending => abort.as_mut().poll(cx).map(|()| None),
                    ready => ready,
                }
            });
            let mut next = next.await.unwrap_or_else(|| Err(Error::cut_short()));
            source.taken += 1;
            let ends = matches!(next, Err(_) | Ok(Delta::End(_) | Delta::Restart { .. }));
            if (ends || source.taken.is_multiple_of(DELTAS_AFTER_ABORT))
                && scope.abort().is_cancelled()
            {
                next = Err(Error::aborted());
            }

            let mut emitted = false;
            let mut emit = |event| {
                emitted = true;
                self.outbox.push(event);
            };
            let reply = self.reply.get_or_insert_with(|| {
                let model = if let Ok(Delta::Start(model)) = &next { model } else { &source.model };
                let position = self.session.state().history.messages.len();
                let reply = Assembler::new(
                    model.clone(),
                    scope.config().max_message_bytes,
                    asked,
                    position,
                );
                emit(Event::MessageStart { message: reply.message().clone().into() });
                reply
            });
            let ending = match next {
                Ok(Delta::End(finish)) => Some(Ending::Final(Ok(finish))),
                Ok(Delta::Restart { error, notice }) => Some(Ending::Restart(error, notice)),
                Ok(delta) => {
                    reply.apply(delta, &mut emit).err().map(|error| Ending::Final(Err(error)))
                }
                Err(error) => Some(Ending::Final(Err(error))),
            };
            while starts_early
                && let Some(call) = self.reply.as_mut().and_then(Assembler::next_complete_call)
            {
                self.batch().offer(call);
            }
            if emitted {
                Outbox::hand_over().await;
            }
            if let Some(ending) = ending
                && let Some(reply) = self.reply.take()
            {
                return (reply, ending);
            }
        }
    }

    /// This turn's batch, which is made when its first call is seen.
    pub(super) fn batch(&mut self) -> &mut Batch {
        self.batch.get_or_insert_with(|| Batch::new(&self.scope, &self.session))
    }
}

/// Calls into a provider, which may be anyone's code.
fn shield<T>(call: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|panic| {
        Error::new(ErrorKind::Panic, format!("the provider panicked: {}", panic_text(panic)))
    })
}
