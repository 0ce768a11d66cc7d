//! The wire formats, through a fake transport on the paused clock and through real loopback sockets.

mod cases;
mod cassette;
mod decoding;
mod facts;
mod failures;
mod framing;
mod history;
#[cfg(feature = "http")]
mod loopback;
mod recovery;
mod requests;
mod rules;
#[cfg(all(feature = "http", feature = "websocket"))]
mod socket;
mod sse;
mod support;
mod vendors;
mod wrappers;
