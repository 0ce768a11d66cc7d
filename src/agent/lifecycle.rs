//! What a session owes the outside world: its entries to the store, in order and each once, and
//! its start and end to the hooks. These debts outlive a dropped run and a dropped session.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use super::Agent;
use super::hook::guarded;
use crate::error::{BoxError, Error, ErrorKind};
use crate::message::Message;
use crate::store::{self, Entry, Store};
use crate::sync::lock;
use crate::tool::Context;

pub(super) struct Lifecycle {
    agent: Agent,
    id: Arc<str>,
    /// How many entries the store has. Held for the length of a write.
    saved: tokio::sync::Mutex<usize>,
    unsaved: Mutex<Vec<Entry>>,
    /// Ends when the tasks of a dropped run have.
    winding_down: Mutex<Option<Shared<BoxFuture<'static, ()>>>>,
    started: AtomicBool,
    /// Whether the unsaved entries are more than what opening the conversation added.
    changed: AtomicBool,
}

impl Lifecycle {
    pub fn new(agent: Agent, id: Arc<str>) -> Arc<Self> {
        let (saved, unsaved, winding_down, started, changed) = Default::default();
        Arc::new(Self { agent, id, saved, unsaved, winding_down, started, changed })
    }

    pub async fn load(&self) -> Result<Vec<Message>, Error> {
        let Some(store) = &self.agent.0.store else { return Ok(Vec::new()) };
        let entries = store.load(&self.id).await.map_err(|cause| self.failure("load", cause))?;
        *self.saved.lock().await = entries.len();
        Ok(store::replay(entries))
    }

    pub fn note(&self, entries: impl IntoIterator<Item = Entry>) {
        if self.agent.0.store.is_some() {
            lock(&self.unsaved).extend(entries);
            self.changed.store(true, Ordering::Relaxed);
        }
    }

    /// A session that is only looked at must not write: its owner may be at work elsewhere.
    pub fn only_looking(&self) {
        self.changed.store(false, Ordering::Relaxed);
    }

    /// Makes the next flush wait for `tasks`.
    pub fn wind_down(&self, tasks: impl Future<Output = ()> + Send + 'static) {
        *lock(&self.winding_down) = Some(tasks.boxed().shared());
    }

    pub async fn flush(self: &Arc<Self>) -> Result<(), Error> {
        let winding_down = lock(&self.winding_down).clone();
        if let Some(tasks) = winding_down {
            // A task that blocks its thread must not hold up the session for ever.
            let _ = tokio::time::timeout(self.agent.0.abort_grace, tasks.clone()).await;
            lock(&self.winding_down).take_if(|current| current.ptr_eq(&tasks));
        }
        let Some(store) = self.agent.0.store.clone().filter(|_| !self.is_saved()) else {
            return Ok(());
        };
        // A task of its own: after a write dropped half-way, nobody would know what was stored.
        let written = tokio::spawn(self.clone().write(store)).await;
        written
            .unwrap_or_else(|panic| Err(panic.into()))
            .map_err(|cause| self.failure("save", cause))
    }

    pub async fn start(&self, cx: &Context) -> Result<(), Error> {
        let config = &self.agent.0;
        if !self.started.load(Ordering::Relaxed) {
            for hook in &config.hooks {
                guarded("session_start", hook.session_start(&self.id, cx), cx, || {
                    config.abort_grace
                })
                .await?;
            }
            self.started.store(!config.hooks.is_empty(), Ordering::Relaxed);
        }
        Ok(())
    }

    pub async fn end(self: &Arc<Self>) -> Result<(), Error> {
        let mut result = self.flush().await;
        if self.started.swap(false, Ordering::Relaxed) {
            let (config, cx) = (&self.agent.0, Context::default());
            for hook in &config.hooks {
                let ended =
                    guarded("session_end", hook.session_end(&self.id), &cx, || config.abort_grace);
                result = result.and(ended.await);
            }
        }
        result
    }

    pub fn end_in_background(self: &Arc<Self>) {
        let owes = self.started.load(Ordering::Relaxed)
            || (self.changed.load(Ordering::Relaxed) && !self.is_saved());
        if owes && let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let this = self.clone();
            runtime.spawn(async move {
                if let Err(error) = this.end().await {
                    tracing::warn!(%error, "could not close a dropped session");
                }
            });
        }
    }

    fn is_saved(&self) -> bool {
        lock(&self.unsaved).is_empty()
    }

    async fn write(self: Arc<Self>, store: Arc<dyn Store>) -> Result<(), BoxError> {
        let mut saved = self.saved.lock().await;
        let entries = lock(&self.unsaved).clone();
        if !entries.is_empty() {
            store.append(&self.id, *saved, &entries).await?;
            *saved += entries.len();
            lock(&self.unsaved).drain(..entries.len());
        }
        Ok(())
    }

    fn failure(&self, verb: &str, cause: BoxError) -> Error {
        Error::new(ErrorKind::Store, format!("could not {verb} conversation `{}`", self.id))
            .with_cause(cause)
    }
}
