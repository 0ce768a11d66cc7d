//! Keeps paths inside the roots.
//!
//! A path is first resolved to its real form, which gives a clear refusal and one name for each
//! file. It is then opened through its root's handle, so that a link swapped in afterwards cannot
//! lead outside either.

use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cap_std::ambient_authority;
use cap_std::fs::Dir;

use super::spill::Spill;
use crate::{Error, Folders, Session, ToolError};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Read,
    Write,
}

#[derive(Clone)]
pub(super) struct Roots {
    pub folders: Folders,
    /// Its folder may be read too.
    pub spill: Arc<Spill>,
}

/// A path that is known to be inside a root.
pub(super) struct Place<'a> {
    pub root: Dir,
    /// From `root`, with no links in it.
    pub relative: PathBuf,
    pub real: PathBuf,
    cwd: &'a Path,
}

impl Roots {
    pub fn new(cwd: &Path) -> Result<Self, Error> {
        let cwd = real_root(cwd)?;
        let folders = Folders { writable: vec![cwd.clone()], readable: Vec::new(), cwd };
        Ok(Self { folders, spill: Arc::default() })
    }

    pub fn add(&mut self, root: &Path, allows: Need) -> Result<(), Error> {
        let Folders { writable, readable, .. } = &mut self.folders;
        if allows == Need::Write { writable } else { readable }.push(real_root(root)?);
        Ok(())
    }

    pub fn cwd(&self) -> &Path {
        &self.folders.cwd
    }

    /// The scheduler's name for a path, which is the same through any link.
    pub fn key(&self, path: &str) -> String {
        self.resolve(path)
            .map_or_else(|_| path.to_owned(), |real| real.to_string_lossy().into_owned())
    }

    pub fn locate(
        &self,
        path: &str,
        need: Need,
        session: Option<&Session>,
    ) -> Result<Place<'_>, ToolError> {
        let saved = session.and_then(|session| session.saved_file(Path::new(path)));
        let saved_in = saved.as_ref().and_then(|file| Some(file.parent()?.to_owned()));
        let real = match saved {
            Some(file) => file,
            None => self.resolve(path)?,
        };
        let spilled = self.spill.folder();
        let holds = |root: &&PathBuf| real.starts_with(root);
        let readable = self.folders.readable.iter().chain(&spilled).chain(&saved_in).find(holds);
        let root = match (self.folders.writable.iter().find(holds), readable) {
            (Some(root), _) => root,
            (None, Some(root)) if need == Need::Read => root,
            (None, Some(_)) => return Err("it is in a folder that may only be read".into()),
            (None, None) => {
                let first = self.folders.writable.first().unwrap_or(&self.folders.cwd);
                return Err(
                    format!("it is outside the workspace, which is {}", first.display()).into()
                );
            }
        };
        let relative = Path::new(".").join(real.strip_prefix(root)?);
        Ok(Place {
            root: Dir::open_ambient_dir(root, ambient_authority())?,
            relative,
            real,
            cwd: self.cwd(),
        })
    }

    fn resolve(&self, path: &str) -> io::Result<PathBuf> {
        let home = Path::new(path)
            .strip_prefix("~")
            .ok()
            .and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        let mut real = self.cwd().to_owned();
        follow(&mut real, home.as_deref().unwrap_or(Path::new(path)), &mut 0)?;
        Ok(real)
    }
}

fn real_root(root: &Path) -> Result<PathBuf, Error> {
    let opened = |real| Dir::open_ambient_dir(&real, ambient_authority()).map(|_| real);
    root.canonicalize().and_then(opened).map_err(|cause| {
        Error::config(format!("cannot use {} as a root", root.display())).with_cause(cause)
    })
}

/// Walks `path` from `real`. Unlike `canonicalize`, it goes on where nothing exists yet.
fn follow(real: &mut PathBuf, path: &Path, links: &mut usize) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            _ => {
                real.push(component);
                if let Ok(target) = fs::read_link(&real) {
                    *links += 1;
                    if *links > MAX_LINKS {
                        return Err(io::Error::other("too many levels of symbolic links"));
                    }
                    real.pop();
                    follow(real, &target, links)?;
                }
            }
        }
    }
    Ok(())
}

impl Place<'_> {
    /// Opens a regular file. Opening a pipe or a device could block for ever.
    pub fn open(&self) -> Result<fs::File, ToolError> {
        match self.root.metadata(&self.relative)? {
            metadata if metadata.is_file() => Ok(self.root.open(&self.relative)?.into_std()),
            metadata if metadata.is_dir() => Err("it is a folder".into()),
            _ => Err("it is not a regular file".into()),
        }
    }

    /// Opens a file that a walk found under this place.
    pub fn open_below(&self, real: &Path) -> io::Result<fs::File> {
        let mut relative = self.relative.clone();
        relative.extend(real.strip_prefix(&self.real).map_err(io::Error::other)?);
        Ok(self.root.open(relative)?.into_std())
    }

    /// A real path as the model should see it: in a form that it can give to another tool.
    pub fn shown<'p>(&self, real: &'p Path) -> &'p Path {
        real.strip_prefix(self.cwd).unwrap_or(real)
    }
}
