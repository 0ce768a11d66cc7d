//! Keeps a conversation inside the model's window, by summarising its older part.

mod cut;
mod files;
mod summarize;

use serde::Serialize;

use crate::message::Message;
use crate::sync::until_aborted;
use crate::{
    Context, Error, ErrorKind, Hook, HookResult, Next, RunSetup, Session, Turn, Usage, Value,
    async_trait, json,
};
use cut::Cut;

const SMALLEST_WINDOW: u64 = 2048;

/// A [`Hook`] that compacts when the context nears the window, and once after an overflow.
///
/// ```
/// # use pi_agent::{Agent, Compaction, Endpoint};
/// let agent = Agent::builder(Endpoint::anthropic("claude-sonnet-5-6")).hook(Compaction::new());
/// ```
///
/// The user's latest prompt stays word for word. The store keeps every message, and a summary that fails changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Compaction {
    window: Option<u64>,
    reserve: u64,
    keep_recent: u64,
}

/// What a compaction did.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Compacted {
    /// What now stands for the older messages.
    pub summary: String,
    /// The entry of the first message that was kept, if there is a store.
    pub first_kept_entry_id: Option<String>,
    /// The size of the context before.
    pub tokens_before: u64,
    /// An estimate of its size now.
    pub estimated_tokens_after: u64,
    /// What the summary took.
    pub usage: Usage,
}

/// What has been tried in this run.
#[derive(Clone, Copy, Default)]
struct Tried {
    overflow: bool,
    /// The size of the context when a summary last failed.
    failed_at: Option<u64>,
}

impl Default for Compaction {
    fn default() -> Self {
        Self { window: None, reserve: 16_384, keep_recent: 20_000 }
    }
}

impl Compaction {
    /// Uses the model's own window. If that is not known, it acts only on an overflow and on request.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the window, in tokens. The model's own counts instead if it is known to be smaller.
    pub fn window(self, tokens: u64) -> Self {
        Self { window: Some(tokens), ..self }
    }

    /// Sets how much of the window is kept free: 16,384 tokens by default, and at most half.
    pub fn reserve(self, tokens: u64) -> Self {
        Self { reserve: tokens, ..self }
    }

    /// Sets how much of the end stays as it is: 20,000 tokens by default, and at most a quarter of the
    /// window or half of the transcript.
    pub fn keep_recent(self, tokens: u64) -> Self {
        Self { keep_recent: tokens, ..self }
    }

    /// Compacts now. `focus` tells the summary what matters most.
    pub async fn compact(
        &self,
        session: &Session,
        focus: Option<&str>,
    ) -> Result<Compacted, Error> {
        let cx = Context::default();
        cx.insert(session.clone());
        let compacted = self.shorten(session, session.messages(), focus, &cx).await?;
        session.flush().await.map(|()| compacted)
    }

    fn window_of(&self, session: &Session) -> Option<u64> {
        self.window.into_iter().chain(session.model().facts.context_window).min()
    }

    fn cut(&self, session: &Session, messages: &[Message]) -> Option<Cut> {
        let keep = self.keep_recent.min(self.window_of(session).unwrap_or(u64::MAX) / 4);
        cut::find(messages, &session.latest_prompt(), keep)
    }

    async fn shorten(
        &self,
        session: &Session,
        messages: Vec<Message>,
        focus: Option<&str>,
        cx: &Context,
    ) -> Result<Compacted, Error> {
        let tokens_before = session.context_tokens();
        let window = self.window_of(session).unwrap_or(u64::MAX);
        let cut = self.cut(session, &messages);
        let cut = cut.ok_or_else(|| Error::config("the conversation is too short to compact"))?.at;
        let writer =
            summarize::Writer::new(session, cx, window, self.reserve.min(window / 2), focus)?;
        let summary = writer.summary(&messages, cut).await?;
        let (text, usage) = (summary.text.clone(), summary.usage);
        let first_kept_entry_id = session.summarize(&messages[cut], summary)?;
        let estimated_tokens_after = session.context_tokens();
        Ok(Compacted {
            summary: text,
            first_kept_entry_id,
            tokens_before,
            estimated_tokens_after,
            usage,
        })
    }

