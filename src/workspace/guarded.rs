//! Files inside the roots that the file tools leave alone, unless the host allows them.

use std::ffi::OsStr;
use std::path::Path;

/// What is in these runs as code or counts as instructions.
const SETTINGS_FOLDERS: [&str; 3] = [".git", ".pi", ".agents"];
/// A `.env` file with one of these in its name is meant to be shared.
const SAMPLE_MARKS: [&str; 5] = ["example", "sample", "template", ".dist", ".d.ts"];

/// Whether it is a file that usually holds credentials.
pub(super) fn holds_secrets(path: &Path) -> bool {
    let Some(name) = path.file_name().and_then(OsStr::to_str) else { return false };
    let is = |other: &str| name.eq_ignore_ascii_case(other);
    let is_in = |folder: &str| path.iter().any(|part| part.eq_ignore_ascii_case(folder));
    let starts_so = name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(".env"))
        && !name[4..].starts_with(char::is_alphabetic);
    let is_dotenv =
        (starts_so || name.ends_with(".env")) && !SAMPLE_MARKS.iter().any(|it| name.contains(it));
    is_dotenv
        || is(".envrc")
        || is(".git-credentials")
        || is(".netrc")
        || (is("config") && is_in(".git"))
        || (is("auth.json") && is_in(".pi"))
        || (name.ends_with(".json") && path.parent().is_some_and(|it| it.ends_with("mcp-tokens")))
}

/// The folder of git's or an agent's settings that a path from a root is in.
pub(super) fn settings_folder(relative: &Path) -> Option<&'static str> {
    let is_in = |folder: &&str| relative.iter().any(|part| part.eq_ignore_ascii_case(folder));
    SETTINGS_FOLDERS.into_iter().find(is_in)
}
