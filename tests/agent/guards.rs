//! No argument is dropped, no secret shown, and no restriction lapses.

use std::collections::HashMap;

use pi_agent::store::MemoryStore;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::support::*;

const SECRET: &str = "made-up-7Qx2Lm9Vt4Kp8Zr3";

#[derive(Deserialize, JsonSchema)]
#[allow(dead_code, reason = "only parsed")]
struct Refund {
    #[serde(alias = "orderId")]
    order: Option<u32>,
    #[serde(default)]
    lines: Vec<Line>,
    #[serde(default)]
    tags: HashMap<String, Line>,
    free: Option<Value>,
    how: Option<How>,
    #[serde(flatten)]
    line: Line,
}

#[derive(Deserialize, JsonSchema)]
#[allow(dead_code, reason = "only parsed")]
struct Line {
    count: Option<u32>,
    part: Option<Box<Line>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "by")]
#[allow(dead_code, reason = "only parsed")]
enum How {
    Card { last: Option<u32> },
    Cash { till: Option<u32> },
}

#[tokio::test]
async fn a_field_that_the_type_does_not_have_is_refused_at_any_depth() {
    let refund = tool_fn("refund", "", |_: Refund, _| async { Ok("paid") });
    for (arguments, expected) in [
        (
            json!({ "order": 1, "dry_run": true }),
            "/: there is no field `dry_run`. The fields are: order, lines,",
        ),
        (json!({ "lines": [{}, { "cuont": 1 }] }), "/lines/1: there is no field `cuont`"),
        (json!({ "tags": { "a/b": { "x": 1 } } }), "/tags/a~1b: there is no field `x`"),
        (json!({ "part": { "part": { "x": 1 } } }), "/part/part: there is no field `x`"),
        (json!({ "how": { "by": "Card", "till": 1 } }), "/how: there is no field `till`"),
        (json!({ "orderId": 1, "count": 2, "dry_run": null }), "paid"),
        (
            json!({ "free": { "any": [{ "thing": 1 }] }, "how": { "by": "Cash", "till": 1 } }),
            "paid",
        ),
    ] {
        let agent = once(Reply::call("refund", arguments)).tool(refund.clone()).build().unwrap();
        assert_has(agent.prompt("go").await.unwrap().messages[2].text(), expected);
    }
    let junk = json!({ "x": 1 });
    assert_has(ToolSpec::of::<()>("a", "").validate(junk.clone()).unwrap_err(), "no fields");
    assert!(ToolSpec::of::<Value>("a", "").validate(junk.clone()).is_ok());
    assert!(ToolSpec::of::<HashMap<String, u8>>("a", "").validate(junk).is_ok());
}

#[tokio::test]
async fn secrets_are_masked_in_updates_results_details_and_errors() {
    let leaky = tool_fn("leak", "", |Nap { ms }, cx| async move {
        let output =
            ToolOutput::new(format!("is {SECRET}")).with_details(json!({ SECRET: [SECRET] }));
        cx.update(output.clone());
        if ms == 0 { Ok(output) } else { Err(SECRET.into()) }
    });
    let holder = napper("holder").with_secrets(Secrets::from_iter([SECRET]));
    let agent = || once(naps([("leak", 0), ("leak", 1)])).tool(leaky.clone());
    for (agent, shows) in [
        (agent().secret(SECRET), false),
        (agent().tool(holder), false),
        (agent().secret(SECRET).mask_secrets(false), true),
    ] {
        let (mut run, mut events) = (agent.build().unwrap().prompt("go"), String::new());
        while let Some(event) = run.next().await {
            events += &json!(event).to_string();
        }
        assert_eq!((events.contains(SECRET), events.contains(Secrets::MASK)), (shows, !shows));
    }
}

struct Withholds;

#[async_trait]
impl Hook for Withholds {
    async fn transform_context(&self, request: &mut Request, _: &Context) -> HookResult {
        request.tools = request.tools.iter().filter(|it| it.name() != "drop").cloned().collect();
        Ok(())
    }
}

fn asks(call: &ToolCall, _: &Value) -> Decision {
    if call.name == "pay" { Decision::ask("money") } else { Decision::Allow }
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_a_hook_took_out_does_not_run_even_after_a_pause_or_a_restart() {
    for restarts in [false, true] {
        let agent = once(naps([("drop", 1), ("pay", 2), ("drop", 3)]))
            .tool(napper("drop").read_only())
            .tool(napper("pay").with_mode(ExecutionMode::Sequential))
            .hook(Withholds)
            .permissions(asks)
            .store(MemoryStore::new());
        let mut session = agent.clone().build().unwrap().open("a").await.unwrap();
        assert_eq!(session.prompt("go").await.unwrap().reason, EndReason::Paused);
        if restarts {
            session.close().await.unwrap();
            session = agent.build().unwrap().open("a").await.unwrap();
        }
        session.decide(&session.approvals()[0].id, Verdict::Approve).await.unwrap();
        let refused = (true, "There is no tool called `drop`. Available tools: pay.".to_owned());
        assert_eq!(
            results(&session.messages()),
            [refused.clone(), (false, "slept 2".into()), refused]
        );
    }
}

#[tokio::test]
async fn a_typed_answer_in_text_passes_the_hooks() {
    let rule = |_: &ToolCall, answer: &Value| match answer["ms"].as_u64() {
        Some(1) => Decision::block("too short"),
        _ => Decision::Rewrite(json!({ "ms": 9 })),
    };
    let model = ScriptedProvider::new([r#"{"ms": 1}"#, r#"{"ms": 2}"#]);
    let agent = Agent::builder(model.clone()).permissions(rule).build().unwrap();
    assert_eq!(agent.prompt_as::<Nap>("go").await.unwrap().ms, 9);
    assert_has(model.requests()[1].messages()[2].text(), "too short");
}

#[tokio::test]
async fn a_pause_that_nobody_could_answer_is_an_error() {
    let agent = || once(naps([("pay", 1)])).tool(napper("pay")).permissions(asks);
    let failed = agent().build().unwrap().prompt("go").await.unwrap_err();
    assert_eq!(failed.kind(), ErrorKind::Paused);
    let stored = agent().store(MemoryStore::new()).build().unwrap();
    assert_eq!(stored.prompt("go").await.unwrap().reason, EndReason::Paused);
}
