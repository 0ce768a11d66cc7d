//! What a search had to leave out, so that "no matches" never hides it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::sync::lock;

const NAMED_FOR_EACH_REASON: usize = 5;

#[derive(Default)]
pub(super) struct Skipped(Mutex<BTreeMap<String, Paths>>);

#[derive(Default)]
struct Paths {
    first: BTreeSet<PathBuf>,
    more: usize,
}

impl Skipped {
    /// `remark` is what is said before the paths.
    pub fn add(&self, remark: impl Into<String>, path: &Path) {
        let mut all = lock(&self.0);
        let paths = all.entry(remark.into()).or_default();
        paths.first.insert(path.to_owned());
        if paths.first.len() > NAMED_FOR_EACH_REASON {
            paths.first.pop_last();
            paths.more += 1;
        }
    }

    /// The text, and a line for each remark.
    pub fn after(&self, mut text: String) -> String {
        for (remark, Paths { first, more }) in &*lock(&self.0) {
            let names: Vec<_> = first.iter().map(|path| path.to_string_lossy()).collect();
            let more = if *more > 0 { format!(" and {more} more") } else { String::new() };
            text += &format!("\n[{remark}: {}{more}]", names.join(", "));
        }
        text
    }
}
