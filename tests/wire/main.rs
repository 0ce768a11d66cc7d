//! The wire formats, through a fake transport on the paused clock and through real loopback sockets.

mod cases;
mod cassette;
mod decoding;
mod failures;
mod framing;
mod history;
#[cfg(feature = "http")]
mod loopback;
mod requests;
mod rules;
#[cfg(all(feature = "http", feature = "websocket"))]
mod socket;
mod sse;
mod support;
mod wrappers;
