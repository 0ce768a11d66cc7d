//! Our SSE parser, and a plain one to compare it with. The fuzzer uses both too.

use pi_agent::Error;
use pi_agent::transport::{Bytes, SseParser};

pub fn parse<'a>(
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
pub fn by_the_book(stream: &[u8]) -> Vec<(String, String)> {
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
