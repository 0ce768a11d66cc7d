use pi_agent::transport::SseParser;
use proptest::prelude::*;

use crate::support::*;

fn parse<'a>(
    chunks: impl IntoIterator<Item = &'a [u8]>,
    limit: usize,
) -> Result<Vec<(String, String)>, Error> {
    let (mut parser, mut events) = (SseParser::new(limit), Vec::new());
    for chunk in chunks {
        parser.push(Bytes::copy_from_slice(chunk));
        while let Some(event) = parser.next_event()? {
            events.push((event.name.into(), event.data.into()));
        }
    }
    Ok(events)
}

/// The standard's algorithm, on the whole stream at once.
fn by_the_book(stream: &[u8]) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(stream).replace("\r\n", "\n").replace('\r', "\n");
    let mut lines: Vec<_> = text.strip_prefix('\u{feff}').unwrap_or(&text).split('\n').collect();
    lines.pop();
    let event = |lines: &[&str]| {
        let fields = || lines.iter().map(|line| line.split_once(':').unwrap_or((line, "")));
        let values = |name| {
            fields().filter(move |it| it.0 == name).map(|it| it.1.strip_prefix(' ').unwrap_or(it.1))
        };
        let name = values("event").next_back().filter(|name| !name.is_empty()).unwrap_or("message");
        values("data").next().map(|_| (name.into(), values("data").collect::<Vec<_>>().join("\n")))
    };
    lines
        .split_inclusive(|line| line.is_empty())
        .filter(|lines| lines.ends_with(&[""]))
        .filter_map(event)
        .collect()
}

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
