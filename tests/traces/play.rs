//! Drives a session through a scenario, and normalises what happened as the recorder does.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use pi_agent::{Agent, Event, ExecutionMode, Message, Run, Session, Value, json};
use tokio::task::JoinHandle;

use crate::actors::{Stage, pause, tool};
use crate::scenario::{Action, Scenario, history_message, user};

struct Player {
    stage: Arc<Stage>,
    session: Session,
    /// How often each injection's event has been seen.
    matches: Mutex<Vec<usize>>,
    background: Mutex<Vec<JoinHandle<()>>>,
}

pub async fn play(scenario: Scenario) -> Value {
    let stage = Arc::new(Stage { scenario, seen: Mutex::default() });
    let scenario = &stage.scenario;
    let mut agent = Agent::builder(stage.clone())
        .tools(scenario.tools.iter().map(|fields| tool(&stage, fields)))
        .hook(stage.clone())
        .steering_mode(scenario.config.steering_mode)
        .follow_up_mode(scenario.config.follow_up_mode)
        // Pi takes an empty reply for an answer.
        .require_answer(false)
        // Pi waits for ever for a tool that ignores an abort.
        .abort_grace(Duration::from_secs(300));
    if scenario.config.tool_execution == ExecutionMode::Sequential {
        agent = agent.sequential();
    }
    let session = agent.build().unwrap().session();
    session.append(scenario.history.iter().map(history_message)).unwrap();

    let matches = Mutex::new(vec![0; scenario.inject.len()]);
    let player =
        Arc::new(Player { stage: stage.clone(), session, matches, background: Mutex::default() });
    for (number, step) in scenario.steps.iter().enumerate() {
        if let Some(run) = player.act(step, format!("step {number}")) {
            player.clone().read(run).await;
        }
    }
    while let Some(task) = { player.background.lock().unwrap().pop() } {
        task.await.unwrap();
    }
    player.trace()
}

impl Player {
    fn act(&self, action: &Action, label: String) -> Option<Run> {
        let session = &self.session;
        let started = |run: Run| run.refusal().cloned().map_or(Ok(Some(run)), Err);
        let done = match action.r#do.as_str() {
            "prompt" => {
                let contents =
                    action.messages.as_deref().unwrap_or(std::slice::from_ref(&action.content));
                started(session.prompt(contents.iter().map(user).collect::<Vec<_>>()))
            }
            "continue" => started(session.resume()),
            "steer" => session.steer(user(&action.content)).map(|()| None),
            "followUp" => session.follow_up(user(&action.content)).map(|()| None),
            "reset" => session.reset().map(|()| None),
            other => {
                match other {
                    "abort" => session.abort(),
                    "clearSteering" => drop(session.clear_steering()),
                    "clearFollowUp" => drop(session.clear_follow_ups()),
                    _ => panic!("unknown action {other}"),
                }
                Ok(None)
            }
        };
        done.inspect_err(|_| self.stage.seen.lock().unwrap().rejected.push(label)).ok()?
    }

    fn read(self: Arc<Self>, mut run: Run) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            while let Some(event) = run.next().await {
                let Some(line) = line(&event) else { continue };
                self.stage.seen.lock().unwrap().events.push(line.clone());
                for (number, action) in self.stage.scenario.inject.iter().enumerate() {
                    if format!("{line} ").starts_with(&format!("{} ", action.on)) {
                        self.matched(number, action);
                    }
                }
            }
        })
    }

    fn matched(self: &Arc<Self>, number: usize, action: &Action) {
        let matches = &mut self.matches.lock().unwrap()[number];
        *matches += 1;
        if *matches != action.nth.unwrap_or(1) {
            return;
        }
        let (player, after_ms) = (self.clone(), action.after_ms);
        let fire = move |player: &Self| {
            player.act(&player.stage.scenario.inject[number], format!("inject {number}"))
        };
        let run = if after_ms == 0 { fire(self) } else { None };
        self.background.lock().unwrap().push(tokio::spawn(async move {
            pause(after_ms).await;
            if let Some(run) = if after_ms == 0 { run } else { fire(&player) } {
                player.read(run).await;
            }
        }));
    }

    fn trace(&self) -> Value {
        let (scenario, mut seen) = (&self.stage.scenario, self.stage.seen.lock().unwrap());
        let (transcript, queued) = (self.session.messages(), self.session.queued());
        let sent = |message: &Message| {
            let position = transcript.iter().position(|kept| is_same(kept, message));
            position.map_or_else(|| normalise(message), Value::from)
        };
        let texts = |messages: &[Message]| -> Value {
            messages.iter().map(|message| json!(message)["content"][0]["text"].clone()).collect()
        };
        seen.rejected.sort();
        let mut trace = json!({
            "events": seen.events,
            "requests": seen.requests.iter().map(|request| request.iter().map(sent).collect()).collect::<Vec<Value>>(),
            "executed": seen.executed,
            "rejected": seen.rejected,
            "queued": { "steering": texts(&queued.steering), "followUp": texts(&queued.follow_up) },
            "transcript": transcript.iter().map(normalise).collect::<Value>(),
        });
        if scenario.hooks.before.is_some() || scenario.hooks.after.is_some() {
            trace["hookCalls"] = json!(seen.hook_calls);
        }
        // A result that a reset took out of the transcript is written out, and Pi's wording is not.
        let requests = trace["requests"].as_array_mut().unwrap().iter_mut().enumerate();
        for (number, request) in requests {
            for (position, ours) in request.as_array_mut().unwrap().iter_mut().enumerate() {
                crate::hide_wording(ours, &scenario.expected["requests"][number][position]);
            }
        }
        trace
    }
}

