//! An agent's settings, and their defaults.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;

use super::approval::Approver;
use super::hook::Permissions;
use super::open::OpenSessions;
use super::overlong::PAGER;
use super::{Agent, Approval, Decision, Hook, QueueMode, Verdict};
use crate::error::Error;
use crate::executor::{DEFAULT_GRACE, DEFAULT_LIMIT};
use crate::message::ToolCall;
use crate::provider::{
    DEFAULT_MAX_MESSAGE_BYTES, Options, Provider, RetryPolicy, Thinking, ThinkingBudgets,
};
use crate::secrets::Secrets;
use crate::store::Store;
use crate::tool::{Context, ExecutionMode, Tool, ToolSpec};

#[derive(Clone)]
pub(super) struct Config {
    pub provider: Arc<dyn Provider>,
    pub system: Arc<str>,
    pub options: Options,
    pub retry: RetryPolicy,
    pub tools: Vec<Registered>,
    /// Derived from `tools` by `build`, like `by_name`.
    pub specs: Arc<[ToolSpec]>,
    pub by_name: HashMap<String, usize>,
    pub specs_with_pager: OnceLock<Arc<[ToolSpec]>>,
    pub hooks: Vec<Arc<dyn Hook>>,
    pub approver: Option<Arc<Approver>>,
    pub never_pauses: bool,
    pub store: Option<Arc<dyn Store>>,
    /// This agent's own: `build` starts a new list.
    pub open: Arc<OpenSessions>,
    pub sequential: bool,
    pub steering_mode: QueueMode,
    pub follow_up_mode: QueueMode,
    pub max_turns: usize,
    pub max_parallel_calls: usize,
    pub max_queued: usize,
    pub max_message_bytes: usize,
    pub max_unread_updates: usize,
    pub max_output_repairs: usize,
    pub max_result_bytes: usize,
    pub max_repeats: usize,
    pub max_cut_calls: usize,
    pub requires_answer: bool,
    pub tool_timeout: Duration,
    pub abort_grace: Duration,
    pub trace_content: bool,
    pub masks_secrets: bool,
    pub given_secrets: Secrets,
    /// Those that were given, and the environment's as the first result found them.
    pub fixed_secrets: OnceLock<Secrets>,
}

/// A tool, with the answers that it is asked for only once.
#[derive(Clone)]
pub(super) struct Registered {
    pub tool: Arc<dyn Tool>,
    pub spec: ToolSpec,
    pub mode: ExecutionMode,
    pub timeout: Option<Duration>,
}

impl Registered {
    pub fn new(tool: impl Tool) -> Self {
        Self {
            spec: tool.spec(),
            mode: tool.execution_mode(),
            timeout: tool.timeout(),
            tool: Arc::new(tool),
        }
    }
}

impl Config {
    /// Whether it has the workspace's `read`, which can open the file of a cut result.
    pub fn reads_files(&self) -> bool {
        self.tool("read").is_some_and(|read| read.tool.folders().is_some())
    }

    /// The tools on offer once a result has been cut that no file can show.
    pub fn specs_with_pager(&self) -> Arc<[ToolSpec]> {
        let pager = self.tool(PAGER.spec.name()).is_none().then_some(&PAGER.spec);
        self.specs_with_pager
            .get_or_init(|| self.specs.iter().chain(pager).cloned().collect())
            .clone()
    }

    pub fn tool(&self, name: &str) -> Option<&Registered> {
        self.by_name.get(name).map(|&index| &self.tools[index])
    }
}

/// Describes an [`Agent`]. Mistakes are reported by [`build`](Self::build).
#[derive(Clone)]
#[must_use]
pub struct AgentBuilder(pub(super) Config);

impl AgentBuilder {
    pub(super) fn new(provider: Arc<dyn Provider>) -> Self {
        Self(Config {
            provider,
            system: Arc::default(),
            options: Options::default(),
            retry: RetryPolicy::default(),
            tools: Vec::new(),
            specs: Arc::default(),
            by_name: HashMap::new(),
            specs_with_pager: OnceLock::new(),
            hooks: Vec::new(),
            approver: None,
            never_pauses: false,
            store: None,
            open: Arc::default(),
            sequential: false,
            steering_mode: QueueMode::default(),
            follow_up_mode: QueueMode::default(),
            max_turns: 200,
            max_parallel_calls: DEFAULT_LIMIT,
            max_queued: 1024,
            max_message_bytes: DEFAULT_MAX_MESSAGE_BYTES,
            max_unread_updates: 1024,
            max_output_repairs: 2,
            max_result_bytes: 200_000,
            max_repeats: 20,
            max_cut_calls: 5,
            requires_answer: true,
            tool_timeout: Duration::from_secs(600),
            abort_grace: DEFAULT_GRACE,
            trace_content: false,
            masks_secrets: true,
            given_secrets: Secrets::default(),
            fixed_secrets: OnceLock::new(),
        })
    }

