//! The RPC commands that compact a conversation, or leave it for another.

use std::any::Any;
use std::path::Path;

use crate::store::FileStore;
use crate::{BoxError, Compaction, Message, Session, Value, json};

/// The agent's own, if it has one.
pub(super) fn compaction(session: &Session) -> Option<Compaction> {
    session.agent().hooks().iter().find_map(|hook| (&**hook as &dyn Any).downcast_ref().copied())
}

pub(super) fn fresh(old: &Session) -> Result<Session, BoxError> {
    let new = old.agent().session();
    new.set_provider(old.provider())?;
    new.set_thinking(old.thinking());
    Ok(new)
}

/// `None` if that file is the one that is open.
pub(super) async fn at(old: &Session, path: &Path) -> Result<Option<Session>, BoxError> {
    let file = path.canonicalize().map_err(|error| format!("{}: {error}", path.display()))?;
    match old.agent().store().map(|store| store.path(old.id())) {
        Some(None) => return Err("this agent does not keep its sessions in files".into()),
        Some(Some(open)) if open.canonicalize().is_ok_and(|open| open == file) => return Ok(None),
        _ => {}
    }
    let (store, id) = FileStore::with_file(path).await?;
    Ok(Some(old.agent().to_builder().store(store).build()?.open(&id).await?))
}

/// A conversation that ends just before a user's message, and that message's text.
pub(super) async fn fork_before(old: &Session, entry: &str) -> Result<(Session, String), BoxError> {
    let entries = old.entries().await?;
    match entries
        .iter()
        .find(|it| it.id() == entry)
        .and_then(|it| Some((it.parent_id(), it.message()?)))
    {
        Some((Some(parent), Message::User(said))) => {
            Ok((old.fork(Some(parent)).await?, said.text()))
        }
        Some((None, Message::User(said))) => Ok((fresh(old)?, said.text())),
        _ => Err(format!("`{entry:.100}` is not the entry of a user's message").into()),
    }
}

pub(super) async fn fork_points(session: &Session) -> Result<Value, BoxError> {
    let entries = session.entries().await?;
    let points = entries.iter().filter_map(|entry| match entry.message()? {
        Message::User(said) => Some(json!({ "entryId": entry.id(), "text": said.text() })),
        _ => None,
    });
    Ok(json!({ "messages": points.collect::<Vec<_>>() }))
}
