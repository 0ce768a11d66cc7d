//! The state of a run in progress. Whenever it is dropped, it leaves the session valid and free.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::batch::Batch;
use super::builder::{Config, Registered};
use super::hook::guarded;
use super::inbox::Waiting;
use super::intake::Start;
use super::journal::Journal;
use super::ledger::Step;
use super::overlong::PAGER;
use super::recovery::Recovery;
use super::run::Outbox;
use super::status::Progress;
use super::watchdog::Watchdog;
use super::{Agent, HookResult, Next, Outcome, RunError, Session, Turn, telemetry};
use crate::error::{Error, ErrorKind};
use crate::event::{EndReason, Event};
use crate::executor::supervise;
use crate::message::{BYTES_PER_TOKEN, Content, Message, StopReason};
use crate::provider::{Assembler, Model};
use crate::secrets::Secrets;
use crate::sync::lock;
use crate::tool::{Context, Emitter, ToolSpec};

/// How long a write may go on after an abort, beyond the grace period.
const STORE_GRACE: Duration = Duration::from_secs(3);

/// What the loop shares with the tasks of its calls.
pub(super) struct Scope {
    agent: Agent,
    /// Its cancellation is the run's abort signal.
    pub cx: Context,
    pub span: Span,
    pub journal: Option<Arc<Journal>>,
    /// The most text in a result, which depends on the model that was last asked.
    pub max_result_bytes: AtomicUsize,
    /// The tools of the last request, if a hook changed them.
    pub offered: Mutex<Option<Arc<[ToolSpec]>>>,
    store_failure: OnceLock<Error>,
    store_hangs: AtomicBool,
    abort_seen: OnceLock<Instant>,
}

impl Scope {
    pub fn config(&self) -> &Config {
        &self.agent.0
    }

    /// One of the agent's tools, or the pager, if it is on offer.
    pub fn tool(&self, name: &str) -> Option<&Registered> {
        if self.withholds(name) {
            return None;
        }
        self.config().tool(name).or_else(|| {
            let session = self.cx.get::<Session>()?;
            let has_pager = session.state().history.cuts.need_the_pager(self.config());
            (has_pager && name == PAGER.spec.name()).then(|| &*PAGER)
        })
    }

    /// Whether a hook took this tool out of the request.
    pub fn withholds(&self, name: &str) -> bool {
        let offered = lock(&self.offered);
        offered.as_ref().is_some_and(|offered| offered.iter().all(|spec| spec.name() != name))
    }

    /// What is masked in results, as of now.
    pub fn secrets(&self) -> Secrets {
        let config = self.config();
        if !config.masks_secrets {
            return Secrets::default();
        }
        let fixed = config.fixed_secrets.get_or_init(|| {
            let mut secrets = Secrets::of_environment();
            secrets.merge(&config.given_secrets);
            secrets
        });
        let mut secrets = fixed.clone();
        if let Some(session) = self.cx.get::<Session>() {
            secrets.merge(&session.provider().secrets());
        }
        config.tools.iter().for_each(|registered| secrets.merge(&registered.tool.secrets()));
        secrets
    }

    pub fn abort(&self) -> &CancellationToken {
        self.cx.cancellation()
    }

    pub fn step(&self, step: impl FnOnce() -> Step) {
        if let Some(journal) = &self.journal {
            journal.step(step());
        }
    }

    /// What cannot be stored must not be acted on.
    pub fn fail(&self, error: &Error) {
        self.store_failure.get_or_init(|| error.clone());
        self.abort().cancel();
    }

    pub async fn guard<T>(
        &self,
        method: &str,
        call: impl Future<Output = HookResult<T>>,
    ) -> Result<T, Error> {
        guarded(method, call, &self.cx, || self.grace_left()).await
    }

    /// All hooks share one grace period, however many of them hang.
    pub fn grace_left(&self) -> Duration {
        self.config()
            .abort_grace
            .saturating_sub(self.abort_seen.get_or_init(Instant::now).elapsed())
    }

