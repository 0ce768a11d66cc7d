//! The wire formats, through a fake transport on the paused clock and through real loopback sockets.

mod cases;
mod decoding;
mod failures;
mod history;
#[cfg(feature = "http")]
mod loopback;
mod requests;
mod rules;
mod sse;
mod support;
