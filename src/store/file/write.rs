//! Appends to a session file, under its lock.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::{on_file, read};
use crate::error::BoxError;
use crate::private;
use crate::store::{self, Entry, Writer};

pub(super) struct Appender {
    path: PathBuf,
    file: Arc<File>,
    last: Option<Entry>,
    /// What the file lacks before the next entry: its header, or a line break.
    lead: String,
    is_new: bool,
    /// What the file's length is unless another program has changed it.
    length: u64,
}

impl Appender {
    /// Locks the file and cuts off a torn last line. `None` if another has the lock.
    pub fn claim(path: &Path, id: &str) -> Result<Option<Self>, BoxError> {
        let folder = path.parent().unwrap_or(path);
        let is_new = read::regular(path)?.is_none();
        if is_new {
            private::create_dir(folder)?;
        }
        let file =
            private::file(OpenOptions::new().read(true).append(true).create(true)).open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let mut claim = Self {
            path: path.into(),
            file: Arc::new(file),
            last: None,
            lead: String::new(),
            is_new,
            length: 0,
        };
        let file = &*claim.file;
        if is_unlinked(file)? {
            return Ok(None);
        }
        if is_new && cfg!(unix) {
            File::open(folder)?.sync_all()?;
        }
        if read::header(&mut BufReader::new(file))?.is_none() {
            file.set_len(0)?;
            claim.lead = format!("{}\n", store::header(id));
            return Ok(Some(claim));
        }
        let (mut start, mut line) = line_before(file, file.metadata()?.len())?;
        if start > 0 && !line.is_empty() && read::is_torn(&line) {
            file.set_len(start)?;
            line.clear();
        } else if !line.is_empty() {
            claim.lead = "\n".into();
        }
        while start > 0 && line.trim_ascii().is_empty() {
            (start, line) = line_before(file, start - 1)?;
        }
        let last = (start > 0).then(|| Entry::parse(line)).transpose();
        claim.last = last.map_err(|error| format!("its last line is damaged: {error}"))?;
        claim.length = file.metadata()?.len();
        Ok(Some(claim))
    }
}

/// What is written to a file that has lost its name is lost too.
fn is_unlinked(_file: &File) -> io::Result<bool> {
    #[cfg(unix)]
    return Ok(std::os::unix::fs::MetadataExt::nlink(&_file.metadata()?) == 0);
    #[cfg(not(unix))]
    Ok(false)
}

/// The line that ends at `end`, and where it starts.
fn line_before(mut file: &File, end: u64) -> io::Result<(u64, Vec<u8>)> {
    let mut reach = 4096;
    loop {
        let (from, mut bytes) = (end.saturating_sub(reach), Vec::new());
        file.seek(SeekFrom::Start(from))?;
        file.take(end - from).read_to_end(&mut bytes)?;
        match memchr::memrchr(b'\n', &bytes) {
            Some(at) => return Ok((from + at as u64 + 1, bytes.split_off(at + 1))),
            None if from == 0 => return Ok((0, bytes)),
            None => reach *= 4,
        }
    }
}

#[async_trait]
impl Writer for Appender {
    fn last_id(&self) -> Option<&str> {
        self.last.as_ref().map(Entry::id)
    }

    async fn append(&mut self, entries: &[Entry]) -> Result<(), BoxError> {
        let (file, mut text) = (self.file.clone(), std::mem::take(&mut self.lead));
        text.extend(entries.iter().flat_map(|entry| [entry.json(), "\n"]));
        let before = self.length;
        self.length += text.len() as u64;
        on_file(self.path.clone(), move |_| {
            if is_unlinked(&file)? {
                return Err("the file was removed or replaced".into());
            }
            if file.metadata()?.len() != before {
                return Err("another program has changed the file".into());
            }
            let written = (&*file).write_all(text.as_bytes()).and_then(|()| file.sync_data());
            // If this fails too, the next claim mends the file.
            Ok(written.inspect_err(|_| _ = file.set_len(before))?)
        })
        .await
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        if self.is_new
            && self.file.metadata().is_ok_and(|it| it.len() == 0)
            && matches!(is_unlinked(&self.file), Ok(false))
        {
            let _ = std::fs::remove_file(&self.path);
        }
        // A child that is being started has a copy of the handle, which would keep the lock.
        let _ = self.file.unlock();
    }
}
