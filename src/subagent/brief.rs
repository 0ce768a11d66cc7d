//! All that a child is told, and the session that it makes of that, in whichever process.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

use super::mailbox;
use crate::provider::Portable;
use crate::{
    Agent, Context, Decision, Endpoint, Error, Folders, Hook, HookResult, Next, Provider,
    QueueMode, Request, RunSetup, Session, Thinking, ToolCall, ToolOutput, Turn, Value,
    async_trait,
};

/// What a parent tells a child process. See [`serve`](super::serve).
#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub(super) task: String,
    pub(super) system: String,
    pub(super) tools: Vec<(String, Option<Folders>)>,
    pub(super) thinking: Thinking,
    pub(super) model: String,
    pub(super) endpoint: Option<Portable>,
    pub(super) messaging: bool,
}

#[derive(Default)]
pub(super) struct IsChild(AtomicBool);

impl IsChild {
    pub fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Brief {
    /// The name of the model that the child must use.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// The parent's endpoint, if it is [portable](Provider::portable).
    pub fn endpoint(&self) -> Result<Endpoint, Error> {
        let unseen = || Error::config("the parent's provider cannot be seen from a child process");
        self.endpoint.clone().ok_or_else(unseen)?.endpoint()
    }

    /// A session with those of `base`'s tools that the child may have.
    pub(super) fn session(&self, base: &Agent, provider: impl Provider) -> Result<Session, Error> {
        let mut agent = base.sibling(provider).system(&self.system).thinking(self.thinking);
        for (name, folders) in &self.tools {
            let tool = base.tool(name).and_then(|tool| match folders {
                Some(folders) if tool.folders().as_ref() != Some(folders) => {
                    tool.with_folders(folders.clone())
                }
                _ => Some(tool.clone()),
            });
            let missing = || Error::config(format!("the child cannot make the tool `{name}`"));
            agent = agent.tool(tool.ok_or_else(missing)?);
        }
        if self.messaging {
            // Messages to the parent travel as updates.
            agent = agent.tools(mailbox::tools()).max_unread_updates(1024);
        }
        let agent =
            base.hooks().iter().cloned().map(Inherited).fold(agent, |it, hook| it.hook(hook));
        let session = agent.steering_mode(QueueMode::All).never_pause().build()?.session();
        session.local::<IsChild>().0.store(true, Ordering::Relaxed);
        Ok(session)
    }
}

impl fmt::Debug for Brief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Brief").field("model", &self.model).finish_non_exhaustive()
    }
}

/// The part of a hook that guards requests and calls. The rest is about a user's conversation.
struct Inherited(Arc<dyn Hook>);

#[async_trait]
impl Hook for Inherited {
    async fn before_run(&self, setup: &mut RunSetup, cx: &Context) -> HookResult {
        self.0.before_run(setup, cx).await
    }

    async fn transform_context(&self, request: &mut Request, cx: &Context) -> HookResult {
        self.0.transform_context(request, cx).await
    }

    async fn before_tool_call(
        &self,
        call: &ToolCall,
        arguments: &Value,
        cx: &Context,
    ) -> HookResult<Decision> {
        self.0.before_tool_call(call, arguments, cx).await
    }

    async fn after_tool_call(
        &self,
        call: &ToolCall,
        output: &mut ToolOutput,
        cx: &Context,
    ) -> HookResult {
        self.0.after_tool_call(call, output, cx).await
    }

    /// A hook may end a child or rescue it, but not give it more to do.
    async fn finish_turn(&self, turn: &Turn<'_>, cx: &Context) -> HookResult<Next> {
        let next = self.0.finish_turn(turn, cx).await?;
        Ok(if matches!(next, Next::Continue(_)) { Next::AsUsual } else { next })
    }
}
