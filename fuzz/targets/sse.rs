//! Any bytes in any chunks frame as the standard says.
#![no_main]

#[path = "../../tests/wire/framing.rs"]
mod framing;

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let size = 1 + usize::from(stream.last().copied().unwrap_or(0));
    assert_eq!(
        framing::parse(stream.chunks(size), usize::MAX).unwrap(),
        framing::by_the_book(stream)
    );
});
