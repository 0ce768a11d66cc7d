//! A scenario's model, tools and hooks, which behave as the recorder's do.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use pi_agent::message::{Block, StopReason};
use pi_agent::provider::{Delta, DeltaStream, Finish};
use pi_agent::*;
use serde_json::Map;

use crate::scenario::{self, CallHook, Scenario, blocks, user};

pub struct Stage {
    pub scenario: Scenario,
    pub seen: Mutex<Seen>,
}

#[derive(Default)]
pub struct Seen {
    pub events: Vec<String>,
    pub requests: Vec<Vec<Message>>,
    pub executed: Map<String, Value>,
    pub hook_calls: Vec<String>,
    pub rejected: Vec<String>,
    turns: usize,
}

pub async fn pause(ms: u64) {
    if ms > 0 {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }
}

impl Provider for Stage {
    fn stream(&self, request: Request) -> DeltaStream {
        let mut seen = self.seen.lock().unwrap();
        let reply = self.scenario.replies.get(seen.requests.len());
        let sent = request
            .messages()
            .iter()
            .filter(|it| !it.as_assistant().is_some_and(|reply| reply.failed()));
        seen.requests.push(sent.cloned().collect());
        let Some(reply) = reply else {
            return stream::iter([Err(Error::new(ErrorKind::Config, "ran out of replies"))])
                .boxed();
        };
        let content: Vec<Block> = blocks(&reply.content);
        let has_calls = content.iter().any(|block| block.as_tool_call().is_some());
        let failure = |kind| Err(Error::new(kind, reply.error_message.clone().unwrap_or_default()));
        let end = match reply.stop_reason {
            Some(StopReason::Error) => failure(ErrorKind::Rejected),
            Some(StopReason::Aborted) => failure(ErrorKind::Aborted),
            Some(StopReason::Length) => Ok(Finish::Length),
            Some(StopReason::ToolUse) => Ok(Finish::ToolUse),
            None if has_calls => Ok(Finish::ToolUse),
            _ => Ok(Finish::Stop),
        };
        let start = (!reply.no_start).then(|| Delta::Start(self.model()));
        let deltas = start.into_iter().chain(content.into_iter().enumerate().flat_map(deltas));
        let delay_ms = reply.delay_ms;
        let end = stream::once(async move {
            pause(delay_ms).await;
            end.map(Delta::End)
        });
        stream::iter(deltas.map(Ok)).chain(end).boxed()
    }
}

fn deltas((block, content): (usize, Block)) -> Vec<Delta> {
    let (mut deltas, signature) = match content {
        Block::Text { text, signature } => (vec![Delta::Text { block, text }], signature),
        Block::Thinking { text, signature, redacted } => {
            let hidden = redacted.then(|| Delta::RedactedThinking { block, data: String::new() });
            (hidden.into_iter().chain([Delta::Thinking { block, text }]).collect(), signature)
        }
        Block::ToolCall(call) => {
            let open = Delta::ToolCall { block, id: call.id.clone(), name: call.name.clone() };
            (
                vec![open, Delta::Arguments { block, json: call.arguments.to_string() }],
                call.signature.clone(),
            )
        }
        other => panic!("unknown block {other:?}"),
    };
    deltas.extend(signature.map(|signature| Delta::Signature { block, signature }));
    deltas.push(Delta::BlockEnd { block });
    deltas
}

pub fn tool(stage: &Arc<Stage>, fields: &Map<String, Value>) -> FnTool {
    let tool: scenario::Tool = serde_json::from_value(fields.clone().into()).unwrap();
    let spec = ToolSpec::new(
        &tool.name,
        &tool.name,
        tool.parameters.unwrap_or(json!({ "type": "object" })),
    );
    let (stage, fields) = (stage.clone(), fields.clone());
    let body = move |arguments: Value, cx: ToolContext| {
        let id = &cx.call().id;
        stage.seen.lock().unwrap().executed.insert(id.clone(), arguments);
        let mut fields = fields.clone();
        fields.extend(stage.scenario.calls.get(id).cloned().unwrap_or_default());
        work(serde_json::from_value(fields.into()).unwrap(), cx)
    };
    FnTool::new(spec, body).with_mode(tool.mode)
}

