//! Runs on Temporal workers. Temporal sees only the ids of conversations; all else is in the store.
//!
//! 1. [`submit`] stores a prompt.
//! 2. The activity [`Agents::run`] takes that conversation to its answer, from wherever it stands.
//! 3. The workflow [`FanOut`] does so for each conversation of a [`Batch`].

mod activity;
mod fan_out;

use temporalio_client::{Client, ClientOptions, Connection};

use crate::store::Store;
use crate::testing::ScriptedProvider;
use crate::{Agent, BoxError, Error, ErrorKind, Prompt};
pub use activity::{Agents, Ended, run};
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

/// Stores the prompt of a new conversation, for a worker to answer. One that exists is left as it is,
/// so a starter can be run again.
pub async fn submit(
    store: impl Store,
    conversation: &str,
    prompt: impl Into<Prompt>,
) -> Result<(), Error> {
    let never_asked = ScriptedProvider::new([""; 0]);
    let session = Agent::builder(never_asked).store(store).build()?.open(conversation).await?;
    if session.messages().is_empty() {
        session.append(prompt.into().0)?;
    }
    session.close().await
}
