//! How a file is replaced.

use std::ffi::OsStr;
use std::io::{self, Write as _};

use cap_std::fs::Dir;
use cap_tempfile::TempFile;

use super::check;
use super::roots::Place;
use super::seen::Version;
use crate::{CancellationToken, ToolError};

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

    /// Readers see the old file or the new one, never a part of either. Returns the new one's version.
    pub fn replace(
        &self,
        draft: TempFile<'_>,
        _lock: Lock,
        cancel: &CancellationToken,
    ) -> Result<Version, ToolError> {
        check(cancel)?;
        let version = Version::of(&draft.as_file().try_clone()?.into_std())?;
        draft.replace(self.name)?;
        Ok(version)
    }

    /// What to tell the model if other names will keep the old content.
    pub fn note_on_links(&self) -> &'static str {
        #[cfg(unix)]
        if self.folder.metadata(self.name).is_ok_and(|it| cap_std::fs::MetadataExt::nlink(&it) > 1)
        {
            return " It had other hard links, which keep the old content.";
        }
        ""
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
