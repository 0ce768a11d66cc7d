//! Private files for command output that is too long to show.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Mutex;
use std::{fs, io};

use tempfile::{NamedTempFile, TempDir};

use crate::sync::lock;

pub(super) const MAX_FILE_BYTES: u64 = 32 << 20;
const FILES_KEPT: usize = 8;

/// Dropping it removes the files.
#[derive(Default)]
pub(super) struct Spill {
    folder: Mutex<Option<TempDir>>,
    /// The newest first.
    kept: Mutex<VecDeque<PathBuf>>,
}

impl Spill {
    /// The folder's real path, once there is one.
    pub fn folder(&self) -> Option<PathBuf> {
        lock(&self.folder).as_ref().map(|folder| folder.path().to_owned())
    }

    /// A new file, which goes unless it is [kept](Self::keep).
    pub fn create(&self) -> io::Result<NamedTempFile> {
        let mut folder = lock(&self.folder);
        let folder = match &mut *folder {
            Some(folder) => folder,
            none => {
                let temp = std::env::temp_dir().canonicalize()?;
                none.insert(TempDir::with_prefix_in("pi-agent-", temp)?)
            }
        };
        NamedTempFile::new_in(folder)
    }

    /// Names a file after its content, so that the same output gives the same result. It may push out
    /// the oldest.
    pub fn keep(&self, file: NamedTempFile, hash: u64) -> io::Result<PathBuf> {
        let path = file.path().with_file_name(format!("output-{:012x}.log", hash >> 16));
        let mut kept = lock(&self.kept);
        file.persist(&path)?;
        kept.retain(|other| *other != path);
        kept.push_front(path.clone());
        if kept.len() > FILES_KEPT {
            let _ = kept.pop_back().map(fs::remove_file);
        }
        Ok(path)
    }
}
