//! Our JSON beside files that the real Pi wrote.

use futures::StreamExt;
use pi_agent::message::{Block, CustomMessage};
use pi_agent::provider::Prices;

use crate::shape::{pi_lines, shape};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn our_events_have_the_shapes_of_pis() {
    let tool = |name: &'static str, millis| {
        FnTool::new(
            ToolSpec::new(name, "", json!({})),
            move |_: Value, cx: ToolContext| async move {
                if name == "bash" {
                    cx.update(());
                    cx.update("slow");
                }
                sleep(ms(millis)).await;
                Ok("output")
            },
        )
    };
    let calls = Reply::text("Checking both.")
        .and_call("bash", json!({ "command": "c" }))
        .and_call("read", json!({ "path": "p" }));
    let model = ScriptedProvider::new([calls, "Both done.".into()]).prices(Prices {
        input: 1.0,
        output: 1.0,
        cache_read: 1.0,
        cache_write: 1.0,
    });
    let run = Agent::builder(model)
        .tools([tool("bash", 300), tool("read", 20)])
        .build()
        .unwrap()
        .prompt("go");
    let ours: Vec<_> = run.map(|event| shape(&json!(event))).collect().await;

    let mut theirs = pi_lines("json-parallel-tools.jsonl");
    theirs.retain(|line| {
        line["message"]["role"] != "system"
            && line["type"] != "session"
            && line["type"] != "agent_settled"
    });
    let theirs: Vec<_> = theirs.iter().map(shape).collect();
    for (these, those, whose) in [(&ours, &theirs, "Pi has"), (&theirs, &ours, "we have")] {
        these
            .iter()
            .for_each(|event| assert!(those.contains(event), "{whose} nothing like {event}"));
    }
}

#[test]
fn pis_messages_load_and_are_written_back_alike() {
    for name in ["plain", "tools-model-change", "branch-compaction"] {
        for theirs in pi_lines(&format!("session-{name}.context.jsonl")) {
            let message: Message = serde_json::from_value(theirs.clone()).unwrap();
            let ours = json!(message);
            assert_eq!((shape(&ours), &ours["content"]), (shape(&theirs), &theirs["content"]));
            assert_eq!(serde_json::from_value::<Message>(ours).unwrap(), message);
        }
    }
}

#[test]
fn custom_and_unknown_messages_survive_but_a_damaged_one_is_an_error() {
    let load = serde_json::from_value::<Message>;
    let custom = Message::from(CustomMessage::new("note", json!({ "id": 1 })).with_text("hi"));
    assert_eq!(
        (&json!(custom)["customType"], load(json!(custom)).unwrap()),
        (&json!("note"), custom)
    );
    let unknown = json!({ "role": "artifact", "anything": [1] });
    assert_eq!(json!(load(unknown.clone()).unwrap()), unknown);
    assert_eq!(load(json!({ "role": "user", "content": "bare" })).unwrap().text(), "bare");
    assert_has(load(json!({ "role": "toolResult", "content": [] })).unwrap_err(), "toolCallId");
    assert_has(load(json!([])).unwrap_err(), "role");
    assert_eq!(json!(Block::text("a")), json!({ "type": "text", "text": "a" }));
}

#[test]
fn an_unknown_cost_is_flagged_and_not_a_known_zero() {
    let usage = Usage { input: 1, ..Usage::default() };
    assert_eq!(json!(usage)["cost"]["unknown"], true);
    assert_eq!(serde_json::from_value::<Usage>(json!(usage)).unwrap(), usage);
}
