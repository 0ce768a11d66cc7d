//! What every store must do. The cluster tests run it on PostgreSQL.

use pi_agent::store::{Claimed, Entry, Store};
use pi_agent::testing::{Reply, ScriptedProvider};
use pi_agent::*;

pub async fn run(store: impl Store + Clone) {
    entries_come_back_as_they_were(&store).await;
    there_is_one_writer_and_a_stale_session_catches_up(&store).await;
    branches_and_forks_keep_everything(&store).await;
    let ids: Vec<_> = store.list().await.unwrap().into_iter().map(|it| it.id).collect();
    assert_eq!(ids.len(), 4, "{ids:?}");
    assert_eq!(ids[3], "raw é");
}

fn agent(store: &(impl Store + Clone)) -> Agent {
    let echo = |request: &Request| {
        Reply::text(format!("re {}", request.messages().last().unwrap().text()))
    };
    Agent::builder(ScriptedProvider::from_fn(echo)).store(store.clone()).build().unwrap()
}

fn texts(session: &Session) -> String {
    session.messages().iter().map(Message::text).collect::<Vec<_>>().join(", ")
}

async fn entries_come_back_as_they_were(store: &impl Store) {
    let entry = |n: usize| {
        let text = "'\\u0000\\n\u{2028}é".repeat(n * n * 1000);
        Entry::parse(format!(
            r#"{{"type":"novel", "id":"e{n}","parentId":null,"message":1.50,"x":"{text}"}}"#
        ))
        .unwrap()
    };
    let entries: Vec<_> = (0..12).map(entry).collect();
    assert!(store.load("raw é").await.unwrap().is_empty());
    store.claim("never written").await.unwrap().release().await;
    for (part, last) in
        [(&entries[..1], None), (&entries[1..11], Some("e0")), (&entries[11..], Some("e10"))]
    {
        let mut writer = store.claim("raw é").await.unwrap();
        assert_eq!(writer.last_id(), last);
        assert!(store.claim("raw é").await.is_err_and(|error| error.is::<Claimed>()));
        writer.append(part).await.unwrap();
        writer.release().await;
    }
    assert!(store.load("raw é").await.unwrap() == entries);
    // Files have coarse times.
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
}

async fn there_is_one_writer_and_a_stale_session_catches_up(store: &(impl Store + Clone)) {
    let (first, second) =
        (agent(store).open("c").await.unwrap(), agent(store).open("c").await.unwrap());
    let mut run = first.prompt("a");
    while !matches!(run.next().await.unwrap(), Event::MessageEnd { .. }) {}
    assert_eq!(second.prompt("refused").await.unwrap_err().kind(), ErrorKind::Busy);
    run.await.unwrap();
    second.prompt("b").await.unwrap();
    assert_eq!(texts(&second), "a, re a, b, re b");

    first.append(["written without looking"]).unwrap();
    assert!(first.flush().await.unwrap_err().to_string().contains("another writer has gone on"));
    first.prompt("c").await.unwrap();
    assert_eq!(texts(&first), "a, re a, b, re b, c, re c");

    first.hold().await.unwrap();
    assert_eq!(second.prompt("refused").await.unwrap_err().kind(), ErrorKind::Busy);
    first.close().await.unwrap();
    second.prompt("d").await.unwrap();
}

async fn branches_and_forks_keep_everything(store: &(impl Store + Clone)) {
    let session = agent(store).open("tree").await.unwrap();
    session.set_thinking(Thinking::Low);
    for prompt in ["a", "b"] {
        session.prompt(prompt).await.unwrap();
    }
    let before = session.entries().await.unwrap();
    let id_of = |text: &str| {
        before.iter().find(|it| it.message().is_some_and(|it| it.text() == text)).unwrap().id()
    };
    session.branch(id_of("re a")).await.unwrap();
    assert_eq!(texts(&agent(store).open("tree").await.unwrap()), "a, re a");
    session.prompt("c").await.unwrap();
    assert!(session.branch("none").await.unwrap_err().to_string().contains("no entry `none`"));

    let fork = session.fork(Some(id_of("re b"))).await.unwrap();
    fork.prompt("d").await.unwrap();
    for (id, expected) in [("tree", "a, re a, c, re c"), (fork.id(), "a, re a, b, re b, d, re d")] {
        let again = agent(store).open(id).await.unwrap();
        assert_eq!((&*texts(&again), again.thinking()), (expected, Thinking::Low));
        assert!(again.entries().await.unwrap().starts_with(&before));
    }
}
