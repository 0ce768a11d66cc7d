use futures::StreamExt;
use pi_agent::provider::{Delta, DeltaStream, Finish};
use proptest::prelude::*;

use crate::support::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Tagged {
    tag: String,
    ms: u64,
}

/// Logs its start with the time, and its end whether it finished or was dropped.
fn logged(name: &str, log: &Log) -> FnTool<Tagged> {
    let (log, zero) = (log.clone(), Instant::now());
    tool_fn(name, "", move |args: Tagged, cx: ToolContext| {
        log.push(format!("start {} at {}", args.tag, zero.elapsed().as_millis()));
        let ended = log.on_drop(format!("end {}", args.tag));
        async move {
            cx.update(format!("update {}", args.tag));
            sleep(ms(args.ms)).await;
            drop(ended);
            Ok(format!("result {}", args.tag))
        }
    })
}

fn agent(replies: impl IntoIterator<Item = Reply>, log: &Log) -> AgentBuilder {
    let model = ScriptedProvider::new(replies.into_iter().chain(["done".into()]));
    Agent::builder(model).tool(logged("read", log).read_only()).tool(logged("write", log))
}

/// Streams a call, and then nothing for 100 ms.
fn then(reply: Reply, tool: &str, tag: &str, millis: u64) -> Reply {
    reply.and_call(tool, json!({ "tag": tag, "ms": millis })).and_wait(ms(100))
}

fn starts(log: &Log) -> Vec<String> {
    log.lines().into_iter().filter(|line| line.starts_with("start")).collect()
}

