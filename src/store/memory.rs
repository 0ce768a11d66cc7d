//! The store that lives as long as the process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use async_trait::async_trait;

use super::{Claimed, Entry, Listing, Store, Writer, latest_first};
use crate::error::BoxError;
use crate::sync::lock;

/// Keeps conversations in memory. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<HashMap<String, Arc<Mutex<Conversation>>>>>);

#[derive(Debug, Default)]
struct Conversation {
    entries: Vec<Entry>,
    modified: Option<SystemTime>,
    is_claimed: bool,
}

struct Claim {
    conversation: Arc<Mutex<Conversation>>,
    last: Option<Entry>,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Forgets a conversation.
    pub fn remove(&self, id: &str) {
        lock(&self.0).remove(id);
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn load(&self, id: &str) -> Result<Vec<Entry>, BoxError> {
        Ok(lock(&self.0).get(id).map(|it| lock(it).entries.clone()).unwrap_or_default())
    }

    async fn claim(&self, id: &str) -> Result<Box<dyn Writer>, BoxError> {
        let conversation = lock(&self.0).entry(id.to_owned()).or_default().clone();
        if std::mem::replace(&mut lock(&conversation).is_claimed, true) {
            return Err(Claimed.into());
        }
        let last = lock(&conversation).entries.last().cloned();
        Ok(Box::new(Claim { conversation, last }))
    }

    async fn list(&self) -> Result<Vec<Listing>, BoxError> {
        let all = lock(&self.0);
        let listings = all
            .iter()
            .filter_map(|(id, it)| Some(Listing { id: id.clone(), modified: lock(it).modified? }));
        Ok(latest_first(listings.collect()))
    }
}

#[async_trait]
impl Writer for Claim {
    fn last_id(&self) -> Option<&str> {
        self.last.as_ref().map(Entry::id)
    }

    async fn append(&mut self, entries: &[Entry]) -> Result<(), BoxError> {
        let mut conversation = lock(&self.conversation);
        conversation.entries.extend_from_slice(entries);
        conversation.modified = Some(SystemTime::now());
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.conversation).is_claimed = false;
    }
}
