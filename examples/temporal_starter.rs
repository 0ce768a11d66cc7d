//! Gives the workers a batch and waits for it. Run it again with the same name, and nothing is asked twice.
//!
//!     DATABASE_URL=.. TEMPORAL_ADDRESS=.. cargo run --features postgres,temporal --example temporal_starter NAME COUNT

use pi_agent::store::{PostgresStore, Store, sqlx};
use pi_agent::temporal::client::{WorkflowIdConflictPolicy, WorkflowStartOptions};
use pi_agent::temporal::{Batch, FanOut, connect, submit};
use pi_agent::testing::ScriptedProvider;
use pi_agent::{Agent, fan_out};

#[tokio::main]
async fn main() -> Result<(), pi_agent::BoxError> {
    let [name, count] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: temporal_starter NAME COUNT".into());
    };
    let database = std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL")?;
    let store = PostgresStore::new(sqlx::PgPool::connect(&database).await?).await?;

    // It asks no model. Give it the workers' `input` hooks, so that what they remove is never stored.
    let intake = Agent::builder(ScriptedProvider::new([""; 0])).store(store.clone()).build()?;
    let batch = Batch::new(name, count.parse()?);
    let mut submitted = fan_out(0..batch.count, async |index| {
        submit(
            &intake,
            &batch.conversation(index),
            format!("Say something about the number {index}."),
        )
        .await
    });
    while let Some((_, result)) = submitted.next().await {
        result?;
    }

    let client = connect().await?;
    let options = WorkflowStartOptions::new("agents", name)
        .id_conflict_policy(WorkflowIdConflictPolicy::UseExisting)
        .build();
    let totals = client
        .start_workflow(FanOut::run, batch.clone(), options)
        .await?
        .get_result(Default::default())
        .await?;
    println!("{} completed, {} failed", totals.completed, totals.failed);

    let first = store.load(&batch.conversation(0)).await?;
    println!(
        "The first answer: {}",
        first.iter().rev().find_map(|it| it.message()).map(|it| it.text()).unwrap_or_default()
    );
    Ok(())
}
