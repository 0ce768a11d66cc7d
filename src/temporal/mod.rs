//! Runs on Temporal workers. Temporal sees ids, counts and errors; transcripts stay in the store.
//! Feature `temporal`.
//!
//! 1. [`submit`] stores a prompt.
//! 2. The activity [`Agents::run`] takes that conversation to its answer, from wherever it stands.
//! 3. The workflow [`FanOut`] does so for each conversation of a [`Batch`].

mod activity;
mod conversation;
mod fan_out;

use temporalio_client::{Client, ClientOptions, Connection};

use crate::{BoxError, Error, ErrorKind};
pub use activity::{Agents, run};
pub use conversation::{Ended, Ending, submit};
pub use fan_out::{Batch, FanOut, Totals};
pub use {temporalio_client as client, temporalio_sdk as sdk};

/// A client for the server that `TEMPORAL_ADDRESS` and its like, or `temporal.toml`, name.
pub async fn connect() -> Result<Client, Error> {
    let (connection, options) = ClientOptions::load_from_config(Default::default())
        .map_err(|cause| Error::config(format!("Temporal's settings are wrong: {cause}")))?;
    let unreached = |cause: BoxError| {
        Error::new(ErrorKind::Network, "could not reach Temporal").with_cause(cause)
    };
    let connection =
        Connection::connect(connection).await.map_err(|cause| unreached(cause.into()))?;
    Client::new(connection, options).map_err(|cause| unreached(cause.into()))
}