#[tokio::test(start_paused = true)]
async fn reads_start_as_they_close_until_the_first_write_and_the_events_do_not_tell() {
    let (mut orders, mut started) = (Vec::new(), Vec::new());
    for early in [true, false] {
        let log = Log::default();
        let calls = [("read", "a", 10), ("read", "b", 20), ("write", "c", 30), ("read", "d", 40)];
        let reply = calls
            .into_iter()
            .fold(Reply::new(), |reply, (tool, tag, ms)| then(reply, tool, tag, ms));
        let unused = napper("unused").with_mode(if early {
            ExecutionMode::Parallel
        } else {
            ExecutionMode::Sequential
        });
        let run = agent([reply], &log).tool(unused).build().unwrap().prompt("go");
        let events = run.filter(|event| {
            std::future::ready(!matches!(event, Event::ToolExecutionUpdate { .. }))
        });
        orders.push(
            events
                .map(|event| (kind(&event), json!(event)["toolCallId"].clone()))
                .collect::<Vec<_>>()
                .await,
        );
        started.push(starts(&log));
    }
    assert_eq!(started[0], ["start a at 0", "start b at 100", "start c at 400", "start d at 400"]);
    assert!(started[1].iter().all(|line| line.ends_with("at 400")));
    assert_eq!(orders[0], orders[1]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_before_hook_is_asked_once_and_holds_up_the_call_but_not_the_stream() {
    let log = Log::default();
    let asked = log.clone();
    let slow = Before(move |_: &ToolCall, _: &Value| -> futures::future::BoxFuture<'static, _> {
        asked.push("asked");
        Box::pin(async {
            sleep(ms(250)).await;
            Decision::Allow
        })
    });
    let start = Instant::now();
    let mut run =
        agent([then(Reply::new(), "read", "a", 1)], &log).hook(slow).build().unwrap().prompt("go");
    read_until(&mut run, |event| matches!(event, Event::ToolExecutionStart { .. })).await;
    assert_eq!(start.elapsed(), ms(100));
    run.await.unwrap();
    assert_eq!(log.lines(), ["asked", "start a at 250", "end a"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_arguments_change_after_they_closed_is_thrown_away() {
    struct Stutters;
    impl Provider for Stutters {
        fn stream(&self, request: Request) -> DeltaStream {
            let json = |json: &str| Delta::Arguments { block: 0, json: json.into() };
            let open = Delta::ToolCall { block: 0, id: "c".into(), name: "read".into() };
            let calls = [open, json(r#"{"tag":"}\"","ms":1}"#), json("{}")];
            let deltas = calls.into_iter().filter(move |_| request.messages().len() == 1);
            let answer = Delta::Text { block: 1, text: "ok".into() };
            let deltas = futures::stream::iter(deltas.chain([answer, Delta::End(Finish::Stop)]));
            deltas
                .then(async |delta| {
                    sleep(ms(10)).await;
                    Ok(delta)
                })
                .boxed()
        }
    }
    let log = Log::default();
    let outcome = Agent::builder(Stutters)
        .tool(logged("read", &log).read_only())
        .build()
        .unwrap()
        .prompt("go")
        .await;
    assert_eq!(starts(&log), ["start }\" at 20"]);
    assert_has(&results(&outcome.unwrap().messages)[0].1, "not a valid JSON object");
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Kept,
    Cut,
    Refused,
    Truncated,
    Aborted,
    Redirected,
    Dropped,
}

struct Audit(Log);

#[async_trait]
impl Hook for Audit {
    async fn before_tool_call(
        &self,
        _: &ToolCall,
        arguments: &Value,
        _: &Context,
    ) -> HookResult<Decision> {
        sleep(ms(arguments["ms"].as_u64().unwrap() % 3 * 60)).await;
        Ok(if arguments["tag"].as_str().unwrap().ends_with("denied") {
            Decision::block("no")
        } else {
            Decision::Allow
        })
    }

    async fn after_tool_call(
        &self,
        call: &ToolCall,
        _: &mut ToolOutput,
        _: &Context,
    ) -> HookResult {
        self.0.push(format!("after {}", call.arguments["tag"]));
        Ok(())
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn an_early_start_never_runs_a_refused_call_or_leaks_a_discarded_result(
        calls in prop::collection::vec((prop::bool::weighted(0.8), prop::bool::weighted(0.2), 0..400u64), 1..6),
        fate in prop::sample::select(vec![Fate::Kept, Fate::Cut, Fate::Refused, Fate::Truncated, Fate::Aborted, Fate::Redirected, Fate::Dropped]),
    ) {
        paused(async {
            let log = Log::default();
            let tag = |at: usize| format!("{at}{}{}", if calls[at].0 { "read" } else { "write" }, if calls[at].1 { "denied" } else { "" });
            let reply = calls.iter().enumerate().fold(Reply::new(), |reply, (at, &(reads, _, ms))| {
                then(reply, if reads { "read" } else { "write" }, &tag(at), ms)
            });
            let reply = match fate {
                Fate::Cut => reply.cut(),
                Fate::Refused => reply.then_fail(Error::new(ErrorKind::Refused, "")),
                Fate::Truncated => reply.truncated(),
                _ => reply,
            };
            let session = agent([reply], &log).hook(Audit(log.clone())).build().unwrap().session();
            let mut run = session.prompt("go");
            read_for(&mut run, calls.len() as u64 * 100 - 1).await;
            match fate {
                Fate::Aborted => session.abort(),
                Fate::Redirected => session.redirect("instead").unwrap(),
                _ => {}
            }
            let events: Vec<_> = run.take(if fate == Fate::Dropped { 0 } else { usize::MAX }).collect().await;
            session.flush().await.unwrap();

            let (lines, shown) = (log.lines(), json!([events, session.messages()]).to_string());
            let count = |prefix| lines.iter().filter(|line| line.starts_with(prefix)).count();
            assert!(!lines.iter().any(|line| line.contains("denied")), "{lines:?}");
            assert_eq!(count("start"), count("end"), "{lines:?}");
            if fate == Fate::Kept {
                let expected = |at: usize| if calls[at].1 { (true, "no".into()) } else { (false, format!("result {}", tag(at))) };
                assert_eq!(results(&session.messages()), (0..calls.len()).map(expected).collect::<Vec<_>>());
                let allowed = calls.iter().filter(|call| !call.1).count();
                assert_eq!((count("start"), count("after")), (allowed, allowed));
            } else {
                assert!(!shown.contains("result ") && !shown.contains("update "), "{shown}");
                assert!(count("after") == 0 && !lines.iter().any(|line| line.contains("write")), "{lines:?}");
            }
        });
    }
}
