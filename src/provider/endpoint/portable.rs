//! An endpoint as data, for another process.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::key::Key;
use super::{Config, Connection, Endpoint};
use crate::error::Error;
use crate::provider::Model;
use crate::provider::codec::Dialect;

/// The settings of an [`Endpoint`], from which another process can make the same one. It holds no
/// key, only the name of the variable that has it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Portable {
    model: Model,
    base_url: String,
    key_variable: Option<String>,
    body_fields: Map<String, Value>,
    dialect: Dialect,
    connection: Connection,
    has_own_prices: bool,
    idle_timeout: Duration,
    max_event_bytes: usize,
}

impl Config {
    pub(super) fn portable(&self) -> Option<Portable> {
        let key_variable = match self.key {
            _ if self.has_own_transport || !self.headers.is_empty() => return None,
            Key::Fixed(_) | Key::Fetched(..) => return None,
            Key::None => None,
            Key::Variable(name, _) => Some(name.to_owned()),
        };
        Some(Portable {
            model: self.model.clone(),
            base_url: self.base_url.clone(),
            key_variable,
            body_fields: self.body_fields.clone(),
            dialect: self.dialect,
            connection: self.connection,
            has_own_prices: self.has_own_prices,
            idle_timeout: self.idle_timeout,
            max_event_bytes: self.max_event_bytes,
        })
    }
}

impl Portable {
    /// The environment variable that the key comes from.
    pub fn key_variable(&self) -> Option<&str> {
        self.key_variable.as_deref()
    }

    /// Makes the endpoint, with the key in this process's environment.
    pub fn endpoint(self) -> Result<Endpoint, Error> {
        Ok(Endpoint::named(&*self.model.provider, &*self.model.id)?.base_url(self.base_url).edit(
            |it| {
                if self.key_variable.is_none() {
                    it.key = Key::None;
                }
                it.model = self.model;
                it.has_own_prices = self.has_own_prices;
                it.body_fields = self.body_fields;
                it.dialect = self.dialect;
                it.connection = self.connection;
                it.idle_timeout = self.idle_timeout;
                it.max_event_bytes = self.max_event_bytes;
            },
        ))
    }
}

// The URL's query may hold a secret.
impl std::fmt::Debug for Portable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Portable").field("model", &self.model.id).finish_non_exhaustive()
    }
}
