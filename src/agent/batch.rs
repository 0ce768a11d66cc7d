//! The tool calls of one reply, from the first that is streamed to the last result.
//!
//! Calls are checked in call order, run by the executor, reported as they finish and recorded in
//! call order. A sequential batch takes the same path in groups of one.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

use super::Session;
use super::builder::Config;
use super::call::{Answer, Approved, Launch, looks_read_only, preflight, unfinished};
use super::driver::{Driver, Scope};
use super::queues::Lane;
use crate::event::Event;
use crate::executor::{Executor, Finished, Job};
use crate::message::{AssistantMessage, Message, StopReason, ToolCall, ToolResultMessage};
use crate::tool::{ExecutionMode, Progress, ToolOutput};

const CUT: &str = "Not run: the output limit cut this reply. Make the call again, with less in it if it was long.";
const DROPPED: &str = "Not run: the run was stopped.";

type Verdict = Result<Approved, ToolOutput>;

pub(super) struct Batch {
    scope: Arc<Scope>,
    calls: Vec<(Arc<ToolCall>, Stage)>,
    executor: Executor<Answer>,
    /// From the executor's job numbers to positions in `calls`.
    jobs: Vec<usize>,
    progress: Arc<Progress>,
    /// Fires on a redirect or an abort.
    skip: CancellationToken,
    confirmed: CancellationToken,
    /// Whether every call offered so far looked read-only, so that the next may start early too.
    early: bool,
    one_by_one: bool,
    recorded: usize,
}

enum Stage {
    New,
    Checking(BoxFuture<'static, Verdict>),
    Checked(Box<Verdict>),
    Started,
    Answered(Answer),
}

impl Driver {
    /// Runs the reply's calls. Returns their results, and whether all of them ask to end the run.
    pub(super) async fn run_calls(&mut self) -> (Vec<Arc<ToolResultMessage>>, bool) {
        while let Some(batch) = &mut self.batch
            && let Some(group) = batch.next_group()
        {
            let outbox = &self.outbox;
            for position in group.clone() {
                outbox
                    .emit(Event::ToolExecutionStart { call: batch.calls[position].0.clone() })
                    .await;
                poll_fn(|cx| batch.poll_check(position, cx)).await;
                if let Some(end) = batch.refuse(position) {
                    outbox.emit(end).await;
                }
            }
            batch.launch(group.clone());
            while let Some(events) = poll_fn(|cx| batch.poll_events(cx)).await {
                for event in events {
                    outbox.emit(event).await;
                }
            }
            let results = batch.take_results(group.end);
            self.record(results);
            self.announce().await;
        }
        let answers =
            self.batch.take().into_iter().flat_map(|batch| batch.calls).filter_map(|(_, stage)| {
                match stage {
                    Stage::Answered(answer) => Some((answer.message, answer.terminate)),
                    _ => None,
                }
            });
        let (results, hints): (Vec<_>, Vec<_>) = answers.unzip();
        (results, !hints.is_empty() && !hints.contains(&false))
    }
}

impl Batch {
    pub fn new(scope: &Arc<Scope>, session: &Session) -> Self {
        let (config, skip) = (scope.config(), scope.abort().child_token());
        let mut state = session.state();
        state.skip = Some(skip.clone());
        if state.queues.first_waiting(&[Lane::Redirect]).is_some() {
            skip.cancel();
        }
        let executor = Executor::with_signals(scope.abort().child_token(), skip.clone());
        Self {
            scope: scope.clone(),
            calls: Vec::new(),
            executor: executor.limit(config.max_parallel_calls).grace(config.abort_grace),
            jobs: Vec::new(),
            progress: Arc::new(Progress::new(config.max_unread_updates)),
            skip,
            confirmed: CancellationToken::new(),
            early: true,
            one_by_one: false,
            recorded: 0,
        }
    }

    /// Whether calls may start before their reply has ended. With a sequential tool about, the rest
    /// of the reply could still make the whole batch sequential.
    pub fn starts_early(config: &Config) -> bool {
        !config.sequential && config.tools.iter().all(|tool| tool.mode != ExecutionMode::Sequential)
    }

    /// Takes the next call of a reply that is still streaming.
    pub fn offer(&mut self, call: Arc<ToolCall>) {
        self.early = self.early && looks_read_only(&self.scope, &call);
        if self.early {
            self.calls.push((call, Stage::New));
        }
    }

    /// Checks and starts the calls that were offered, in order, until one may not start.
    pub fn poll_early(&mut self, cx: &mut Context<'_>) {
        if !self.jobs.is_empty() && self.skip.is_cancelled() {
            return self.executor.cancel();
        }
        while let position = self.jobs.len()
            && position < self.calls.len()
            && self.poll_check(position, cx).is_ready()
        {
            match &self.calls[position].1 {
                Stage::Checked(verdict)
                    if verdict.as_ref().as_ref().is_ok_and(|call| call.read_only) =>
                {
                    let job = self.job(position, Some(self.confirmed.clone()));
                    self.executor.extend(job);
                }
                _ => return,
            }
        }
    }

    /// Whether the early work is still what the finished reply asks for.
    pub fn fits(&self, reply: &AssistantMessage) -> bool {
        let same = |(early, _): &(Arc<ToolCall>, Stage), call: &Arc<ToolCall>| {
            Arc::ptr_eq(early, call)
                || (&early.name, &early.arguments, &early.arguments_error)
                    == (&call.name, &call.arguments, &call.arguments_error)
        };
        !reply.failed()
            && reply.stop_reason != StopReason::Length
            && !self.skip.is_cancelled()
            && self.calls.iter().zip(reply.tool_calls()).all(|(early, call)| same(early, call))
    }

