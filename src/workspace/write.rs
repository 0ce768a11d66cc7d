//! The `write` tool.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;

use super::roots::{Need, Place};
use super::seen::Version;
use super::target::Target;
use super::{FileCall, check_masks};
use crate::text::Saved;
use crate::{ToolContext, ToolError, ToolOutput};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Write {
    /// The file, absolute or relative to the working folder.
    path: String,
    /// Its whole new text.
    content: String,
}

impl FileCall for Write {
    const ABOUT: &str = "Creates a file, with any folders that it needs, or replaces all of one that you have read. \
        To change part of a file, use `edit`.";
    const NEED: Need = Need::Write;

    fn path(&self) -> &str {
        &self.path
    }

    fn run(&self, place: &Place<'_>, cx: &ToolContext) -> Result<ToolOutput, ToolError> {
        let cancel = cx.cancellation();
        if self.path.ends_with('/') {
            return Err("it is a folder".into());
        }
        let seen = &place.memory.seen;
        let (old, version) = match version_of(place)? {
            Some(version) => {
                seen.check(&place.real, version, cx.reply_id())?;
                (place.read_whole()?.0, Some(version))
            }
            None => (Vec::new(), None),
        };
        let saved = Saved::of(&old);
        check_masks(&saved.text, &self.content)?;
        let text = with_line_ends_of(&saved.text, &self.content);
        let bytes = saved.encode(text.as_deref().unwrap_or(&self.content))?;

        place.relative.parent().map_or(Ok(()), |folder| place.root.create_dir_all(folder))?;
        let target = Target::new(place)?;
        // Locked only for the rename, so that the writes to one folder wait for the disk together.
        let draft = target.draft(&bytes)?;
        let lock = target.lock(cancel)?;
        if version_of(place)? != version {
            return Err("it has just been changed by another; read it again".into());
        }
        let links = target.note_on_links();
        seen.note_write(&place.real, target.replace(draft, lock, cancel)?);
        let ends = if text.is_some() { " It keeps its CRLF line ends." } else { "" };
        Ok(format!("Wrote {} bytes to {}.{ends}{links}", bytes.len(), self.path).into())
    }
}

fn version_of(place: &Place<'_>) -> Result<Option<Version>, ToolError> {
    if !place.root.exists(&place.relative) {
        return Ok(None);
    }
    Ok(Some(Version::of(&place.open()?)?))
}

/// `read` shows every line end as LF. This gives a line of `new` the end that it has in `old`, and
/// otherwise the one that most lines have. `None` if `old` has no CRLF.
fn with_line_ends_of(old: &str, new: &str) -> Option<String> {
    memchr::memmem::find(old.as_bytes(), b"\r\n")?;
    let (crlf, lf): (Vec<_>, Vec<_>) = old
        .split_inclusive('\n')
        .filter_map(|line| line.strip_suffix('\n'))
        .partition(|line| line.ends_with('\r'));
    let is_mostly_crlf = crlf.len() >= lf.len();
    let crlf: HashSet<_> = crlf.into_iter().filter_map(|line| line.strip_suffix('\r')).collect();
    let lf: HashSet<_> = lf.into_iter().collect();
    let mut text = String::with_capacity(new.len());
    for whole in new.split_inclusive('\n') {
        let Some(line) = whole.strip_suffix('\n') else { return Some(text + whole) };
        let line = line.strip_suffix('\r').unwrap_or(line);
        let is_crlf = match (crlf.contains(line), lf.contains(line)) {
            (true, false) => true,
            (false, true) => false,
            _ => is_mostly_crlf,
        };
        text.extend([line, if is_crlf { "\r\n" } else { "\n" }]);
    }
    Some(text)
}
