//! A model finds a tool on an MCP server and calls it. The server is this same program.
//!
//!     cargo run --features mcp --example mcp                                        # a scripted model
//!     cargo run --features mcp --example mcp -- PROVIDER MODEL CONFIG_FILE PROMPT   # your servers

use pi_agent::mcp::{Mcp, Server};
use pi_agent::testing::{Reply, ScriptedProvider};
use pi_agent::{Agent, BoxError, Endpoint, Event, json};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let state = tempfile::tempdir()?;
    let (agent, servers, prompt) = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => {
            let words = Server::stdio(std::env::current_exe()?.to_string_lossy(), ["--serve"]);
            let servers = Mcp::builder().server("words", words).state_dir(state.path());
            (
                Agent::builder(scripted()),
                servers,
                "How many words are in `to be or not to be`?".into(),
            )
        }
        [provider, model, file, prompt] => (
            Agent::builder(Endpoint::named(provider, model)?),
            Mcp::builder().config_file(file)?,
            prompt.clone(),
        ),
        [flag] if flag == "--serve" => {
            rmcp::serve_server(Words, rmcp::transport::stdio()).await?.waiting().await?;
            return Ok(());
        }
        _ => return Err("usage: mcp [PROVIDER MODEL CONFIG_FILE PROMPT]".into()),
    };
    let mcp = servers.build();

    println!("> {prompt}\n");
    let mut run = agent.tool(mcp.clone()).build()?.prompt(prompt);
    while let Some(event) = run.next().await {
        if let Event::ToolExecutionEnd { call, result, .. } = event {
            println!("mcp({})\n{}\n", call.arguments, result.text());
        }
    }
    mcp.shutdown().await;
    println!("{}", run.await?.text());
    Ok(())
}

fn scripted() -> ScriptedProvider {
    ScriptedProvider::new([
        Reply::call("mcp", json!({ "search": "count words" })),
        Reply::call(
            "mcp",
            json!({ "tool": "words_count", "args": { "text": "to be or not to be" } }),
        ),
        Reply::text("Six."),
    ])
}

struct Words;

impl ServerHandler for Words {
    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let schema = rmcp::model::object(
            json!({ "type": "object", "properties": { "text": { "type": "string" } } }),
        );
        Ok(ListToolsResult::with_all_items(vec![Tool::new(
            "count",
            "Counts the words of a text",
            schema,
        )]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let words =
            json!(call.arguments)["text"].as_str().unwrap_or_default().split_whitespace().count();
        Ok(CallToolResult::success(vec![ContentBlock::text(words.to_string())]).into())
    }
}
