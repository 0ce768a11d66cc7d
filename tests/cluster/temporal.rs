use std::collections::HashSet;

use pi_agent::temporal::client::{Client, WorkflowStartOptions};
use pi_agent::temporal::sdk::{Runtime, Worker, WorkerOptions};
use pi_agent::temporal::{Agents, Batch, FanOut, Totals, connect, submit};

use crate::support::*;

async fn client() -> Client {
    std::env::var("TEMPORAL_ADDRESS").expect("TEMPORAL_ADDRESS");
    connect().await.unwrap()
}

/// The site, in a test's first process. Any other process is a worker.
async fn starter() -> Option<Site> {
    let site = Site::new().await;
    if site.role.is_some() {
        work(&site).await;
    }
    site.role.is_none().then_some(site)
}

fn stop() -> impl Tool {
    tool_fn("stop", "Ends", |(), _| async { Ok(ToolOutput::new("bye").terminating()) })
}

struct Redact;

#[async_trait]
impl Hook for Redact {
    async fn input(&self, said: &mut message::UserMessage, _: &Context) -> HookResult<Input> {
        said.content = vec![Content::text(said.text().replace("hunter2", "***"))];
        if said.text().contains("secret") {
            return Err(format!("will not send {}", said.text()).into());
        }
        Ok(if said.text() == "spam" { Input::Consume } else { Input::Keep })
    }
}

/// The prompt says how the model behaves. Every request is logged.
async fn work(site: &Site) {
    let log = site.clone();
    let model = ScriptedProvider::from_fn(move |request| {
        let (asked, turn) =
            (format!("ask {} {}.", request.session_id, turn(request)), turn(request));
        log.log(format_args!("{asked}{}", log.role.as_deref().unwrap()));
        let reply = match (&*request.messages()[0].text(), turn) {
            ("refused", _) => Reply::error(Error::new(ErrorKind::Auth, "bad key")),
            ("flaky", 0) if log.logged(&asked).len() < 3 => {
                Reply::error(Error::new(ErrorKind::Unavailable, "down"))
            }
            ("long", 0) => Reply::text("worth the wait").latency(Duration::from_secs(7)),
            ("endless", _) => Reply::text("so far").and_wait(Duration::from_secs(600)),
            ("stop", _) => Reply::call("stop", json!({})),
            ("wordy", _) => Reply::text("and so").truncated(),
            (_, 0) => Reply::call("pay", json!({})),
            (prompt, _) => Reply::text(format!("answer to {prompt}")),
        };
        reply.usage(Usage { output: 1, ..Usage::default() }).pace(Duration::from_millis(20))
    });
    let agent = Agent::builder(model)
        .retry(RetryPolicy::never())
        .hook(Redact)
        .tool(stop())
        .tool(site.tool("pay", Duration::from_millis(100)));
    let agents =
        Agents::new(agent.store(site.store().await.lease(LEASE * 2)).build().unwrap()).unwrap();
    let options = WorkerOptions::new(&site.name)
        .register_activities(agents)
        .register_workflow::<FanOut>()
        .unwrap();
    let runtime = Runtime::from_current_tokio(Default::default()).unwrap();
    Worker::new(&runtime, client().await, options.build()).unwrap().run().await.unwrap();
}

async fn batch(site: &Site, prompts: &[impl AsRef<str>]) -> Batch {
    let (store, mut batch) = (site.store().await, Batch::new("task", prompts.len() as u64));
    for (prompt, index) in prompts.iter().zip(0..) {
        submit(&intake(&store), &batch.conversation(index), prompt.as_ref()).await.unwrap();
    }
    batch.heartbeat_timeout = Duration::from_secs(4);
    batch
}

async fn totals(site: &Site, batch: Batch) -> Totals {
    let started = WorkflowStartOptions::new(&site.name, &site.name).build();
    client()
        .await
        .start_workflow(FanOut::run, batch, started)
        .await
        .unwrap()
        .get_result(Default::default())
        .await
        .unwrap()
}

