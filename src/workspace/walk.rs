//! The walk that `grep` and `find` share: on every core, yet with the results of a sorted one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use globset::{GlobBuilder, GlobMatcher};
use ignore::{DirEntry, WalkBuilder, WalkState};

use super::check;
use super::roots::Place;
use super::skipped::Skipped;
use crate::sync::lock;
use crate::{CancellationToken, ToolError};

/// Those that a checkout can bring. What is in `.git` is the user's own.
const IGNORE_FILES: [&str; 2] = [".gitignore", ".ignore"];
const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;
const NOT_OBEYED: &str =
    "No ignore file is obeyed here, since one is too large or not a regular file";

/// What one entry gave.
pub(super) trait Hit: Send {
    /// How much of the limit it uses.
    fn weight(&self) -> usize;
}

/// Visits all under `place` that git does not ignore, without following links. Returns the first
/// hits by path, up to the one that takes their weight past `limit`.
pub(super) fn walk<H: Hit, V>(
    place: &Place<'_>,
    limit: usize,
    skipped: &Skipped,
    cancel: &CancellationToken,
    visitor: impl Fn() -> V,
) -> Result<Vec<H>, ToolError>
where
    V: FnMut(&DirEntry) -> Option<H> + Send,
{
    let metadata = place.root.metadata(&place.relative)?;
    if metadata.is_dir() {
        place.root.read_dir(&place.relative)?;
    }
    let best = &Mutex::new(Best { hits: BTreeMap::new(), weight: 0, limit });
    let run = |builder: &WalkBuilder| {
        builder.build_parallel().run(|| {
            let mut visit = visitor();
            Box::new(move |entry| {
                match entry {
                    _ if cancel.is_cancelled() => return WalkState::Quit,
                    Ok(entry) if lock(best).is_past(entry.path()) => return WalkState::Skip,
                    Ok(entry) => {
                        if let Some(hit) = visit(&entry) {
                            lock(best).add(entry.into_path(), hit);
                        }
                    }
                    // One unreadable folder must not hide the rest.
                    Err(error) => note_unreadable(&error, place, skipped),
                }
                WalkState::Continue
            })
        });
    };

    // The walker would read such a file for ever, so its folder is put aside and walked without any.
    let put_aside = Arc::<Mutex<Vec<PathBuf>>>::default();
    if place.real.ancestors().any(has_unsafe_ignore_file) {
        lock(&put_aside).push(place.real.clone());
    } else {
        run(&obeying_ignore_files(&place.real, put_aside.clone()));
    }
    for folder in lock(&put_aside).iter() {
        skipped.add(NOT_OBEYED, &Path::new(".").join(place.shown(folder)));
        run(WalkBuilder::new(folder).standard_filters(false).filter_entry(is_not_gits));
    }
    check(cancel)?;
    Ok(std::mem::take(&mut lock(best).hits).into_values().collect())
}

fn obeying_ignore_files(top: &Path, put_aside: Arc<Mutex<Vec<PathBuf>>>) -> WalkBuilder {
    // Rules from above a repository, such as those of a home folder under git, are not its own.
    let in_repository = top.ancestors().any(|folder| folder.join(".git").exists());
    let mut builder = WalkBuilder::new(top);
    builder.hidden(false).require_git(in_repository).parents(in_repository);
    builder.filter_entry(move |entry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        if is_folder && is_not_gits(entry) && has_unsafe_ignore_file(entry.path()) {
            lock(&put_aside).push(entry.path().to_owned());
            return false;
        }
        is_not_gits(entry)
    });
    builder
}

fn is_not_gits(entry: &DirEntry) -> bool {
    entry.file_name() != ".git"
}

fn has_unsafe_ignore_file(folder: &Path) -> bool {
    let mut files = IGNORE_FILES.iter().filter_map(|name| folder.join(name).metadata().ok());
    files.any(|file| !file.is_dir() && (!file.is_file() || file.len() > MAX_IGNORE_FILE_BYTES))
}

fn note_unreadable(error: &ignore::Error, place: &Place<'_>, skipped: &Skipped) {
    match error {
        ignore::Error::WithDepth { err, .. } => note_unreadable(err, place, skipped),
        ignore::Error::WithPath { path, err } if let Some(cause) = err.io_error() => {
            skipped.add(format!("Not searched ({})", cause.kind()), place.shown(path));
        }
        _ => {}
    }
}

struct Best<H> {
    hits: BTreeMap<PathBuf, H>,
    weight: usize,
    limit: usize,
}

impl<H: Hit> Best<H> {
    fn is_past(&self, path: &Path) -> bool {
        self.weight > self.limit && self.hits.last_key_value().is_some_and(|(last, _)| path > last)
    }

    fn add(&mut self, path: PathBuf, hit: H) {
        self.weight += hit.weight();
        self.hits.insert(path, hit);
        while let Some(last) = self.hits.last_entry()
            && self.weight - last.get().weight() > self.limit
        {
            self.weight -= last.remove().weight();
        }
    }
}

/// Matches the end of a path, or after `./` the whole. A leading `!` leaves out what it matches,
/// folders with their content.
pub(super) struct Glob {
    matcher: GlobMatcher,
    inverted: bool,
}

impl Glob {
    pub fn new(pattern: &str) -> Result<Self, ToolError> {
        let (inverted, pattern) =
            pattern.strip_prefix('!').map_or((false, pattern), |rest| (true, rest));
        let anchored = pattern.starts_with("./");
        let pattern = match pattern.trim_start_matches("./").trim_end_matches('/') {
            whole if anchored || whole.starts_with('/') => whole.to_owned(),
            relative => format!("**/{relative}"),
        };
        Ok(Self {
            matcher: GlobBuilder::new(&pattern).literal_separator(true).build()?.compile_matcher(),
            inverted,
        })
    }

    pub fn matches(&self, place: &Place<'_>, real: &Path) -> bool {
        let is_absolute = self.matcher.glob().glob().starts_with('/');
        let path = if is_absolute { real } else { place.shown(real) };
        match self.inverted {
            true => !path.ancestors().any(|path| self.matcher.is_match(path)),
            false => self.matcher.is_match(path),
        }
    }
}
