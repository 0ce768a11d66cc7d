use proptest::prelude::*;

use crate::framing::{by_the_book, parse};
use crate::support::*;

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn any_stream_in_any_chunks_reads_as_the_standard_says(
        pieces in prop::collection::vec(prop::sample::select(vec![
            &b"data"[..], b"data: ", b"data:", b"event: ", b"event", b"id: 1", b":", b" ", b"x", b"\xff",
            "\u{feff}".as_bytes(), "🦀\u{2028}".as_bytes(), b"\n", b"\n", b"\n\n", b"\r", b"\r\n",
        ]), 0..30),
        size in 1..40usize,
    ) {
        let stream = pieces.concat();
        prop_assert_eq!(parse(stream.chunks(size), 1000).unwrap(), by_the_book(&stream));
    }
}

#[test]
fn an_endless_line_or_event_is_refused() {
    for piece in ["x", ":", "data: x\n", "data\n"] {
        assert_eq!(
            parse(std::iter::repeat(piece.as_bytes()), 100).unwrap_err().kind(),
            ErrorKind::TooLarge
        );
    }
}
