//! The `read` tool.

use std::io::{BufRead, BufReader, Read as _, Seek};

use encoding_rs_io::DecodeReaderBytesBuilder;
use schemars::JsonSchema;
use serde::Deserialize;

use super::roots::{Need, Place};
use super::{FileCall, MAX_BYTES, MAX_LINES, check, image};
use crate::{CancellationToken, ToolContext, ToolError, ToolOutput};

/// How far to look for a NUL, as git does.
const BINARY_PROBE: u64 = 8000;
/// Room for the note that ends a page.
const NOTE_BYTES: usize = 128;
const SMALLEST_PAGE: usize = 256;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Read {
    /// The file, absolute or relative to the working folder.
    path: String,
    /// The first line to show, counted from 1.
    offset: Option<usize>,
    /// The most lines to show.
    limit: Option<usize>,
    /// The byte of the first line to start at, counted from 1, for a line that was cut.
    column: Option<u64>,
}

impl FileCall for Read {
    const ABOUT: &str = "Shows a text file, or a JPEG, PNG, GIF, WebP or BMP image. One call shows at most 2000 \
        lines or 50 KiB, and ends with the offset of the rest if there is more.";
    const NEED: Need = Need::Read;

    fn path(&self) -> &str {
        &self.path
    }

    fn run(&self, place: &Place<'_>, cx: &ToolContext) -> Result<ToolOutput, ToolError> {
        let cancel = cx.cancellation();
        let mut file = place.open()?;
        if let Some(image) = image::show(&file)? {
            return Ok(image);
        }
        file.rewind()?;
        let mut decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let mut start = Vec::new();
        decoded.by_ref().take(BINARY_PROBE).read_to_end(&mut start)?;
        if start.contains(&0) {
            return Err("it is a binary file, not text or a readable image".into());
        }
        let mut text = BufReader::with_capacity(128 << 10, start.as_slice().chain(decoded));
        let first = self.offset.unwrap_or(1).max(1);
        let skipped = skip_lines(&mut text, first - 1, cancel)?;
        if text.fill_buf()?.is_empty() {
            return match skipped {
                0 => Ok("[The file is empty.]".into()),
                lines => {
                    Err(format!("offset {first} is past the end; the file has {lines} lines")
                        .into())
                }
            };
        }
        let column = self.column.unwrap_or(1).max(1);
        skip_columns(&mut text, column, cancel)?;
        let lines = self.limit.unwrap_or(MAX_LINES).clamp(1, MAX_LINES);
        let bytes =
            cx.max_result_bytes().saturating_sub(NOTE_BYTES).clamp(SMALLEST_PAGE, MAX_BYTES);
        page(&mut text, Page { first, column, lines, bytes })
    }
}

/// Returns how many lines there were to skip.
fn skip_lines(
    text: &mut impl BufRead,
    lines: usize,
    cancel: &CancellationToken,
) -> Result<usize, ToolError> {
    let (mut skipped, mut in_line) = (0, false);
    while skipped < lines {
        check(cancel)?;
        let buffer = text.fill_buf()?;
        let Some(&last) = buffer.last() else { return Ok(skipped + usize::from(in_line)) };
        let ends = memchr::memchr_iter(b'\n', buffer).count().min(lines - skipped);
        skipped += ends;
        in_line = last != b'\n';
        let end =
            (skipped == lines).then(|| memchr::memchr_iter(b'\n', buffer).nth(ends - 1)).flatten();
        let used = end.map_or(buffer.len(), |end| end + 1);
        text.consume(used);
    }
    Ok(skipped)
}

fn skip_columns(
    text: &mut impl BufRead,
    column: u64,
    cancel: &CancellationToken,
) -> Result<(), ToolError> {
    let mut rest = text.take(column - 1);
    while rest.limit() > 0 {
        check(cancel)?;
        let buffer = rest.fill_buf()?;
        if buffer.is_empty() || buffer.contains(&b'\n') {
            return Err(format!("column {column} is past the end of the line").into());
        }
        let length = buffer.len();
        rest.consume(length);
    }
    Ok(())
}

/// Where a page begins, and the most that it shows.
struct Page {
    first: usize,
    column: u64,
    lines: usize,
    bytes: usize,
}

fn page(
    text: &mut impl BufRead,
    Page { first, column, lines, bytes }: Page,
) -> Result<ToolOutput, ToolError> {
    let mut page = String::new();
    let mut raw = Vec::new();
    for number in first.. {
        raw.clear();
        // More than can fit, even if a CR goes.
        if text.take(bytes as u64 + 2).read_until(b'\n', &mut raw)? == 0 {
            break;
        }
        let line = String::from_utf8_lossy(&raw).replace("\r\n", "\n");
        if number == first && line.len() > bytes && raw.len() > bytes {
            let is_inside_a_character = |at: &usize| raw[*at] & 0xC0 == 0x80;
            let end =
                (bytes - 3..=bytes).rev().find(|at| !is_inside_a_character(at)).unwrap_or(bytes);
            let start = String::from_utf8_lossy(&raw[..end]);
            let next = column + end as u64;
            page = format!(
                "{start}\n\n[Line {number} is cut. It goes on at offset={number}, column={next}.]"
            );
            break;
        }
        if number > first && (number - first == lines || page.len() + line.len() > bytes) {
            page += &format!(
                "\n[Lines {first} to {}. The rest begins at offset={number}.]",
                number - 1
            );
            break;
        }
        page += &line;
    }
    Ok(page.into())
}
