//! Which files a conversation has seen, so that `write` replaces nothing else.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;
use std::{fs, io};

use crate::sync::lock;

/// A place in a file: a line and a byte in it, both counted from 1.
pub(super) type Position = (usize, u64);

pub(super) const START: Position = (1, 1);
pub(super) const END: Position = (usize::MAX, u64::MAX);

/// One state of a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Version {
    length: u64,
    modified: SystemTime,
    /// Editors save by putting another file in its place.
    #[cfg(unix)]
    inode: u64,
}

impl Version {
    pub fn of(file: &fs::File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            length: metadata.len(),
            modified: metadata.modified()?,
            #[cfg(unix)]
            inode: std::os::unix::fs::MetadataExt::ino(&metadata),
        })
    }
}

#[derive(Default)]
pub(super) struct Seen(Mutex<HashMap<PathBuf, Sight>>);

struct Sight {
    version: Version,
    /// How far from its start the file has been shown.
    reach: Position,
    /// The reply that asked for the last of that. The model wrote all of it without the result.
    reply: Option<u64>,
}

impl Seen {
    pub fn note_read(&self, path: &Path, version: Version, shown: Range<Position>, reply: u64) {
        let unseen = || Sight { version, reach: START, reply: None };
        let mut files = lock(&self.0);
        let sight = files.entry(path.to_owned()).or_insert_with(unseen);
        if sight.version != version {
            *sight = unseen();
        }
        if shown.contains(&sight.reach) {
            (sight.reach, sight.reply) = (shown.end, Some(reply));
        }
    }

    pub fn note_write(&self, path: &Path, version: Version) {
        lock(&self.0).insert(path.to_owned(), Sight { version, reach: END, reply: None });
    }

    /// An edit of a file that was seen whole leaves it so.
    pub fn note_edit(&self, path: &Path, before: Version, after: Version) {
        if let Some(sight) = lock(&self.0).get_mut(path)
            && (sight.version == before && sight.reach == END)
        {
            sight.version = after;
        }
    }

    /// Says why a call of this reply may not replace this version of a file.
    pub fn check(&self, path: &Path, version: Version, reply: u64) -> Result<(), &'static str> {
        Err(match lock(&self.0).get(path) {
            _ if version.length == 0 => return Ok(()),
            None => "it exists, and you have not read it; read it first, or use `edit`",
            Some(sight) if sight.version != version => {
                "it has changed since you read it; read it again, or use `edit`"
            }
            Some(sight) if sight.reach != END => {
                "you have seen only a part of it; read the rest, or use `edit`"
            }
            Some(sight) if sight.reply == Some(reply) => {
                "you wrote this before you saw the file; if it should still be replaced, write it again"
            }
            Some(_) => return Ok(()),
        })
    }
}
