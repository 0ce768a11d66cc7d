//! The walk that `grep` and `find` share: on every core, yet with the results of a sorted one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use globset::{GlobBuilder, GlobMatcher};
use ignore::{DirEntry, WalkBuilder, WalkState};

use super::check;
use super::roots::Place;
use crate::sync::lock;
use crate::{CancellationToken, ToolError};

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
    let mut builder = WalkBuilder::new(&place.real);
    // Rules from above a repository, such as those of a home folder under git, are not its own.
    let in_repository = place.real.ancestors().any(|folder| folder.join(".git").exists());
    builder
        .hidden(false)
        .require_git(in_repository)
        .parents(in_repository)
        .filter_entry(|entry| entry.file_name() != ".git");
    builder.build_parallel().run(|| {
        let mut visit = visitor();
        Box::new(move |entry| match entry {
            _ if cancel.is_cancelled() => WalkState::Quit,
            Ok(entry) if lock(best).is_past(entry.path()) => WalkState::Skip,
            Ok(entry) => {
                if let Some(hit) = visit(&entry) {
                    lock(best).add(entry.into_path(), hit);
                }
                WalkState::Continue
            }
            // One unreadable folder must not hide the rest.
            Err(_) => WalkState::Continue,
        })
    });
    check(cancel)?;
    Ok(std::mem::take(&mut lock(best).hits).into_values().collect())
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
