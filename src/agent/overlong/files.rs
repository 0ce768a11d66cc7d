//! Private files with the whole text of cut results. They go when their session does.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs};

use super::id_of;
use crate::agent::Session;
use crate::private;
use crate::sync::lock;

const PREFIX: &str = "result-";

/// The folder, which is made for the first file.
#[derive(Default)]
pub(super) struct SavedFiles(Mutex<Option<PathBuf>>);

impl SavedFiles {
    pub fn save(&self, text: &str) -> io::Result<PathBuf> {
        let mut folder = lock(&self.0);
        let folder = match &mut *folder {
            Some(folder) => folder,
            none => {
                let name = format!("pi-agent-{:.16}", uuid::Uuid::new_v4().simple().to_string());
                none.insert(env::temp_dir().canonicalize()?.join(name))
            }
        };
        let path = folder.join(format!("{PREFIX}{}.txt", id_of(text)));
        if !fs::metadata(&path).is_ok_and(|saved| saved.len() == text.len() as u64) {
            private::create_dir(folder)?;
            let mut options = fs::File::options();
            let options = private::file(options.write(true).create(true).truncate(true));
            options.open(&path)?.write_all(text.as_bytes())?;
        }
        Ok(path)
    }
}

impl Drop for SavedFiles {
    fn drop(&mut self) {
        if let Some(folder) = lock(&self.0).take() {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

impl Session {
    /// If `named` is a file that one of this conversation's cut results names, gives the file that
    /// has its text now. That is another one after a restart, which this call then writes.
    ///
    /// It is for tools that read files, and may block.
    pub fn saved_file(&self, named: &Path) -> Option<PathBuf> {
        if !named.file_name()?.to_str()?.starts_with(PREFIX) {
            return None;
        }
        let files = self.local::<SavedFiles>();
        if named.parent().is_some() && named.parent() == lock(&files.0).as_deref() && named.exists()
        {
            return Some(named.to_owned());
        }
        let uncut = self.find_uncut(|uncut| uncut.file.as_deref() == Some(named))?;
        files.save(&uncut.text).ok()
    }
}
