//! The `ls` tool.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;

use super::listing::Listing;
use super::roots::{Need, Place};
use super::{FileCall, MAX_LINES, check};
use crate::{ToolContext, ToolError, ToolOutput};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Ls {
    /// The folder. The working folder by default.
    path: Option<String>,
    /// The most entries to show. 500 by default.
    limit: Option<usize>,
}

impl FileCall for Ls {
    const ABOUT: &str =
        "Lists one folder in alphabetical order, hidden entries included. Folders end in `/`.";
    const NEED: Need = Need::Read;

    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or(".")
    }

    fn run(&self, place: &Place<'_>, cx: &ToolContext) -> Result<ToolOutput, ToolError> {
        let cancel = cx.cancellation();
        let limit = self.limit.unwrap_or(500).clamp(1, MAX_LINES);
        let (mut first, mut cut_at) = (BTreeSet::new(), None);
        for entry in place.root.read_dir(&place.relative)? {
            check(cancel)?;
            let name = entry?.file_name();
            first.insert((name.to_string_lossy().to_lowercase(), name));
            if first.len() > limit {
                first.pop_last();
                cut_at = Some(limit);
            }
        }
        let lines = first.iter().map(|(_, name)| {
            format!("{}{}", name.display(), if place.real.join(name).is_dir() { "/" } else { "" })
        });
        Ok(Listing::from_iter(lines).finish("[The folder is empty.]", cut_at).into())
    }
}
