//! Where conversations are kept beyond the life of a session handle.

mod memory;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::error::BoxError;
use crate::message::Message;
pub use memory::MemoryStore;

/// One thing that happened to a conversation. Serialise it to keep it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Entry {
    /// A message joined the transcript.
    Message {
        /// The message.
        message: Message,
    },
    /// The transcript was cleared.
    Reset,
}

/// Keeps each conversation as an append-only list of entries.
///
/// A message is stored before its end event is shown. If that fails, the run stops with
/// [`ErrorKind::Store`](crate::ErrorKind::Store), and the entries stay in memory for the next try.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// A conversation's entries, oldest first. An unknown conversation has none.
    async fn load(&self, id: &str) -> Result<Vec<Entry>, BoxError>;

    /// Adds all of `entries` or none of them. The future is never dropped half-way.
    ///
    /// `position` is how many entries the writer believes there are. Refuse any other count: it
    /// means that a second writer has been at work.
    async fn append(&self, id: &str, position: usize, entries: &[Entry]) -> Result<(), BoxError>;
}

#[async_trait]
impl<S: Store + ?Sized> Store for Arc<S> {
    async fn load(&self, id: &str) -> Result<Vec<Entry>, BoxError> {
        (**self).load(id).await
    }

    async fn append(&self, id: &str, position: usize, entries: &[Entry]) -> Result<(), BoxError> {
        (**self).append(id, position, entries).await
    }
}

/// The transcript that `entries` leave behind.
pub(crate) fn replay(entries: Vec<Entry>) -> Vec<Message> {
    let mut messages = Vec::new();
    for entry in entries {
        match entry {
            Entry::Message { message } => messages.push(message),
            Entry::Reset => messages.clear(),
        }
    }
    messages
}
