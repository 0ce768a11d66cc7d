//! Drives the real binary against a scripted server on 127.0.0.1.
#![cfg(unix)]

mod mcp;
mod one_shot;
mod rpc;
mod saving;
#[path = "../pi-files/shape.rs"]
mod shape;
mod subagent;
mod support;
