use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

/// Calls these tools, one a turn, and then says who it is.
fn model(tools: &'static [&str], name: &'static str) -> ScriptedProvider {
    ScriptedProvider::from_fn(move |request| {
        tools.get(turn(request)).map_or(name.into(), |tool| Reply::call(tool, json!({})))
    })
}

/// Resumes as soon as the last owner's lease allows.
async fn take_over(agent: &Agent, id: &str) -> Session {
    let session = agent.open(id).await.unwrap();
    while let Err(error) = session.resume().await {
        assert_eq!(error.kind(), ErrorKind::Busy, "{error}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    session
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_store_suite_passes_after_replicas_have_migrated_at_once() {
    let site = Site::new().await;
    let stores = futures::future::join_all([(); 4].map(|()| site.store())).await;
    crate::store_suite::run(stores[0].clone()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_long_run_keeps_its_lease_and_holds_no_connection() {
    let site = Site::new().await;
    let pool = PgPoolOptions::new().max_connections(1).connect_with(site.options()).await.unwrap();
    let store = PostgresStore::new(pool).await.unwrap().lease(LEASE);
    let agent = Agent::builder(model(&["work"], "done"))
        .tool(site.tool("work", LEASE * 3))
        .store(store.clone())
        .build()
        .unwrap();
    let runs = (0..20)
        .map(async |n| agent.open(&n.to_string()).await.unwrap().prompt("go").await.unwrap());
    let (outcomes, ()) = tokio::join!(futures::future::join_all(runs), async {
        site.until("work", 20).await;
        tokio::time::sleep(LEASE * 2).await;
        assert!(store.claim("0").await.is_err_and(|error| error.is::<store::Claimed>()));
    });
    assert!(outcomes.iter().all(|outcome| outcome.text() == "done"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_processes_approve_at_once_and_the_tool_runs_once() {
    let site = Site::new().await;
    let agent = Agent::builder(model(&["pay"], "done"))
        .tool(site.tool("pay", Duration::ZERO))
        .permissions(|_, _| Decision::ask("?"));
    let (agent, rounds) = (agent.store(site.store().await).build().unwrap(), 0..20);
    if site.role.is_some() {
        for round in rounds {
            let session = agent.open(&round.to_string()).await.unwrap();
            let approval = session.approvals().remove(0);
            site.log(format_args!("ready {round}."));
            site.until(&format!("ready {round}."), 2).await;
            site.log(format_args!(
                "decided {}",
                session.decide(&approval.id, Verdict::Approve).await.is_ok()
            ));
        }
        return;
    }
    for round in rounds.clone() {
        agent.open(&round.to_string()).await.unwrap().prompt("go").await.unwrap();
    }
    let _both = [(); 2].map(|()| site.start("two_processes_approve", "approver"));
    site.until("decided", 40).await;
    let mut paid: Vec<i32> = site.logged("pay ").iter().map(|id| id.parse().unwrap()).collect();
    paid.sort_unstable();
    assert_eq!((paid, site.logged("decided true").len()), (rounds.collect(), 20));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_process_that_is_frozen_past_its_lease_does_no_harm() {
    let site = Site::new().await;
    let store = site.store().await;
    let agent = |model: ScriptedProvider| {
        let tools = [
            site.tool("slow", LEASE),
            site.tool("pay", Duration::ZERO),
            site.tool("look", Duration::ZERO).read_only(),
        ];
        Agent::builder(model)
            .tools(tools)
            .max_parallel_calls(1)
            .store(store.clone())
            .build()
            .unwrap()
    };
    if site.role.is_some() {
        // One is frozen in a tool, with more calls to come, and one while its reply streams.
        let calls = |first| {
            Reply::call(first, json!({})).and_call("pay", json!({})).and_call("look", json!({}))
        };
        let runs = [("in_tool", calls("slow")), ("in_reply", calls("look").latency(LEASE))].map(
            async |(id, reply)| {
                let ended = agent(ScriptedProvider::new([reply, "zombie".into()]))
                    .open(id)
                    .await
                    .unwrap()
                    .prompt("go")
                    .await;
                site.log(format_args!("woke {:?}", ended.unwrap_err().kind()));
            },
        );
        return drop(futures::future::join_all(runs).await);
    }
    let sleeper = site.start("frozen_past_its_lease", "sleeper");
    site.until("slow", 1).await;
    while store.load("in_reply").await.unwrap().is_empty() {}
    sleeper.signal("STOP");
    let heir = agent(model(&[], "heir"));
    let sessions = [take_over(&heir, "in_tool").await, take_over(&heir, "in_reply").await];
    let before = [sessions[0].entries().await.unwrap(), sessions[1].entries().await.unwrap()];
    assert!(sessions[0].messages()[2].text().contains("interrupted"));

    sleeper.signal("CONT");
    site.until("woke", 2).await;
    assert_eq!(site.logged("woke "), ["Store", "Store"]);
    assert_eq!(
        [store.load("in_tool").await.unwrap(), store.load("in_reply").await.unwrap()],
        before
    );
    assert_eq!(["slow ", "pay ", "look "].map(|tool| site.logged(tool)), [["in_tool"]; 3]);
}

/// Forwards to the database. Once `chunks` more have passed, either way, it cuts every connection.
async fn proxy(options: PgConnectOptions, chunks: Arc<AtomicUsize>) -> PgConnectOptions {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, database) = (
        listener.local_addr().unwrap().port(),
        format!("{}:{}", options.get_host(), options.get_port()),
    );
    let pipe = async move |mut from: tokio::net::tcp::OwnedReadHalf,
                           mut to: tokio::net::tcp::OwnedWriteHalf,
                           chunks: Arc<AtomicUsize>| {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer).await
            && chunks.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
            && to.write_all(&buffer[..length]).await.is_ok()
        {}
    };
    tokio::spawn(async move {
        loop {
            let (client, server) = (
                listener.accept().await.unwrap().0.into_split(),
                TcpStream::connect(&database).await.unwrap().into_split(),
            );
            tokio::spawn(pipe(client.0, server.1, chunks.clone()));
            tokio::spawn(pipe(server.0, client.1, chunks.clone()));
        }
    });
    options.host("127.0.0.1").port(port)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn losing_the_database_at_any_moment_loses_nothing_that_was_shown() {
    let site = Site::new().await;
    let direct = site.store().await;
    let agent = |store| {
        let tools = [site.tool("pay", Duration::ZERO), site.tool("ship", Duration::ZERO)];
        Agent::builder(model(&["pay", "ship"], "done")).tools(tools).store(store).build().unwrap()
    };
    let cut_after = async |moment: usize| {
        let (id, chunks) = (format!("{moment}."), Arc::new(AtomicUsize::new(usize::MAX)));
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .connect_with(proxy(site.options(), chunks.clone()).await);
        let pool = pool.await.unwrap();
        let session = agent(PostgresStore::new(pool.clone()).await.unwrap().lease(LEASE))
            .open(&id)
            .await
            .unwrap();
        chunks.store(moment, Relaxed);
        let (mut run, mut shown) = (session.prompt("go"), Vec::new());
        while let Some(event) = run.next().await {
            if let Event::MessageEnd { message } = event {
                shown.push(message);
            }
        }
        let failed = run.await.is_err_and(|error| error.kind() == ErrorKind::Store);
        let stored = agent(direct.clone()).open(&id).await.unwrap().messages();
        let is_error = |it: &Message| {
            it.as_assistant().is_some_and(|it| it.failed())
                || it.as_tool_result().is_some_and(|it| it.is_error)
        };
        assert!(
            shown.iter().all(|it| stored.contains(it) || is_error(it)),
            "cut at {moment}: {shown:?}"
        );

        // The database is back, and the same session goes on.
        chunks.store(usize::MAX, Relaxed);
        while session.flush().await.is_err() || direct.claim(&id).await.map(drop).is_err() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        let in_memory = session.messages();
        let session = agent(direct.clone()).open(&id).await.unwrap();
        assert_eq!(session.messages(), in_memory);
        let go_on = || match session.messages().last().map(Message::as_assistant) {
            None => session.prompt("go"),
            Some(Some(reply)) if reply.failed() => session.retry(),
            Some(_) => session.resume(),
        };
        while go_on().await.is_err_and(|error| error.kind() == ErrorKind::Busy) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        assert_eq!(session.messages().last().unwrap().text(), "done", "cut at {moment}");
        assert!(["pay", "ship"].iter().all(|tool| site.logged(&format!("{tool} {id}")).len() <= 1));
        pool.close().await;
        failed
    };
    let failures =
        fan_out(0..70, async |moment| Ok::<_, ()>(cut_after(moment).await)).limit(35).in_order();
    let failures: Vec<_> =
        futures::StreamExt::collect(futures::StreamExt::map(failures, |(_, it)| it.unwrap())).await;
    assert!(failures[0] && !failures[69], "the cuts do not span the run: {failures:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_migration_that_fails_leaves_no_lock_and_no_table() {
    let site = Site::new().await;
    let pool = sqlx::PgPool::connect_with(site.options()).await.unwrap();
    sqlx::query("CREATE TABLE pi_agent_entries (x int)").execute(&pool).await.unwrap();
    let failed = tokio::spawn(PostgresStore::new(pool.clone())).await.unwrap().unwrap_err();
    assert!(failed.to_string().contains("already exists"), "{failed}");

    sqlx::query("DROP TABLE pi_agent_entries").execute(&pool).await.unwrap();
    let store = tokio::time::timeout(Duration::from_secs(20), site.store()).await.unwrap();
    assert!(store.list().await.unwrap().is_empty());
}
