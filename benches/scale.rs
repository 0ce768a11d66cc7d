//! The library's side of `scale.py`: the binary's agent with in-process subagents, whose events are
//! read and not written.

use pi_agent::mcp::{Mcp, McpBuilder};
use pi_agent::resources::Resources;
use pi_agent::store::FileStore;
use pi_agent::subagent::Subagents;
use pi_agent::workspace::Workspace;
use pi_agent::{Agent, BoxError, Compaction, Endpoint, Event};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let flag = |name| std::env::args().skip_while(|it| it != name).nth(1);
    let window = flag("--context-window").map(|tokens| tokens.parse()).transpose()?;
    let mcp =
        flag("--mcp-config").iter().try_fold(Mcp::builder(), McpBuilder::config_file)?.build();
    let (store, id) = FileStore::with_file("session.jsonl").await?;
    let agent =
        Agent::builder(Endpoint::openai_compatible(&flag("--base-url").ok_or("no URL")?, "m"))
            .tools(
                Workspace::new(".")?
                    .tools(["read", "grep", "find", "ls", "write", "edit", "bash"])?,
            )
            .tool(Subagents::new().tool())
            .tools(Subagents::new().job_tools())
            .tool(mcp.clone())
            .hook(window.into_iter().fold(Compaction::new(), Compaction::window))
            .hook(Resources::search().project(".").trust_project().load())
            .max_turns(10_000)
            .store(store);

    let session = agent.build()?.open(&id).await?;
    let mut next = Some(session.prompt(std::io::read_to_string(std::io::stdin())?));
    while let Some(mut run) = next {
        while let Some(event) = run.next().await {
            if let Event::ToolExecutionEnd { result, .. } = event
                && result.is_error
            {
                return Err(result.text().into());
            }
        }
        run.await?;
        next = session.next_run().await;
    }
    mcp.shutdown().await;
    Ok(session.close().await?)
}
