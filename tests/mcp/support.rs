use std::sync::Arc;
pub use std::time::Duration;

use axum::Router;
pub use pi_agent::mcp::*;
use pi_agent::message::ToolResultMessage;
pub use pi_agent::testing::{Reply, ScriptedProvider};
pub use pi_agent::*;
use rmcp::transport::streamable_http_server::StreamableHttpService;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use tokio::net::TcpListener;

pub use crate::server::Fixture;

pub fn routes(fixture: &Fixture) -> Router {
    let (fixture, sessions) = (fixture.clone(), Arc::new(LocalSessionManager::default()));
    let service =
        StreamableHttpService::new(move || Ok(fixture.clone()), sessions, Default::default());
    Router::new().nest_service("/mcp", service)
}

/// Serves what `app` makes of its own origin, and returns the URL of `/mcp`.
pub async fn serve(app: impl FnOnce(&str) -> Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app(&origin)).into_future());
    format!("{origin}/mcp")
}

/// The state folder that a restart finds again.
pub struct Home(pub tempfile::TempDir);

impl Home {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn builder(&self) -> McpBuilder {
        Mcp::builder().state_dir(self.0.path())
    }

    /// With one server, called `s`.
    pub fn with(&self, server: Server) -> Mcp {
        self.builder().server("s", server).build()
    }
}

pub fn agent(mcp: &Mcp, arguments: Value) -> AgentBuilder {
    Agent::builder(ScriptedProvider::new([Reply::call("mcp", arguments), "done".into()]))
        .tool(mcp.clone())
}

/// What a scripted model gets for one call.
pub async fn ask(mcp: &Mcp, arguments: Value) -> Arc<ToolResultMessage> {
    let outcome = agent(mcp, arguments).build().unwrap().prompt("go").await.unwrap();
    outcome.messages[2].as_tool_result().unwrap().clone()
}

pub async fn ok(mcp: &Mcp, arguments: Value) -> String {
    let result = ask(mcp, arguments).await;
    assert!(!result.is_error, "{}", result.text());
    result.text()
}

pub async fn fails(mcp: &Mcp, arguments: Value) -> String {
    let result = ask(mcp, arguments).await;
    assert!(result.is_error, "{}", result.text());
    result.text()
}

pub fn call(tool: &str, args: Value) -> Value {
    json!({ "tool": tool, "args": args })
}

/// Plays the user's browser: opens the URL that `text` ends with, and returns where that leads.
pub async fn browse(text: &str) -> String {
    let browser = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let response = browser.build().unwrap().get(text.lines().last().unwrap()).send().await.unwrap();
    response.headers()["location"].to_str().unwrap().into()
}

pub async fn sign_in(mcp: &Mcp) {
    let back = browse(&ok(mcp, json!({ "action": "auth", "server": "s" })).await).await;
    ok(mcp, json!({ "action": "auth-complete", "server": "s", "args": { "redirectUrl": back } }))
        .await;
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), wait).await.expect("it never came to hold");
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:.3000} lacks {part:?}");
}
