//! The agent's behaviour through its public API, on the scripted model and tokio's paused clock.

mod arguments;
mod early_start;
mod executor;
mod fan_out;
mod hooks;
mod json;
mod mocks;
mod promises;
mod retry;
mod sessions;
#[path = "../pi-files/shape.rs"]
mod shape;
mod store;
mod support;
mod tools;
mod typed;
