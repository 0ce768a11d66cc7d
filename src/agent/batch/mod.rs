//! The tool calls of one reply, from the first that is streamed to the last result.
//!
//! Calls are checked in call order, run by the executor, reported as they finish and recorded in
//! call order. A sequential batch takes the same path in groups of one.

mod asking;
mod run;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

use super::approval::Ask;
use super::builder::Config;
use super::call::{Answer, Launch, unfinished};
use super::driver::Scope;
use super::inbox::Lane;
use super::ledger::Step;
use super::preflight::{Cleared, looks_read_only, preflight, unknown};
use super::{Session, Verdict};
use crate::event::Event;
use crate::executor::{Executor, Finished, Job};
use crate::message::{AssistantMessage, Message, StopReason, ToolCall, ToolResultMessage};
use crate::tool::{ExecutionMode, Progress, ToolOutput};
pub(super) use run::Settled;

const CUT: &str = "Not run: the output limit cut this reply. Make the call again, with less in it if it was long.";
const DROPPED: &str = "Not run: the run was stopped.";

type Checked = Result<Cleared, ToolOutput>;

pub(super) struct Batch {
    scope: Arc<Scope>,
    /// `None` until the reply has ended.
    pub reply: Option<Arc<AssistantMessage>>,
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
    /// How many calls have had their start event, and how many their result in the transcript.
    shown: usize,
    recorded: usize,
    /// The calls whose answers the store has not had yet.
    unstored: Vec<usize>,
    asks: HashMap<usize, Ask>,
    /// The ids of the approvals that the approver has been asked for, and its answers.
    asked_live: HashSet<String>,
    verdicts: FuturesUnordered<BoxFuture<'static, (usize, Option<Verdict>)>>,
}

