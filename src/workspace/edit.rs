//! The `edit` tool.

use std::fmt::Write as _;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use similar::{ChangeTag, DiffTag, TextDiff};

use super::roots::{Need, Place};
use super::splice::{Replacement, splice};
use super::target::Target;
use super::{FileCall, check_masks};
use crate::text::Saved;
use crate::{ToolContext, ToolError, ToolOutput, Value, json};

/// For each of the two diffs, which are stored with the conversation.
const MAX_DIFF_BYTES: usize = 256 << 10;
const CONTEXT_LINES: usize = 4;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Edit {
    /// The file, absolute or relative to the working folder.
    path: String,
    /// One or more replacements. Each is matched against the file as it was before the call.
    #[serde(default)]
    edits: Vec<Replacement>,
    // Models often give a lone replacement without the list.
    #[schemars(skip)]
    old_text: Option<String>,
    #[schemars(skip)]
    new_text: Option<String>,
}

impl FileCall for Edit {
    const ABOUT: &str = "Replaces pieces of a text file. Each `oldText` must occur exactly once, and no two may \
        overlap; include just enough of the surroundings to make it unique. If any edit fails, nothing changes.";
    const NEED: Need = Need::Write;

    fn path(&self) -> &str {
        &self.path
    }

    fn run(&self, place: &Place<'_>, cx: &ToolContext) -> Result<ToolOutput, ToolError> {
        let cancel = cx.cancellation();
        let lone = match (self.old_text.clone(), self.new_text.clone()) {
            (Some(old_text), _) if old_text.is_empty() && !self.edits.is_empty() => None,
            (Some(old_text), Some(new_text)) => Some(Replacement { old_text, new_text }),
            (None, None) => None,
            _ => return Err("`oldText` and `newText` go together".into()),
        };
        let edits: Vec<_> = self.edits.iter().chain(&lone).collect();
        if edits.is_empty() {
            return Err("`edits` must have at least one replacement".into());
        }
        let target = Target::new(place)?;
        let lock = target.lock(cancel)?;
        let (bytes, before) = place.read_whole()?;
        let saved = Saved::of(&bytes);
        for edit in &edits {
            check_masks(&saved.text, &edit.old_text)?;
            check_masks(&edit.old_text, &edit.new_text)?;
        }
        let new = splice(&saved.text, &edits)?;
        if new == saved.text {
            return Err("the edits change nothing".into());
        }
        let links = target.note_on_links();
        let after = target.replace(target.draft(&saved.encode(&new)?)?, lock, cancel)?;
        place.memory.seen.note_edit(&place.real, before, after);

        let report = format!("Made {} edit(s) in {}.{links}", edits.len(), self.path);
        Ok(ToolOutput::new(report).with_details(details(&self.path, &saved.text, &new)))
    }
}

fn details(path: &str, old: &str, new: &str) -> Value {
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old, new);
    let mut numbered = String::new();
    for (hunk, ops) in diff.grouped_ops(CONTEXT_LINES).iter().enumerate() {
        numbered += if hunk > 0 { "   ...\n" } else { "" };
        for change in ops.iter().flat_map(|op| diff.iter_changes(op)) {
            let index = if change.tag() == ChangeTag::Insert {
                change.new_index()
            } else {
                change.old_index()
            };
            let line = change.value().trim_end_matches(['\r', '\n']);
            let _ = writeln!(numbered, "{}{} {line}", change.tag(), index.unwrap_or(0) + 1);
        }
    }
    numbered.pop();
    if numbered.len() > MAX_DIFF_BYTES {
        numbered = format!("{}\n   ...", &numbered[..numbered.floor_char_boundary(MAX_DIFF_BYTES)]);
    }
    let first =
        diff.ops().iter().find(|op| op.tag() != DiffTag::Equal).map(|op| op.new_range().start + 1);
    let patch = diff.unified_diff().context_radius(CONTEXT_LINES).header(path, path).to_string();
    // A part of a patch could not be applied.
    let patch = Some(patch).filter(|patch| patch.len() <= MAX_DIFF_BYTES);
    json!({ "diff": numbered, "patch": patch, "firstChangedLine": first })
}
