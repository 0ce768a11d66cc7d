//! The stored conversations that an agent has open, so that none gets two writers in one agent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use uuid::Uuid;

use super::lifecycle::Lifecycle;
use super::session::Shared;
use super::{Agent, Session};
use crate::error::Error;
use crate::sync::lock;

/// A lifecycle outlives its session for as long as it has something to save.
type Entry = (Weak<Shared>, Weak<Lifecycle>);

#[derive(Default)]
pub(super) struct OpenSessions(Mutex<HashMap<Arc<str>, Entry>>);

impl OpenSessions {
    pub fn create(&self, agent: &Agent, one_shot: bool) -> Session {
        self.register(Session::new(agent.clone(), Uuid::now_v7().to_string().into(), one_shot))
    }

    pub async fn get(&self, agent: &Agent, id: &str) -> Result<Session, Error> {
        let (session, lifecycle) = lock(&self.0).get(id).cloned().unwrap_or_default();
        if let Some(shared) = session.upgrade() {
            let session = Session(shared);
            if !session.is_running() {
                session.reload(false).await?;
            }
            return Ok(session);
        }
        if let Some(dropped) = lifecycle.upgrade() {
            dropped.flush(false).await?;
        }
        let session = Session::new(agent.clone(), id.into(), false);
        session.reload(false).await?;
        Ok(self.register(session))
    }

    /// Returns `session`, unless another caller opened the same conversation first.
    fn register(&self, session: Session) -> Session {
        if session.agent().0.store.is_none() {
            return session;
        }
        let mut open = lock(&self.0);
        if let Some(first) = open.get(session.id()).and_then(|(session, _)| session.upgrade()) {
            return Session(first);
        }
        // Sweeping only when the table would grow keeps the cost of a session constant.
        if open.len() == open.capacity() {
            open.retain(|_, (_, lifecycle)| lifecycle.strong_count() > 0);
            let kept = open.len();
            open.reserve(kept);
        }
        open.insert(
            session.0.id.clone(),
            (Arc::downgrade(&session.0), Arc::downgrade(&session.0.lifecycle)),
        );
        session
    }
}