fn is_same(a: &Message, b: &Message) -> bool {
    match (a, b) {
        (Message::User(a), Message::User(b)) => Arc::ptr_eq(a, b),
        (Message::Assistant(a), Message::Assistant(b)) => Arc::ptr_eq(a, b),
        (Message::ToolResult(a), Message::ToolResult(b)) => Arc::ptr_eq(a, b),
        _ => false,
    }
}

fn normalise(message: &Message) -> Value {
    const KEPT: [&str; 7] =
        ["role", "content", "stopReason", "toolCallId", "toolName", "isError", "details"];
    let mut json = json!(message);
    json.as_object_mut()
        .unwrap()
        .retain(|key, value| KEPT.contains(&key.as_str()) && *value != json!({}));
    json
}

/// Made from the event's JSON, so that the recordings check its field names too.
fn line(event: &Event) -> Option<String> {
    let event = json!(event);
    let (kind, message, update) =
        (event["type"].as_str()?, &event["message"], &event["assistantMessageEvent"]);
    let words = match kind {
        "message_start" | "message_end" if message["role"] == "toolResult" => {
            json!([message["role"], message["toolCallId"]])
        }
        "message_end" if message["role"] == "assistant" => {
            json!([message["role"], message["stopReason"]])
        }
        "message_start" | "message_end" => json!([message["role"]]),
        "message_update" if update["delta"].is_null() => return None,
        "message_update" => json!([update["type"], update["contentIndex"]]),
        "tool_execution_start" => json!([event["toolCallId"], event["toolName"]]),
        "tool_execution_update" => {
            json!([event["toolCallId"], event["partialResult"]["content"][0]["text"]])
        }
        "tool_execution_end" => {
            json!([event["toolCallId"], if event["isError"] == true { "error" } else { "ok" }])
        }
        "turn_end" => {
            let ids = event["toolResults"].as_array()?.iter().map(|result| &result["toolCallId"]);
            [&message["stopReason"]].into_iter().chain(ids).cloned().collect()
        }
        "agent_end" => json!([event["messages"].as_array()?.len()]),
        _ => json!([]),
    };
    let words =
        words.as_array()?.iter().map(|word| word.as_str().map_or(word.to_string(), Into::into));
    Some([kind.to_owned()].into_iter().chain(words).collect::<Vec<_>>().join(" "))
}
