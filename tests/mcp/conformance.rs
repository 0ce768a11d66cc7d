//! The client for the official conformance suite. It does all through the `mcp` tool, as a model would.
//!
//!     cargo build --features full --example mcp-conformance

use pi_agent::mcp::Mcp;
use pi_agent::{BoxError, Tool, ToolContext, Value, json};

const MAX_SIGN_INS: usize = 3;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let url = std::env::args().next_back().ok_or("no URL")?;
    let scenario = std::env::var("MCP_CONFORMANCE_SCENARIO")?;
    let given: Value =
        serde_json::from_str(&std::env::var("MCP_CONFORMANCE_CONTEXT").unwrap_or("{}".into()))?;
    let oauth = json!({
        "grantType": scenario.contains("client-credentials").then_some("client_credentials"),
        "clientId": given["client_id"],
        "clientSecret": given["client_secret"],
        "privateKey": given["private_key_pem"],
        "signingAlgorithm": given["signing_algorithm"],
        "clientMetadataUrl": scenario.ends_with("cimd").then_some("https://conformance-test.local/client-metadata.json"),
    });
    let state = tempfile::tempdir()?;
    let mcp = Mcp::builder()
        .config(&json!({ "s": { "url": url, "oauth": oauth } }).to_string())?
        .state_dir(state.path())
        .on_elicitation(async |_| Some(json!({})))
        .build();
    let result = play(&mcp).await;
    mcp.shutdown().await;
    result
}

async fn play(mcp: &Mcp) -> Result<(), BoxError> {
    let tools = signing_in(mcp, json!({ "server": "s" })).await?;
    for tool in tools.lines().filter_map(|line| line.strip_prefix("- ")?.split(':').next()) {
        let args = if tool == "s_add_numbers" { json!({ "a": 2, "b": 3 }) } else { json!({}) };
        println!("{}", signing_in(mcp, json!({ "tool": tool, "args": args })).await?);
    }
    Ok(())
}

async fn signing_in(mcp: &Mcp, arguments: Value) -> Result<String, BoxError> {
    let browser = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .build()?;
    for _ in 0..MAX_SIGN_INS {
        match ask(mcp, arguments.clone()).await {
            Err(error) if error.starts_with("auth_required") => {}
            result => return Ok(result?),
        }
        let said = ask(mcp, json!({ "action": "auth" })).await?;
        let response = browser.get(said.lines().last().unwrap_or_default()).send().await?;
        let back = response.headers().get("location").ok_or("no redirect")?.to_str()?;
        ask(mcp, json!({ "action": "auth-complete", "args": { "redirectUrl": back } })).await?;
    }
    Err("no sign-in was enough".into())
}

async fn ask(mcp: &Mcp, arguments: Value) -> Result<String, String> {
    let output =
        mcp.call(arguments, ToolContext::default()).await.map_err(|error| error.to_string())?;
    if output.is_error { Err(output.text()) } else { Ok(output.text()) }
}
