//! What a session owes the outside world: its entries to the store, and its start and end to the
//! hooks. These debts outlive a dropped run and a dropped session.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use super::Agent;
use super::hook::guarded;
use super::journal::Journal;
use crate::error::Error;
use crate::sync::lock;
use crate::tool::Context;

pub(super) struct Lifecycle {
    agent: Agent,
    id: Arc<str>,
    /// There is one if the agent has a store.
    pub journal: Option<Arc<Journal>>,
    /// Ends when the tasks of a dropped run have.
    winding_down: Mutex<Option<Shared<BoxFuture<'static, ()>>>>,
    /// How many hooks have had their `session_start`.
    started: AtomicUsize,
}

impl Lifecycle {
    pub fn new(agent: Agent, id: Arc<str>) -> Arc<Self> {
        let journal = agent.0.store.clone().map(|store| Journal::new(store, id.clone()));
        Arc::new(Self { agent, id, journal, winding_down: Mutex::default(), started: 0.into() })
    }

    /// Makes the next flush wait for `tasks`.
    pub fn wind_down(&self, tasks: impl Future<Output = ()> + Send + 'static) {
        *lock(&self.winding_down) = Some(tasks.boxed().shared());
    }

    pub fn set_running(&self, is_running: bool) {
        self.journal.iter().for_each(|journal| journal.is_running.store(is_running, Relaxed));
    }

    /// With `claim`, it also takes the conversation's claim if there is nothing to store.
    pub async fn flush(&self, claim: bool) -> Result<(), Error> {
        let winding_down = lock(&self.winding_down).clone();
        if let Some(tasks) = winding_down {
            // A task that blocks its thread must not hold up the session for ever.
            let _ = tokio::time::timeout(self.agent.0.abort_grace, tasks.clone()).await;
            lock(&self.winding_down).take_if(|current| current.ptr_eq(&tasks));
        }
        match &self.journal {
            Some(journal) => journal.flush(claim).await,
            None => Ok(()),
        }
    }

    pub async fn start(&self, cx: &Context) -> Result<(), Error> {
        let config = &self.agent.0;
        for hook in &config.hooks[self.started.load(Relaxed)..] {
            guarded("session_start", hook.session_start(&self.id, cx), cx, || config.abort_grace)
                .await?;
            self.started.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    pub async fn end(&self) -> Result<(), Error> {
        self.journal.iter().for_each(|journal| journal.is_held.store(false, Relaxed));
        let mut result = self.flush(false).await;
        let config = &self.agent.0;
        for hook in &config.hooks[..self.started.swap(0, Relaxed)] {
            let cx = Context::default();
            let ended =
                guarded("session_end", hook.session_end(&self.id), &cx, || config.abort_grace);
            result = result.and(ended.await);
        }
        result
    }

    /// For a dropped run, whose tail must be stored and whose claim given up.
    pub fn flush_in_background(self: &Arc<Self>) {
        if let Some(this) = self.journal.as_ref().map(|_| self.clone()) {
            in_background(async move { this.flush(false).await });
        }
    }

    pub fn end_in_background(self: &Arc<Self>) {
        let owes = |journal: &Arc<Journal>| !journal.is_saved() || journal.is_held.load(Relaxed);
        if self.started.load(Relaxed) > 0 || self.journal.as_ref().is_some_and(owes) {
            let this = self.clone();
            in_background(async move { this.end().await });
        }
    }
}

fn in_background(work: impl Future<Output = Result<(), Error>> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(async move {
            if let Err(error) = work.await {
                tracing::warn!(%error, "could not wind up a dropped run or session");
            }
        });
    }
}
