//! Where an endpoint's key comes from.

use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use secrecy::{ExposeSecret, SecretString};

use crate::error::{BoxError, Error, ErrorKind};
use crate::secrets::Secrets;
use crate::sync::lock;

type Fetch = dyn Fn() -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

#[derive(Clone)]
pub(super) enum Key {
    None,
    /// A variable, and what it held.
    Variable(&'static str, Option<SecretString>),
    Fixed(SecretString),
    /// With the key that it last gave.
    Fetched(Arc<Fetch>, Arc<Mutex<Secrets>>),
}

impl Key {
    pub fn from_env(variable: &'static str) -> Self {
        Self::Variable(variable, std::env::var(variable).ok().and_then(secret))
    }

    pub fn fixed(key: String) -> Self {
        secret(key).map_or(Self::None, Self::Fixed)
    }

    /// The error for an endpoint that needs a key, if it has none.
    pub fn missing(&self, vendor: &str) -> Option<Error> {
        let remedy = match self {
            Self::None => "none was given".to_owned(),
            Self::Variable(variable, None) => format!("set {variable}"),
            Self::Variable(..) | Self::Fixed(_) | Self::Fetched(..) => return None,
        };
        Some(Error::new(ErrorKind::Auth, format!("`{vendor}` needs an API key: {remedy}")))
    }

    pub async fn get(&self) -> Result<Option<SecretString>, Error> {
        match self {
            Self::None => Ok(None),
            Self::Variable(_, key) => Ok(key.clone()),
            Self::Fixed(key) => Ok(Some(key.clone())),
            Self::Fetched(fetch, last) => {
                let key = fetch().await.map_err(|cause| {
                    Error::new(ErrorKind::Auth, "could not get the API key").with_cause(cause)
                })?;
                let mut secrets = Secrets::default();
                secrets.consider("api key", &key);
                *lock(last) = secrets;
                Ok(secret(key))
            }
        }
    }

    /// The key, unless it is fetched.
    pub fn fixed_text(&self) -> Option<&str> {
        match self {
            Self::Variable(_, Some(key)) | Self::Fixed(key) => Some(key.expose_secret()),
            _ => None,
        }
    }

    /// The key that was last fetched.
    pub fn fetched(&self) -> Secrets {
        match self {
            Self::Fetched(_, last) => lock(last).clone(),
            _ => Secrets::default(),
        }
    }
}

/// A key read from a file or pasted into a variable often ends in a line break.
fn secret(key: String) -> Option<SecretString> {
    Some(key.trim()).filter(|key| !key.is_empty()).map(SecretString::from)
}
