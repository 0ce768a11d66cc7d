//! Which files a conversation has seen, so that `write` replaces nothing else.

use std::collections::HashMap;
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

/// For each file, the version that was seen, and how far from its start.
#[derive(Default)]
pub(super) struct Seen(Mutex<HashMap<PathBuf, (Version, Position)>>);

impl Seen {
    pub fn note(&self, path: &Path, version: Version, from: Position, to: Position) {
        let mut files = lock(&self.0);
        let (known, reach) = files.entry(path.to_owned()).or_insert((version, START));
        if *known != version {
            (*known, *reach) = (version, START);
        }
        if from <= *reach {
            *reach = to.max(*reach);
        }
    }

    /// An edit of a file that was seen whole leaves it so.
    pub fn note_edit(&self, path: &Path, before: Version, after: Version) {
        if self.check(path, before).is_ok() {
            self.note(path, after, START, END);
        }
    }

    /// Says why this version of a file may not be replaced.
    pub fn check(&self, path: &Path, version: Version) -> Result<(), &'static str> {
        match lock(&self.0).get(path) {
            _ if version.length == 0 => Ok(()),
            None => Err("it exists, and you have not read it; read it first, or use `edit`"),
            Some((known, _)) if *known != version => {
                Err("it has changed since you read it; read it again, or use `edit`")
            }
            Some((_, END)) => Ok(()),
            Some(_) => Err("you have seen only a part of it; read the rest, or use `edit`"),
        }
    }
}
