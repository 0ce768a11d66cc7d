use std::sync::atomic::Ordering::Relaxed;

use pi_agent::store::{MemoryStore, Store};

use crate::support::*;

fn agent(store: impl Store, log: &Log) -> Agent {
    let first = steps([
        ("send", "a", 50),
        ("look", "b", 10),
        ("send", "c", 20),
        ("send", "a/1", 10),
        ("ghost", "", 0),
    ]);
    let model = by_turn([first, steps([("send", "d", 10)])]);
    Agent::builder(model)
        .tools([effect("send", log), effect("look", log).read_only()])
        .store(store)
        .build()
        .unwrap()
}

/// Runs until the store dies, and returns the results and messages that were shown as finished.
async fn crash(disk: &Disk, log: &Log) -> (Vec<String>, bool) {
    let (mut run, mut shown) =
        (agent(disk.clone(), log).open("c").await.unwrap().prompt("go"), Vec::new());
    while let Some(event) = run.next().await {
        match event {
            Event::ToolExecutionEnd { result, .. } if !result.is_error => shown.push(result.text()),
            Event::MessageEnd { message: Message::Assistant(reply) } if reply.failed() => {}
            Event::MessageEnd { message } => shown.push(message.text()),
            _ => {}
        }
    }
    let has_crashed = run.await.is_err();
    sleep(ms(500)).await;
    (shown, has_crashed)
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_write_repeats_no_side_effect_and_loses_nothing_that_was_shown() {
    let (mut crashes, mut interruptions) = (0, 0);
    for (room, torn) in (0..20).flat_map(|room| [0, 1, 9].map(|torn| (room, torn))) {
        let (disk, log) = (disk(room), Log::default());
        disk.keeps_on_failure.store(torn, Relaxed);
        let (shown, has_crashed) = crash(&disk, &log).await;
        crashes += usize::from(has_crashed);

        let session = agent(disk.kept.clone(), &log).open("c").await.unwrap();
        match session.messages().last().map(Message::text).as_deref() {
            None => drop(session.prompt("go").await.unwrap()),
            Some("done") => {}
            Some(_) => drop(session.resume().await.unwrap()),
        }
        let messages = agent(disk.kept.clone(), &log).open("c").await.unwrap().messages();
        assert_valid(&messages);
        assert_eq!((messages.len(), messages[9].text()), (10, "done".into()));
        assert!(
            shown.iter().all(|text| texts(&messages).contains(text)),
            "{room}/{torn}: {shown:?}"
        );
        for (key, at) in [("a", 2), ("c", 4), ("a/1", 5), ("d", 8)] {
            let (effect, result) = (format!("send {key}"), messages[at].text());
            let runs = log.lines().iter().filter(|line| **line == effect).count();
            assert!(
                if result == effect {
                    runs == 1
                } else {
                    runs <= 1 && result.contains("interrupted")
                },
                "{room}/{torn}: {key} ran {runs} times"
            );
            interruptions += usize::from(result != effect);
        }
    }
    assert!(
        (24..57).contains(&crashes) && interruptions > 0,
        "{crashes} crashes, so not every write was reached"
    );
}

/// The store as it is while `a` runs, `b` and `c` have finished, and `a/1` waits.
async fn in_mid_batch(log: &Log) -> MemoryStore {
    let (live, copy) = (MemoryStore::new(), MemoryStore::new());
    let mut run = agent(live.clone(), log).open("c").await.unwrap().prompt("go");
    read_for(&mut run, 30).await;
    copy.claim("c").await.unwrap().append(&live.load("c").await.unwrap()).await.unwrap();
    copy
}

#[tokio::test(start_paused = true)]
async fn only_an_explicit_resume_runs_what_had_not_started() {
    for how in ["resume", "prompt", "fork"] {
        let (store, log) = (in_mid_batch(&Log::default()).await, Log::default());
        let mut session = agent(store, &log).open("c").await.unwrap();
        if how == "fork" {
            session = agent(session.agent().store().unwrap().clone(), &log)
                .open(session.fork(None).await.unwrap().id())
                .await
                .unwrap();
        }
        if how == "prompt" { session.prompt("never mind") } else { session.resume() }
            .await
            .unwrap();
        let results = results(&session.messages());
        assert_has(&results[0].1, "interrupted");
        assert_eq!([&results[1].1, &results[2].1], ["look b", "send c"]);
        assert_has(&results[3].1, if how == "resume" { "send a/1" } else { "interrupted" });
        assert_eq!(
            log.lines(),
            if how == "resume" { &["send a/1", "send d"][..] } else { &["send d"] }
        );
        assert_valid(&session.messages());
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_without_our_record_or_with_a_later_versions_runs_nothing() {
    for change in [("pi-agent", "another"), (r#""version":1"#, r#""version":2"#)] {
        let (entries, store, log) = (
            in_mid_batch(&Log::default()).await.load("c").await.unwrap(),
            MemoryStore::new(),
            Log::default(),
        );
        let changed = entries
            .iter()
            .map(|it| store::Entry::parse(it.json().replace(change.0, change.1)).unwrap());
        store.claim("c").await.unwrap().append(&changed.collect::<Vec<_>>()).await.unwrap();
        let messages = agent(store, &log).open("c").await.unwrap().resume().await.unwrap().messages;
        assert!(results(&messages)[..5].iter().all(|(_, text)| text.contains("interrupted")));
        assert_eq!(log.lines(), ["send d"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_start_was_not_stored_stops_the_run_and_never_runs_beside_another_writer() {
    for moment in 26..60 {
        let (disk, log) = (disk(2), Log::default());
        let first = agent(disk.clone(), &log).open("c").await.unwrap();
        let other = async {
            sleep(ms(moment)).await;
            disk.room.store(99, Relaxed);
            let second = agent(disk.kept.clone(), &log).open("c").await.unwrap();
            while second.resume().await.is_err_and(|error| error.kind() == ErrorKind::Busy) {
                sleep(ms(1)).await;
            }
        };
        let (ended, ()) = tokio::join!(first.prompt("go").into_future(), other);
        assert_eq!(ended.unwrap_err().kind(), ErrorKind::Store, "at {moment}");
        let mut effects: Vec<_> =
            log.lines().into_iter().filter(|it| it.starts_with("send")).collect();
        effects.sort();
        assert!(effects.windows(2).all(|pair| pair[0] != pair[1]), "at {moment}: {effects:?}");
    }
}
