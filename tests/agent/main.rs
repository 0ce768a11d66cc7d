//! The agent's behaviour through its public API, on the scripted model and tokio's paused clock.

mod answers;
mod approvals;
mod arguments;
mod compaction;
mod crash;
mod early_start;
mod executor;
mod fan_out;
mod feed;
mod files;
mod guards;
mod hooks;
mod inbox;
mod json;
mod mocks;
mod overlong;
mod promises;
mod retry;
mod sessions;
#[path = "../pi-files/shape.rs"]
mod shape;
mod store;
mod store_suite;
mod support;
mod tools;
mod typed;
