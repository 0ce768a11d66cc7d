//! A worker. Start as many as you like, and kill any of them. See docs/deployment.md.
//!
//!     DATABASE_URL=.. TEMPORAL_ADDRESS=.. cargo run --features postgres,temporal --example temporal_worker [PROVIDER MODEL]

use std::time::Duration;

use pi_agent::store::{PostgresStore, sqlx};
use pi_agent::temporal::sdk::{Runtime, Worker, WorkerOptions};
use pi_agent::temporal::{Agents, FanOut, connect};
use pi_agent::testing::{Reply, ScriptedProvider};
use pi_agent::{Agent, Endpoint};

#[tokio::main]
async fn main() -> Result<(), pi_agent::BoxError> {
    let agent = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => Agent::builder(ScriptedProvider::from_fn(|request| {
            let length = request.messages()[0].text().len();
            Reply::text(format!("That was {length} bytes long."))
                .latency(Duration::from_millis(200))
        })),
        [provider, model] => Agent::builder(Endpoint::named(provider, model)?),
        _ => return Err("usage: temporal_worker [PROVIDER MODEL]".into()),
    };
    let database = std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL")?;
    let agent =
        agent.store(PostgresStore::new(sqlx::PgPool::connect(&database).await?).await?).build()?;

    let client = connect().await?;
    let options = WorkerOptions::new("agents")
        .graceful_shutdown_period(Duration::from_secs(20))
        .register_activities(Agents::new(agent)?)
        .register_workflow::<FanOut>()?;
    let runtime = Runtime::from_current_tokio(Default::default())?;
    let mut worker = Worker::new(&runtime, client, options.build())?;

    // On Ctrl-C, runs that outlast the period are aborted, and other workers go on with them.
    let shut_down = worker.shutdown_handle();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| shut_down()) });
    Ok(worker.run().await?)
}
