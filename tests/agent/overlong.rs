//! Results that are too long to show.

use pi_agent::store::MemoryStore;

use crate::support::*;

const PAGER: &str = "read_cut_result";

fn whole() -> String {
    (0..60_000).map(|n| format!("é{n} ")).collect()
}

fn dump() -> FnTool<()> {
    tool_fn("dump", "", |(), _| async { Ok(whole()) })
}

/// The value after `name=` in the last note of `text`.
fn hint<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.rsplit_once(&format!("{name}="))?.1.split([',', '.']).next()
}

/// Calls `dump`, and then follows the notes. It answers when one has no offset.
fn paging_model() -> ScriptedProvider {
    ScriptedProvider::from_fn(|request| {
        let has_pager = request.tools.iter().any(|tool| tool.name() == PAGER);
        let result = request.messages().iter().rev().find_map(Message::as_tool_result);
        assert_eq!(has_pager, result.is_some());
        let Some(text) = result.map(|it| it.text()) else { return Reply::call("dump", json!({})) };
        match hint(&text, "offset") {
            Some(offset) => {
                Reply::call(PAGER, json!({ "id": hint(&text, "id"), "offset": offset }))
            }
            None => "done".into(),
        }
    })
}

/// What the pages show, without their notes.
fn joined(messages: &[Message]) -> String {
    let pages = results(messages).into_iter();
    pages.map(|(_, page)| page.split("\n\n[").next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_long_result_is_cut_and_can_be_paged_to_its_end() {
    let in_window = paging_model().facts(|facts| facts.context_window = Some(160_000));
    for (agent, most) in [
        (Agent::builder(paging_model()), 200_000),
        (Agent::builder(paging_model()).max_result_bytes(10_000), 10_000),
        (Agent::builder(in_window), 160_000),
    ] {
        let outcome = agent.tool(dump()).build().unwrap().prompt("go").await.unwrap();
        let first = outcome.messages[2].as_tool_result().unwrap();
        assert!((most - 10..most + 300).contains(&first.text().len()), "{}", first.text().len());
        assert!(first.text().ends_with("é59999 "));
        assert_eq!(*first.uncut.as_ref().unwrap().text, whole());
        assert!(joined(&outcome.messages) == whole());
    }
}

#[tokio::test]
async fn paging_goes_on_after_a_restart() {
    let agent = Agent::builder(paging_model()).tool(dump()).store(MemoryStore::new());
    let first = agent.clone().max_turns(1).build().unwrap().open("c").await.unwrap();
    assert_eq!(first.prompt("go").await.unwrap_err().kind(), ErrorKind::TurnLimit);
    let again = agent.build().unwrap().open("c").await.unwrap();
    again.resume().await.unwrap();
    assert!(joined(&again.messages()) == whole());
}

#[tokio::test]
async fn the_pager_does_not_exist_before_a_cut() {
    let agent = once(Reply::call(PAGER, json!({ "id": "r1" }))).build().unwrap();
    assert_has(&results(&agent.prompt("go").await.unwrap().messages)[0].1, "There is no tool");
}

#[tokio::test]
async fn what_a_hook_removes_is_not_in_the_whole_text() {
    struct Redact;
    #[async_trait]
    impl Hook for Redact {
        async fn after_tool_call(
            &self,
            _: &ToolCall,
            output: &mut ToolOutput,
            _: &Context,
        ) -> HookResult {
            *output = output.text().replace("é40000", "").into();
            Ok(())
        }
    }
    let agent = once(Reply::call("dump", json!({}))).tool(dump()).hook(Redact).build().unwrap();
    let stored = json!(agent.prompt("go").await.unwrap().messages).to_string();
    assert!(stored.contains("é40001") && !stored.contains("é40000"));
}

#[tokio::test]
async fn a_result_can_be_paged_after_a_summary_has_replaced_it() {
    let model = ScriptedProvider::new([Reply::call("dump", json!({})), "seen".into()]);
    let session = Agent::builder(model).tool(dump()).build().unwrap().session();
    let messages = session.prompt("go").await.unwrap().messages;
    session.summarize(&messages[3], Summary::default()).unwrap();
    let id = &messages[2].as_tool_result().unwrap().uncut.as_ref().unwrap().id;
    let replies = [Reply::call(PAGER, json!({ "id": id })), "done".into()];
    session.set_provider(ScriptedProvider::new(replies)).unwrap();
    assert!(session.prompt("more").await.unwrap().messages[2].text().starts_with("é0 é1 "));
}