    /// Gives up on a store that outlasts an abort. A write that is under way goes on by itself.
    pub async fn wait_for_store(
        &self,
        work: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        if self.journal.is_none() {
            return work.await;
        }
        let grace = || match self.store_hangs.load(Relaxed) {
            true => Duration::ZERO,
            false => self.config().abort_grace.saturating_add(STORE_GRACE),
        };
        supervise(work, self.abort(), grace).await.unwrap_or_else(|why| {
            self.store_hangs.store(true, Relaxed);
            Err(Error::new(ErrorKind::Store, format!("the store did not answer, and {why}")))
        })
    }
}

pub(super) struct Driver {
    pub scope: Arc<Scope>,
    pub session: Session,
    pub outbox: Arc<Outbox>,
    pub system: Arc<str>,
    /// All that this run has put in the transcript.
    pub added: Vec<Message>,
    /// How many of those have had their events.
    pub announced: usize,
    /// Messages taken from the inbox that are not in the transcript yet.
    pub borrowed: Vec<Waiting>,
    /// The reply that is streaming.
    pub reply: Option<Assembler>,
    pub batch: Option<Batch>,
    /// There is one from a refusal until a reply has been accepted.
    pub recovery: Option<Box<Recovery>>,
    pub watchdog: Watchdog,
    /// See [`RunSetup::context_window`](super::RunSetup::context_window).
    pub hooks_window: Option<u64>,
    /// Ends the run once the current turn has wound up.
    pub failure: Option<Error>,
    /// Whether the last write succeeded.
    is_stored: bool,
    /// Whether the loop came to its end, and was not dropped.
    ended: bool,
}

impl Driver {
    pub fn claim(session: &Session, agent: &Agent, start: &Start) -> Result<Self, Error> {
        let cx = Context::default();
        cx.insert(session.clone());
        let outbox = Arc::<Outbox>::default();
        let for_emitter = outbox.clone();
        cx.insert(Emitter(Arc::new(move |event| for_emitter.push_from_outside(event))));
        let span = telemetry::run_span(session);
        let mut state = session.idle_state()?;
        // With a store, only what the claim finds can tell whether there is anything to do.
        let is_deferred = session.journal().is_some() && !start.has_prompt();
        let borrowed = if is_deferred { Vec::new() } else { start.begin(&mut state)? };
        state.notices.run_begins();
        state.history.overhead = None;
        state.phase.begin(&cx);
        session.0.lifecycle.set_running(true);
        let (journal, abort_seen) = (session.journal().cloned(), OnceLock::new());
        Ok(Self {
            scope: Arc::new(Scope {
                agent: agent.clone(),
                cx,
                span,
                journal,
                max_result_bytes: agent.0.max_result_bytes.into(),
                offered: Mutex::default(),
                store_failure: OnceLock::new(),
                store_hangs: false.into(),
                abort_seen,
            }),
            session: session.clone(),
            outbox,
            system: agent.0.system.clone(),
            added: Vec::new(),
            announced: 0,
            borrowed,
            reply: None,
            batch: None,
            recovery: None,
            watchdog: Watchdog::default(),
            hooks_window: None,
            failure: None,
            is_stored: true,
            ended: false,
        })
    }