    /// Takes all the calls of a finished reply that the early work [fits](Self::fits).
    pub fn adopt(&mut self, reply: &AssistantMessage) {
        let stage = || match reply.stop_reason {
            StopReason::Length => Stage::Checked(Box::new(Err(ToolOutput::error(CUT)))),
            _ => Stage::New,
        };
        let mut early = std::mem::take(&mut self.calls).into_iter().map(|(_, stage)| stage);
        self.calls = reply
            .tool_calls()
            .map(|call| (call.clone(), early.next().unwrap_or_else(stage)))
            .collect();
        let config = self.scope.config();
        let is_sequential = |call: &Arc<ToolCall>| {
            config.tool(&call.name).is_some_and(|tool| tool.mode == ExecutionMode::Sequential)
        };
        self.one_by_one = config.sequential
            || reply.stop_reason == StopReason::Length
            || reply.tool_calls().any(is_sequential);
    }

    /// Stops all work. Returns a result for every call that has none in the transcript, and a future
    /// that ends when the tasks have.
    pub fn halt(mut self) -> (Vec<Message>, impl Future<Output = ()> + use<>) {
        let (finished, tasks) = self.executor.halt();
        for finished in finished {
            self.settle(finished);
        }
        (self.take_results(self.calls.len()), tasks)
    }

    fn next_group(&self) -> Option<Range<usize>> {
        let end = if self.one_by_one { self.recorded + 1 } else { self.calls.len() };
        (self.recorded < self.calls.len()).then_some(self.recorded..end)
    }

    fn poll_check(&mut self, position: usize, cx: &mut Context<'_>) -> Poll<()> {
        let (call, stage) = &mut self.calls[position];
        if let Stage::New = stage {
            let (scope, call, skip) = (self.scope.clone(), call.clone(), self.skip.clone());
            *stage = Stage::Checking(async move { preflight(&scope, &call, &skip).await }.boxed());
        }
        if let Stage::Checking(check) = stage {
            *stage = Stage::Checked(Box::new(ready!(check.poll_unpin(cx))));
        }
        Poll::Ready(())
    }

    /// Answers a call that failed its checks, and returns its end event.
    fn refuse(&mut self, position: usize) -> Option<Event> {
        let (call, Stage::Checked(verdict)) = &mut self.calls[position] else { return None };
        let answer = Answer::new(call, std::mem::take(verdict.as_mut().as_mut().err()?), None);
        Some(self.answer(position, answer))
    }

    fn launch(&mut self, group: Range<usize>) {
        self.confirmed.cancel();
        let jobs: Vec<_> = group.filter_map(|position| self.job(position, None)).collect();
        self.executor.extend(jobs);
    }

    fn job(
        &mut self,
        position: usize,
        confirmed: Option<CancellationToken>,
    ) -> Option<Job<Answer>> {
        let (call, stage @ Stage::Checked(_)) = &mut self.calls[position] else { return None };
        let Stage::Checked(verdict) = std::mem::replace(stage, Stage::Started) else { return None };
        let (scope, progress) = (self.scope.clone(), self.progress.clone());
        self.jobs.push(position);
        Some(Launch { scope, call: call.clone(), position, progress, confirmed }.job(verdict.ok()?))
    }

    /// The events since the last poll, or `None` when no call is left running.
    fn poll_events(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<impl Iterator<Item = Event> + use<>>> {
        // Looked for first, so that all the updates of a call that has finished are taken below.
        let finished = match self.executor.poll_next_unpin(cx) {
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Ready(finished) => finished,
            Poll::Pending => None,
        };
        let updates = self.progress.take(cx.waker()).into_iter().map(|(position, partial)| {
            let ToolOutput { content, details, .. } = partial;
            Event::ToolExecutionUpdate { call: self.calls[position].0.clone(), content, details }
        });
        let updates: Vec<_> = updates.collect();
        if updates.is_empty() && finished.is_none() {
            return Poll::Pending;
        }
        Poll::Ready(Some(updates.into_iter().chain(finished.map(|finished| self.settle(finished)))))
    }

    fn settle(&mut self, (job, result): Finished<Answer>) -> Event {
        let position = self.jobs[job];
        let answer = result.unwrap_or_else(|error| {
            self.progress.close(position);
            Answer::new(&self.calls[position].0, unfinished(&error, &self.scope), None)
        });
        self.answer(position, answer)
    }

    fn answer(&mut self, position: usize, answer: Answer) -> Event {
        let (call, stage) = &mut self.calls[position];
        *stage = Stage::Answered(answer.clone());
        Event::ToolExecutionEnd {
            call: call.clone(),
            result: answer.message,
            terminate: answer.terminate,
        }
    }

    fn take_results(&mut self, end: usize) -> Vec<Message> {
        let start = std::mem::replace(&mut self.recorded, end);
        let result = |(call, stage): &(Arc<ToolCall>, Stage)| match stage {
            Stage::Answered(answer) => answer.message.clone(),
            Stage::Started => ToolResultMessage::interrupted(call).into(),
            _ => Answer::new(call, ToolOutput::error(DROPPED), None).message,
        };
        self.calls[start..end].iter().map(result).map(Message::ToolResult).collect()
    }
}
