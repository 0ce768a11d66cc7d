//! Where conversations are kept beyond the life of a session handle.

mod entry;
mod file;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
pub(crate) mod replay;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;

use crate::error::{BoxError, Error};
pub use entry::Entry;
pub use file::FileStore;
pub use memory::MemoryStore;
#[cfg(feature = "postgres")]
pub use {postgres::PostgresStore, sqlx};

const MAX_ID_BYTES: usize = 200;

/// Keeps each conversation as an append-only list of entries, with one writer at a time.
///
/// Nothing is shown as finished, and no tool with side effects starts, before it is stored. If a
/// write fails, the run stops with [`ErrorKind::Store`](crate::ErrorKind::Store), and the entries
/// stay in memory for the next try.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// A conversation's entries, oldest first. An unknown conversation has none.
    async fn load(&self, id: &str) -> Result<Vec<Entry>, BoxError>;

    /// Makes the caller the conversation's one writer, or fails with [`Claimed`]. A session holds its
    /// claim for the length of a run.
    async fn claim(&self, id: &str) -> Result<Box<dyn Writer>, BoxError>;

    /// The conversations that have entries, the latest first.
    async fn list(&self) -> Result<Vec<Listing>, BoxError> {
        Err("this store cannot list its conversations".into())
    }

    /// The file that a conversation is in, for a store that has files.
    fn path(&self, _id: &str) -> Option<PathBuf> {
        None
    }
}

/// The right to append to one conversation. Its futures are never dropped half-way.
#[async_trait]
pub trait Writer: Send + 'static {
    /// The id of the last entry that the conversation had when it was claimed.
    fn last_id(&self) -> Option<&str>;

    /// Adds entries for good. After an error the writer is released, and the next one's
    /// [`last_id`](Self::last_id) tells how many of them were added all the same.
    async fn append(&mut self, entries: &[Entry]) -> Result<(), BoxError>;

    /// Whether the claim is a lease that has not been renewed in time. No tool then starts until a
    /// write has shown that it still holds.
    fn may_have_lapsed(&self) -> bool {
        false
    }

    /// Gives up the claim, for a writer that cannot do so by being dropped.
    async fn release(&mut self) {}
}

/// The error of a claim that someone else holds. A run gives it as
/// [`ErrorKind::Busy`](crate::ErrorKind::Busy).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("another writer has it locked")]
pub struct Claimed;

/// One stored conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// What [`Agent::open`](crate::Agent::open) takes.
    pub id: String,
    /// When it was last written.
    pub modified: SystemTime,
}

#[async_trait]
impl<S: Store + ?Sized> Store for Arc<S> {
    async fn load(&self, id: &str) -> Result<Vec<Entry>, BoxError> {
        (**self).load(id).await
    }

    async fn claim(&self, id: &str) -> Result<Box<dyn Writer>, BoxError> {
        (**self).claim(id).await
    }

    async fn list(&self) -> Result<Vec<Listing>, BoxError> {
        (**self).list().await
    }

    fn path(&self, id: &str) -> Option<PathBuf> {
        (**self).path(id)
    }
}

/// An id that a file system and a database index can both take.
fn checked(id: &str) -> Result<&str, Error> {
    if (1..=MAX_ID_BYTES).contains(&id.len()) && !id.contains(char::is_control) {
        return Ok(id);
    }
    Err(Error::invalid(format!("its id must be 1 to {MAX_ID_BYTES} bytes of printable text")))
}

fn latest_first(mut listings: Vec<Listing>) -> Vec<Listing> {
    listings.sort_by(|a, b| (b.modified, &b.id).cmp(&(a.modified, &a.id)));
    listings
}

/// The first line of a session file and of JSON mode.
pub(crate) fn header(id: &str) -> serde_json::Value {
    let cwd = std::env::current_dir().unwrap_or_default();
    serde_json::json!({ "type": "session", "version": 3, "id": id, "timestamp": entry::now(), "cwd": cwd.to_string_lossy() })
}
