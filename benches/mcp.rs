//! A call through `mcp` beside a bare rmcp call, on stdio, and a search of many tools.
//!
//!     cargo bench --features full --bench mcp

use std::process::Stdio;
use std::time::{Duration, Instant};

use pi_agent::mcp::{Mcp, Server};
use pi_agent::{Tool, ToolContext, Value, json};
use rmcp::model::CallToolRequestParams;

#[path = "../tests/mcp/server.rs"]
mod server;
mod support;
use support::median;

const WORDS: [&str; 11] = [
    "create", "issue", "list", "file", "user", "search", "delete", "message", "page", "query",
    "table",
];

async fn serve(tools: usize) {
    let mut fixture = server::Fixture::default();
    let word = |n: usize| WORDS[n % WORDS.len()];
    let about = |n: usize| (0..40).map(|at| word(n * at / 7)).collect::<Vec<_>>().join(" ");
    fixture
        .tools
        .lock()
        .unwrap()
        .extend((0..tools).map(|n| (format!("{}_{}_{n}", word(n), word(n / 11)), about(n))));
    fixture.page = 100;
    rmcp::serve_server(fixture, rmcp::transport::stdio()).await.unwrap().waiting().await.unwrap();
}

async fn ask(mcp: &Mcp, arguments: Value) {
    assert!(!mcp.call(arguments, ToolContext::default()).await.unwrap().is_error);
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if let Some(tools) = std::env::args().nth(1).and_then(|count| count.parse().ok()) {
        return serve(tools).await;
    }
    let (program, state) = (std::env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    let with = |tools: &str| {
        Mcp::builder()
            .server("s", Server::stdio(program.to_string_lossy(), [tools]))
            .state_dir(state.path())
            .build()
    };
    let mut child = tokio::process::Command::new(&program);
    let mut child = child
        .arg("0")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let bare = rmcp::serve_client((), (child.stdout.take().unwrap(), child.stdin.take().unwrap()))
        .await
        .unwrap();
    let mcp = with("0");
    for bytes in [10, 40_000] {
        let args = json!({ "text": "x".repeat(bytes) });
        let mut call = CallToolRequestParams::new("echo");
        call.arguments = args.as_object().cloned();
        let arguments = json!({ "tool": "s_echo", "args": args });
        let mut rounds: Vec<(Duration, Duration)> = Vec::new();
        for _ in 0..31 {
            let theirs =
                median(301, async || drop(bare.call_tool(call.clone()).await.unwrap())).await;
            rounds.push((median(301, async || ask(&mcp, arguments.clone()).await).await, theirs));
        }
        rounds.sort_by(|a, b| a.0.div_duration_f64(a.1).total_cmp(&b.0.div_duration_f64(b.1)));
        let (ours, theirs) = rounds[15];
        println!(
            "| An echo of {bytes} bytes | {ours:.1?} | {theirs:.1?} | {:.2} |",
            ours.div_duration_f64(theirs)
        );
    }
    for tools in ["5000", "50000"] {
        ask(&with(tools), json!({ "connect": "s" })).await;
        let (mcp, start) = (with(tools), Instant::now());
        let words = json!({ "search": "create an issue for a user" });
        ask(&mcp, words.clone()).await;
        let first = start.elapsed();
        let ranked = median(21, async || ask(&mcp, words.clone()).await).await;
        let regex = median(21, async || {
            ask(&mcp, json!({ "search": r"issue_\w+_4\d$", "regex": true })).await
        })
        .await;
        println!(
            "| {tools} tools | first, from the cache: {first:.1?} | ranked: {ranked:.1?} | regex: {regex:.1?} |"
        );
    }
}
