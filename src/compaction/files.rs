//! The lists of files that end a summary. Each summary carries on those of the one before.

use std::collections::BTreeSet;

use crate::{Message, Value, json};

const READ: &str = "read-files";
const MODIFIED: &str = "modified-files";
/// Ends a list that is not whole.
const MORE: &str = "(and others)";

/// Paths, the most recently used last.
#[derive(Default)]
pub(super) struct Files<'a> {
    read: Vec<&'a str>,
    modified: Vec<&'a str>,
}

impl<'a> Files<'a> {
    /// A summary's prose, and the files that it lists.
    pub fn split_off(summary: &'a str) -> (&'a str, Self) {
        let split = |text, tag| {
            let listed = str::strip_suffix(text, &format!("\n</{tag}>"));
            let parts = listed.and_then(|it| it.rsplit_once(&format!("\n\n<{tag}>\n")));
            let (prose, paths) = parts.unwrap_or((text, ""));
            (prose, paths.lines().collect())
        };
        let (rest, modified) = split(summary, MODIFIED);
        let (prose, read) = split(rest, READ);
        (prose, Self { read, modified })
    }

    pub fn add(&mut self, messages: &'a [Message]) {
        for call in messages.iter().filter_map(Message::as_assistant).flat_map(|it| it.tool_calls())
        {
            let path = call.arguments["path"].as_str().filter(|path| !path.contains(['\n', '<']));
            match &*call.name {
                "read" => self.read.extend(path),
                "write" | "edit" => self.modified.extend(path),
                _ => {}
            }
        }
    }

    /// Adds the lists to `summary`, in at most about `bytes`, and returns them as its details.
    pub fn append_to(mut self, summary: &mut String, mut bytes: usize) -> Value {
        let changed: BTreeSet<_> = self.modified.iter().copied().filter(|it| *it != MORE).collect();
        self.read.retain(|path| !changed.contains(path));
        let modified = newest(&self.modified, &mut bytes);
        let read = newest(&self.read, &mut bytes);
        for (tag, (paths, is_whole)) in [(READ, &read), (MODIFIED, &modified)] {
            let lines: Vec<_> = paths.iter().copied().chain((!is_whole).then_some(MORE)).collect();
            if !lines.is_empty() {
                *summary += &format!("\n\n<{tag}>\n{}\n</{tag}>", lines.join("\n"));
            }
        }
        json!({ "readFiles": read.0, "modifiedFiles": modified.0 })
    }
}

/// The most recent paths that fit in what is left of `bytes`, and whether that is all of them.
fn newest<'a>(paths: &[&'a str], bytes: &mut usize) -> (BTreeSet<&'a str>, bool) {
    let mut kept = BTreeSet::new();
    for &path in paths.iter().rev().filter(|path| **path != MORE) {
        if kept.contains(path) {
            continue;
        }
        let Some(left) = bytes.checked_sub(path.len() + 1) else { return (kept, false) };
        *bytes = left;
        kept.insert(path);
    }
    (kept, !paths.contains(&MORE))
}