    pub async fn run<T>(
        mut self,
        start: Start,
        conclude: impl FnOnce(&Outcome) -> Result<T, Error>,
    ) -> Result<(T, Outcome), RunError> {
        let accepted = self.accept(&start).await.inspect_err(|error| self.outbox.refuse(error));
        self.emit(Event::AgentStart).await;
        let mut end = match accepted {
            Ok(()) => self.turns(start).await,
            Err(refusal) => Err(refusal),
        };
        let has_failed = end.as_ref().is_err_and(|it| it.kind() != ErrorKind::Aborted);
        self.stop_taking_messages(has_failed);
        if matches!(end, Ok(EndReason::Stopped)) {
            self.session.state().history.note_stop(self.scope.journal.as_deref());
        }
        self.session.0.lifecycle.set_running(false);
        let wound_up = match self.session.journal() {
            _ if self.session.0.one_shot => self.scope.wait_for_store(self.session.end()).await,
            Some(_) if end.as_ref().is_err_and(|it| it.kind() == ErrorKind::Busy) => Ok(()),
            Some(journal) => self.scope.wait_for_store(journal.flush(false)).await,
            None => Ok(()),
        };
        end = end.and_then(|reason| wound_up.map(|()| reason));
        self.ended = true;
        let messages = std::mem::take(&mut self.added);
        let overhead = std::mem::take(&mut self.session.state().history.overhead);
        let concluded = end.and_then(|reason| {
            let outcome =
                Outcome { messages: messages.clone(), reason, overhead: overhead.clone() };
            Ok((conclude(&outcome)?, outcome))
        });
        telemetry::record_run(&self.scope.span, &messages, concluded.as_ref().err());
        let (reason, result) = match concluded {
            Ok((value, outcome)) => (outcome.reason, Ok((value, outcome))),
            Err(error) => {
                let mut failed = RunError::new(error, messages.clone());
                failed.outcome.overhead = overhead;
                (failed.outcome.reason, Err(failed))
            }
        };
        let error = result.as_ref().err().map(|failed| failed.error.clone());
        self.session.change(|state| state.phase.advance(Progress::Ended));
        self.emit(Event::AgentEnd { messages, reason, error }).await;
        result
    }

    pub fn emit(&self, event: Event) -> impl Future<Output = ()> + use<> {
        self.outbox.emit(event)
    }

    /// Puts messages in the transcript. They get their events from the next `announce`.
    pub fn record(&mut self, messages: Vec<Message>) {
        self.session.record(&messages);
        self.added.extend(messages);
    }

    /// Stores the recorded messages, then shows each one's start and end.
    pub async fn announce(&mut self) {
        self.store().await;
        while let Some(message) = self.added.get(self.announced).filter(|_| self.is_stored).cloned()
        {
            self.announced += 1;
            self.emit(Event::MessageStart { message: message.clone() }).await;
            self.emit(Event::MessageEnd { message }).await;
        }
    }

    pub async fn store(&mut self) {
        if self.scope.journal.is_some() {
            let stored = self.scope.wait_for_store(self.session.flush()).await;
            let stored = stored.inspect_err(|error| self.scope.fail(error));
            self.is_stored =
                stored.is_ok() && !self.scope.journal.as_ref().is_some_and(|it| it.is_behind());
            self.failure = self.scope.store_failure.get().cloned().or(self.failure.take());
        }
    }

    /// Shows the end of a reply or a call. What could not be stored is shown as failed.
    pub fn emit_end(&self, mut event: Event) -> impl Future<Output = ()> + use<> {
        match (&mut event, self.scope.store_failure.get().filter(|_| !self.is_stored)) {
            (Event::MessageEnd { message: Message::Assistant(reply) }, Some(error)) => {
                let reply = Arc::make_mut(reply);
                (reply.stop_reason, reply.error_message) =
                    (StopReason::Error, Some(error.to_string()));
            }
            (Event::ToolExecutionEnd { result, .. }, Some(error)) => {
                let result = Arc::make_mut(result);
                (result.is_error, result.content) = (true, vec![Content::text(error.to_string())]);
            }
            _ => {}
        }
        self.emit(event)
    }

    /// The window that requests are made to fit.
    pub fn window(&self, model: &Model) -> Option<u64> {
        self.hooks_window.into_iter().chain(model.facts.context_window).min()
    }

    /// No one result may take more than a quarter of the window.
    pub fn limit_results(&self, model: &Model) {
        let tokens = self.window(model).and_then(|window| usize::try_from(window / 4).ok());
        let bytes = tokens.unwrap_or(usize::MAX).saturating_mul(BYTES_PER_TOKEN);
        self.scope.max_result_bytes.store(bytes.min(self.scope.config().max_result_bytes), Relaxed);
    }

    /// Why the run must not start anything new, if it must not.
    pub fn interruption(&self) -> Option<Error> {
        self.failure.clone().or_else(|| self.scope.abort().is_cancelled().then(Error::aborted))
    }

