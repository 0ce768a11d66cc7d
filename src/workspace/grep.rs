//! The `grep` tool.

use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use schemars::JsonSchema;
use serde::Deserialize;

use super::listing::Listing;
use super::roots::{Need, Place};
use super::skipped::Skipped;
use super::walk::{Glob, Hit, walk};
use super::{FileCall, MAX_BYTES, MAX_LINES};
use crate::text::Reader;
use crate::{CancellationToken, ToolContext, ToolError, ToolOutput};

const DEFAULT_LIMIT: usize = 100;
const LONGEST_LINE_SHOWN: usize = 500;
const LONGEST_LINE_SEARCHED: usize = 64 << 20;
/// What is shown before a match in a line that is cut.
const LEAD_BYTES: usize = 100;
const PIECE_BYTES: usize = 64 << 10;
/// The search of one line cannot be interrupted.
const LONGEST_TIME_ON_A_LINE: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Grep {
    /// A regular expression, in ripgrep's syntax.
    pattern: String,
    /// The file or folder to search. The working folder by default.
    path: Option<String>,
    /// Searches only files that match, such as `*.rs` or `src/**/*.ts`.
    glob: Option<String>,
    /// Matches in any case.
    ignore_case: Option<bool>,
    /// Takes the pattern as plain text.
    literal: Option<bool>,
    /// Lines to show before and after each match.
    context: Option<usize>,
    /// The most matches to show. 100 by default.
    limit: Option<usize>,
}

impl FileCall for Grep {
    const ABOUT: &str = "Finds the lines that match a pattern, and shows each as `path:line: text`. Hidden files are \
        searched; binary files and those that git ignores are not.";
    const NEED: Need = Need::Read;

    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or(".")
    }

    fn run(&self, place: &Place<'_>, cx: &ToolContext) -> Result<ToolOutput, ToolError> {
        let cancel = cx.cancellation();
        let mut matcher = RegexMatcherBuilder::new();
        matcher
            .case_insensitive(self.ignore_case == Some(true))
            .fixed_strings(self.literal == Some(true));
        let matcher = &matcher
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .build(&self.pattern)?;
        let glob =
            &self.glob.as_deref().filter(|glob| !glob.is_empty()).map(Glob::new).transpose()?;
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LINES);
        let context = self.context.unwrap_or(0).min(MAX_LINES);

        let skipped = &Skipped::default();
        let files = walk(place, limit, skipped, cancel, || {
            let mut searcher = SearcherBuilder::new();
            searcher.before_context(context).after_context(context).bom_sniffing(false);
            let mut searcher = searcher.build();
            move |entry: &ignore::DirEntry| {
                let wanted = entry.file_type()?.is_file()
                    && glob.as_ref().is_none_or(|glob| glob.matches(place, entry.path()));
                let path = wanted.then(|| place.shown(entry.path()))?;
                if place.roots.hides(entry.path()) {
                    skipped.add("Not searched (may hold secrets)", path);
                    return None;
                }
                let mut sink =
                    Collector { path, matcher, found: Found::default(), limit, bytes: 0 };
                let searched =
                    place.open_below(entry.path()).and_then(Reader::new).and_then(|text| {
                        // A file that was asked for by name is searched whatever it holds.
                        if text.is_binary() && entry.path() != place.real {
                            return Err(io::Error::other("binary"));
                        }
                        if let Some(whole) = text.whole() {
                            return searcher.search_slice(matcher, whole, &mut sink);
                        }
                        let text =
                            Watched { text, matcher, cancel, line: 0, spent: Duration::ZERO };
                        searcher.search_reader(matcher, text, &mut sink)
                    });
                if let Err(error) = searched {
                    skipped.add(format!("Not searched ({error})"), path);
                }
                Some(sink.found).filter(|found| !found.0.is_empty())
            }
        })?;

        let (mut listing, mut matches) = (Listing::default(), 0);
        for (is_match, line) in files.iter().flat_map(|found| &found.0) {
            matches += usize::from(*is_match);
            if matches > limit || !listing.push(line) {
                break;
            }
        }
        let text = listing.finish("No matches.", (matches > limit).then_some(limit));
        Ok(skipped.after(text).into())
    }
}

/// A file's lines of output, and whether each counts as a match.
#[derive(Default)]
struct Found(Vec<(bool, String)>);

impl Hit for Found {
    fn weight(&self) -> usize {
        self.0.iter().filter(|(is_match, _)| *is_match).count()
    }
}

struct Collector<'a> {
    path: &'a Path,
    matcher: &'a RegexMatcher,
    found: Found,
    /// Matches that may still be shown.
    limit: usize,
    bytes: usize,
}

impl Collector<'_> {
    /// Says whether more of this file could be shown.
    fn add(&mut self, mark: char, number: Option<u64>, line: &[u8]) -> bool {
        let start = if mark == ':' { self.start_near_match(line) } else { 0 };
        let from = if start > 0 { format!("[from column={}] ", start + 1) } else { String::new() };
        let line = &line[start..];
        let text = String::from_utf8_lossy(&line[..line.len().min(4 * LONGEST_LINE_SHOWN + 4)]);
        let text = text.trim_end_matches(['\r', '\n']);
        let cut = if text.chars().nth(LONGEST_LINE_SHOWN).is_some() { " [line cut]" } else { "" };
        let line = format!(
            "{}{mark}{}{mark} {from}{text:.LONGEST_LINE_SHOWN$}{cut}",
            self.path.display(),
            number.unwrap_or(0)
        );
        self.bytes += line.len();
        self.found.0.push((mark == ':', line));
        self.bytes <= MAX_BYTES
    }

    /// Where to begin showing a line, so that its match is not cut off.
    fn start_near_match(&self, line: &[u8]) -> usize {
        let found =
            (line.len() > LONGEST_LINE_SHOWN).then(|| self.matcher.find(line).ok()?).flatten();
        let Some(found) = found.filter(|found| found.end() > LONGEST_LINE_SHOWN) else { return 0 };
        let start = found.start().saturating_sub(LEAD_BYTES);
        start + line[start..].iter().take_while(|byte| *byte & 0xC0 == 0x80).count()
    }
}

impl Sink for Collector<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        let has_room = self.add(':', found.line_number(), found.bytes()) && self.limit > 0;
        self.limit = self.limit.saturating_sub(1);
        Ok(has_room)
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.add('-', near.line_number(), near.bytes()))
    }
}

/// Ends the search of one file on a cancel, or at a line that would take too much memory or time.
struct Watched<'a, R> {
    text: R,
    matcher: &'a RegexMatcher,
    cancel: &'a CancellationToken,
    /// Bytes read since the last piece that had a line break, and how long they took to search.
    line: usize,
    spent: Duration,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.cancel.is_cancelled() {
            return Err(io::Error::other("cancelled"));
        }
        let room = buffer.len().min(PIECE_BYTES);
        let length = self.text.read(&mut buffer[..room])?;
        let piece = &buffer[..length];
        if memchr::memchr(b'\n', piece).is_some() {
            (self.line, self.spent) = (0, Duration::ZERO);
            return Ok(length);
        }
        self.line += length;
        if self.line > LONGEST_LINE_SEARCHED {
            return Err(io::Error::other(format!("a line is over {LONGEST_LINE_SEARCHED} bytes")));
        }
        // Its pieces show how long the whole line will take.
        let began = Instant::now();
        let _ = self.matcher.is_match(piece);
        self.spent += began.elapsed();
        if self.spent > LONGEST_TIME_ON_A_LINE {
            return Err(io::Error::other("this pattern is too slow on a long line"));
        }
        Ok(length)
    }
}
