//! Runs on Temporal workers. Temporal sees only the ids of conversations; all else is in the store.
//!
//! 1. [`submit`] stores a prompt.
//! 2. The activity [`Agents::run`] takes that conversation to its answer, from wherever it stands.
//! 3. The workflow [`FanOut`] does so for each conversation of a [`Batch`].

mod activity;
mod fan_out;

use crate::store::Store;
use crate::testing::ScriptedProvider;
use crate::{Agent, Error, Prompt};
pub use activity::{Agents, Ended, run};
pub use fan_out::{Batch, FanOut, Totals};
pub use {temporalio_client as client, temporalio_sdk as sdk};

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