enum Stage {
    New,
    Checking(BoxFuture<'static, Checked>),
    Checked(Box<Checked>),
    Started,
    Answered(Answer),
}

/// What polling a batch has found.
#[derive(PartialEq)]
enum News {
    Events,
    /// A live one.
    Verdict,
    /// No call is running, and no verdict can come.
    Nothing,
}

impl Batch {
    pub fn new(scope: &Arc<Scope>, session: &Session) -> Self {
        let (config, skip) = (scope.config(), scope.abort().child_token());
        let mut state = session.state();
        state.skip = Some(skip.clone());
        if state.inbox.first_waiting(&[Lane::Redirect]).is_some() {
            skip.cancel();
        }
        let executor = Executor::with_signals(scope.abort().child_token(), skip.clone());
        Self {
            scope: scope.clone(),
            reply: None,
            calls: Vec::new(),
            executor: executor.limit(config.max_parallel_calls).grace(config.abort_grace),
            jobs: Vec::new(),
            progress: Arc::new(Progress::new(config.max_unread_updates)),
            skip,
            confirmed: CancellationToken::new(),
            early: true,
            one_by_one: false,
            shown: 0,
            recorded: 0,
            unstored: Vec::new(),
            asks: HashMap::new(),
            asked_live: HashSet::new(),
            verdicts: FuturesUnordered::new(),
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
                Stage::Checked(checked)
                    if checked
                        .as_ref()
                        .as_ref()
                        .is_ok_and(|call| call.read_only && call.approval.is_none()) =>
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
    pub fn adopt(&mut self, reply: &Arc<AssistantMessage>) {
        self.reply = Some(reply.clone());
        let stage = || match reply.stop_reason {
            StopReason::Length => Stage::Checked(Box::new(Err(ToolOutput::error(CUT)))),
            _ => Stage::New,
        };
        let mut early = std::mem::take(&mut self.calls).into_iter().map(|(_, stage)| stage);
        self.calls = reply
            .tool_calls()
            .map(|call| (call.clone(), early.next().unwrap_or_else(stage)))
            .collect();
        // Noted at once, since a run that resumes the batch does not know what was offered.
        for (position, call) in reply.tool_calls().enumerate() {
            if let Some(Answer { message, terminate }) = self.if_withheld(call) {
                self.scope.step(|| Step::Finish { call: position, result: message, terminate });
            }
        }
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

    /// The answer to a call of a tool that a hook took out of the request.
    fn if_withheld(&self, call: &ToolCall) -> Option<Answer> {
        let refuse = || Answer::new(call, unknown(&self.scope, call), None);
        self.scope.withholds(&call.name).then(refuse)
    }

    fn next_group(&self) -> Option<Range<usize>> {
        let end = if self.one_by_one { self.recorded + 1 } else { self.calls.len() };
        (self.recorded < self.calls.len()).then_some(self.recorded..end)
    }

    /// A call's start event, unless it has had one in this run or has its answer from an earlier.
    fn show(&mut self, position: usize) -> Option<Event> {
        let (call, stage) = &self.calls[position];
        let is_new = position >= self.shown && !matches!(stage, Stage::Answered(_));
        self.shown = self.shown.max(position + 1);
        is_new.then(|| Event::ToolExecutionStart { call: call.clone() })
    }

    fn poll_check(&mut self, position: usize, cx: &mut Context<'_>) -> Poll<()> {
        let (call, stage) = &mut self.calls[position];
        if let Stage::New = stage {
            let (scope, call, skip) = (self.scope.clone(), call.clone(), self.skip.clone());
            let asked = self.asks.get(&position).cloned();
            *stage = Stage::Checking(
                async move { preflight(&scope, &call, &skip, asked).await }.boxed(),
            );
        }
        if let Stage::Checking(check) = stage {
            *stage = Stage::Checked(Box::new(ready!(check.poll_unpin(cx))));
        }
        Poll::Ready(())
    }

    /// Answers a call that failed its checks, and returns its end event.
    fn refuse(&mut self, position: usize) -> Option<Event> {
        let (call, Stage::Checked(checked)) = &mut self.calls[position] else { return None };
        let answer = Answer::new(call, std::mem::take(checked.as_mut().as_mut().err()?), None);
        Some(self.answer(position, answer))
    }

    fn launch(&mut self, group: Range<usize>) {
        self.confirmed.cancel();
        let jobs: Vec<_> =
            self.free(group).into_iter().filter_map(|position| self.job(position, None)).collect();
        self.executor.extend(jobs);
    }

    fn job(
        &mut self,
        position: usize,
        confirmed: Option<CancellationToken>,
    ) -> Option<Job<Answer>> {
        let (call, stage @ Stage::Checked(_)) = &mut self.calls[position] else { return None };
        let Stage::Checked(checked) = std::mem::replace(stage, Stage::Started) else { return None };
        let (scope, progress) = (self.scope.clone(), self.progress.clone());
        self.jobs.push(position);
        Some(Launch { scope, call: call.clone(), position, progress, confirmed }.job(checked.ok()?))
    }

    /// Adds the events since the last poll to `events`.
    fn poll_news(&mut self, events: &mut Vec<Event>, cx: &mut Context<'_>) -> Poll<News> {
        let may_come = match self.poll_verdict(cx) {
            Poll::Ready(true) => return Poll::Ready(News::Verdict),
            polled => polled.is_pending(),
        };
        // Looked for first, so that all the updates of a call that has finished are taken below.
        let is_running = loop {
            match self.executor.poll_next_unpin(cx) {
                Poll::Ready(Some(finished)) => events.push(self.settle(finished)),
                polled => break polled.is_pending(),
            }
        };
        let updates = self.progress.take(cx.waker()).into_iter().map(|(position, mut partial)| {
            self.scope.secrets().mask_output(&mut partial);
            let ToolOutput { content, details, .. } = partial;
            Event::ToolExecutionUpdate { call: self.calls[position].0.clone(), content, details }
        });
        events.splice(..0, updates);
        match (events.is_empty(), is_running || may_come) {
            (false, _) => Poll::Ready(News::Events),
            (true, true) => Poll::Pending,
            (true, false) => Poll::Ready(News::Nothing),
        }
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
        self.unstored.extend(self.scope.journal.as_ref().map(|_| position));
        Event::ToolExecutionEnd {
            call: call.clone(),
            result: answer.message,
            terminate: answer.terminate,
        }
    }

    /// The results that are next in order.
    fn take_answered(&mut self) -> Vec<Message> {
        let waiting = self.calls[self.recorded..self.shown.max(self.recorded)].iter();
        let answered = waiting.take_while(|(_, stage)| matches!(stage, Stage::Answered(_))).count();
        self.take_results(self.recorded + answered)
    }

    /// Notes the answers that cannot join the transcript yet.
    fn note_unstored(&mut self) {
        for call in self.unstored.drain(..) {
            if let Stage::Answered(Answer { message, terminate }) = &self.calls[call].1
                && (call >= self.recorded || *terminate)
            {
                self.scope.step(|| Step::Finish {
                    call,
                    result: message.clone(),
                    terminate: *terminate,
                });
            }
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
