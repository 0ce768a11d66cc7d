//! An accepted message is stored, shown, and answered in order. A conversation knows where it stands.

use futures::StreamExt;
use pi_agent::feed::{Feed, Seen};
use pi_agent::store::{MemoryStore, Store};

use crate::support::*;

fn echo() -> AgentBuilder {
    Agent::builder(ScriptedProvider::from_fn(|_| "ok".into()))
}

fn said(session: &Session) -> Vec<String> {
    let messages = session.messages();
    messages.iter().filter(|it| matches!(it, Message::User(_))).map(Message::text).collect()
}

async fn send_and_answer(session: &Session, text: String) {
    if let Sent::Started(run) = session.send(text, Delivery::FollowUp).await.unwrap() {
        run.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_is_answered_whenever_in_a_run_it_is_sent() {
    for millis in 0..50 {
        let session = echo().store(disk(usize::MAX)).build().unwrap().session();
        let first = tokio::spawn(session.prompt("first").into_future());
        sleep(ms(millis)).await;
        send_and_answer(&session, "second".into()).await;
        first.await.unwrap().unwrap();
        assert_eq!(texts(&session.messages()), ["first", "ok", "second", "ok"], "{millis}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn of_many_senders_on_two_threads_each_is_answered_once_and_in_its_order() {
    let session = echo().max_turns(1000).store(MemoryStore::new()).build().unwrap().session();
    let senders = ["a", "b", "c", "d"].map(|name| {
        let session = session.clone();
        tokio::spawn(async move {
            for number in 0..100 {
                send_and_answer(&session, format!("{name}{number:03}")).await;
            }
        })
    });
    for sender in senders {
        sender.await.unwrap();
    }
    let said = said(&session);
    assert_eq!((said.len(), session.messages().len()), (400, 800));
    for name in ["a", "b", "c", "d"] {
        assert!(said.iter().filter(|it| it.starts_with(name)).is_sorted());
    }
}

#[tokio::test]
async fn a_reader_can_send_at_the_last_event() {
    let session = echo().build().unwrap().session();
    let mut first = session.prompt("first");
    read_until(&mut first, |it| matches!(it, Event::AgentEnd { .. })).await;
    let Sent::Started(second) = session.send("second", Delivery::Steer).await.unwrap() else {
        panic!("no run is left to answer it");
    };
    drop(first);
    assert_eq!(session.status(), Status::Running);
    second.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn what_a_stop_left_queued_is_shown_and_goes_before_the_next_prompt_even_after_a_restart() {
    for restarts in [false, true] {
        let store = MemoryStore::new();
        let agent = once(naps([("nap", 500)])).tool(napper("nap")).store(store.clone());
        let mut session = agent.clone().build().unwrap().open("a").await.unwrap();
        let mut run = session.prompt("Plan a trip");
        read_for(&mut run, 100).await;
        session.follow_up("Book Paris").unwrap();
        session.steer("Cheaply").unwrap();
        session.abort();
        run.await.unwrap_err();
        if restarts {
            session = agent.clone().build().unwrap().open("a").await.unwrap();
        }
        let Some((_, Seen::Snapshot(snapshot))) = Feed::new(&session).subscribe(None).next().await
        else {
            panic!("a snapshot comes first");
        };
        assert_eq!(texts(&snapshot.queued), ["Cheaply", "Book Paris"]);
        session.prompt("Forget Paris").await.unwrap();
        assert_eq!(said(&session), ["Plan a trip", "Book Paris", "Cheaply", "Forget Paris"]);
        assert_eq!(agent.build().unwrap().open("a").await.unwrap().queued(), Queued::default());
    }
}

struct Redact(Log);

#[async_trait]
impl Hook for Redact {
    async fn input(&self, said: &mut message::UserMessage, _: &Context) -> HookResult<Input> {
        self.0.push(said.text());
        said.content = vec![Content::text(said.text().replace("hunter2", "***"))];
        Ok(Input::Keep)
    }
}

#[tokio::test(start_paused = true)]
async fn a_queued_message_passes_the_hooks_once_before_it_is_stored_and_stays_off_a_fork() {
    let (store, log) = (MemoryStore::new(), Log::default());
    let agent = echo().hook(Redact(log.clone())).store(store.clone());
    let session = agent.clone().build().unwrap().open("a").await.unwrap();
    session.hold().await.unwrap();
    session.queue("it is hunter2", Delivery::FollowUp).await.unwrap();
    session.steer("hunter2 again").unwrap();
    let fork = session.fork(None).await.unwrap();
    session.close().await.unwrap();
    assert!(store.load("a").await.unwrap().iter().all(|it| !it.json().contains("hunter2")));

    let restarted = agent.build().unwrap();
    assert_eq!(restarted.open(fork.id()).await.unwrap().queued(), Queued::default());
    let session = restarted.open("a").await.unwrap();
    session.finish().await.unwrap();
    assert_eq!(said(&session), ["it is ***"]);
    assert_eq!(log.lines(), ["it is hunter2"]);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_is_queued_before_the_run_has_caught_up_is_not_lost() {
    let agent = echo().store(MemoryStore::new());
    let stale = agent.clone().build().unwrap().open("a").await.unwrap();
    agent.build().unwrap().open("a").await.unwrap().prompt("other").await.unwrap();
    let run = stale.prompt("own");
    stale.steer("steered").unwrap();
    run.await.unwrap();
    assert_eq!(said(&stale), ["other", "own", "steered"]);
}

#[tokio::test(start_paused = true)]
async fn a_crash_neither_doubles_a_message_nor_brings_back_one_that_was_cleared() {
    for (room, torn) in (2..8).flat_map(|room| [0, 1, 2].map(|torn| (room, torn))) {
        let disk = disk(room);
        disk.keeps_on_failure.store(torn, std::sync::atomic::Ordering::Relaxed);
        let session = echo().store(disk.clone()).build().unwrap().open("a").await.unwrap();
        session.hold().await.unwrap();
        session.queue("cleared", Delivery::Steer).await.unwrap();
        session.clear_steering();
        sleep(ms(100)).await;
        let is_accepted = session.queue("once", Delivery::FollowUp).await.is_ok();
        let _ = session.prompt("go").await;
        let _ = session.close().await;

        let session = echo().store(disk.kept.clone()).build().unwrap().open("a").await.unwrap();
        session.prompt("again").await.unwrap();
        let count = |text: &str| said(&session).iter().filter(|it| *it == text).count();
        assert_eq!(count("cleared"), 0, "{room}/{torn}");
        assert!((usize::from(is_accepted)..=1).contains(&count("once")), "{room}/{torn}");
    }
}

struct EndsEveryTurn;

#[async_trait]
impl Hook for EndsEveryTurn {
    async fn finish_turn(&self, _: &Turn<'_>, _: &Context) -> HookResult<Next> {
        Ok(Next::End)
    }
}

#[tokio::test(start_paused = true)]
async fn the_status_outlasts_a_restart_and_finish_takes_up_only_what_was_interrupted() {
    let stop = tool_fn("stop", "", |(), _| async { Ok(ToolOutput::new("bye").terminating()) });
    let nap = || once(naps([("nap", 1)])).tool(napper("nap"));
    let idle = |reason| Status::Idle(Some(reason));
    for (agent, status) in [
        (once("hi".into()), idle(EndReason::Completed)),
        (once(Reply::text("and so").truncated()), idle(EndReason::Truncated)),
        (once(Reply::call("stop", json!({}))).tool(stop), idle(EndReason::Stopped)),
        (nap().hook(EndsEveryTurn), idle(EndReason::Stopped)),
        (nap().permissions(|_, _| Decision::ask("why")), Status::Waiting),
        (nap().max_turns(1), Status::Interrupted),
        (once(Reply::error(Error::new(ErrorKind::Auth, "no"))), Status::Interrupted),
    ] {
        let agent = agent.store(MemoryStore::new());
        let session = agent.clone().build().unwrap().open("a").await.unwrap();
        assert_eq!(session.status(), Status::Idle(None));
        let _ = session.prompt("go").await;
        // The application's note to itself changes nothing.
        session.append([message::CustomMessage::new("note", json!(1))]).unwrap();
        session.flush().await.unwrap();
        let restarted = agent.build().unwrap().open("a").await.unwrap();
        assert_eq!([session.status(), restarted.status()], [status; 2]);
        let finished = restarted.finish().await.map(|it| it.reason).map_err(|it| it.kind());
        let expected = match status {
            Status::Interrupted => Ok(EndReason::Completed),
            Status::Waiting => Ok(EndReason::Paused),
            _ => Err(ErrorKind::NothingToResume),
        };
        assert_eq!(finished, expected, "{status:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_typed_answer_outlasts_a_pause_as_a_hook_left_it() {
    let reply = Reply::call("final_answer", json!({ "ms": 1 })).and_call("pay", json!({ "ms": 1 }));
    let agent = Agent::builder(ScriptedProvider::new([reply])).tool(napper("pay"));
    let agent = agent.permissions(|call, _| match &*call.name {
        "pay" => Decision::ask("money"),
        _ => Decision::Rewrite(json!({ "ms": 7 })),
    });
    let session = agent.build().unwrap().session();
    assert!(session.prompt_as::<Nap>("go").await.is_err_and(|it| it.kind() == ErrorKind::Paused));
    let answer = session.decide_as::<Nap>(&session.approvals()[0].id, Verdict::Approve).await;
    assert_eq!(answer.unwrap().ms, 7);
}

struct Hangs;

#[async_trait]
impl Store for Hangs {
    async fn load(&self, _: &str) -> Result<Vec<store::Entry>, BoxError> {
        Ok(Vec::new())
    }

    async fn claim(&self, _: &str) -> Result<Box<dyn store::Writer>, BoxError> {
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_ends_a_run_whose_store_hangs_and_the_last_event_says_why() {
    let session = echo().store(Hangs).build().unwrap().session();
    let mut run = session.prompt("go");
    read_for(&mut run, 60_000).await;
    session.abort();
    let start = Instant::now();
    let events: Vec<_> = run.collect().await;
    assert_eq!(start.elapsed(), ms(5000));
    assert_eq!(json!(events.last())["error"]["kind"], "Store");
}

#[tokio::test(start_paused = true)]
async fn a_feed_whose_task_is_aborted_shows_the_end() {
    let feed =
        Feed::new(&once(naps([("nap", 500)])).tool(napper("nap")).build().unwrap().session());
    let task = feed.detach(feed.session().prompt("go")).await.unwrap();
    sleep(ms(100)).await;
    task.abort();
    assert!(task.await.is_err());
    let (_, seen) = feed.subscribe(None).next().await.unwrap();
    assert_eq!(json!(seen)["isRunning"], false);
}

#[test]
fn an_error_has_its_cause_as_its_source() {
    let full = std::io::Error::from(std::io::ErrorKind::StorageFull);
    let error = Error::new(ErrorKind::Store, "could not save").with_cause(full);
    assert!(std::error::Error::source(&error).unwrap().is::<std::io::Error>());
    assert_eq!(ToolError::from(error).to_string(), "could not save: no storage space");
}
