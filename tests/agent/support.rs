use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
pub use pi_agent::message::StopReason;
use pi_agent::store::{Entry, MemoryStore, Store, Writer};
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

/// A store that takes a while over each write, and fails once it has made `room` of them.
#[derive(Clone, Default)]
pub struct Disk {
    pub kept: MemoryStore,
    pub room: Arc<AtomicUsize>,
    /// How many entries of the first failed write arrive all the same.
    pub keeps_on_failure: Arc<AtomicUsize>,
}

pub fn disk(room: usize) -> Disk {
    Disk { room: Arc::new(room.into()), ..Disk::default() }
}

struct Slow(Disk, Box<dyn Writer>);

#[async_trait]
impl Store for Disk {
    async fn load(&self, id: &str) -> Result<Vec<Entry>, BoxError> {
        self.kept.load(id).await
    }

    async fn claim(&self, id: &str) -> Result<Box<dyn Writer>, BoxError> {
        Ok(Box::new(Slow(self.clone(), self.kept.claim(id).await?)))
    }
}

#[async_trait]
impl Writer for Slow {
    fn last_id(&self) -> Option<&str> {
        self.1.last_id()
    }

    async fn append(&mut self, entries: &[Entry]) -> Result<(), BoxError> {
        sleep(ms(5)).await;
        if self.0.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1)).is_err() {
            let kept = self.0.keeps_on_failure.swap(0, Relaxed).min(entries.len());
            self.1.append(&entries[..kept]).await?;
            return Err("disk full".into());
        }
        self.1.append(entries).await?;
        sleep(ms(5)).await;
        Ok(())
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct Step {
    pub key: String,
    #[serde(default)]
    pub ms: u64,
}

/// Logs `name key` as it starts, and writes that key.
pub fn effect(name: &'static str, log: &Log) -> FnTool<Step> {
    let log = log.clone();
    let tool = tool_fn(name, "Has an effect", move |step: Step, _| {
        log.push(format!("{name} {}", step.key));
        async move {
            sleep(ms(step.ms)).await;
            Ok(format!("{name} {}", step.key))
        }
    });
    tool.with_access(|step| Access::new().writes(&step.key))
}

pub fn steps<'a>(calls: impl IntoIterator<Item = (&'a str, &'a str, u64)>) -> Reply {
    let call =
        |reply: Reply, (tool, key, ms)| reply.and_call(tool, json!({ "key": key, "ms": ms }));
    calls.into_iter().fold(Reply::new(), call)
}

/// A model that any process can take up: it gives the reply for the number of good ones so far.
pub fn by_turn(replies: impl Into<Vec<Reply>>) -> ScriptedProvider {
    let replies = replies.into();
    ScriptedProvider::from_fn(move |request| {
        let good =
            request.messages().iter().filter_map(Message::as_assistant).filter(|it| !it.failed());
        replies.get(good.count()).cloned().unwrap_or("done".into())
    })
}

/// Every call of a good reply has one result, right after it and in order.
#[track_caller]
pub fn assert_valid(messages: &[Message]) {
    let mut owed = Vec::new();
    for message in messages {
        match message {
            Message::ToolResult(result) => {
                assert_eq!(owed.pop().as_ref(), Some(&result.tool_call_id))
            }
            _ => assert!(owed.is_empty(), "{owed:?} have no result"),
        }
        if let Some(reply) = message.as_assistant().filter(|reply| !reply.failed()) {
            owed = reply.tool_calls().map(|call| call.id.clone()).collect();
            owed.reverse();
        }
    }
    assert!(owed.is_empty(), "{owed:?} have no result");
}
