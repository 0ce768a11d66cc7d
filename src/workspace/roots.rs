//! Keeps paths inside the roots.
//!
//! A path is first resolved to its real form, which gives a clear refusal and one name for each
//! file. It is then opened through its root's handle, so that a link swapped in afterwards cannot
//! lead outside either.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use tokio::sync::Semaphore;
use unicode_normalization::UnicodeNormalization;

use super::seen::Version;
use super::splice::plain;
use super::{Memory, guarded};
use crate::{Error, Folders, Session, ToolError};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// For a file that is changed, which is held in memory.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Read,
    Write,
}

#[derive(Clone)]
pub(super) struct Roots {
    pub folders: Folders,
    /// Where [`guarded`] does not apply.
    allowed: Vec<PathBuf>,
    /// For calls from outside any conversation.
    memory: Arc<Memory>,
    /// Room for decoded images, in MiB.
    pub image_room: Arc<Semaphore>,
}

/// A path that is known to be inside a root.
pub(super) struct Place<'a> {
    pub root: Dir,
    /// From `root`, with no links in it.
    pub relative: PathBuf,
    pub real: PathBuf,
    pub memory: Arc<Memory>,
    pub roots: &'a Roots,
}

impl Roots {
    pub fn new(cwd: &Path) -> Result<Self, Error> {
        let cwd = real_root(cwd)?;
        let folders = Folders { writable: vec![cwd.clone()], readable: Vec::new(), cwd };
        let image_room = Arc::new(Semaphore::new(super::image::ROOM_MIB as usize));
        Ok(Self { folders, allowed: Vec::new(), memory: Arc::default(), image_room })
    }

    pub fn add(&mut self, root: &Path, allows: Need) -> Result<(), Error> {
        let Folders { writable, readable, .. } = &mut self.folders;
        if allows == Need::Write { writable } else { readable }.push(real_root(root)?);
        Ok(())
    }

    pub fn allow(&mut self, path: &Path) -> Result<(), Error> {
        let mut real = self.cwd().to_owned();
        follow(&mut real, path, &mut 0).map_err(|cause| {
            Error::config(format!("cannot allow {}", path.display())).with_cause(cause)
        })?;
        self.allowed.push(real);
        Ok(())
    }

    pub fn memory(&self, session: Option<&Session>) -> Arc<Memory> {
        session.map_or_else(|| self.memory.clone(), Session::local)
    }

    pub fn hides(&self, real: &Path) -> bool {
        guarded::holds_secrets(real) && !self.allows(real)
    }

    fn allows(&self, real: &Path) -> bool {
        self.allowed.iter().any(|allowed| real.starts_with(allowed))
    }

    pub fn cwd(&self) -> &Path {
        &self.folders.cwd
    }

    /// The scheduler's name for a path, which is the same through any link.
    pub fn key(&self, path: &str, need: Need) -> String {
        self.resolve(path, need)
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
            None => self.resolve(path, need)?,
        };
        let memory = self.memory(session);
        let spilled = memory.spill.folder();
        let holds = |root: &&PathBuf| real.starts_with(root);
        let readable = self.folders.readable.iter().chain(&spilled).chain(&saved_in).find(holds);
        let innermost =
            self.folders.writable.iter().filter(holds).max_by_key(|it| it.iter().count());
        let root = match (innermost, readable) {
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
        if !self.allows(&real) {
            // The name that was given counts too, since it may be a link to any other.
            let holds_secrets = [&real, Path::new(path)].into_iter().any(guarded::holds_secrets);
            if holds_secrets && real.is_file() {
                return Err("it may hold secrets, so the file tools do not open it".into());
            }
            if let Some(folder) =
                guarded::settings_folder(&relative).filter(|_| need == Need::Write)
            {
                return Err(format!("the file tools do not write in `{folder}`").into());
            }
        }
        let root = Dir::open_ambient_dir(root, ambient_authority())?;
        Ok(Place { root, relative, real, memory, roots: self })
    }

    fn resolve(&self, path: &str, need: Need) -> io::Result<PathBuf> {
        let home = Path::new(path)
            .strip_prefix("~")
            .ok()
            .and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        let mut real = self.cwd().to_owned();
        follow(&mut real, home.as_deref().unwrap_or(Path::new(path)), &mut 0)?;
        match path.strip_prefix('@') {
            // That is how people mention a file.
            Some(bare) if need == Need::Read && !bare.starts_with('@') && !real.exists() => {
                self.resolve(bare, need)
            }
            _ => Ok(real),
        }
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
                let mut link = fs::read_link(&real);
                if link.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
                    && let Some(name) = lookalike(real)
                {
                    real.set_file_name(name);
                    link = fs::read_link(&real);
                }
                if let Ok(target) = link {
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

/// The name in the same folder that looks like this one. Macs store accents apart from their letters,
/// and put narrow spaces and curly quotes where people type plain ones.
fn lookalike(missing: &Path) -> Option<OsString> {
    let look = |name: &OsStr| Some(name.to_str()?.nfc().map(plain).collect::<String>());
    let wanted = look(missing.file_name()?)?;
    if wanted.is_ascii() && !wanted.contains([' ', '\'', '"']) {
        return None;
    }
    let names = fs::read_dir(missing.parent()?).ok()?.flatten().map(|entry| entry.file_name());
    names.filter(|name| look(name).as_ref() == Some(&wanted)).min()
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

    /// The bytes of a file that is to be changed.
    pub fn read_whole(&self) -> Result<(Vec<u8>, Version), ToolError> {
        let mut file = self.open()?;
        if file.metadata()?.len() > MAX_FILE_BYTES {
            return Err(format!("the file is over the limit of {MAX_FILE_BYTES} bytes").into());
        }
        let (mut bytes, version) = (Vec::new(), Version::of(&file)?);
        file.read_to_end(&mut bytes)?;
        Ok((bytes, version))
    }

    /// Opens a file that a walk found under this place.
    pub fn open_below(&self, real: &Path) -> io::Result<fs::File> {
        let mut relative = self.relative.clone();
        relative.extend(real.strip_prefix(&self.real).map_err(io::Error::other)?);
        Ok(self.root.open(relative)?.into_std())
    }

    /// A real path as the model should see it: in a form that it can give to another tool.
    pub fn shown<'p>(&self, real: &'p Path) -> &'p Path {
        real.strip_prefix(self.roots.cwd()).unwrap_or(real)
    }
}
