//! Reads a file of any size as UTF-8.

use std::io::{self, Cursor, Read};

use encoding_rs::{Decoder, Encoding, UTF_8};

use super::{SAMPLE_BYTES, encoding_of, ends_lines_with_cr, wide_or_marked};

/// How far to look for signs of a binary file, as git does.
const BINARY_PROBE: usize = 8000;

/// Gives UTF-8 without a byte-order mark, and LF for a lone CR that ends lines. The stray bytes of a
/// file in UTF-8 pass as they are.
pub(crate) struct Reader<R> {
    source: R,
    encoding: Known,
    ready: Cursor<Vec<u8>>,
    has_cr_ends: bool,
    is_at_end: bool,
}

enum Known {
    AsciiSoFar,
    Utf8,
    Other(Box<Decoder>),
}

impl<R: Read> Reader<R> {
    pub fn new(source: R) -> io::Result<Self> {
        let mut reader = Self {
            source,
            encoding: Known::AsciiSoFar,
            ready: Cursor::default(),
            has_cr_ends: false,
            is_at_end: false,
        };
        let mut head = Vec::new();
        reader.read_more(&mut head)?;
        if let Some(encoding) = wide_or_marked(&head) {
            head.drain(..Encoding::for_bom(&head).map_or(0, |(_, length)| length));
            reader.settle_on(encoding);
        }
        reader.make_ready(head)?;
        reader.has_cr_ends = ends_lines_with_cr(reader.ready.get_ref());
        Ok(reader)
    }

    /// Source code may hold a NUL or two, but a binary file has them in a row or among other noise.
    /// Ask before reading.
    pub fn is_binary(&self) -> bool {
        let head = self.ready.get_ref();
        let head = &head[..head.len().min(BINARY_PROBE)];
        let is_noise = |byte: &&u8| **byte < b' ' && !byte.is_ascii_whitespace();
        memchr::memchr(0, head).is_some()
            && (memchr::memmem::find(head, &[0, 0]).is_some()
                || head.iter().filter(is_noise).count() > head.len() / 16)
    }

    /// All of the text, if it is short. Ask before reading.
    pub fn whole(&self) -> Option<&[u8]> {
        (self.is_at_end && !self.has_cr_ends).then(|| &self.ready.get_ref()[..])
    }

    fn read_more(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        if !self.is_at_end {
            bytes.reserve(SAMPLE_BYTES);
            let length = self.source.by_ref().take(SAMPLE_BYTES as u64).read_to_end(bytes)?;
            self.is_at_end = length < SAMPLE_BYTES;
        }
        Ok(())
    }

    fn settle_on(&mut self, encoding: &'static Encoding) {
        self.encoding = if encoding == UTF_8 {
            Known::Utf8
        } else {
            Known::Other(Box::new(encoding.new_decoder_without_bom_handling()))
        };
    }

    fn make_ready(&mut self, mut bytes: Vec<u8>) -> io::Result<()> {
        if matches!(self.encoding, Known::AsciiSoFar) && !bytes.is_ascii() {
            self.read_more(&mut bytes)?;
            self.settle_on(encoding_of(&bytes));
        }
        if let Known::Other(decoder) = &mut self.encoding {
            let room = decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default();
            let mut text = String::with_capacity(room);
            // With that room it takes all the bytes.
            let _ = decoder.decode_to_string(&bytes, &mut text, self.is_at_end);
            bytes = text.into_bytes();
        }
        self.ready = Cursor::new(bytes);
        Ok(())
    }

    fn read_decoded(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.ready.read(buffer)?;
            if length > 0 || self.is_at_end || buffer.is_empty() {
                return Ok(length);
            }
            let mut bytes = Vec::new();
            if let Known::Other(_) = self.encoding {
                self.read_more(&mut bytes)?;
            } else {
                // The usual case needs no copy.
                let length = self.source.read(buffer)?;
                if matches!(self.encoding, Known::Utf8) || buffer[..length].is_ascii() {
                    return Ok(length);
                }
                bytes.extend_from_slice(&buffer[..length]);
            }
            self.make_ready(bytes)?;
        }
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.read_decoded(buffer)?;
        if self.has_cr_ends {
            buffer[..length].iter_mut().filter(|byte| **byte == b'\r').for_each(|cr| *cr = b'\n');
        }
        Ok(length)
    }
}
