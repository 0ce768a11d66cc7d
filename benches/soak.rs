//! A thousand sessions on loopback, with aborts, drops, steering, provider faults, approvals, subagents
//! and MCP. It fails unless memory, tasks, descriptors and children return to where they began. Linux only.
//!
//!     cargo bench --features full --bench soak -- [SECONDS [SESSIONS]]

use std::alloc::System;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use axum::{Json, Router, body::Body, http::StatusCode, routing::post};
use futures::{FutureExt, StreamExt, stream};
use pi_agent::feed::Feed;
use pi_agent::mcp::{Mcp, Server};
use pi_agent::store::FileStore;
use pi_agent::subagent::{ChildProcess, Guard, Subagents};
use pi_agent::workspace::Workspace;
use pi_agent::*;
use rmcp::transport::streamable_http_server::StreamableHttpService;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::time::{Instant, sleep, timeout};

#[path = "../tests/mcp/server.rs"]
mod server;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn pause(most: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..most))
}

/// Calls what it is offered at random, and fails in every way that it can.
async fn model(Json(request): Json<Value>) -> Response {
    let (name, arguments) = match fastrand::u32(..1000) {
        0..5 => ("bash", json!({ "command": "sleep 100 & sleep 0.2" })),
        5..60 => ("subagent", json!({ "tasks": [{ "task": "a" }, { "task": "b" }] })),
        60..120 => ("subagent_spawn", json!({ "task": "c" })),
        120..220 => {
            ("mcp", json!({ "tool": fastrand::choice(["io_count", "io_hang", "io_grow"]) }))
        }
        220..240 => ("mcp", json!({ "tool": fastrand::choice(["web_count", "web_hang"]) })),
        240..242 => ("mcp", json!({ "connect": fastrand::choice(["io", "web"]) })),
        242..300 => ("pay", json!({})),
        _ => ("ls", json!({})),
    };
    let is_last = fastrand::bool() || request["tools"].is_null();
    let call = json!({ "index": 0, "id": "c", "function": { "name": name, "arguments": arguments.to_string() } });
    let mut deltas = vec![json!({ "delta": { "content": "word " } }); 4];
    deltas.extend((!is_last).then(|| json!({ "delta": { "tool_calls": [call] } })));
    deltas.push(json!({ "finish_reason": "stop" }));
    let mut frames: Vec<_> =
        deltas.iter().map(|it| format!("data: {}\n\n", json!({ "choices": [it] }))).collect();
    match fastrand::u32(..100) {
        0..3 => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
        3..5 => {
            return (StatusCode::BAD_REQUEST, "This exceeds the maximum context length")
                .into_response();
        }
        5..8 => frames.truncate(2),
        8 => frames[1] = "data: {rubbish\n\n".into(),
        9 => sleep(Duration::from_secs(4)).await,
        _ => {}
    }
    let paced = stream::iter(frames)
        .then(async |frame| sleep(pause(400)).map(|()| Ok::<_, Error>(frame)).await);
    Body::from_stream(paced).into_response()
}

async fn serve() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("http://{}", listener.local_addr().unwrap());
    let sessions = Arc::new(LocalSessionManager::default());
    let mcp =
        StreamableHttpService::new(|| Ok(server::Fixture::default()), sessions, Default::default());
    let app = Router::new().route("/chat/completions", post(model)).nest_service("/mcp", mcp);
    let parent_has_gone =
        async { tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await };
    tokio::select! {
        served = axum::serve(listener, app).into_future() => served.unwrap(),
        _ = parent_has_gone => {}
    }
}

/// One run, read for a random while and then disturbed. Returns how it ended.
async fn disturb(session: &Session) -> String {
    let run = match session.approvals().first() {
        Some(approval) if fastrand::bool() => session.decide(&approval.id, Verdict::Approve),
        _ => session.prompt("go"),
    };
    let feed = Feed::new(session);
    let _never_reads = feed.subscribe(None);
    let is_detached = fastrand::u8(..5) == 0;
    let mut run = if is_detached {
        feed.detach(run).then(async |task| task.unwrap().await.unwrap()).boxed()
    } else {
        run.into_future()
    };
    let ended = match timeout(pause(4000), &mut run).await {
        Ok(ended) => ended,
        Err(_) => {
            match fastrand::u8(..5) {
                0 if !is_detached => return "dropped".into(),
                1 => session.abort(),
                2 => session.steer("steer").unwrap(),
                3 => session.redirect("redirect").unwrap(),
                _ => session.follow_up("follow up").unwrap(),
            }
            timeout(Duration::from_secs(180), run).await.expect("a run hangs")
        }
    };
    ended.map_or_else(
        |error| format!("{:?}", error.kind()),
        |outcome| format!("{:?}", outcome.reason),
    )
}