    /// Compacts as a part of a run, and says whether it did. `failed` is a reply to leave out.
    async fn step_in(&self, session: &Session, failed: Option<&Message>, cx: &Context) -> bool {
        let mut messages = session.messages();
        messages.truncate(messages.len() - usize::from(failed.is_some()));
        if self.cut(session, &messages).is_none() {
            return false;
        }
        let reason = if failed.is_some() { "overflow" } else { "threshold" };
        // An overflow shows that the window is no larger than the context.
        let at_most = failed.map(|reply| {
            session.context_tokens().max(reply.usage().total_tokens()).max(SMALLEST_WINDOW)
        });
        let this = Self { window: self.window.into_iter().chain(at_most).min(), ..*self };
        cx.emit(started(reason));
        let result =
            until_aborted(cx.cancellation(), this.shorten(session, messages, None, cx)).await;
        cx.emit(ended(reason, &result));
        result.is_ok() && failed.is_none_or(|reply| session.hide(reply).is_ok())
    }

    /// Compacts if the context is near the window, counting the tokens that are `coming`.
    async fn keep_room(&self, session: &Session, coming: u64, cx: &Context) {
        let Some(window) = self.window_of(session) else { return };
        let context = session.context_tokens();
        let tried = Tried::of(cx);
        let has_just_failed = tried.failed_at.is_some_and(|at| at.abs_diff(context) < window / 4);
        if context.saturating_add(coming) <= window - self.reserve.min(window / 2)
            || has_just_failed
        {
            return;
        }
        // Where instructions, tools or the prompt fill the window, another summary would gain too little.
        let messages = session.messages();
        let has_summary = messages.iter().any(|message| message.as_summary().is_some());
        let least = if has_summary { (window / 8).min(self.keep_recent) } else { 0 };
        if self.cut(session, &messages).is_some_and(|cut| cut.replaced >= least) {
            let has_failed = !self.step_in(session, None, cx).await;
            cx.insert(Tried { failed_at: has_failed.then_some(context), ..tried });
        }
    }
}

impl Tried {
    fn of(cx: &Context) -> Self {
        cx.get().unwrap_or_default()
    }
}

#[async_trait]
impl Hook for Compaction {
    async fn before_run(&self, setup: &mut RunSetup, cx: &Context) -> HookResult {
        // A subagent inherits its parent's context, so reset the record of failed compactions.
        cx.insert(Tried::default());
        setup.context_window = self.window.or(setup.context_window);
        let coming = setup.messages.iter().map(Message::estimated_tokens).sum();
        self.keep_room(&cx.get().ok_or("there is no session")?, coming, cx).await;
        Ok(())
    }

    async fn finish_turn(&self, turn: &Turn<'_>, cx: &Context) -> HookResult<Next> {
        let (session, tried): (Session, _) =
            (cx.get().ok_or("there is no session")?, Tried::of(cx));
        let overflow = turn.error.is_some_and(|error| error.kind() == ErrorKind::ContextOverflow);
        cx.insert(Tried { overflow, ..tried });
        if overflow
            && !tried.overflow
            && self.step_in(&session, session.messages().last(), cx).await
        {
            return Ok(Next::Retry);
        }
        // A conversation that is not kept may have no next request to make room for.
        let goes_on = !turn.tool_results.is_empty() || session.agent().store().is_some();
        if turn.error.is_none() && goes_on {
            self.keep_room(&session, 0, cx).await;
        }
        Ok(Next::AsUsual)
    }
}

pub(crate) fn started(reason: &str) -> Value {
    json!({ "type": "compaction_start", "reason": reason })
}

pub(crate) fn ended(reason: &str, result: &Result<Compacted, Error>) -> Value {
    let aborted = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Aborted);
    let will_retry = reason == "overflow" && result.is_ok();
    let mut event = json!({ "type": "compaction_end", "reason": reason, "aborted": aborted, "willRetry": will_retry });
    match result {
        Ok(compacted) => event["result"] = json!(compacted),
        Err(error) => event["errorMessage"] = json!(error.to_string()),
    }
    event
}
