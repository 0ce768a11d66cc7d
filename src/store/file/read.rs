//! Reads a session file, and tells a torn last line from other damage.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::BoxError;
use crate::private::unless_missing;
use crate::store::Entry;

const MAX_HEADER_BYTES: u64 = 1 << 20;
/// A file is read and parsed on a thread for each this many bytes, as far as there are cores.
const BYTES_A_THREAD: u64 = 1 << 20;
const BOM: &[u8] = "\u{feff}".as_bytes();
const HEADER_START: &[u8] = br#"{"type":"session""#;

#[derive(Deserialize)]
struct Header {
    #[serde(rename = "type")]
    kind: String,
    version: Option<u64>,
    id: String,
}

/// Whether a last line, which no line break ends, is what a crash left of a write.
pub(super) fn is_torn(line: &[u8]) -> bool {
    // Entries that an editor has joined with CRs are damaged, but all there.
    serde_json::from_slice::<IgnoredAny>(line).is_err()
        && memchr::memmem::find(line, b"}\r").is_none()
}

/// The id in the first line, or `None` if not even that was written.
pub(super) fn header(file: &mut impl BufRead) -> Result<Option<String>, BoxError> {
    let mut line = Vec::new();
    file.take(MAX_HEADER_BYTES).read_until(b'\n', &mut line)?;
    let text = line.strip_prefix(BOM).unwrap_or(&line);
    match serde_json::from_slice(text) {
        Ok(Header { kind, version: Some(3), id }) if kind == "session" => Ok(Some(id)),
        Ok(Header { kind, version, .. }) if kind == "session" => Err(format!(
            "it has version {} of the session format, and only 3 is read; Pi upgrades an older file when it opens it",
            version.unwrap_or(1)
        )
        .into()),
        _ if line.trim_ascii().is_empty() && file.fill_buf()?.is_empty() => Ok(None),
        _ if !text.ends_with(b"\n") && is_torn(text) && text.iter().zip(HEADER_START).all(|(a, b)| a == b) => Ok(None),
        _ => Err("line 1 is not the header of a session file".into()),
    }
}

/// A pipe or a device could block for ever, or never end.
pub(super) fn regular(path: &Path) -> io::Result<Option<&Path>> {
    match unless_missing(path.metadata())? {
        Some(metadata) if !metadata.is_file() => Err(io::Error::other("it is not a regular file")),
        metadata => Ok(metadata.map(|_| path)),
    }
}

pub(super) fn session_id(path: &Path) -> Result<Option<String>, BoxError> {
    regular(path)?.map_or(Ok(None), |path| header(&mut BufReader::new(File::open(path)?)))
}

pub(super) fn entries(path: &Path) -> Result<Vec<Entry>, BoxError> {
    if session_id(path)?.is_none() {
        return Ok(Vec::new());
    }
    let length = path.metadata()?.len();
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let share = BYTES_A_THREAD.max(length.div_ceil(cores));
    let part =
        |number: u64| after_breaks_in(path, number * share..length.min((number + 1) * share));
    std::thread::scope(|scope| {
        let spawn = |number| std::thread::Builder::new().spawn_scoped(scope, move || part(number));
        let others = (1..length.div_ceil(share)).map(spawn).collect::<io::Result<Vec<_>>>()?;
        let mut entries = part(0)?;
        for other in others {
            entries.extend(other.join().map_err(crate::error::panic_text)??);
        }
        Ok(entries)
    })
}

/// The entries whose lines follow a line break in this part of the file, which the header does not.
fn after_breaks_in(path: &Path, part: Range<u64>) -> Result<Vec<Entry>, BoxError> {
    let mut file = BufReader::new(File::open(path)?);
    let start = file.seek(SeekFrom::Start(part.start))? + file.skip_until(b'\n')? as u64;
    let Some(length) = part.end.checked_sub(start) else { return Ok(Vec::new()) };
    let mut text = Vec::new();
    text.try_reserve_exact(length.try_into()?)?;
    file.by_ref().take(length).read_to_end(&mut text)?;
    file.read_until(b'\n', &mut text)?;
    let last = memchr::memrchr(b'\n', &text).map_or(0, |at| at + 1);
    if is_torn(&text[last..]) {
        text.truncate(last);
    }
    text.shrink_to_fit();

    let (text, mut from, mut entries) = (Bytes::from(text), 0, Vec::new());
    for end in memchr::memchr_iter(b'\n', &text).chain([text.len()]) {
        let line = text[from..end].trim_ascii();
        match (!line.is_empty()).then(|| Entry::parse(text.slice_ref(line))).transpose() {
            Ok(entry) => entries.extend(entry),
            Err(error) => {
                file.rewind()?;
                let number = file.take(start + from as u64).split(b'\n').count() + 1;
                let why = error.to_string().replace(" at line 1 ", " at ");
                return Err(format!("line {number} is damaged: {why:.200}").into());
            }
        }
        from = end + 1;
    }
    Ok(entries)
}