async fn work(tool: scenario::Tool, cx: ToolContext) -> Result<ToolOutput, ToolError> {
    let abort =
        if tool.ignore_abort { CancellationToken::new() } else { cx.cancellation().clone() };
    let mut now = 0;
    let updates = tool.updates.iter().map(|update| (update.at_ms, Some(&update.text)));
    for (at_ms, text) in updates.chain([(tool.delay_ms, None)]).collect::<Vec<_>>() {
        if abort.run_until_cancelled(pause(at_ms.saturating_sub(now))).await.is_none() {
            pause(tool.abort_delay_ms).await;
            return Err("aborted".into());
        }
        now = at_ms;
        text.into_iter().for_each(|text| cx.update(text.as_str()));
    }
    if let Some(error) = tool.error {
        return Err(error.into());
    }
    let mut output = ToolOutput::new(blocks::<Content>(&tool.result.unwrap_or(json!("ok"))));
    (output.details, output.is_error, output.terminate) =
        (tool.details, tool.is_error, tool.terminate);
    Ok(output)
}

impl Stage {
    async fn call_hook(&self, kind: &str, call: &ToolCall) -> HookResult<CallHook> {
        self.seen.lock().unwrap().hook_calls.push(format!("{kind} {}", call.id));
        let hooks =
            if kind == "before" { &self.scenario.hooks.before } else { &self.scenario.hooks.after };
        let hook =
            hooks.as_ref().and_then(|hooks| hooks.get(&call.id)).cloned().unwrap_or_default();
        pause(hook.delay_ms).await;
        hook.error.clone().map_or(Ok(hook), |error| Err(error.into()))
    }
}

#[async_trait]
impl Hook for Stage {
    async fn transform_context(&self, request: &mut Request, _: &Context) -> HookResult {
        let (transform, messages) =
            (&self.scenario.hooks.transform_context, request.messages_mut());
        if transform.keep_last > 0 {
            messages.drain(..messages.len().saturating_sub(transform.keep_last));
        }
        messages.extend(transform.append.as_ref().map(user));
        Ok(())
    }

    async fn before_tool_call(
        &self,
        call: &ToolCall,
        _: &Value,
        _: &Context,
    ) -> HookResult<Decision> {
        let hook = self.call_hook("before", call).await?;
        let mut refusal = ToolOutput::error(hook.reason.unwrap_or_default());
        refusal.terminate = hook.terminate.unwrap_or_default();
        Ok(if hook.block { Decision::Answer(refusal) } else { Decision::Allow })
    }

    async fn after_tool_call(
        &self,
        call: &ToolCall,
        output: &mut ToolOutput,
        _: &Context,
    ) -> HookResult {
        let hook = self.call_hook("after", call).await?;
        output.content = hook.content.as_ref().map_or(output.content.clone(), blocks);
        output.details = hook.details.unwrap_or(output.details.clone());
        output.is_error = hook.is_error.unwrap_or(output.is_error);
        output.terminate = hook.terminate.unwrap_or(output.terminate);
        Ok(())
    }

    async fn finish_turn(&self, _: &Turn<'_>, _: &Context) -> HookResult<Next> {
        // The recorder counts turns over all runs.
        let turns = &mut self.seen.lock().unwrap().turns;
        *turns += 1;
        Ok(match self.scenario.hooks.finish_turn.get(turns).map(String::as_str) {
            None => Next::AsUsual,
            Some("continue") => Next::Continue(Vec::new()),
            Some("end") => Next::End,
            Some(other) => panic!("unknown answer {other}"),
        })
    }
}
