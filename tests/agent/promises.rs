//! Random batches, failures, aborts, drops and steering, against three promises:
//!
//! 1. Every call of a finished reply has exactly one result, in call order.
//! 2. Every start event has its end, and a run that is read to its end closes with `agent_end`.
//! 3. An abort ends a run within the grace period, and a drop at once. Either leaves the session
//!    valid and free, with no tool running, and with the finished work and the partial text.

use std::collections::HashSet;

use pi_agent::store::MemoryStore;
use proptest::prelude::*;

use crate::support::*;

const GRACE: u64 = 40;
const TOOLS: [&str; 9] =
    ["plain", "deaf", "reads", "exclusive", "keyed", "fails", "panics", "unknown", "sequential"];

#[derive(Clone, Debug)]
struct Scripted {
    calls: Vec<(&'static str, u64)>,
    pace: u64,
    ending: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Act {
    Abort,
    Drop,
    Steer,
    FollowUp,
    Redirect,
    Dawdle,
}

#[derive(Clone, Debug)]
struct Case {
    replies: Vec<Scripted>,
    /// For each run: after this many more events and milliseconds, do this.
    runs: Vec<Vec<(usize, u64, Act)>>,
    limit: usize,
    sequential_tool: bool,
    hooked: bool,
}

fn cases() -> impl Strategy<Value = Case> {
    let calls = prop::collection::vec((prop::sample::select(&TOOLS[..]), 0..120u64), 0..6);
    let reply = (calls, 0..4u64, 0..12u8).prop_map(|(calls, pace, ending)| Scripted {
        calls,
        pace,
        ending,
    });
    let act = prop::sample::select(vec![
        Act::Abort,
        Act::Drop,
        Act::Steer,
        Act::FollowUp,
        Act::Redirect,
        Act::Dawdle,
    ]);
    let runs = prop::collection::vec(
        prop::collection::vec((0..30usize, prop_oneof![Just(0), 0..90u64], act), 0..4),
        1..4,
    );
    (prop::collection::vec(reply, 1..8), runs, 1..5usize, any::<bool>(), any::<bool>()).prop_map(
        |(replies, runs, limit, sequential_tool, hooked)| Case {
            replies,
            runs,
            limit,
            sequential_tool,
            hooked,
        },
    )
}

fn tool(name: &'static str, log: &Log) -> FnTool<Nap> {
    let log = log.clone();
    let tool = tool_fn(name, "", move |nap: Nap, cx: ToolContext| {
        let (log, id) = (log.clone(), cx.call().id.clone());
        async move {
            log.push(format!("start {id}"));
            let _end = log.on_drop(format!("end {id}"));
            cx.update("working");
            let cancel =
                if name == "deaf" { CancellationToken::new() } else { cx.cancellation().clone() };
            cancel.run_until_cancelled(sleep(ms(nap.ms))).await.ok_or("cancelled")?;
            match name {
                "fails" => return Err("failed".into()),
                // Unlike `panic!`, this prints nothing.
                "panics" => std::panic::resume_unwind(Box::new("panicked")),
                "reads" => {}
                _ => log.push(format!("finished {id}")),
            }
            Ok(id)
        }
    });
    match name {
        "reads" => tool.read_only().with_access(|_| Access::new().reads("k")),
        "keyed" => tool.with_access(|_| Access::new().writes("k")),
        "exclusive" => tool.with_mode(ExecutionMode::Exclusive),
        "sequential" => tool.with_mode(ExecutionMode::Sequential),
        _ => tool,
    }
}

fn agent(case: &Case, log: &Log) -> Agent {
    let replies = case.replies.iter().map(|Scripted { calls, pace, ending }| {
        let reply = naps(calls.clone()).and_text("some more words").pace(ms(*pace));
        match ending {
            0 => reply.cut(),
            1 => reply.truncated(),
            2 => reply.then_fail(Error::new(ErrorKind::Refused, "no")),
            _ => reply,
        }
    });
    let model = ScriptedProvider::new(replies.chain(vec![Reply::text("done"); 30]));
    let names = TOOLS
        .into_iter()
        .filter(|&name| name != "unknown" && (name != "sequential" || case.sequential_tool));
    let agent =
        Agent::builder(model).tools(names.map(|name| tool(name, log))).store(MemoryStore::new());
    let agent = agent.max_parallel_calls(case.limit).tool_timeout(ms(100)).abort_grace(ms(GRACE));
    let picky =
        Before(|_: &ToolCall, arguments: &Value| -> futures::future::BoxFuture<'static, _> {
            let seed = arguments["ms"].as_u64().unwrap();
            Box::pin(async move {
                sleep(ms(seed % 4 * 20)).await;
                if seed.is_multiple_of(7) { Decision::block("no") } else { Decision::Allow }
            })
        });
    if case.hooked { agent.hook(picky) } else { agent }.build().unwrap()
}

/// Returns the events that were read, and whether they are all of them.
async fn drive(
    session: &Session,
    acts: &[(usize, u64, Act)],
    queued: &mut Vec<String>,
) -> (Vec<Event>, bool) {
    let (mut run, mut events, mut deadline) = (session.prompt("go"), Vec::new(), None);
    for &(count, millis, act) in acts {
        for _ in 0..count {
            events.extend(run.next().await);
        }
        if millis > 0 {
            let read = async {
                while let Some(event) = run.next().await {
                    events.push(event)
                }
            };
            let _ = tokio::time::timeout(ms(millis), read).await;
        }
        let text = format!("queued {}", queued.len());
        match act {
            Act::Drop => return (events, false),
            Act::Abort => {
                session.abort();
                deadline = Some(Instant::now() + ms(GRACE));
                break;
            }
            Act::Dawdle => sleep(ms(300)).await,
            Act::Steer => session.steer(&text).unwrap(),
            Act::FollowUp => session.follow_up(&text).unwrap(),
            Act::Redirect => session.redirect(&text).unwrap(),
        }
        queued.extend((act != Act::Dawdle).then_some(text));
    }
    while let Some(event) = run.next().await {
        events.push(event);
    }
    assert!(deadline.is_none_or(|deadline| Instant::now() <= deadline), "the abort took too long");
    (events, true)
}

fn check_transcript(messages: &[Message]) {
    let mut owed = Vec::new();
    for message in messages {
        if let Message::ToolResult(result) = message {
            assert_eq!(owed.pop(), Some(&result.tool_call_id));
            continue;
        }
        assert_eq!(owed, [""; 0], "calls without results");
        if let Some(reply) = message.as_assistant().filter(|reply| !reply.failed()) {
            owed = reply.tool_calls().map(|call| &call.id).collect();
            owed.reverse();
        }
    }
    assert_eq!(owed, [""; 0], "calls without results");
}

fn check_events(events: &[Event], complete: bool, added: &[Message]) {
    let (mut open, mut ended, mut streamed) = (HashSet::new(), Vec::new(), String::new());
    for event in events {
        let json = json!(event);
        let update = &json["assistantMessageEvent"];
        let (thing, phase) =
            update["type"].as_str().or(json["type"].as_str()).unwrap().rsplit_once('_').unwrap();
        let key = format!("{thing} {} {}", update["contentIndex"], json["toolCallId"]);
        assert!(
            open.is_empty() == (thing == "agent" && phase == "start"),
            "{key} {phase} outside a run"
        );
        match phase {
            "start" => assert!(open.insert(key)),
            "end" => assert!(open.remove(&key), "{key} ended without a start"),
            _ => assert!(open.contains(&key), "{key} outside its start and end"),
        }
        streamed.extend(event.text_delta());
        if let Event::MessageEnd { message } = event {
            ended.push(message.clone());
        }
    }
    let replies = added.iter().filter(|message| message.as_assistant().is_some());
    assert!(replies.map(Message::text).collect::<String>().starts_with(&streamed), "text was lost");
    assert!(added.starts_with(&ended));
    if complete {
        assert!(open.is_empty() && ended == added);
        assert!(
            matches!(events.last(), Some(Event::AgentEnd { messages, .. }) if messages == added)
        );
    }
}

async fn check(case: Case) {
    let (log, mut queued) = (Log::default(), Vec::new());
    let agent = agent(&case, &log);
    let session = agent.session();
    for acts in &case.runs {
        let before = session.messages().len();
        let (events, complete) = drive(&session, acts, &mut queued).await;
        assert!(!session.is_running());
        check_transcript(&session.messages());
        check_events(&events, complete, &session.messages()[before..]);

        let stopped = Instant::now();
        session.flush().await.unwrap();
        let count = |prefix| log.lines().iter().filter(|line| line.starts_with(prefix)).count();
        assert_eq!(
            (count("start"), stopped.elapsed()),
            (count("end"), ms(0)),
            "a tool outlived its run"
        );
    }
    let (messages, lines, waiting) = (session.messages(), log.lines(), session.queued());
    assert_eq!(lines.iter().collect::<HashSet<_>>().len(), lines.len(), "a call ran twice");
    for id in lines.iter().filter_map(|line| line.strip_prefix("finished ")) {
        assert!(results(&messages).contains(&(false, id.into())), "the result of {id} was lost");
    }
    let mut kept = texts(&[messages.clone(), waiting.steering, waiting.follow_up].concat());
    kept.retain(|text| text.starts_with("queued"));
    kept.sort();
    assert_eq!(kept, queued, "a queued message was lost or doubled");
    let another = agent.to_builder().build().unwrap();
    assert_eq!(another.open(session.id()).await.unwrap().messages(), messages);
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn the_promises_hold_whatever_happens(case in cases()) {
        paused(check(case));
    }
}
