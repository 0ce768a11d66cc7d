//! One server's secrets, in the host's store, as rmcp wants to see them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rmcp::transport::auth::{
    AuthError, CredentialRefreshGuard, CredentialStore, StateStore, StoredAuthorizationState,
    StoredCredentials,
};
use serde::{Deserialize, Serialize};

use super::{Grant, OAuth, TokenStore};
use crate::sync::lock;
use crate::{Secrets, async_trait, json};

/// A call that began before a refresh may still echo the token before.
const TOKENS_REMEMBERED: usize = 12;

/// What is stored. A sign-in under way is too, so that another process can finish it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub credentials: Option<StoredCredentials>,
    /// That of a client which we registered.
    pub client_secret: Option<String>,
    /// It says where the authorization server is.
    pub challenge: Option<String>,
    pub pending: Option<StoredAuthorizationState>,
    /// The id and secret of the client that began the pending sign-in.
    pub pending_client: (String, Option<String>),
}

impl Record {
    fn belongs_to(&self, entry: &OAuth) -> bool {
        let own = entry.client_id.as_ref().or(entry.client_metadata_url.as_ref());
        let Some(credentials) = &self.credentials else {
            return own.is_none_or(|own| *own == self.pending_client.0);
        };
        let is_same_client = own.is_none_or(|own| *own == credentials.client_id);
        let had_a_user = !self.pending_client.0.is_empty();
        let is_asked_for = |granted: &String| {
            entry
                .scope
                .as_ref()
                .is_none_or(|scope| scope.split_whitespace().any(|it| it == granted))
        };
        match entry.grant_type {
            // The server may not take a URL as an id, and then we register.
            Grant::AuthorizationCode => had_a_user && (is_same_client || entry.client_id.is_none()),
            Grant::ClientCredentials => {
                !had_a_user && is_same_client && credentials.granted_scopes.iter().all(is_asked_for)
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct Vault(Arc<Inner>);

struct Inner {
    key: String,
    /// Without the client. Version 0.1 kept every client's tokens under it.
    server_key: String,
    entry: OAuth,
    store: Option<Arc<dyn TokenStore>>,
    /// Held from a change's load to its save.
    turn: tokio::sync::Mutex<()>,
    record: Mutex<Record>,
    tokens: Mutex<VecDeque<String>>,
}

impl Vault {
    pub fn new(server_key: String, entry: OAuth, store: Option<Arc<dyn TokenStore>>) -> Self {
        let key = entry.client().map_or(server_key.clone(), |it| format!("{server_key} {it}"));
        let (turn, record, tokens) = Default::default();
        Self(Arc::new(Inner { key, server_key, entry, store, turn, record, tokens }))
    }

    /// As it was last read or written.
    pub fn record(&self) -> Record {
        lock(&self.0.record).clone()
    }

    pub async fn reload(&self) -> Result<Record, AuthError> {
        let _turn = self.0.turn.lock().await;
        self.read().await.map(|record| self.remember(record))
    }

    pub async fn change(&self, change: impl FnOnce(&mut Record)) -> Result<(), AuthError> {
        let _turn = self.0.turn.lock().await;
        let mut record = self.read().await?;
        change(&mut record);
        let text = json!(self.remember(record)).to_string();
        let Some(store) = &self.0.store else { return Ok(()) };
        store.save(&self.0.key, &text).await.map_err(failed)
    }

    pub fn tokens(&self) -> Secrets {
        Secrets::of_given(lock(&self.0.tokens).iter().map(String::as_str))
    }

    /// A damaged record costs a sign-in, which replaces it.
    async fn read(&self) -> Result<Record, AuthError> {
        let Some(store) = &self.0.store else { return Ok(self.record()) };
        let parse = |text: String| serde_json::from_str::<Record>(&text).ok();
        let Inner { key, server_key, entry, .. } = &*self.0;
        if key != server_key
            && let Some(text) = store.load(key).await.map_err(failed)?
        {
            return Ok(parse(text).unwrap_or_default());
        }
        let record = store.load(server_key).await.map_err(failed)?.and_then(parse);
        Ok(record.filter(|record| record.belongs_to(entry)).unwrap_or_default())
    }

    fn remember(&self, record: Record) -> Record {
        let response = json!(record.credentials.as_ref().map(|it| &it.token_response));
        let new = ["access_token", "refresh_token"].map(|name| response[name].as_str());
        let mut tokens = lock(&self.0.tokens);
        for token in new.into_iter().chain([record.client_secret.as_deref()]).flatten() {
            tokens.retain(|known| known != token);
            tokens.push_front(token.into());
        }
        tokens.truncate(TOKENS_REMEMBERED);
        lock(&self.0.record).clone_from(&record);
        record
    }
}

fn failed(cause: crate::BoxError) -> AuthError {
    AuthError::CredentialStoreError(cause.to_string())
}

#[async_trait]
impl CredentialStore for Vault {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(lock(&self.0.record).credentials.clone())
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.change(|record| {
            if record.pending_client.0 == credentials.client_id {
                record.client_secret.clone_from(&record.pending_client.1);
            }
            record.credentials = Some(credentials);
        })
        .await
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.change(|record| record.credentials = None).await
    }

    /// Another process may have used up the refresh token that we know.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let Some(store) = &self.0.store else { return Ok(None) };
        let guard = store.lock(&self.0.key).await.map_err(failed)?;
        self.reload().await.map(|_| Some(CredentialRefreshGuard::new(guard)))
    }
}

#[async_trait]
impl StateStore for Vault {
    async fn save(&self, _: &str, state: StoredAuthorizationState) -> Result<(), AuthError> {
        self.change(|record| record.pending = Some(state)).await
    }

    async fn load(&self, state: &str) -> Result<Option<StoredAuthorizationState>, AuthError> {
        Ok(self.record().pending.filter(|pending| pending.csrf_token == state))
    }

    async fn delete(&self, _: &str) -> Result<(), AuthError> {
        self.change(|record| record.pending = None).await
    }
}
