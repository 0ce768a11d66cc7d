//! Turns bytes into text, in whichever encoding they were saved.

#[cfg(feature = "workspace")]
mod reader;
#[cfg(feature = "workspace")]
mod saved;

use std::borrow::Cow;
use std::collections::HashSet;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

#[cfg(feature = "workspace")]
pub(crate) use {reader::Reader, saved::Saved};

/// How much decides the encoding, from the first byte that is not ASCII.
const SAMPLE_BYTES: usize = 64 << 10;
/// No text in another encoding is valid UTF-8 for this long.
const ENOUGH_UTF8: usize = 1024;
const FEW_KINDS_OF_BYTE: usize = 3;

/// The text of `bytes`, in UTF-8, UTF-16 or the legacy encoding that fits best, without a byte-order
/// mark. What is no character becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_of(bytes).decode_with_bom_removal(bytes).0
}

fn encoding_of(bytes: &[u8]) -> &'static Encoding {
    if let Some(encoding) = wide_or_marked(bytes) {
        return encoding;
    }
    // The detector also weighs the letters just before.
    let sample = &bytes[Encoding::ascii_valid_up_to(bytes).saturating_sub(8)..];
    let sample = &sample[..sample.len().min(SAMPLE_BYTES)];
    if is_mostly_utf8(sample) {
        return UTF_8;
    }
    // A few kinds of byte, such as `£` in a price list, fit many encodings. This is the commonest.
    let kinds: HashSet<_> = sample.iter().filter(|byte| !byte.is_ascii()).collect();
    if kinds.len() <= FEW_KINDS_OF_BYTE {
        return WINDOWS_1252;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, false);
    detector.guess(None, Utf8Detection::Deny)
}

/// The encodings that show at the very start, and that the detector does not know.
fn wide_or_marked(bytes: &[u8]) -> Option<&'static Encoding> {
    let starts_in_latin = |unit: fn([u8; 2]) -> u16| {
        let is_latin =
            |pair: &[u8; 2]| matches!(unit(*pair), 0x20..0x7F | 0xA0..=0xFF | 0x09 | 0x0A | 0x0D);
        bytes.as_chunks().0.get(..4).is_some_and(|start| start.iter().all(is_latin))
    };
    match Encoding::for_bom(bytes) {
        Some((encoding, _)) => Some(encoding),
        None if starts_in_latin(u16::from_le_bytes) => Some(UTF_16LE),
        None => starts_in_latin(u16::from_be_bytes).then_some(UTF_16BE),
    }
}

/// A cut character or a stray byte must not garble all the others.
fn is_mostly_utf8(sample: &[u8]) -> bool {
    let start = &sample[..sample.len().min(2 * ENOUGH_UTF8)];
    if Encoding::utf8_valid_up_to(start) >= sample.len().min(ENOUGH_UTF8) {
        return true;
    }
    let (mut sound, mut broken) = (0, 0);
    for chunk in sample.utf8_chunks() {
        sound += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        broken += usize::from(!chunk.invalid().is_empty());
    }
    sound * 2 >= broken
}

/// Whether its lines end in a lone CR, as on old Macs and in some spreadsheets' exports.
#[cfg(feature = "workspace")]
fn ends_lines_with_cr(text: &[u8]) -> bool {
    memchr::memchr(b'\n', text).is_none() && memchr::memchr(b'\r', text).is_some()
}
