//! Several processes on real servers, which `tests/outside.sh` starts and names in `DATABASE_URL` and
//! `TEMPORAL_ADDRESS`. A test's other processes are the same test, run again in a role.
#![cfg(unix)]

mod postgres;
#[path = "../agent/store_suite.rs"]
mod store_suite;
mod support;
mod temporal;
