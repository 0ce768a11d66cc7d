//! Where tokens are kept.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use crate::private::{self, create_dir, unless_missing};
use crate::{BoxError, async_trait};

/// Keeps a secret text for each server, such as in a keychain or a database.
///
/// The key has the server's name and URL, and the client and grant if the entry names them. So tokens
/// never go to another URL than they came for, or serve another client.
#[async_trait]
pub trait TokenStore: Send + Sync + 'static {
    /// What was last saved under `key`.
    async fn load(&self, key: &str) -> Result<Option<String>, BoxError>;

    /// Replaces it.
    async fn save(&self, key: &str, secret: &str) -> Result<(), BoxError>;

    /// Keeps other processes from refreshing these tokens until the value is dropped. A server may
    /// end a sign-in whose refresh token is used twice.
    async fn lock(&self, _key: &str) -> Result<Box<dyn Send>, BoxError> {
        Ok(Box::new(()))
    }
}

#[async_trait]
impl<S: TokenStore + ?Sized> TokenStore for Arc<S> {
    async fn load(&self, key: &str) -> Result<Option<String>, BoxError> {
        (**self).load(key).await
    }

    async fn save(&self, key: &str, secret: &str) -> Result<(), BoxError> {
        (**self).save(key, secret).await
    }

    async fn lock(&self, key: &str) -> Result<Box<dyn Send>, BoxError> {
        (**self).lock(key).await
    }
}

/// A file for each server, which only its owner can read.
#[derive(Clone, Debug)]
pub struct FileTokens(PathBuf);

impl FileTokens {
    /// The folder is made when it is needed.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }
}

#[async_trait]
impl TokenStore for FileTokens {
    async fn load(&self, key: &str) -> Result<Option<String>, BoxError> {
        let path = file_for(&self.0, key);
        Ok(unless_missing(spawn_blocking(|| std::fs::read_to_string(path)).await?)?)
    }

    async fn save(&self, key: &str, secret: &str) -> Result<(), BoxError> {
        let saved = write_private(file_for(&self.0, key), secret.into()).await;
        Ok(saved.map_err(|error| format!("cannot write in {}: {error}", self.0.display()))?)
    }

    async fn lock(&self, key: &str) -> Result<Box<dyn Send>, BoxError> {
        let path = file_for(&self.0, key).with_extension("lock");
        let file = private::file(std::fs::File::options().append(true).create(true)).open(path)?;
        Ok(Box::new(spawn_blocking(|| file.lock().map(|()| file)).await??))
    }
}

/// A hash, since the key may hold secrets.
pub(super) fn file_for(folder: &Path, key: &str) -> PathBuf {
    folder.join(format!("{:x}.json", Sha256::digest(key)))
}

/// Replaces a file in one step. A temporary file is made for its owner alone.
pub(super) async fn write_private(path: PathBuf, bytes: Vec<u8>) -> io::Result<()> {
    let write = move || {
        let folder = path.parent().unwrap_or(&path);
        let mut file = create_dir(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder))?;
        file.write_all(&bytes)?;
        Ok(file.persist(&path).map(drop)?)
    };
    spawn_blocking(write).await?
}
