//! A file's text, and the way back to the form in which it was saved.

use std::borrow::Cow;
use std::collections::HashMap;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::{encoding_of, ends_lines_with_cr};

pub(crate) struct Saved<'a> {
    /// As a [`Reader`](super::Reader) gives it.
    pub text: Cow<'a, str>,
    mark: &'a [u8],
    body: &'a [u8],
    encoding: &'static Encoding,
    has_cr_ends: bool,
    /// Whether some bytes were no character, and show as U+FFFD.
    is_damaged: bool,
}

/// The bytes of the lines that their text would not give again, or `None` if two lines look alike.
type OddLines<'a> = HashMap<String, Option<&'a [u8]>>;

impl<'a> Saved<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        let encoding = encoding_of(bytes);
        let (mark, body) = bytes.split_at(Encoding::for_bom(bytes).map_or(0, |(_, length)| length));
        let (mut text, is_damaged) = encoding.decode_without_bom_handling(body);
        let has_cr_ends = ends_lines_with_cr(text.as_bytes());
        if has_cr_ends {
            text = text.replace('\r', "\n").into();
        }
        Self { text, mark, body, encoding, has_cr_ends, is_damaged }
    }

    /// The file's bytes if it had this text. A line that it has already keeps its bytes.
    pub fn encode<'t>(&self, text: &'t str) -> Result<Cow<'t, [u8]>, String> {
        let is_plain = self.encoding == UTF_8 && !self.is_damaged && !self.has_cr_ends;
        if is_plain && self.mark.is_empty() {
            return Ok(text.as_bytes().into());
        }
        let text = if self.mark.is_empty() { text } else { text.trim_start_matches('\u{feff}') };
        if is_plain {
            return Ok([self.mark, text.as_bytes()].concat().into());
        }
        let (mut bytes, odd_lines) = (self.mark.to_vec(), self.odd_lines());
        for (whole, number) in text.split_inclusive('\n').zip(1..) {
            let (line, end) = whole.split_at(whole.trim_end_matches(['\r', '\n']).len());
            let end = if self.has_cr_ends && !end.is_empty() { "\r" } else { end };
            let failed = |why: String| format!("line {number} of the new text {why}");
            match odd_lines.get(line) {
                Some(Some(saved)) => bytes.extend_from_slice(saved),
                _ => bytes.extend_from_slice(&self.spell(line).map_err(failed)?),
            }
            bytes.extend_from_slice(&self.spell(end).map_err(failed)?);
        }
        Ok(bytes.into())
    }

    fn odd_lines(&self) -> OddLines<'a> {
        let mut odd_lines = OddLines::new();
        if self.encoding.is_ascii_compatible() {
            let lines = self.body.split(|byte| b"\r\n".contains(byte));
            for line in lines.filter(|line| !line.is_ascii()) {
                let text = self.encoding.decode_without_bom_handling(line).0;
                if !self.spell(&text).is_ok_and(|again| again == line) {
                    let known = odd_lines.entry(text.into()).or_insert(Some(line));
                    known.take_if(|known| *known != line);
                }
            }
        }
        odd_lines
    }

    fn spell<'t>(&self, text: &'t str) -> Result<Cow<'t, [u8]>, String> {
        let name = self.encoding.name();
        if self.is_damaged && text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(format!(
                "has U+FFFD, which stands for bytes of the file that are not {name}, and it is unclear \
                which; leave such lines as they are"
            ));
        }
        // encoding_rs does not write UTF-16.
        if self.encoding == UTF_16LE {
            return Ok(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        } else if self.encoding == UTF_16BE {
            return Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
        }
        let is_lacking = |c: &char| self.encoding.encode(c.encode_utf8(&mut [0; 4])).2;
        match self.encoding.encode(text) {
            (bytes, _, false) => Ok(bytes),
            _ => Err(format!(
                "has `{}`, which the file's encoding, {name}, does not have",
                text.chars().find(is_lacking).unwrap_or_default()
            )),
        }
    }
}
