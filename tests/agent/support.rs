use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
pub use pi_agent::message::StopReason;
pub use pi_agent::testing::{Reply, ScriptedProvider};
pub use pi_agent::*;
use proptest::test_runner::{Config, RngSeed};
pub use tokio::time::{Instant, sleep};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::default() }
}

pub fn paused<T>(test: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(test)
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct Nap {
    pub ms: u64,
}

/// Sleeps, and ignores cancellation.
pub fn napper(name: &str) -> FnTool<Nap> {
    tool_fn(name, "Sleeps", |nap: Nap, _| async move {
        sleep(ms(nap.ms)).await;
        Ok(format!("slept {}", nap.ms))
    })
}

pub fn naps<'a>(calls: impl IntoIterator<Item = (&'a str, u64)>) -> Reply {
    calls
        .into_iter()
        .fold(Reply::new(), |reply, (tool, ms)| reply.and_call(tool, json!({ "ms": ms })))
}

/// An agent whose model gives `reply` and then says "done".
pub fn once(reply: Reply) -> AgentBuilder {
    Agent::builder(ScriptedProvider::new([reply, "done".into()]))
}

pub fn results(messages: &[Message]) -> Vec<(bool, String)> {
    messages.iter().filter_map(Message::as_tool_result).map(|it| (it.is_error, it.text())).collect()
}

pub fn texts(messages: &[Message]) -> Vec<String> {
    messages.iter().map(Message::text).collect()
}

pub fn kind(event: &Event) -> String {
    json!(event)["type"].as_str().unwrap().to_owned()
}

pub async fn read_until<T>(run: &mut Run<T>, wanted: impl Fn(&Event) -> bool) {
    while !wanted(&run.next().await.expect("the run ended first")) {}
}

/// Keeps the run going for a while without waiting for its end.
pub async fn read_for<T>(run: &mut Run<T>, millis: u64) {
    let read = async { while run.next().await.is_some() {} };
    tokio::time::timeout(ms(millis), read).await.expect_err("the run ended first");
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn push(&self, line: impl Into<String>) {
        self.0.lock().unwrap().push(line.into());
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    /// Logs `line` when the returned value is dropped.
    pub fn on_drop(&self, line: String) -> impl Drop + use<> {
        struct Guard(Log, String);
        impl Drop for Guard {
            fn drop(&mut self) {
                self.0.push(&self.1);
            }
        }
        Guard(self.clone(), line)
    }
}

pub struct Before<F>(pub F);

#[async_trait]
impl<F> Hook for Before<F>
where
    F: Fn(&ToolCall, &Value) -> BoxFuture<'static, Decision> + Send + Sync + 'static,
{
    async fn before_tool_call(
        &self,
        call: &ToolCall,
        arguments: &Value,
        _: &Context,
    ) -> HookResult<Decision> {
        Ok(self.0(call, arguments).await)
    }
}

pub fn before(decide: impl Fn(&ToolCall, &Value) -> Decision + Send + Sync + 'static) -> impl Hook {
    Before(move |call: &ToolCall, arguments: &Value| -> BoxFuture<'static, _> {
        Box::pin(std::future::ready(decide(call, arguments)))
    })
}
