//! The seams can be mocked with mockall.

use futures::{StreamExt, stream};
use mockall::mock;
use mockall::predicate::{always, eq};
use pi_agent::provider::{Delta, DeltaStream, Finish};
use pi_agent::transport::{HttpRequest, HttpResponse, Transport};

use crate::support::*;

mock! {
    Model {}
    impl Provider for Model {
        fn stream(&self, request: Request) -> DeltaStream;
    }
}

mock! {
    Network {}
    #[async_trait]
    impl Transport for Network {
        async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error>;
    }
}

mock! {
    Weather {}
    #[async_trait]
    impl Tool for Weather {
        fn spec(&self) -> ToolSpec;
        async fn call(&self, arguments: Value, cx: ToolContext) -> Result<ToolOutput, ToolError>;
    }
}

#[tokio::test]
async fn a_provider() {
    let mut model = MockModel::new();
    let reply = || stream::iter([Ok(Delta::text("Hi")), Ok(Delta::End(Finish::Stop))]).boxed();
    model
        .expect_stream()
        .once()
        .withf(|request| &*request.system == "Be brief.")
        .returning(move |_| reply());
    assert_eq!(
        Agent::builder(model)
            .system("Be brief.")
            .build()
            .unwrap()
            .prompt("go")
            .await
            .unwrap()
            .text(),
        "Hi"
    );
}

#[tokio::test]
async fn a_transport() {
    let mut network = MockNetwork::new();
    let body = r#"data: {"choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}"#;
    let to_chat = |request: &HttpRequest| request.uri().path() == "/v1/chat/completions";
    network
        .expect_send()
        .once()
        .withf(to_chat)
        .returning(|_| Ok(HttpResponse::new(stream::iter([Ok(body.into())]).boxed())));
    let model = Endpoint::openai_compatible("http://127.0.0.1/v1", "m").transport(network);
    assert_eq!(Agent::builder(model).build().unwrap().prompt("go").await.unwrap().text(), "Hi");
}

#[tokio::test]
async fn a_tool() {
    let mut weather = MockWeather::new();
    weather.expect_spec().once().return_const(ToolSpec::new("weather", "", json!({})));
    weather
        .expect_call()
        .once()
        .with(eq(json!({ "city": "Oslo" })), always())
        .returning(|_, _| Ok("Snow".into()));
    let agent =
        once(Reply::call("weather", json!({ "city": "Oslo" }))).tool(weather).build().unwrap();
    assert_eq!(results(&agent.prompt("go").await.unwrap().messages), [(false, "Snow".into())]);
}