    /// Sets the system prompt.
    pub fn system(self, prompt: impl Into<String>) -> Self {
        Self(Config { system: prompt.into().into(), ..self.0 })
    }

    /// Adds a tool.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        self.0.tools.push(Registered::new(tool));
        self
    }

    /// Adds several tools, such as a list of `Arc<dyn Tool>`.
    pub fn tools(self, tools: impl IntoIterator<Item = impl Tool>) -> Self {
        tools.into_iter().fold(self, Self::tool)
    }

    /// Adds a hook after those added before.
    pub fn hook(mut self, hook: impl Hook) -> Self {
        self.0.hooks.push(Arc::new(hook));
        self
    }

    /// Adds a hook that does nothing but [decide on each call](Hook::before_tool_call), given the
    /// call and its validated arguments.
    pub fn permissions(
        self,
        decide: impl Fn(&ToolCall, &Value) -> Decision + Send + Sync + 'static,
    ) -> Self {
        self.hook(Permissions(decide))
    }

    /// Answers approvals live, those of in-process subagents too. Other calls go on meanwhile. On
    /// `None`, or without an approver, the run ends as paused.
    pub fn approver<F>(self, ask: impl Fn(Approval, Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<Verdict>> + Send + 'static,
    {
        Self(Config {
            approver: Some(Arc::new(move |approval, cx| Box::pin(ask(approval, cx)))),
            ..self.0
        })
    }

    /// Denies a call that is not approved live, in place of pausing. Subagents do.
    pub fn never_pause(self) -> Self {
        Self(Config { never_pauses: true, ..self.0 })
    }

    /// Saves every session in `store`. Without one, a transcript lives as long as its session.
    pub fn store(self, store: impl Store) -> Self {
        Self(Config { store: Some(Arc::new(store)), ..self.0 })
    }

    /// Sets how hard the model thinks. Without a level, the model does what it does by default.
    pub fn thinking(mut self, level: Thinking) -> Self {
        self.0.options.thinking = level;
        self
    }

    /// Sets the token budget of each thinking level.
    pub fn thinking_budgets(mut self, budgets: ThinkingBudgets) -> Self {
        self.0.options.thinking_budgets = budgets;
        self
    }

    /// Limits the tokens of each answer. The budget of a [thinking level](Self::thinking) comes on top.
    /// A model that thinks although no level is set takes its thinking from this limit.
    pub fn max_tokens(mut self, tokens: u32) -> Self {
        self.0.options.max_tokens = Some(tokens);
        self
    }

    /// Sets the sampling temperature.
    pub fn temperature(mut self, temperature: f64) -> Self {
        self.0.options.temperature = Some(temperature);
        self
    }

    /// Sets when a failed request is tried again. Three times by default.
    pub fn retry(self, retry: RetryPolicy) -> Self {
        Self(Config { retry, ..self.0 })
    }

    /// Runs every batch one call at a time, whatever its tools say.
    pub fn sequential(self) -> Self {
        Self(Config { sequential: true, ..self.0 })
    }

    /// Sets how many steering messages a turn takes. One by default.
    pub fn steering_mode(self, steering_mode: QueueMode) -> Self {
        Self(Config { steering_mode, ..self.0 })
    }

    /// Sets how many follow-ups a turn takes. One by default.
    pub fn follow_up_mode(self, follow_up_mode: QueueMode) -> Self {
        Self(Config { follow_up_mode, ..self.0 })
    }

    /// Limits the turns of one run. 200 by default.
    pub fn max_turns(self, max_turns: usize) -> Self {
        Self(Config { max_turns, ..self.0 })
    }

    /// Limits the calls that run at once; the next starts when any ends. 128 by default.
    pub fn max_parallel_calls(self, max_parallel_calls: usize) -> Self {
        Self(Config { max_parallel_calls, ..self.0 })
    }

    /// Limits the messages in each of a session's queues. 1,024 by default.
    pub fn max_queued(self, max_queued: usize) -> Self {
        Self(Config { max_queued, ..self.0 })
    }

    /// Limits the size of a reply, which then fails, and of a tool result, which is then replaced
    /// by an error. 32 MiB by default.
    pub fn max_message_bytes(self, max_message_bytes: usize) -> Self {
        Self(Config { max_message_bytes, ..self.0 })
    }

    /// Limits the text of a result that the model is shown. 200,000 bytes by default, and at most about
    /// a quarter of the model's window.
    ///
    /// A longer result is cut, and keeps its [whole text](crate::message::ToolResultMessage::uncut). The
    /// model can page through that: in a file if it has the workspace's `read`, and otherwise with the
    /// tool `read_cut_result`, which is offered from the first cut on.
    pub fn max_result_bytes(self, max_result_bytes: usize) -> Self {
        Self(Config { max_result_bytes, ..self.0 })
    }

    /// Limits the turns in a row that only repeat recent calls and get the same results. 20 by default.
    ///
    /// The model is told after a quarter of them, and after all the run fails with
    /// [`ErrorKind::Stuck`](crate::ErrorKind::Stuck). `usize::MAX` turns the check off.
    pub fn max_repeats(self, max_repeats: usize) -> Self {
        Self(Config { max_repeats, ..self.0 })
    }

    /// Limits the replies in a row whose calls the output limit cuts. After 5 by default, the run fails
    /// with [`ErrorKind::Stuck`](crate::ErrorKind::Stuck).
    pub fn max_cut_calls(self, max_cut_calls: usize) -> Self {
        Self(Config { max_cut_calls, ..self.0 })
    }

    /// Sets whether a run must end with an answer, which it must by default.
    ///
    /// A reply is no answer if it is empty, only thinking, or a tool call written as text. The model is
    /// then asked once more, and after a second such reply the run fails with
    /// [`ErrorKind::NoAnswer`](crate::ErrorKind::NoAnswer).
    pub fn require_answer(self, requires_answer: bool) -> Self {
        Self(Config { requires_answer, ..self.0 })
    }

    /// Limits the progress updates that one call keeps for a slow reader. 1,024 by default.
    pub fn max_unread_updates(self, max_unread_updates: usize) -> Self {
        Self(Config { max_unread_updates, ..self.0 })
    }

    /// Limits the turns in which the model may correct a typed answer. 2 by default.
    pub fn max_output_repairs(self, max_output_repairs: usize) -> Self {
        Self(Config { max_output_repairs, ..self.0 })
    }

    /// Limits how long a call runs, unless its tool has a timeout of its own. 10 minutes by default.
    pub fn tool_timeout(self, tool_timeout: Duration) -> Self {
        Self(Config { tool_timeout, ..self.0 })
    }

    /// Sets how long a tool or hook may go on after an abort. 2 seconds by default.
    pub fn abort_grace(self, abort_grace: Duration) -> Self {
        Self(Config { abort_grace, ..self.0 })
    }

    /// Records prompts, replies, arguments and results on tracing spans, which by default hold only
    /// names, ids and counts.
    pub fn trace_content(self) -> Self {
        Self(Config { trace_content: true, ..self.0 })
    }

    /// Adds a value to the [`Secrets`] that are masked in tools' results and updates.
    pub fn secret(mut self, value: impl AsRef<str>) -> Self {
        self.0.given_secrets.insert(value.as_ref());
        Self(Config { fixed_secrets: OnceLock::new(), ..self.0 })
    }

    /// With `false`, tools' results reach the model with any [`Secrets`] in them.
    pub fn mask_secrets(self, masks_secrets: bool) -> Self {
        Self(Config { masks_secrets, ..self.0 })
    }

    /// Checks the provider, the tools and the limits.
    pub fn build(self) -> Result<Agent, Error> {
        self.0.provider.check()?;
        self.finish()
    }

    pub(super) fn finish(self) -> Result<Agent, Error> {
        let mut config = self.0;
        for (name, limit) in
            [("max_turns", config.max_turns), ("max_parallel_calls", config.max_parallel_calls)]
        {
            if limit == 0 {
                return Err(Error::config(format!("{name} must be at least 1")));
            }
        }
        config.open = Arc::default();
        config.by_name.clear();
        config.specs_with_pager = OnceLock::new();
        for (index, Registered { spec, .. }) in config.tools.iter().enumerate() {
            spec.check()?;
            if config.by_name.insert(spec.name().to_owned(), index).is_some() {
                return Err(Error::config(format!("two tools are called `{}`", spec.name())));
            }
        }
        config.specs = config.tools.iter().map(|tool| tool.spec.clone()).collect();
        Ok(Agent(Arc::new(config)))
    }
}

impl fmt::Debug for AgentBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentBuilder").finish_non_exhaustive()
    }
}