    /// Decides what follows a turn: the hooks first, and then the loop's own checks. `terminate` says
    /// that every result asked to end the run.
    pub async fn finish_turn(&mut self, turn: &Turn<'_>, terminate: bool) -> Next {
        let mut next = self.ask_hooks_about(turn).await;
        if next != Next::End && !terminate && !self.scope.abort().is_cancelled() {
            next = self.check_turn(turn, next);
        }
        if next == Next::Retry && turn.message.failed() && !self.scope.abort().is_cancelled() {
            self.failure = None;
        }
        if !self.scope.config().hooks.is_empty() {
            self.store().await;
        }
        // A mock that never waits must not keep other tasks, and their aborts, from running.
        tokio::task::coop::consume_budget().await;
        next
    }

    fn check_turn(&mut self, turn: &Turn<'_>, next: Next) -> Next {
        if let Some(error) = turn.error {
            let may_mend = turn.message.failed() && next != Next::Retry;
            return if may_mend && self.leave_out_oldest(error) { Next::Retry } else { next };
        }
        let config = self.scope.config();
        let reminder = if !turn.tool_results.is_empty() {
            self.watchdog.after_calls(turn, config)
        } else if next == Next::AsUsual {
            Ok(self.watchdog.after_answer(turn.message, config))
        } else {
            self.watchdog.reset();
            Ok(None)
        };
        match (reminder, next) {
            (Ok(Some(reminder)), Next::Continue(more)) => {
                Next::Continue([more, vec![reminder]].concat())
            }
            (Ok(Some(reminder)), _) => Next::Continue(vec![reminder]),
            (Ok(None), next) => next,
            (Err(error), next) => {
                self.failure = Some(error);
                next
            }
        }
    }

    async fn ask_hooks_about(&mut self, turn: &Turn<'_>) -> Next {
        let (scope, mut next, mut retries) = (&self.scope, Next::AsUsual, false);
        for hook in &scope.config().hooks {
            next = match (next, scope.guard("finish_turn", hook.finish_turn(turn, &scope.cx)).await)
            {
                (_, Err(error)) => {
                    self.failure.get_or_insert(error);
                    Next::End
                }
                (Next::End, _) | (_, Ok(Next::End)) => Next::End,
                (Next::Retry, Ok(Next::Continue(more)))
                | (Next::Continue(more), Ok(Next::Retry)) => {
                    retries = true;
                    Next::Continue(more)
                }
                (Next::Retry, _) | (_, Ok(Next::Retry)) => Next::Retry,
                (Next::Continue(these), Ok(Next::Continue(those))) => {
                    Next::Continue([these, those].concat())
                }
                (Next::AsUsual, Ok(next)) | (next, Ok(Next::AsUsual)) => next,
            };
        }
        match next {
            Next::Continue(more) if retries => {
                self.record(more);
                Next::Retry
            }
            next => next,
        }
    }

    pub fn give_back(&mut self) {
        if !self.borrowed.is_empty() {
            self.session.state().inbox.put_back(std::mem::take(&mut self.borrowed));
        }
    }

    /// What is still queued is left over for the next run. After a failure it follows that run's prompt,
    /// as in Pi.
    fn stop_taking_messages(&mut self, has_failed: bool) {
        self.give_back();
        let mut state = self.session.state();
        state.phase.advance(Progress::Ending);
        if !has_failed {
            state.inbox.run_ends();
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if !self.ended {
            self.stop_taking_messages(false);
        }
        if let Some(reply) = self.reply.take() {
            self.close_reply(reply, Err(Error::aborted()), None);
        }
        if let Some(batch) = self.batch.take() {
            let (results, tasks) = batch.halt();
            self.session.0.lifecycle.wind_down(tasks);
            self.record(results);
        }
        if !self.ended {
            self.scope.abort().cancel();
            self.session.0.lifecycle.set_running(false);
            self.session.0.lifecycle.flush_in_background();
            telemetry::record_run(&self.scope.span, &self.added, Some(&Error::aborted()));
        }
        self.session.release(&self.scope.cx);
    }
}
