use std::sync::atomic::Ordering::Relaxed;

use pi_agent::store::{Entry, FileStore, MemoryStore, Store};

use crate::store_suite;
use crate::support::*;

#[tokio::test]
async fn the_suite_passes_in_memory() {
    store_suite::run(MemoryStore::new()).await;
}

#[tokio::test]
async fn the_suite_passes_on_files() {
    let folder = tempfile::tempdir().unwrap();
    store_suite::run(FileStore::new(folder.path().join("new"))).await;
}

async fn stored(disk: &Disk, id: &str) -> Vec<Message> {
    disk.load(id).await.unwrap().iter().filter_map(Entry::message).cloned().collect()
}

fn agent(store: impl Store) -> Agent {
    once(naps([("nap", 100)])).tool(napper("nap")).store(store).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_message_is_stored_before_its_end_event_and_the_conversation_opens_again() {
    let disk = disk(99);
    let session = agent(disk.clone()).session();
    let mut run = session.prompt("go");
    while let Some(event) = run.next().await {
        if let Event::MessageEnd { message } = event {
            assert_eq!(stored(&disk, session.id()).await.pop(), Some(message));
        }
    }
    let reopen = async || agent(disk.clone()).open(session.id()).await.unwrap().messages();
    assert_eq!(reopen().await, session.messages());
    session.reset().unwrap();
    session.append(["fresh"]).unwrap();
    session.flush().await.unwrap();
    assert_eq!(texts(&reopen().await), ["fresh"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_store_stops_the_run_before_any_tool_and_loses_nothing() {
    let disk = disk(1);
    let session = agent(disk.clone()).open("c").await.unwrap();
    let failed = session.prompt("go").await.unwrap_err();
    assert_eq!(failed.kind(), ErrorKind::Store);
    assert_has(&failed, "disk full");
    assert_has(&results(&failed.outcome.messages)[0].1, "Not run");

    disk.room.store(99, Relaxed);
    session.resume().await.unwrap();
    assert_eq!(agent(disk).open("c").await.unwrap().messages(), session.messages());
}

#[tokio::test(start_paused = true)]
async fn a_run_dropped_at_any_moment_is_stored_exactly_once() {
    for moment in (1..140).step_by(3) {
        for flush in [true, false] {
            let disk = disk(99);
            let session = agent(disk.clone()).open("c").await.unwrap();
            read_for(&mut session.prompt("go"), moment).await;
            let messages = session.messages();
            if flush {
                session.flush().await.unwrap();
            } else {
                drop(session);
                sleep(ms(100)).await;
            }
            assert_eq!(stored(&disk, "c").await, messages, "dropped at {moment} ms");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_seemed_to_fail_is_not_made_twice() {
    let disk = disk(1);
    disk.keeps_on_failure.store(1, Relaxed);
    let session = agent(disk.clone()).open("c").await.unwrap();
    session.prompt("go").await.unwrap_err();
    disk.room.store(99, Relaxed);
    session.resume().await.unwrap();
    assert_eq!(stored(&disk, "c").await, session.messages());
}

#[tokio::test(start_paused = true)]
async fn reopening_right_after_a_drop_finds_the_finished_work() {
    for wait in [0, 1] {
        let agent = once(naps([("nap", 10), ("nap", 900)]))
            .tool(napper("nap"))
            .store(disk(99))
            .build()
            .unwrap();
        read_for(&mut agent.open("c").await.unwrap().prompt("go"), 100).await;
        sleep(ms(wait)).await;
        let session = agent.open("c").await.unwrap();
        assert_eq!(results(&session.messages())[0], (false, "slept 10".into()));
        session.resume().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn looking_at_a_running_conversation_does_not_disturb_it() {
    let store = MemoryStore::new();
    let owner = agent(store.clone());
    let mut run = owner.open("c").await.unwrap().prompt("go");
    read_for(&mut run, 50).await;
    assert!(owner.open("c").await.unwrap().is_running());
    drop(agent(store).open("c").await.unwrap());
    assert_eq!(run.await.unwrap().text(), "done");
}
