//! Server-sent event framing, after the WHATWG HTML standard.
//!
//! An event that lies within one chunk, as nearly all do, is lent from that chunk without a copy.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;

use crate::error::{Error, ErrorKind};

const BOM: &[u8] = "\u{feff}".as_bytes();

/// One server-sent event. Bytes that are not UTF-8 read as U+FFFD.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SseEvent<'a> {
    /// The `event` field, or `message` if there was none.
    pub name: Cow<'a, str>,
    /// The `data` lines, joined with line feeds.
    pub data: Cow<'a, str>,
}

/// Splits a byte stream into events, however its chunks are cut. It does no I/O.
///
/// ```
/// # use pi_agent::transport::SseParser;
/// let mut parser = SseParser::new(1024);
/// parser.push("data: hel".into());
/// assert!(parser.next_event()?.is_none());
/// parser.push("lo\n\n".into());
/// assert_eq!(parser.next_event()?.unwrap().data, "hello");
/// # Ok::<(), pi_agent::Error>(())
/// ```
#[derive(Debug)]
pub struct SseParser {
    limit: usize,
    chunk: Bytes,
    /// How much of `chunk` has been scanned.
    scanned: usize,
    /// The start of a line whose end has not arrived.
    partial_line: Vec<u8>,
    after_carriage_return: bool,
    at_first_line: bool,
    event: Fields,
}

/// The event that is being read.
#[derive(Debug, Default)]
struct Fields {
    name: Vec<u8>,
    named: bool,
    data: Data,
    copied: Vec<u8>,
}

#[derive(Debug, Default)]
enum Data {
    #[default]
    None,
    InChunk(Range<usize>),
    Copied,
}

impl SseParser {
    /// A parser that refuses an event or a line of more than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            chunk: Bytes::new(),
            scanned: 0,
            partial_line: Vec::new(),
            after_carriage_return: false,
            at_first_line: true,
            event: Fields::default(),
        }
    }

    /// Adds the stream's next chunk. Take the events of one chunk before adding another, or what is
    /// left of it has to be copied.
    pub fn push(&mut self, chunk: Bytes) {
        self.event.detach(&self.chunk);
        let rest = &self.chunk[std::mem::take(&mut self.scanned)..];
        self.chunk = if rest.is_empty() { chunk } else { [rest, &chunk].concat().into() };
    }

    /// The next complete event, or `None` if more input is needed.
    pub fn next_event(&mut self) -> Result<Option<SseEvent<'_>>, Error> {
        while let Some(mut line) = self.next_line()? {
            let whole = self.partial_line.is_empty() && !self.at_first_line;
            let is_blank = if whole {
                self.event.add(&self.chunk[line.clone()], &self.chunk, Some(line.end))
            } else {
                self.partial_line.extend_from_slice(&self.chunk[line.clone()]);
                let has_bom =
                    std::mem::take(&mut self.at_first_line) && self.partial_line.starts_with(BOM);
                line = if has_bom { BOM.len() } else { 0 }..self.partial_line.len();
                self.event.add(&self.partial_line[line], &self.chunk, None)
            };
            self.partial_line.clear();
            if !is_blank {
                self.check(self.event.data_len())?;
            } else if let Data::None = self.event.data {
                self.event.named = false;
            } else {
                return Ok(Some(self.event.take(&self.chunk)));
            }
        }
        // Letting go of the chunk lets the transport read into the same memory again.
        self.push(Bytes::new());
        Ok(None)
    }

    /// Where in the chunk the current line's last piece lies, if its end is there.
    fn next_line(&mut self) -> Result<Option<Range<usize>>, Error> {
        let Some(&first) = self.chunk.get(self.scanned) else { return Ok(None) };
        let second_half_of_crlf = std::mem::take(&mut self.after_carriage_return) && first == b'\n';
        let start = self.scanned + usize::from(second_half_of_crlf);
        let rest = &self.chunk[start..];
        let end = if rest.first() == Some(&b'\n') {
            Some(0)
        } else {
            memchr::memchr2(b'\n', b'\r', rest)
        };
        self.check(self.partial_line.len() + end.unwrap_or(rest.len()))?;
        let Some(length) = end else {
            self.partial_line.extend_from_slice(rest);
            self.scanned = self.chunk.len();
            return Ok(None);
        };
        self.after_carriage_return = rest[length] == b'\r';
        self.scanned = start + length + 1;
        Ok(Some(start..start + length))
    }

    fn check(&self, size: usize) -> Result<(), Error> {
        if size <= self.limit {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::TooLarge,
            format!("an event is over the limit of {} bytes", self.limit),
        ))
    }
}

impl Fields {
    /// Takes in a line, and says whether it was blank. `end` is where it ends, if it lies in `chunk`.
    fn add(&mut self, line: &[u8], chunk: &[u8], end: Option<usize>) -> bool {
        let field = |name: &[u8]| match line.strip_prefix(name)? {
            [b':', b' ', value @ ..] | [b':', value @ ..] | value @ [] => Some(value),
            _ => None,
        };
        if let Some(value) = field(b"data") {
            if let (Data::None, Some(end)) = (&self.data, end) {
                self.data = Data::InChunk(end - value.len()..end);
                return false;
            }
            self.detach(chunk);
            match std::mem::replace(&mut self.data, Data::Copied) {
                Data::None => self.copied.clear(),
                _ => self.copied.push(b'\n'),
            }
            self.copied.extend_from_slice(value);
        } else if let Some(value) = field(b"event") {
            value.clone_into(&mut self.name);
            self.named = !value.is_empty();
        }
        line.is_empty()
    }

    /// Copies the data out of a chunk.
    fn detach(&mut self, chunk: &[u8]) {
        if let Data::InChunk(range) = &self.data {
            chunk[range.clone()].clone_into(&mut self.copied);
            self.data = Data::Copied;
        }
    }

    fn data_len(&self) -> usize {
        match &self.data {
            Data::None => 0,
            Data::InChunk(range) => range.len(),
            Data::Copied => self.copied.len(),
        }
    }

    fn take<'a>(&'a mut self, chunk: &'a [u8]) -> SseEvent<'a> {
        let data = match std::mem::take(&mut self.data) {
            Data::InChunk(range) => &chunk[range],
            _ => &self.copied,
        };
        let name =
            if std::mem::take(&mut self.named) { text(&self.name) } else { "message".into() };
        SseEvent { name, data: text(data) }
    }
}

/// `from_utf8_lossy` alone is several times slower on valid text.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
