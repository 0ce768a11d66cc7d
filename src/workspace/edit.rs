//! The `edit` tool.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::Read as _;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use similar::{ChangeTag, DiffTag, TextDiff};

use super::FileCall;
use super::roots::{Need, Place};
use super::splice::{Replacement, splice};
use super::write::Target;
use crate::{ToolContext, ToolError, ToolOutput, Value, json};

const MAX_FILE_BYTES: u64 = 64 << 20;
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
        let mut file = place.open()?;
        if file.metadata()?.len() > MAX_FILE_BYTES {
            return Err(format!("the file is over the limit of {MAX_FILE_BYTES} bytes").into());
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let (encoding, old) = Encoding::decode(bytes);
        let new = splice(&old, &edits)?;
        if new == old {
            return Err("the edits change nothing".into());
        }
        target.replace(target.draft(&encoding.encode(&new))?, lock, cancel)?;

        let mut report = format!("Made {} edit(s) in {}.", edits.len(), self.path);
        let adds_non_ascii = |edit: &&Replacement| {
            edit.new_text.chars().any(|c| !c.is_ascii() && !edit.old_text.contains(c))
        };
        if str::from_utf8(&old).is_err() && edits.iter().any(adds_non_ascii) {
            report += " The file is not UTF-8, but the new text was written as UTF-8.";
        }
        let [old, new] = [&old, &new].map(|bytes| String::from_utf8_lossy(bytes));
        Ok(ToolOutput::new(report).with_details(details(&self.path, &old, &new)))
    }
}

/// UTF-16 is edited as UTF-8 and turned back. Any other file is edited as the bytes that it is.
enum Encoding {
    Bytes,
    Utf16(fn(u16) -> [u8; 2]),
}

impl Encoding {
    fn decode(bytes: Vec<u8>) -> (Self, Vec<u8>) {
        let (read, encoding): (fn([u8; 2]) -> u16, _) = match bytes[..] {
            [0xFF, 0xFE, ..] => (u16::from_le_bytes, Self::Utf16(u16::to_le_bytes)),
            [0xFE, 0xFF, ..] => (u16::from_be_bytes, Self::Utf16(u16::to_be_bytes)),
            _ => return (Self::Bytes, bytes),
        };
        let (pairs, odd) = bytes.as_chunks();
        match String::from_utf16(&pairs.iter().copied().map(read).collect::<Vec<_>>()) {
            Ok(text) if odd.is_empty() => (encoding, text.into_bytes()),
            _ => (Self::Bytes, bytes),
        }
    }

    fn encode<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        match self {
            Self::Bytes => bytes.into(),
            Self::Utf16(write) => {
                String::from_utf8_lossy(bytes).encode_utf16().flat_map(write).collect()
            }
        }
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
    let first =
        diff.ops().iter().find(|op| op.tag() != DiffTag::Equal).map(|op| op.new_range().start + 1);
    let patch = diff.unified_diff().context_radius(CONTEXT_LINES).header(path, path).to_string();
    json!({ "diff": numbered, "patch": patch, "firstChangedLine": first })
}
