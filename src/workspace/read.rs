//! The `read` tool.

use std::io::{BufRead, BufReader, Read as _, Seek};

use schemars::JsonSchema;
use serde::Deserialize;

use super::roots::{Need, Place};
use super::seen::{END, Position, START, Version};
use super::{FileCall, MAX_BYTES, MAX_LINES, check, image};
use crate::text::Reader;
use crate::{CancellationToken, ToolContext, ToolError, ToolOutput};

/// Room for the note that ends a page.
const NOTE_BYTES: usize = 128;
const SMALLEST_PAGE: usize = 256;
/// A notebook's line with an image is left out if it is longer than this.
const LONGEST_PLOT: usize = 200;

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
        if let Some(image) = image::show(&file, &place.roots.image_room)? {
            return Ok(image);
        }
        file.rewind()?;
        let version = Version::of(&file)?;
        let text = Reader::new(file)?;
        if text.is_binary() {
            return Err("it is a binary file, not text or a readable image".into());
        }
        let mut text = BufReader::with_capacity(128 << 10, text);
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
        let is_notebook = place.real.extension().is_some_and(|it| it == "ipynb");
        let (page, reach) = page(&mut text, Page { first, column, lines, bytes, is_notebook })?;
        place.memory.seen.note_read(&place.real, version, (first, column)..reach, cx.reply_id());
        Ok(page.into())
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
    is_notebook: bool,
}

/// Also returns how far it shows everything.
fn page(
    text: &mut impl BufRead,
    Page { first, column, lines, bytes, is_notebook }: Page,
) -> Result<(String, Position), ToolError> {
    let (mut page, mut reach) = (String::new(), END);
    let mut raw = Vec::new();
    for number in first.. {
        raw.clear();
        // More than can fit, even if a CR goes.
        if text.take(bytes as u64 + 2).read_until(b'\n', &mut raw)? == 0 {
            break;
        }
        if is_notebook && let Some(name) = plot_name(&raw) {
            if !raw.ends_with(b"\n") {
                text.skip_until(b'\n')?;
            }
            raw.truncate(name);
            raw.extend_from_slice(b" [the image is left out]\n");
            reach = START;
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
            reach = reach.min((number, next));
            break;
        }
        if number > first && (number - first == lines || page.len() + line.len() > bytes) {
            page += &format!(
                "\n[Lines {first} to {}. The rest begins at offset={number}.]",
                number - 1
            );
            reach = reach.min((number, 1));
            break;
        }
        page += &line;
    }
    Ok((page, reach))
}

/// Where the field's name ends, if a notebook's line holds an image in base64.
fn plot_name(line: &[u8]) -> Option<usize> {
    let is_plot = line.len() > LONGEST_PLOT && line.trim_ascii_start().starts_with(b"\"image/");
    memchr::memchr(b':', line).filter(|_| is_plot).map(|colon| colon + 1)
}
