use pi_agent::message::{AssistantMessage, Block, ToolResultMessage};
use pi_agent::store::MemoryStore;
use proptest::prelude::*;

use crate::support::*;

fn is_summary(request: &Request) -> bool {
    request.system.contains("summaries")
}

/// Counts tokens as the estimate does, refuses more than `window`, and logs what it must sum up.
fn model(
    window: u64,
    log: &Log,
    answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> ScriptedProvider {
    let log = log.clone();
    ScriptedProvider::from_fn(move |request| {
        let input = request.messages().iter().map(Message::estimated_tokens).sum();
        if input > window {
            return Reply::error(Error::new(ErrorKind::ContextOverflow, "too long"));
        }
        if is_summary(request) {
            log.push(request.messages()[0].text());
        }
        answer(request).usage(Usage { input, ..Usage::default() })
    })
}

fn plain(request: &Request) -> Reply {
    if is_summary(request) { "The gist." } else { "ok" }.into()
}

fn long(n: usize) -> String {
    format!("message {n} {}", "x".repeat(4000))
}

#[tokio::test(start_paused = true)]
async fn past_the_threshold_it_compacts_and_the_store_keeps_everything() {
    let (log, store) = (Log::default(), MemoryStore::new());
    let agent =
        Agent::builder(model(8000, &log, plain)).hook(Compaction::new().window(8000)).store(store);
    let session = agent.clone().build().unwrap().open("c").await.unwrap();
    let (mut events, mut spent) = (Vec::new(), Usage::default());
    for n in 0..8 {
        let mut run = session.prompt(long(n));
        while let Some(event) = run.next().await {
            events.extend(
                matches!(event, Event::Custom(_))
                    .then(|| format!("{n} {} {}", kind(&event), json!(event)["reason"])),
            );
        }
        spent = spent + run.await.unwrap().usage();
        assert!(session.context_tokens() <= 4000);
    }
    assert_eq!(
        events[..2],
        [r#"3 compaction_start "threshold""#, r#"3 compaction_end "threshold""#]
    );
    assert!(log.lines()[1].contains("The gist.") && !log.lines()[1].contains("message 0"));
    assert_has(session.messages()[0].text(), "<summary>\nThe gist.\n</summary>");

    let again = agent.build().unwrap().open("c").await.unwrap();
    assert_eq!(texts(&again.messages()), texts(&session.messages()));
    assert_eq!(
        (again.usage(), session.usage(), again.context_tokens()),
        (spent, spent, session.context_tokens())
    );
    assert_eq!(again.entries().await.unwrap().iter().filter_map(|it| it.message()).count(), 16);
}

#[tokio::test(start_paused = true)]
async fn an_overflow_is_rescued_once_even_if_the_old_part_overflows_too() {
    let log = Log::default();
    let session = Agent::builder(model(3000, &log, plain))
        .hook(Compaction::new().keep_recent(500))
        .build()
        .unwrap()
        .session();
    session.append((0..10).map(long)).unwrap();
    assert_eq!(session.prompt("and now?").await.unwrap().text(), "ok");
    assert!(
        log.lines().len() > 2
            && (0..9).all(|n| log.lines().concat().contains(&format!("message {n}")))
    );
    assert_eq!(texts(&session.messages())[1..], [long(9), "and now?".into(), "ok".into()]);

    let failed = session.prompt("y".repeat(20_000)).await.unwrap_err();
    assert_eq!(failed.kind(), ErrorKind::ContextOverflow);
    assert_eq!(failed.outcome.messages.iter().filter_map(Message::as_assistant).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_the_window_cut_is_asked_for_again() {
    let cut = Reply::text("half").truncated().usage(Usage {
        input: 99_990,
        output: 10,
        ..Usage::default()
    });
    let model = ScriptedProvider::new([cut, "The gist.".into(), "whole".into()]);
    let session =
        Agent::builder(model).hook(Compaction::new().window(100_000)).build().unwrap().session();
    session.append([long(0), long(1)]).unwrap();
    assert_eq!(session.prompt("go").await.unwrap().text(), "whole");
    assert_eq!(texts(&session.messages())[2..], ["go", "whole"]);
}

#[tokio::test(start_paused = true)]
async fn a_summary_that_fails_or_is_aborted_loses_nothing() {
    let refused = Reply::error(Error::new(ErrorKind::Rejected, "no"));
    for summary in [
        refused,
        Reply::text(" "),
        Reply::text("half").truncated(),
        Reply::text("late").latency(ms(9000)),
    ] {
        let model = model(u64::MAX, &Log::default(), move |it| {
            if is_summary(it) { summary.clone() } else { "ok".into() }
        });
        let session =
            Agent::builder(model).hook(Compaction::new().window(2000)).build().unwrap().session();
        session.append((0..3).map(long)).unwrap();
        let before = session.messages();
        let mut run = session.prompt("go").into_future();
        let answered = tokio::time::timeout(ms(100), &mut run).await;
        session.abort();
        assert!(match answered {
            Ok(outcome) => outcome.is_ok(),
            Err(_) => run.await.unwrap_err().kind() == ErrorKind::Aborted,
        });
        assert!(session.messages().starts_with(&before));
    }
}

#[tokio::test(start_paused = true)]
async fn the_summary_sees_what_the_model_saw_and_lists_the_files() {
    struct Redact;
    #[async_trait]
    impl Hook for Redact {
        async fn transform_context(&self, request: &mut Request, _: &Context) -> HookResult {
            request.messages_mut().retain(|message| !message.text().contains("secret"));
            Ok(())
        }
    }
    let log = Log::default();
    let session =
        Agent::builder(model(u64::MAX, &log, plain)).hook(Redact).build().unwrap().session();
    let compact =
        async || Compaction::new().keep_recent(1).compact(&session, Some("the tests")).await;
    assert_has(compact().await.unwrap_err(), "too short");
    let mut summary = String::new();
    for (tool, path) in [("read", "a"), ("read", "b"), ("edit", "a")] {
        let call = ToolCall::new("c", tool, json!({ "path": path }));
        let result = ToolResultMessage::new(&call, [Content::text("r".repeat(5000))]);
        let reply = AssistantMessage::new([call.into()], StopReason::ToolUse);
        let last = AssistantMessage::new([Block::text("ok")], StopReason::Stop);
        session
            .append([
                Message::user("a secret"),
                "do it".into(),
                reply.into(),
                result.into(),
                last.into(),
            ])
            .unwrap();
        summary = compact().await.unwrap().summary;
    }
    let lists = "<read-files>\nb\n</read-files>\n\n<modified-files>\na\n</modified-files>";
    assert_eq!(summary, format!("The gist.\n\nThe request under way:\nThe gist.\n\n{lists}"));
    let asked = log.lines().concat();
    assert!(
        asked.contains("Above all: the tests")
            && !asked.contains("secret")
            && !asked.contains(&"r".repeat(2001))
    );
}

/// Talks at length and reads a file of its own in each of `turns` turns.
fn worker(turns: usize, summary: Reply, log: &Log) -> ScriptedProvider {
    let done = std::sync::atomic::AtomicUsize::new(0);
    model(8000, log, move |request| {
        if is_summary(request) {
            return summary.clone();
        }
        assert!(texts(request.messages()).contains(&"Paint it TEAL.".to_owned()));
        match done.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            n if n < turns => {
                Reply::text(long(n)).and_call("read", json!({ "path": format!("{n:0>200}") }))
            }
            _ => "done".into(),
        }
    })
    .facts(|facts| facts.context_window = Some(8000))
}

#[tokio::test(start_paused = true)]
async fn a_long_run_keeps_its_prompt_and_its_steering_whether_or_not_summaries_work() {
    let filtered = Reply::error(Error::new(ErrorKind::Refused, "filtered"));
    for summary in [Reply::text("The gist."), Reply::new(), filtered] {
        let log = Log::default();
        let agent = Agent::builder(worker(60, summary, &log)).hook(Compaction::new());
        let agent = agent.store(MemoryStore::new());
        let session = agent.clone().build().unwrap().open("c").await.unwrap();
        session.steer("Two coats.").unwrap();
        assert_eq!(session.prompt("Paint it TEAL.").await.unwrap().text(), "done");
        let kept = texts(&session.messages());
        assert_eq!(kept[1..3], ["Paint it TEAL.", "Two coats."]);
        assert!(kept[0].len() < 2500, "{}", kept[0]);
        assert!((2..=60).contains(&log.lines().len()), "{} summaries", log.lines().len());
        assert_eq!(texts(&agent.build().unwrap().open("c").await.unwrap().messages()), kept);
    }
}

#[tokio::test(start_paused = true)]
async fn where_instructions_fill_the_window_a_summary_is_not_written_on_every_turn() {
    let log = Log::default();
    let summaries = log.clone();
    let model = ScriptedProvider::from_fn(move |request| {
        if is_summary(request) {
            summaries.push("asked");
        }
        plain(request).usage(Usage { input: 6000, ..Usage::default() })
    });
    let session =
        Agent::builder(model).hook(Compaction::new().window(8000)).build().unwrap().session();
    for _ in 0..10 {
        session.prompt("and then?").await.unwrap();
    }
    assert_eq!(log.lines().len(), 1);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_call_is_never_parted_from_its_result(turns in prop::collection::vec((0..4usize, 0..900usize), 2..10), keep in 0..900u64) {
        let mut messages = vec![Message::user("go")];
        for (calls, size) in turns {
            let calls: Vec<_> = (0..calls).map(|n| ToolCall::new(n.to_string(), "t", json!({}))).collect();
            let blocks = calls.iter().cloned().map(Block::from).chain([Block::text("x")]);
            messages.push(AssistantMessage::new(blocks, StopReason::Stop).into());
            messages.extend(calls.iter().map(|call| ToolResultMessage::new(call, [Content::text("r".repeat(size))]).into()));
            messages.extend((size % 2 == 0).then(|| Message::user("u".repeat(size))));
        }
        let kept = paused(async {
            let session = Agent::builder(ScriptedProvider::from_fn(plain)).build().unwrap().session();
            session.append(messages.clone()).unwrap();
            Compaction::new().keep_recent(keep).compact(&session, None).await.unwrap();
            session.messages()
        });
        assert_valid(&kept);
        // After the summary come the latest prompt and the end of the transcript, which may include it.
        let prompt = messages.iter().rfind(|it| matches!(it, Message::User(_))).unwrap();
        prop_assert!(kept.iter().any(|it| it.is(prompt)));
        prop_assert!(kept.len() > 1 && messages[1..].ends_with(&kept[1 + usize::from(kept[1].is(prompt))..]));
    }
}
