//! The workspace tools and resources, on real files and processes in temporary folders.
#![cfg(unix)]

mod editing;
mod encodings;
mod guards;
mod reading;
mod resources;
mod roots;
mod searching;
mod shell;
mod support;