async fn load(url: &str, time: Duration, sessions: usize) {
    let folder = tempfile::tempdir().unwrap();
    let mcp = Mcp::builder()
        .server("io", Server::stdio(std::env::current_exe().unwrap().to_string_lossy(), ["--mcp"]))
        .server("web", Server::http(format!("{url}/mcp")))
        .call_timeout(Duration::from_secs(2))
        .state_dir(folder.path())
        .build();
    let child = ChildProcess::stock(env!("CARGO_BIN_EXE_pi-agent")).child_enforces(Guard::Hooks);
    let child = child.env("HOME", folder.path().to_string_lossy());
    let base =
        Agent::builder(Endpoint::openai_compatible(url, "m").idle_timeout(Duration::from_secs(3)))
            .tools(Workspace::new(folder.path()).unwrap().tools(["ls", "bash"]).unwrap())
            .tool(tool_fn("pay", "Pays", |(), _| async { Ok("Paid.") }))
            .tool(mcp)
            .permissions(|call, _| match &*call.name {
                "pay" => Decision::ask("It costs."),
                _ => Decision::Allow,
            })
            .hook(Compaction::new());
    let with =
        |subagents: Subagents| base.clone().tool(subagents.tool()).tools(subagents.job_tools());
    let stored = with(Subagents::new()).store(FileStore::new(folder.path().join("sessions")));
    let agents = [with(Subagents::new().in_processes(child)), stored, with(Subagents::new())]
        .map(|it| it.build().unwrap());

    let (end, endings) =
        (Instant::now() + time, Arc::new(Mutex::new(BTreeMap::<String, u64>::new())));
    let users = (0..sessions).map(|user| {
        let (agent, endings) = (
            agents[match user % 50 {
                0 => 0,
                1..=10 => 1,
                _ => 2,
            }]
            .clone(),
            endings.clone(),
        );
        tokio::spawn(async move {
            while Instant::now() < end {
                let session = agent.session();
                for _ in (0..fastrand::u8(1..6)).take_while(|_| Instant::now() < end) {
                    let ending = disturb(&session).await;
                    *endings.lock().unwrap().entry(ending).or_default() += 1;
                }
                if fastrand::bool() {
                    session.close().await.unwrap();
                }
            }
        })
    });
    let mut all = futures::future::try_join_all(users);
    while timeout(Duration::from_secs(60), &mut all).await.map(Result::unwrap).is_err() {
        println!("under load: {:?}", Held::now());
    }
    println!("runs: {:?}", endings.lock().unwrap());
    let wrong = ["Busy", "Config", "Hook", "Panic", "Store"]
        .map(|kind| endings.lock().unwrap().contains_key(kind));
    assert_eq!(wrong, [false; 5]);
    // Dropped sessions store their last entries in the background.
    sleep(Duration::from_secs(3)).await;
}

#[derive(Debug)]
struct Held {
    heap_kib: usize,
    tasks: usize,
    descriptors: usize,
    children: usize,
}

impl Held {
    fn now() -> Self {
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let children = threads
            .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
        Self {
            heap_kib: (HEAP.stats().bytes_allocated - HEAP.stats().bytes_deallocated) >> 10,
            tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
            children: children.map(|pids| pids.split_whitespace().count()).sum(),
            descriptors: std::fs::read_dir("/proc/self/fd").unwrap().count(),
        }
    }

    /// After tokio's spare threads have gone.
    async fn at_rest() -> Self {
        sleep(Duration::from_secs(12)).await;
        Self::now()
    }
}

#[tokio::main]
async fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.first().map(String::as_str) {
        Some("--serve") => return serve().await,
        Some("--mcp") => {
            let service =
                rmcp::serve_server(server::Fixture::default(), rmcp::transport::stdio()).await;
            return drop(service.unwrap().waiting().await);
        }
        _ => {}
    }
    let number =
        |at: usize, default| args.get(at).and_then(|it| it.parse().ok()).unwrap_or(default);
    let mut server = Command::new(std::env::current_exe().unwrap());
    let mut server =
        server.arg("--serve").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();

    // What is set up once, such as tokio's handling of children, is no leak.
    load(&url, Duration::from_secs(5), number(1, 1000) as usize).await;
    let before = Held::at_rest().await;
    println!("before: {before:?}");
    load(&url, Duration::from_secs(number(0, 600)), number(1, 1000) as usize).await;
    let after = Held::at_rest().await;
    println!("after: {after:?}");
    server.wait().unwrap();
    assert_eq!(
        (after.tasks, after.descriptors, after.children),
        (before.tasks, before.descriptors, before.children)
    );
    assert!(after.heap_kib <= before.heap_kib + 512, "the heap has grown");
}
