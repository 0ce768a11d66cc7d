//! Turns a second on each store, and what Temporal adds to a task. The model is instant.
//!
//!     tests/cluster/servers.sh cargo bench --features postgres,temporal --bench cluster

use std::time::Instant;

use futures::StreamExt;
use pi_agent::store::{FileStore, MemoryStore, PostgresStore, Store, sqlx};
use pi_agent::temporal::client::WorkflowStartOptions;
use pi_agent::temporal::sdk::{Runtime, Worker, WorkerOptions};
use pi_agent::temporal::{Agents, Batch, FanOut, connect, submit};
use pi_agent::testing::{Reply, ScriptedProvider};
use pi_agent::{Agent, fan_out, json, tool_fn};

/// Each turn but the last calls a tool that has a side effect and returns 1 KB.
fn agent(store: impl Store, turns: usize) -> Agent {
    let model = ScriptedProvider::from_fn(move |request| match request.messages().len() / 2 + 1 {
        turn if turn < turns => Reply::call("work", json!({})),
        _ => "Done.".into(),
    });
    let work = tool_fn("work", "Works", |(), _| async { Ok("x".repeat(1000)) });
    Agent::builder(model).tool(work).max_repeats(usize::MAX).store(store).build().unwrap()
}

async fn turns(about: &str, store: impl Store) {
    let agent = agent(store, 20);
    let rate = async |at_once: usize, runs: usize| {
        let start = Instant::now();
        let all =
            fan_out(0..runs, |_| tokio::spawn(agent.prompt("go").into_future())).limit(at_once);
        all.for_each(async |(_, ended)| drop(ended.unwrap().unwrap())).await;
        (runs * 20) as f64 / start.elapsed().as_secs_f64()
    };
    println!("| {about} | {:.0} | {:.0} |", rate(1, 100).await, rate(64, 640).await);
}

async fn tasks(store: PostgresStore) {
    let agent = agent(store.clone(), 2);
    let intake =
        Agent::builder(ScriptedProvider::new([""; 0])).store(store.clone()).build().unwrap();
    let submitted = async |count: u64, at_once: u64| {
        let mut batch = Batch::new(format!("bench-{}", fastrand::u64(..)), count);
        for index in 0..count {
            submit(&intake, &batch.conversation(index), "go").await.unwrap();
        }
        batch.concurrency = at_once;
        batch
    };
    let client = connect().await.unwrap();
    let options =
        WorkerOptions::new("bench").register_activities(Agents::new(agent.clone()).unwrap());
    let runtime = Runtime::from_current_tokio(Default::default()).unwrap();
    let mut worker = Worker::new(
        &runtime,
        client.clone(),
        options.register_workflow::<FanOut>().unwrap().build(),
    )
    .unwrap();
    let measure = async {
        for (count, at_once) in [(100, 1), (1000, 64)] {
            let (batch, start) =
                (Batch::new(format!("direct-{}", fastrand::u64(..)), count), Instant::now());
            let direct = async |index| {
                agent.open(&batch.conversation(index)).await.unwrap().prompt("go").await
            };
            fan_out(0..count, direct)
                .limit(at_once as usize)
                .for_each(async |(_, it)| drop(it.unwrap()))
                .await;
            let alone = start.elapsed() / count as u32;

            let (batch, start) = (submitted(count, at_once).await, Instant::now());
            let options = WorkflowStartOptions::new("bench", batch.conversation(0)).build();
            let workflow = client.start_workflow(FanOut::run, batch, options).await.unwrap();
            assert_eq!(workflow.get_result(Default::default()).await.unwrap().completed, count);
            println!(
                "| {count} tasks, {at_once} at once | {alone:.1?} | {:.1?} |",
                start.elapsed() / count as u32
            );
        }
    };
    tokio::select! {
        () = measure => {}
        ended = worker.run() => panic!("{ended:?}"),
    }
}

#[tokio::main]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let pool = sqlx::PgPool::connect(&std::env::var("DATABASE_URL").unwrap()).await.unwrap();
    let postgres = PostgresStore::new(pool).await.unwrap();
    turns("Memory", MemoryStore::new()).await;
    turns("Files", FileStore::new(folder.path())).await;
    turns("PostgreSQL", postgres.clone()).await;
    tasks(postgres).await;
}
