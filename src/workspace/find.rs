//! The `find` tool.

use schemars::JsonSchema;
use serde::Deserialize;

use super::listing::Listing;
use super::roots::{Need, Place};
use super::skipped::Skipped;
use super::walk::{Glob, Hit, walk};
use super::{FileCall, MAX_LINES};
use crate::{ToolContext, ToolError, ToolOutput};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Find {
    /// A glob, such as `*.rs` or `src/**/test_*.py`.
    pattern: String,
    /// The folder to search. The working folder by default.
    path: Option<String>,
    /// The most paths to show. 1000 by default.
    limit: Option<usize>,
}

impl Hit for String {
    fn weight(&self) -> usize {
        1
    }
}

impl FileCall for Find {
    const ABOUT: &str = "Finds files and folders by name, at any depth. Hidden ones are included; those that git ignores are not.";
    const NEED: Need = Need::Read;

    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or(".")
    }

    fn run(&self, place: &Place<'_>, cx: &ToolContext) -> Result<ToolOutput, ToolError> {
        let cancel = cx.cancellation();
        let (glob, limit) =
            (&Glob::new(&self.pattern)?, self.limit.unwrap_or(1000).clamp(1, MAX_LINES));
        let skipped = Skipped::default();
        let paths = walk(place, limit, &skipped, cancel, || {
            move |entry: &ignore::DirEntry| {
                let is_dir = entry.file_type()?.is_dir();
                let wanted =
                    (entry.path() != place.real || !is_dir) && glob.matches(place, entry.path());
                wanted.then(|| {
                    format!(
                        "{}{}",
                        place.shown(entry.path()).display(),
                        if is_dir { "/" } else { "" }
                    )
                })
            }
        })?;
        let listing = Listing::from_iter(paths.iter().take(limit));
        let text = listing.finish("Nothing matches.", (paths.len() > limit).then_some(limit));
        Ok(skipped.after(text).into())
    }
}
