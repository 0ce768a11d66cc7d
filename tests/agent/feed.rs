use futures::StreamExt;
use pi_agent::feed::{Feed, Seen};

use crate::support::*;

fn session() -> Session {
    let words = Reply::text("word ".repeat(100)).pace(ms(1));
    let model = by_turn([steps([("work", "slow", 500), ("work", "fast", 10)]), words]);
    Agent::builder(model).tool(effect("work", &Log::default())).build().unwrap().session()
}

#[tokio::test(start_paused = true)]
async fn every_subscriber_gets_every_event_in_order_and_can_replay() {
    let feed = Feed::new(&session());
    let start = feed.last();
    let readers: Vec<_> =
        (0..50).map(|_| tokio::spawn(feed.subscribe(Some(start)).collect::<Vec<_>>())).collect();
    let run = feed.detach(feed.session().prompt("go")).await.unwrap();
    assert_eq!(
        feed.detach(feed.session().prompt("busy")).await.unwrap_err().kind(),
        ErrorKind::Busy
    );
    run.await.unwrap().unwrap();
    let (last, replay) = (feed.last(), feed.subscribe(Some(start + 20)));
    drop(feed);

    let replay = json!(replay.collect::<Vec<_>>().await);
    for reader in readers {
        let seen = reader.await.unwrap();
        assert!(seen.iter().map(|(number, _)| *number).eq(start + 1..=last));
        assert_eq!(seen.iter().filter(|(_, it)| json!(it)["type"] == "agent_end").count(), 1);
        assert_eq!(json!(seen[20..]), replay);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_is_new_far_behind_or_from_another_process_gets_a_snapshot() {
    let feed = Feed::with_capacity(&session(), 8);
    let mut never_reads = feed.subscribe(Some(feed.last()));
    drop(feed.detach(feed.session().prompt("go")));
    let snapshot = async |after| match feed.subscribe(after).next().await.unwrap() {
        (number, Seen::Snapshot(snapshot)) if number == feed.last() => snapshot,
        other => panic!("{other:?}"),
    };
    sleep(ms(100)).await;
    let in_batch = snapshot(None).await;
    assert_eq!(
        (in_batch.messages.len(), &in_batch.calls[0].arguments["key"], texts(&in_batch.results)),
        (2, &json!("slow"), vec!["work fast".into()])
    );

    sleep(ms(450)).await;
    let mut text = snapshot(Some(u64::MAX)).await.text.clone().unwrap();
    let mut rest = feed.subscribe(Some(feed.last()));
    assert!(text.len() > 100 && snapshot(Some(3)).await.is_running);
    while let Some((_, Seen::Event(event))) = rest.next().await
        && !matches!(*event, Event::AgentEnd { .. })
    {
        text.extend(event.text_delta());
    }
    assert_eq!(text, "word ".repeat(100));
    assert!(
        matches!(never_reads.next().await, Some((_, Seen::Snapshot(it))) if !it.is_running && it.messages.len() == 5)
    );
}

#[tokio::test(start_paused = true)]
async fn old_events_are_freed_whoever_is_not_reading() {
    let feed = Feed::with_capacity(&session(), 8);
    let (mut reads_once, _never_reads) = (feed.subscribe(Some(feed.last())), feed.subscribe(None));
    let run = feed.detach(feed.session().prompt("go"));
    let mut reader = feed.subscribe(Some(feed.last()));
    reads_once.next().await;
    sleep(ms(550)).await;
    reader.next().await;
    let Some((_, Seen::Event(event))) = reader.next().await else { panic!() };
    drop(reader);
    run.await.unwrap().await.unwrap().unwrap();
    assert_eq!(std::sync::Arc::strong_count(&event), 1);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_the_store_or_its_approval_refuses_is_an_error_and_shows_nothing() {
    let store = store::MemoryStore::new();
    let open = async || {
        let agent = Agent::builder(by_turn([steps([("pay", "bill", 1)]), "done".into()]))
            .tool(effect("pay", &Log::default()))
            .permissions(|_, _| Decision::ask("?"));
        agent.store(store.clone()).build().unwrap().open("c").await.unwrap()
    };
    let (feed, other) = (Feed::new(&open().await), open().await);
    let (before, session) = (feed.last(), feed.session());
    let refusal = async |run| feed.detach(run).await.unwrap_err().kind();

    other.hold().await.unwrap();
    other.prompt("go").await.unwrap();
    let id = other.approvals().remove(0).id;
    assert_eq!(refusal(session.decide(&id, Verdict::Approve)).await, ErrorKind::Busy);
    other.close().await.unwrap();
    assert_eq!(refusal(session.decide("typo", Verdict::Approve)).await, ErrorKind::NotFound);
    let slip = Verdict::ApproveWith(json!({ "key": {} }));
    assert_eq!(refusal(session.decide(&id, slip)).await, ErrorKind::InvalidInput);
    assert_eq!(refusal(session.retry()).await, ErrorKind::NothingToResume);
    assert_eq!(feed.last(), before);

    let under_way = feed.detach(session.decide(&id, Verdict::Approve)).await.unwrap();
    assert!(session.is_running());
    assert_eq!(under_way.await.unwrap().unwrap().text(), "done");
}
