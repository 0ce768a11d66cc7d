//! Where tokens are kept.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use crate::private::create_dir;
use crate::{BoxError, async_trait};

/// Keeps a secret text for each server, such as in a keychain or a database.
///
/// The key has the server's name and URL, so tokens never go to another URL than they came for.
#[async_trait]
pub trait TokenStore: Send + Sync + 'static {
    /// What was last saved under `key`.
    async fn load(&self, key: &str) -> Result<Option<String>, BoxError>;

    /// Replaces it.
    async fn save(&self, key: &str, secret: &str) -> Result<(), BoxError>;
}

#[async_trait]
impl<S: TokenStore + ?Sized> TokenStore for Arc<S> {
    async fn load(&self, key: &str) -> Result<Option<String>, BoxError> {
        (**self).load(key).await
    }

    async fn save(&self, key: &str, secret: &str) -> Result<(), BoxError> {
        (**self).save(key, secret).await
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
        match spawn_blocking(|| std::fs::read_to_string(path)).await? {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => Ok(Some(read?)),
        }
    }

    async fn save(&self, key: &str, secret: &str) -> Result<(), BoxError> {
        let saved = write_private(file_for(&self.0, key), secret.into()).await;
        Ok(saved.map_err(|error| format!("cannot write in {}: {error}", self.0.display()))?)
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
