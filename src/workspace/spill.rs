//! Private files for command output that is too long to show. They go when the workspace does.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Mutex;

use tempfile::{TempDir, TempPath};

use crate::sync::lock;

pub(super) const MAX_FILE_BYTES: u64 = 32 << 20;
const FILES_KEPT: usize = 8;

#[derive(Default)]
pub(super) struct Spill(Mutex<Option<(VecDeque<TempPath>, TempDir)>>);

impl Spill {
    /// The folder's real path, once there is one.
    pub fn folder(&self) -> Option<PathBuf> {
        let state = lock(&self.0);
        state.as_ref().map(|(_, folder)| folder.path().to_owned())
    }

    /// A new file, which may push out the oldest.
    pub fn create(&self) -> io::Result<(File, PathBuf)> {
        let mut state = lock(&self.0);
        let (files, folder) = match &mut *state {
            Some(made) => made,
            none => none.insert((
                VecDeque::new(),
                TempDir::with_prefix_in("pi-agent-", std::env::temp_dir().canonicalize()?)?,
            )),
        };
        let (file, path) = tempfile::Builder::new()
            .prefix("output-")
            .suffix(".log")
            .tempfile_in(folder)?
            .into_parts();
        let name = path.to_path_buf();
        files.push_front(path);
        files.truncate(FILES_KEPT);
        Ok((file, name))
    }
}
