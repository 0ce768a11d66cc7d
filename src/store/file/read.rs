//! Reads a session file, and tells a torn last line from other damage.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::BoxError;
use crate::private::unless_missing;
use crate::store::Entry;

const MAX_HEADER_BYTES: u64 = 1 << 20;
/// A file is parsed on a thread for each this many bytes, as far as there are cores.
const BYTES_A_THREAD: usize = 1 << 20;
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
    serde_json::from_slice::<IgnoredAny>(line).is_err()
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
    let all = Bytes::from(regular(path)?.map(std::fs::read).transpose()?.unwrap_or_default());
    let mut body = &all[..];
    if header(&mut body)?.is_none() {
        return Ok(Vec::new());
    }
    let last = memchr::memrchr(b'\n', body).map_or(0, |at| at + 1);
    let mut rest = if is_torn(&body[last..]) { &body[..last] } else { body };

    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let share = BYTES_A_THREAD.max(rest.len() / cores);
    let mut parts = std::iter::from_fn(|| {
        let end = rest.get(share..).and_then(|after| memchr::memchr(b'\n', after));
        rest.split_off(..end.map_or(rest.len(), |at| share + at + 1))
            .filter(|part| !part.is_empty())
    });
    std::thread::scope(|scope| {
        let own = parts.next().unwrap_or_default();
        let others =
            parts.map(|part| std::thread::Builder::new().spawn_scoped(scope, || parse(&all, part)));
        let others = others.collect::<io::Result<Vec<_>>>()?;
        let mut entries = parse(&all, own)?;
        for other in others {
            entries.extend(other.join().map_err(crate::error::panic_text)??);
        }
        Ok(entries)
    })
}

fn parse(all: &Bytes, part: &[u8]) -> Result<Vec<Entry>, String> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', part).chain([part.len()]);
    let lines = ends.map(|end| part[std::mem::replace(&mut start, end + 1)..end].trim_ascii());
    let entry = |line: &[u8]| {
        Entry::parse(all.slice_ref(line)).map_err(|error| {
            let before = &all[..line.as_ptr().addr() - all.as_ptr().addr()];
            let (number, why) = (memchr::memchr_iter(b'\n', before).count() + 1, error.to_string());
            format!("line {number} is damaged: {:.200}", why.replace(" at line 1 ", " at "))
        })
    };
    lines.filter(|line| !line.is_empty()).map(entry).collect()
}
