//! The `write` tool, and how any file is replaced.

use std::ffi::OsStr;
use std::io::{self, Write as _};

use cap_std::fs::Dir;
use cap_tempfile::TempFile;
use schemars::JsonSchema;
use serde::Deserialize;

use super::roots::{Need, Place};
use super::{FileCall, check};
use crate::{CancellationToken, ToolContext, ToolError, ToolOutput};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Write {
    /// The file, absolute or relative to the working folder.
    path: String,
    /// Its whole new text.
    content: String,
}

impl FileCall for Write {
    const ABOUT: &str = "Creates a file, with any folders that it needs, or replaces all of an existing one. \
        To change part of a file, use `edit`.";
    const NEED: Need = Need::Write;

    fn path(&self) -> &str {
        &self.path
    }

    fn run(&self, place: &Place<'_>, cx: &ToolContext) -> Result<ToolOutput, ToolError> {
        let cancel = cx.cancellation();
        if self.path.ends_with('/') {
            return Err("it is a folder".into());
        }
        place.relative.parent().map_or(Ok(()), |folder| place.root.create_dir_all(folder))?;
        let target = Target::new(place)?;
        // Locked only for the rename, so that the writes to one folder wait for the disk together.
        let draft = target.draft(self.content.as_bytes())?;
        target.replace(draft, target.lock(cancel)?, cancel)?;
        Ok(format!("Wrote {} bytes to {}.", self.content.len(), self.path).into())
    }
}

/// A file that is to be replaced.
pub(super) struct Target<'a> {
    folder: Dir,
    name: &'a OsStr,
}

impl<'a> Target<'a> {
    pub fn new(place: &'a Place<'_>) -> Result<Self, ToolError> {
        let (folder, name) =
            place.relative.parent().zip(place.relative.file_name()).ok_or("it is a folder")?;
        Ok(Self { folder: place.root.open_dir(folder)?, name })
    }

    /// The right to change it, which nobody else has meanwhile.
    pub fn lock(&self, cancel: &CancellationToken) -> Result<Lock, ToolError> {
        lock(&self.folder, cancel)
    }

    /// Readers see the old file or the new one, never a part of either.
    pub fn replace(
        &self,
        draft: TempFile<'_>,
        _lock: Lock,
        cancel: &CancellationToken,
    ) -> Result<(), ToolError> {
        check(cancel)?;
        Ok(draft.replace(self.name)?)
    }

    /// The new file, on the disk but without its name.
    pub fn draft(&self, bytes: &[u8]) -> Result<TempFile<'_>, ToolError> {
        let mut new = TempFile::new(&self.folder)?;
        match self.folder.symlink_metadata(self.name) {
            Ok(old) if !old.is_file() => return Err("it is not a regular file".into()),
            // A rename would go through regardless.
            Ok(old) if old.permissions().readonly() => return Err("the file is read-only".into()),
            Ok(old) => {
                #[cfg(unix)]
                {
                    use cap_std::fs::MetadataExt;
                    // Only root may give a file away, and a group only to its members.
                    let _ = std::os::unix::fs::fchown(new.as_file(), None, Some(old.gid()));
                    let _ = std::os::unix::fs::fchown(new.as_file(), Some(old.uid()), None);
                }
                new.as_file().set_permissions(old.permissions())?;
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
        new.write_all(bytes)?;
        new.as_file().sync_data()?;
        Ok(new)
    }
}

#[cfg(unix)]
type Lock = std::fs::File;

/// Locks the folder, because the file itself is replaced. That holds across processes too.
#[cfg(unix)]
fn lock(folder: &Dir, cancel: &CancellationToken) -> Result<Lock, ToolError> {
    let handle = folder.open(".")?.into_std();
    // Polled, so that a call can be cancelled while another program holds the lock.
    while let Err(error) = handle.try_lock() {
        if let std::fs::TryLockError::Error(error) = error {
            return Err(error.into());
        }
        check(cancel)?;
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    Ok(handle)
}

#[cfg(not(unix))]
type Lock = std::sync::MutexGuard<'static, ()>;

/// A folder cannot be locked here, so this process changes one file at a time.
#[cfg(not(unix))]
fn lock(_: &Dir, _: &CancellationToken) -> Result<Lock, ToolError> {
    static WRITING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    Ok(crate::sync::lock(&WRITING))
}
