use crate::support::*;

#[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
struct Total {
    cents: u32,
}

fn answer(arguments: Value) -> Reply {
    Reply::call("final_answer", arguments)
}

fn agent(replies: impl IntoIterator<Item = Reply>) -> (Agent, ScriptedProvider) {
    let model = ScriptedProvider::new(replies);
    (Agent::builder(model.clone()).tool(napper("nap")).build().unwrap(), model)
}

#[tokio::test(start_paused = true)]
async fn work_and_two_repairs_lead_to_the_value() {
    let nap = || naps([("nap", 1)]);
    let (agent, model) = agent([
        nap(),
        nap(),
        answer(json!({ "cents": -1 })),
        "It is 5.".into(),
        answer(json!({ "cents": "5" })),
        "plain".into(),
    ]);
    let session = agent.session();
    assert_eq!(session.prompt_as::<Total>("go").await.unwrap(), Total { cents: 5 });
    let told = |request: usize| model.requests()[request].messages().last().unwrap().text();
    assert_has(told(3), "/cents");
    assert_has(told(4), "final_answer");

    session.prompt("and now?").await.unwrap();
    assert_eq!(model.requests()[5].tools.len(), 1, "the tool belongs to one run");
}

#[tokio::test(start_paused = true)]
async fn repairs_are_bounded() {
    let (agent, model) = agent(vec![answer(json!({})); 9]);
    let failed = agent.prompt_as::<Total>("go").await.unwrap_err();
    assert_eq!((failed.kind(), model.requests().len()), (ErrorKind::InvalidOutput, 3));
    assert_has(failed, "cents");
}

#[tokio::test(start_paused = true)]
async fn a_reply_of_plain_json_will_do() {
    let (agent, _) = agent(["```json\n{\"cents\": 5}\n```".into(), "[1, 2]".into()]);
    assert_eq!(agent.prompt_as::<Total>("go").await.unwrap(), Total { cents: 5 });
    assert_eq!(agent.prompt_as::<Vec<u8>>("go").await.unwrap(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn types_that_are_no_struct_and_types_that_recurse_work_too() {
    #[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
    enum Tree {
        Leaf,
        Node(Vec<Tree>),
    }
    let (agent, _) =
        agent([answer(json!({ "value": { "Node": ["Leaf"] } })), answer(json!({ "value": true }))]);
    assert_eq!(agent.prompt_as::<Tree>("go").await.unwrap(), Tree::Node(vec![Tree::Leaf]));
    assert!(agent.prompt_as::<bool>("go").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_failed_request_keeps_its_own_error() {
    let (agent, _) = agent([Reply::error(Error::new(ErrorKind::Auth, "no"))]);
    assert_eq!(agent.prompt_as::<Total>("go").await.unwrap_err().kind(), ErrorKind::Auth);
}

#[tokio::test(start_paused = true)]
async fn a_cut_or_overtaken_answer_does_not_count_and_a_failed_run_can_be_retried() {
    let value = |cents: u32| answer(json!({ "value": { "cents": cents } }));
    let cut = Reply::text(r#"{"cents":1}"#).truncated();
    let (agent, _) = agent([
        Reply::error(Error::new(ErrorKind::Auth, "no")),
        cut,
        value(2).latency(ms(10)),
        value(3),
    ]);
    let session = agent.session();
    session.prompt_as::<Option<Total>>("go").await.unwrap_err();
    let mut run = session.retry_as::<Option<Total>>();
    read_for(&mut run, 5).await;
    session.steer("with tax").unwrap();
    assert_eq!(run.await.unwrap(), Some(Total { cents: 3 }));
}

#[tokio::test(start_paused = true)]
async fn the_value_can_come_with_the_usage_of_every_try() {
    let used = Usage { output: 7, ..Usage::default() };
    let (agent, _) = agent([-1, 5].map(|cents| answer(json!({ "cents": cents })).usage(used)));
    let (total, outcome) = agent.prompt_as::<Total>("go").with_outcome().await.unwrap();
    assert_eq!((total, outcome.usage().output), (Total { cents: 5 }, 14));
}

#[tokio::test(start_paused = true)]
async fn a_typed_run_resumes_from_history() {
    let session = agent([answer(json!({ "cents": 5 }))]).0.session();
    session.append(["Total: 5 cents"]).unwrap();
    assert_eq!(session.resume_as::<Total>().await.unwrap(), Total { cents: 5 });
}
