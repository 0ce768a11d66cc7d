//! The `mcp` tool against servers on 127.0.0.1 and child processes.
#![cfg(unix)]

mod config;
mod guards;
mod oauth;
mod outside;
mod server;
mod stdio;
mod support;
mod tool;
