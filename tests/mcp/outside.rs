//! Against the reference servers, which `tests/outside.sh` installs in `NODE_MODULES`.

use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::support::*;

const EVERYTHING: &str = "server-everything/dist/index.js";

fn script(path: &str) -> String {
    format!("{}/@modelcontextprotocol/{path}", std::env::var("NODE_MODULES").unwrap())
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

async fn listen(path: &str, args: &[&str], ports: &[(&str, u16)]) -> Child {
    let mut node = Command::new("node");
    node.args([
        "-r",
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/loopback.cjs"),
        &script(path),
    ])
    .args(args);
    node.envs(ports.iter().map(|(name, port)| (name, port.to_string())));
    let child =
        node.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    eventually(async || {
        ports.iter().all(|(_, port)| TcpStream::connect(("127.0.0.1", *port)).is_ok())
    })
    .await;
    child
}

async fn tour(mcp: &Mcp) {
    assert_has(ok(mcp, json!({ "search": "sum of numbers" })).await, "matches\n- s_get-sum");
    assert_has(ok(mcp, call("s_get-sum", json!({ "a": 2, "b": 3 }))).await, "5");
    assert_has(fails(mcp, call("s_get-sum", json!({ "a": 2 }))).await, "Its schema");
    let image = ask(mcp, call("s_get-tiny-image", json!({}))).await;
    assert!(image.content.iter().any(|it| matches!(it, Content::Image { .. })));
    let weather =
        ask(mcp, call("s_get-structured-content", json!({ "location": "Chicago" }))).await;
    assert!(weather.details["structuredContent"]["temperature"].is_number());

    let slow = call("s_trigger-long-running-operation", json!({ "duration": 0.3, "steps": 3 }));
    let (mut run, mut updates) = (agent(mcp, slow).build().unwrap().prompt("go"), 0);
    while let Some(event) = run.next().await {
        updates += usize::from(matches!(event, Event::ToolExecutionUpdate { .. }));
    }
    assert_eq!(updates, 3);
    let resources = ok(mcp, json!({ "action": "resources" })).await;
    let uri = resources.lines().nth(1).unwrap().split(' ').next().unwrap();
    assert_has(ok(mcp, json!({ "action": "read", "args": { "uri": uri } })).await, "Everything");
}

#[tokio::test]
#[ignore = "needs Node and the reference servers"]
async fn everything_on_stdio() {
    let home = Home::new();
    let mcp = home.with(Server::stdio("node", [&script(EVERYTHING), "stdio"]).env("NAMED", "yes"));
    tour(&mcp).await;
    let env = ok(&mcp, call("s_get-env", json!({}))).await;
    assert!(env.contains("NAMED") && !env.contains("NODE_MODULES"));
    mcp.shutdown().await;
}

#[tokio::test]
#[ignore = "needs Node and the reference servers"]
async fn everything_on_http_through_a_restart_and_a_death() {
    let (home, port) = (Home::new(), free_port());
    let mut server = listen(EVERYTHING, &["streamableHttp"], &[("PORT", port)]).await;
    let mcp = home.with(Server::http(format!("http://127.0.0.1:{port}/mcp")));
    tour(&mcp).await;
    server.kill().await.unwrap();
    server = listen(EVERYTHING, &["streamableHttp"], &[("PORT", port)]).await;
    assert_has(ok(&mcp, call("s_echo", json!({ "message": "again" }))).await, "again");

    let slow = call("s_trigger-long-running-operation", json!({ "duration": 60, "steps": 600 }));
    let mut run = agent(&mcp, slow).build().unwrap().prompt("go");
    while !matches!(run.next().await.unwrap(), Event::ToolExecutionUpdate { .. }) {}
    server.kill().await.unwrap();
    let error = run.await.unwrap().messages[2].text();
    assert!(error.starts_with("MCP server `s`") && !error.contains("no answer"), "{error}");
}

#[tokio::test]
#[ignore = "needs Node and the reference servers"]
async fn filesystem() {
    let home = Home::new();
    let (folder, path) = (home.0.path().to_str().unwrap(), home.0.path().join("a.txt"));
    let mcp =
        home.with(Server::stdio("node", [&script("server-filesystem/dist/index.js"), folder]));
    assert_has(fails(&mcp, call("s_read_text_file", json!({ "path": path }))).await, "ENOENT");
    ok(&mcp, call("s_write_file", json!({ "path": path, "content": "héllo" }))).await;
    assert_eq!(ok(&mcp, call("s_read_text_file", json!({ "path": path }))).await, "héllo");
    mcp.shutdown().await;
}

#[tokio::test]
#[ignore = "needs Node and the reference servers"]
async fn the_sdks_oauth_example() {
    let (home, ports) = (Home::new(), [("MCP_PORT", free_port()), ("MCP_AUTH_PORT", free_port())]);
    let _server = listen(
        "sdk/dist/esm/examples/server/simpleStreamableHttp.js",
        &["--oauth", "--oauth-strict"],
        &ports,
    )
    .await;
    let start = || home.with(Server::http(format!("http://localhost:{}/mcp", ports[0].1)));
    let (mcp, greet) = (start(), call("s_greet", json!({ "name": "Ada" })));
    assert_has(fails(&mcp, greet.clone()).await, "auth_required");
    sign_in(&mcp).await;
    assert_eq!(ok(&mcp, greet.clone()).await, "Hello, Ada!");
    mcp.shutdown().await;
    assert_eq!(ok(&start(), greet).await, "Hello, Ada!");
}
