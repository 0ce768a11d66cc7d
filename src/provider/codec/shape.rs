//! Reads the usual event by comparing it with an earlier one, not by parsing it.
//!
//! A server wraps each word of a reply in the same few hundred bytes. Once an event is known to
//! hold nothing but one piece of text, an event that differs from it only in that text and in some
//! numbers means the same. Any other event is parsed in full, so this changes the cost of decoding
//! and never its result.

use serde::de::IgnoredAny;

/// Fields that vary, and that no decoder reads. The last two are padding of random letters.
const IGNORED: [&str; 5] = ["sequence_number", "tokenCount", "totalTokenCount", "obfuscation", "p"];
const PROBE: &str = r#""\u0001""#;

pub(super) const MAX_NUMBERS: usize = 4;

/// All that an event says, if that is one piece of text.
#[derive(Debug, PartialEq)]
pub(super) struct Piece<K> {
    pub kind: K,
    pub text: String,
    /// Such as a block's index, or token counts.
    pub numbers: [u64; MAX_NUMBERS],
}

/// The kinds of piece that a format has.
pub(super) trait Kind: Copy + PartialEq {
    /// The text that comes right before each of a piece's numbers.
    const NUMBERS: &[&str];

    /// The field that holds the text.
    fn field(self) -> &'static str;

    /// Parses an event in full, and gives its piece unless it says anything else.
    fn only_piece(data: &str) -> Option<Piece<Self>>;
}

pub(super) struct Shapes<K> {
    known: Option<Shape<K>>,
    misses: usize,
}

impl<K> Default for Shapes<K> {
    fn default() -> Self {
        Self { known: None, misses: 0 }
    }
}

impl<K: Kind> Shapes<K> {
    /// The event's piece, if it has the known shape. Learns from those that have not, ever more
    /// rarely while that does not pay.
    pub fn read(&mut self, data: &str) -> Option<Piece<K>> {
        let piece = self.known.as_ref().and_then(|shape| shape.read(data));
        self.misses = if piece.is_some() { 0 } else { self.misses + 1 };
        // A few odd events are usual between two blocks.
        if self.misses.is_multiple_of(3) && (self.misses / 3).is_power_of_two() {
            self.known = Shape::of(data).or(self.known.take());
        }
        piece
    }
}

#[derive(Clone, Copy)]
enum Gap {
    Text,
    Number(u8),
    Ignored,
}

/// An event with its varying values cut out. The gaps are inline, to spare a cache miss.
struct Shape<K> {
    kind: K,
    /// Those that have no gap keep these values.
    numbers: [u64; MAX_NUMBERS],
    fixed: Box<str>,
    /// Each with the length of the fixed text before it.
    gaps: [Option<(u16, Gap)>; 8],
}

impl<K: Kind> Shape<K> {
    fn of(data: &str) -> Option<Self> {
        let Piece { kind, numbers, .. } = K::only_piece(data)?;
        let after = |before: &str| Some(data.find(before)? + before.len());
        let field = |name: &str| after(&["\"", name, "\":"].concat());
        let mut places = vec![(field(kind.field())?, Gap::Text)];
        places.extend(
            K::NUMBERS
                .iter()
                .zip(0..)
                .filter_map(|(before, slot)| Some((after(before)?, Gap::Number(slot)))),
        );
        places.extend(IGNORED.iter().filter_map(|name| Some((field(name)?, Gap::Ignored))));
        places.sort_by_key(|&(place, _)| place);

        let (mut fixed, mut probe, mut gaps, mut copied) =
            (String::new(), String::new(), [None; 8], 0);
        for (number, (place, gap)) in places.into_iter().enumerate() {
            let before = data.get(copied..place)?;
            *gaps.get_mut(number)? = Some((before.len().try_into().ok()?, gap));
            copied = data.len() - value::<IgnoredAny>(&data[place..])?.1.len();
            fixed.push_str(before);
            probe.push_str(before);
            probe.push_str(&match gap {
                Gap::Text => PROBE.into(),
                Gap::Number(slot) => (numbers[usize::from(slot)] ^ (1 << slot)).to_string(),
                Gap::Ignored => "0".into(),
            });
        }
        fixed.push_str(unclosed(&data[copied..])?);
        probe.push_str(&data[copied..]);
        // The parser confirms that the gaps are what they seem to be.
        let shape = Self { kind, numbers, fixed: fixed.into(), gaps };
        (K::only_piece(&probe)? == shape.read(&probe)? && !data.contains(PROBE)).then_some(shape)
    }

    fn read(&self, mut data: &str) -> Option<Piece<K>> {
        let (mut piece, mut fixed) =
            (Piece { kind: self.kind, text: String::new(), numbers: self.numbers }, &*self.fixed);
        for &(length, gap) in self.gaps.iter().flatten() {
            let before;
            (before, fixed) = fixed.split_at(length.into());
            data = data.strip_prefix(before)?;
            match gap {
                Gap::Text => (piece.text, data) = value(data)?,
                Gap::Number(slot) => (piece.numbers[usize::from(slot)], data) = value(data)?,
                Gap::Ignored if data.starts_with(['{', '[']) => return None,
                Gap::Ignored => (IgnoredAny, data) = value(data)?,
            }
        }
        (unclosed(data)? == fixed && !piece.text.is_empty()).then_some(piece)
    }
}

/// The JSON value that `text` begins with, and the rest.
fn value<T: serde::de::DeserializeOwned>(text: &str) -> Option<(T, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, text.get(values.byte_offset()..)?))
}

/// Without the last brace, and the spaces that some servers pad it with.
fn unclosed(text: &str) -> Option<&str> {
    Some(text.strip_suffix('}')?.trim_end_matches(' '))
}
