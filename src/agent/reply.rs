//! One request, and the events of its reply.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::StreamExt;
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
    /// `None` if the provider could not be asked.
    deltas: Pin<&'a mut Option<Retrying>>,
    /// Why it could not.
    unsent: Option<Unsent>,
    model: Model,
    span: Span,
    taken: usize,
}

/// An error that came before the provider was asked, and the request if it was too long to send.
type Unsent = Box<(Error, Option<Request>)>;

impl Source<'_> {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Delta, Error>>> {
        let Some(mut deltas) = self.deltas.as_mut().as_pin_mut() else {
            return Poll::Ready(self.unsent.as_ref().map(|unsent| Err(unsent.0.clone())));
        };
        let polled = self.span.in_scope(|| shield(|| deltas.poll_next_unpin(cx)));
        polled.unwrap_or_else(|panic| Poll::Ready(Some(Err(panic))))
    }

    fn request(&self) -> Option<&Request> {
        match &*self.deltas {
            Some(deltas) => Some(deltas.request()),
            None => self.unsent.as_ref()?.1.as_ref(),
        }
    }
}

enum Ending {
    Final(Result<Finish, Error>),
    Restart(Error, RetryNotice),
}

impl Driver {
    /// Asks the model, and records each attempt. Returns the last, and leaves its calls in `batch`.
    pub(super) async fn stream_reply(&mut self) -> Arc<AssistantMessage> {
        loop {
            if let Some(message) = self.request_reply().await {
                return message;
            }
        }
    }

    /// One request, with its retries. `None` if it was refused and the history has been mended.
    async fn request_reply(&mut self) -> Option<Arc<AssistantMessage>> {
        let (sent, model, span) = self.ask().await;
        let (deltas, unsent) = match sent {
            Ok(deltas) => (Some(deltas), None),
            Err(unsent) => (None, Some(unsent)),
        };
        let mut source = Source { deltas: pin!(deltas), unsent, model, span, taken: 0 };
        loop {
            let (reply, ending) = self.attempt(&mut source).await;
            let is_last = matches!(ending, Ending::Final(_));
            let (end, retry) = match ending {
                Ending::Restart(error, notice) => (Err(error), Some(notice)),
                Ending::Final(end) => self.judge(&reply, end, &mut source),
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
            if is_last {
                return retry.is_none().then_some(message);
            }
        }
    }

    /// How a request has really ended, and whether another follows with a mended history.
    fn judge(
        &mut self,
        reply: &Assembler,
        mut end: Result<Finish, Error>,
        source: &mut Source<'_>,
    ) -> (Result<Finish, Error>, Option<RetryNotice>) {
        if let Ok(Finish::Length) = end {
            end = self.check_cut(reply.message(), &source.model).and(end);
        }
        let retry = match (&mut end, source.request()) {
            (Err(error), Some(request)) => self.recover(error, request),
            _ => None,
        };
        // The request shares the transcript, which could not grow in place beside it.
        source.deltas.set(None);
        source.unsent = None;
        if let Ok(finish) = end {
            self.keep_draft();
            if finish != Finish::Pause {
                end = self.watchdog.check_reply(reply.message(), self.scope.config()).and(end);
            }
        }
        (end, retry)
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

    async fn ask(&mut self) -> (Result<Retrying, Unsent>, Model, Span) {
        let mut may_make_room = true;
        let (request, provider, model) = loop {
            let request = self.request().await;
            let provider = self.session.provider();
            let model = provider.model();
            match &request {
                Ok(request) if may_make_room && self.make_room(request, &model) => {
                    may_make_room = false
                }
                _ => break (request, provider, model),
            }
        };
        self.limit_results(&model);
        let config = self.scope.config();
        let span = telemetry::request_span(config, &model, request.as_ref().ok());
        let sent = request.map_err(|error| (error, None).into()).and_then(|request| {
            if let Err(error) = self.check_size(&request, &model) {
                return Err((error, Some(request)).into());
            }
            let sent = span.in_scope(|| shield(|| config.retry.attempts(provider, request)));
            sent.map_err(|panic| (panic, None).into())
        });
        (sent, model, span)
    }

    async fn request(&mut self) -> Result<Request, Error> {
        self.interruption().map_or(Ok(()), Err)?;
        let (scope, session, config) = (&self.scope, &self.session.0, self.scope.config());
        let messages = self.drafted();
        let thinking = self.session.thinking();
        let has_pager = self.session.state().history.cuts.need_the_pager(config);
        let mut request = Request {
            system: self.system.clone(),
            tools: if has_pager { config.specs_with_pager() } else { config.specs.clone() },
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
        let tools = request.tools.clone();
        for hook in &config.hooks {
            scope
                .guard("transform_context", hook.transform_context(&mut request, &scope.cx))
                .await?;
        }
        *crate::sync::lock(&scope.offered) =
            (!Arc::ptr_eq(&tools, &request.tools)).then(|| request.tools.clone());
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
                match source.poll_next(cx) {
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
