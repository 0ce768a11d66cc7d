//! A folder of session files, in version 3 of Pi's format.

mod read;
mod write;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use tokio::task::spawn_blocking;

use super::{Entry, Listing, Store, Writer, checked, latest_first};
use crate::error::{BoxError, Error, ErrorKind};
use crate::private::unless_missing;

const EXTENSION: &str = ".jsonl";

/// Keeps each conversation in `<id>.jsonl`, which only its owner can read. Pi opens these files, and
/// its own open here.
///
/// A write is synced to the disk before it counts, and a writer holds a lock on the file.
#[derive(Clone, Debug)]
pub struct FileStore {
    folder: PathBuf,
    /// A conversation whose file has another name.
    pinned: Option<(String, PathBuf)>,
}

impl FileStore {
    /// The folder is made at the first write.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), pinned: None }
    }

    /// A store in the folder of one file, and the id of the conversation in that file, which need
    /// not exist yet.
    pub async fn with_file(path: impl AsRef<Path>) -> Result<(Self, String), Error> {
        let path = std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().into());
        let id = on_file(path.clone(), read::session_id).await;
        let id = id.map_err(|cause| {
            Error::new(ErrorKind::Store, "could not open a session").with_cause(cause)
        })?;
        let id = id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
        let folder = path.parent().unwrap_or(&path).into();
        Ok((Self { folder, pinned: Some((id.clone(), path)) }, id))
    }

    fn file(&self, id: &str) -> Result<PathBuf, BoxError> {
        match &self.pinned {
            Some((pinned, path)) if pinned == id => Ok(path.clone()),
            _ if id.contains(|c| r#"/\:*?"<>|"#.contains(c)) => {
                Err(Error::invalid("its id must do as a file name").into())
            }
            _ => Ok(self.folder.join([checked(id)?, EXTENSION].concat())),
        }
    }
}

#[async_trait]
impl Store for FileStore {
    async fn load(&self, id: &str) -> Result<Vec<Entry>, BoxError> {
        on_file(self.file(id)?, read::entries).await
    }

    async fn claim(&self, id: &str) -> Result<Box<dyn Writer>, BoxError> {
        let id = id.to_owned();
        let claimed =
            on_file(self.file(&id)?, move |path| write::Appender::claim(path, &id)).await?;
        Ok(Box::new(claimed.ok_or(super::Claimed)?))
    }

    async fn list(&self) -> Result<Vec<Listing>, BoxError> {
        let listing = |file: std::fs::DirEntry| {
            let id = file.file_name().to_str()?.strip_suffix(EXTENSION)?.to_owned();
            let metadata = file.path().metadata().ok().filter(|it| it.is_file() && it.len() > 0)?;
            Some(Listing { id, modified: metadata.modified().ok()? })
        };
        on_file(self.folder.clone(), move |folder| {
            let files = unless_missing(folder.read_dir())?.into_iter().flatten().flatten();
            Ok(latest_first(files.filter_map(listing).collect()))
        })
        .await
    }

    fn path(&self, id: &str) -> Option<PathBuf> {
        self.file(id).ok()
    }
}

/// Works on a thread that may block, and names the path in an error.
async fn on_file<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&Path) -> Result<T, BoxError> + Send + 'static,
) -> Result<T, BoxError> {
    let named = move || work(&path).map_err(|error| format!("{}: {error}", path.display()).into());
    spawn_blocking(named).await?
}