async fn messages(store: &PostgresStore, id: &str) -> Vec<Message> {
    let agent =
        Agent::builder(ScriptedProvider::new([""; 0])).store(store.clone()).build().unwrap();
    agent.open(id).await.unwrap().messages()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_thousand_tasks_have_one_result_each_though_a_worker_is_killed() {
    let Some(site) = starter().await else { return };
    let batch = batch(&site, &(0..1000).map(|n| n.to_string()).collect::<Vec<_>>()).await;
    let workers = ["a", "b", "victim"].map(|role| site.start("a_thousand_tasks", role));
    let (totals, ()) = tokio::join!(totals(&site, batch.clone()), async {
        site.until("pay", 300).await;
        while !site.logged("ask ").last().unwrap().ends_with(" 0.victim") {
            tokio::task::yield_now().await;
        }
        workers[2].signal("KILL");
    });
    assert_eq!(
        (totals.completed, totals.failed, totals.usage.output),
        (1000, 0, 2000),
        "{totals:?}"
    );

    let (store, paid, asked) = (site.store().await, site.logged("pay "), site.logged("ask "));
    assert_eq!(paid.iter().collect::<HashSet<_>>().len(), paid.len(), "a side effect was repeated");
    for index in 0..1000 {
        let (id, messages) =
            (batch.conversation(index), messages(&store, &batch.conversation(index)).await);
        assert_eq!((messages.len(), messages[3].text()), (4, format!("answer to {index}")));
        assert!(paid.contains(&id) || messages[2].text().contains("interrupted"));
    }
    // Each reply is stored once, so a request was made again only if the victim had not stored its reply.
    let by_survivors: Vec<_> = asked
        .iter()
        .filter(|it| !it.ends_with("victim"))
        .map(|it| it.rsplit_once('.').unwrap().0)
        .collect();
    assert_eq!(by_survivors.iter().collect::<HashSet<_>>().len(), by_survivors.len());
    let mut begun = asked.iter().filter_map(|it| it.strip_suffix(" 0.victim"));
    assert!(begun.any(|id| by_survivors.contains(&&*format!("{id} 1"))), "no task was taken over");

    let last_run = client()
        .await
        .get_workflow_handle::<FanOut>(&site.name)
        .describe(Default::default())
        .await
        .unwrap();
    assert!(last_run.history_length() < 2000);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn only_errors_that_may_pass_are_retried_and_a_long_run_heartbeats() {
    let Some(site) = starter().await else { return };
    let (mut batch, _worker) =
        (batch(&site, &["refused", "flaky", "long"]).await, site.start("only_errors_that", "a"));
    batch.count += 1;
    for round in 1..=2 {
        let mut totals = totals(&site, batch.clone()).await;
        totals.failures.sort();
        assert_eq!(
            (totals.completed, totals.failures),
            (2, vec![(0, "bad key".into()), (3, "nothing was submitted".into())])
        );
        assert_eq!([0, 1, 2].map(|n| site.logged(&format!("ask task-{n} ")).len()), [round, 4, 1]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn cancelling_the_workflow_aborts_its_runs() {
    let Some(site) = starter().await else { return };
    let (mut batch, _worker) =
        (batch(&site, &["endless"; 3]).await, site.start("cancelling_the_workflow", "a"));
    batch.concurrency = 2;
    let started = WorkflowStartOptions::new(&site.name, &site.name).build();
    let workflow = client().await.start_workflow(FanOut::run, batch, started).await.unwrap();
    site.until("ask", 2).await;
    workflow.cancel(Default::default()).await.unwrap();
    assert!(
        format!("{:?}", workflow.get_result(Default::default()).await.unwrap_err())
            .contains("Cancel")
    );
    let store = site.store().await;
    let aborted = async {
        while messages(&store, "task-0").await.len() + messages(&store, "task-1").await.len() < 4 {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), aborted).await.unwrap();
    let reply = messages(&store, "task-0").await.remove(1);
    assert_eq!(
        (reply.text(), reply.as_assistant().unwrap().stop_reason),
        ("so far".into(), message::StopReason::Aborted)
    );
    assert_eq!(site.logged("ask").len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn hooks_see_the_prompt_and_no_ending_is_asked_about_again() {
    let Some(site) = starter().await else { return };
    let (store, _worker) = (site.store().await, site.start("hooks_see_the_prompt", "a"));
    for _ in 0..2 {
        let totals = totals(&site, batch(&site, &["hunter2", "spam", "stop", "wordy"]).await).await;
        assert_eq!((totals.completed, totals.truncated, totals.failed), (3, 1, 0), "{totals:?}");
        assert_eq!(
            [0, 1, 2, 3].map(|n| site.logged(&format!("ask task-{n} ")).len()),
            [2, 0, 1, 1]
        );
    }
    assert_eq!(messages(&store, "task-0").await[3].text(), "answer to ***");
    let refusal = submit(&intake(&store), "task-0", "something else").await.unwrap_err();
    assert!(refusal.to_string().contains("exists, with another prompt"), "{refusal}");
    assert!(submit(&intake(&store), "empty", Vec::<Message>::new()).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn one_attempt_waits_out_a_lease_honours_a_stored_stop_and_quotes_nothing() {
    let Some(site) = starter().await else { return };
    let (store, mut batch) = (site.store().await, batch(&site, &["7", "stop", "a secret"]).await);
    // As dead workers leave them: a lease that nobody gives back, and a stop without its note.
    drop(store.clone().lease(LEASE * 3).claim("task-0").await.unwrap());
    let agent =
        Agent::builder(ScriptedProvider::new([Reply::call("stop", json!({}))])).tool(stop());
    agent.store(store).build().unwrap().open("task-1").await.unwrap().prompt("stop").await.unwrap();

    batch.max_attempts = 1;
    let _worker = site.start("one_attempt_waits", "a");
    let totals = totals(&site, batch).await;
    assert_eq!((totals.completed, site.logged("ask task-1").len()), (2, 0), "{totals:?}");
    assert!(
        matches!(&totals.failures[..], [(2, why)] if why.starts_with("Hook") && !why.contains("secret"))
    );
}

fn intake(store: &(impl store::Store + Clone)) -> Agent {
    Agent::builder(ScriptedProvider::new([""; 0])).store(store.clone()).build().unwrap()
}

#[tokio::test]
async fn what_an_input_hook_removes_is_never_stored() {
    let store = store::MemoryStore::new();
    let agent = intake(&store).to_builder().hook(Redact).build().unwrap();
    for _ in 0..2 {
        submit(&agent, "a", "my password is hunter2").await.unwrap();
        submit(&agent, "b", "spam").await.unwrap();
    }
    assert_eq!(submit(&agent, "c", "a secret").await.unwrap_err().kind(), ErrorKind::Hook);
    let mut stored = String::new();
    for id in ["a", "b", "c"] {
        stored.extend(store::Store::load(&store, id).await.unwrap().iter().map(|it| it.json()));
    }
    assert!(stored.contains("my password is ***"));
    assert!(["hunter2", "spam", "secret"].iter().all(|word| !stored.contains(word)), "{stored}");
}
