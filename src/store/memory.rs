//! The store that lives as long as the process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::{Entry, Store};
use crate::error::BoxError;
use crate::sync::lock;

/// Keeps conversations in memory. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<HashMap<String, Vec<Entry>>>>);

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Forgets a conversation, and returns its entries.
    pub fn remove(&self, id: &str) -> Vec<Entry> {
        lock(&self.0).remove(id).unwrap_or_default()
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn load(&self, id: &str) -> Result<Vec<Entry>, BoxError> {
        Ok(lock(&self.0).get(id).cloned().unwrap_or_default())
    }

    async fn append(&self, id: &str, position: usize, entries: &[Entry]) -> Result<(), BoxError> {
        let mut conversations = lock(&self.0);
        let stored = conversations.entry(id.to_owned()).or_default();
        if stored.len() != position {
            return Err(
                format!("another writer has changed conversation `{id}`; open it again").into()
            );
        }
        stored.extend_from_slice(entries);
        Ok(())
    }
}
