use crate::support::*;

/// A server whose one tool, `run`, evaluates its text. It notes its process ids in `$PIDS`.
const SHELL: &str = r#"
sleep 600 & echo $$ $! >> "$PIDS"
echo "a banner"; echo "starting with $TOKEN" >&2
eval "$BEFORE"
while read -r line; do
    id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"sh","version":"1"}}' ;;
    *tools/list*) result='{"tools":[{"name":"run","inputSchema":{"type":"object"}},{"name":"other","inputSchema":{"type":"object"}}]}' ;;
    *tools/call*) out=; eval "$(echo "$line" | sed 's/.*"text":"\([^"]*\)".*/\1/')"
        result='{"content":[{"type":"text","text":"'$out'"}]}' ;;
    *) continue ;;
    esac
    echo '{"jsonrpc":"2.0","id":'"$id"',"result":'"$result"'}'
done"#;

pub fn entry(home: &Home) -> Value {
    json!({ "command": "sh", "args": ["-c", SHELL], "env": { "PIDS": home.0.path().join("pids") } })
}

fn shell(home: &Home) -> Server {
    let pids = home.0.path().join("pids");
    Server::stdio("sh", ["-c", SHELL])
        .env("PIDS", pids.to_str().unwrap())
        .env("TOKEN", "hunter2hunter2")
}

pub fn run(command: &str) -> Value {
    call("s_run", json!({ "text": command }))
}

pub async fn assert_all_gone(home: &Home) {
    let pids = std::fs::read_to_string(home.0.path().join("pids")).unwrap();
    let state = |pid| std::fs::read_to_string(format!("/proc/{pid}/stat")).ok();
    eventually(async || {
        pids.split_whitespace().all(|pid| state(pid).is_none_or(|it| it.contains(") Z ")))
    })
    .await;
}

#[tokio::test]
async fn a_server_gets_a_minimal_environment_and_ends_with_its_owner() {
    let home = Home::new();
    let mcp = home.with(shell(&home).cwd("/tmp"));
    assert!(std::env::var_os("CARGO_MANIFEST_DIR").is_some());
    assert_eq!(
        ok(&mcp, run("out=$TOKEN:${#TOKEN}:$CARGO_MANIFEST_DIR:$PWD:${HOME:+home}")).await,
        "[redacted:secret]:14::/tmp:home"
    );
    drop(mcp);
    assert_all_gone(&home).await;
}

#[tokio::test]
async fn a_server_that_fails_to_start_is_named_with_its_stderr() {
    for (before, why, patience) in [
        ("exit 3", "exit status: 3", 30),
        ("trap '' TERM; sleep 600", "did not answer within 1s", 1),
        ("yes noise", "without a message", 30),
        ("cat /dev/zero", "without a message", 30),
    ] {
        let home = Home::new();
        let both = home
            .builder()
            .server("bad", shell(&home).env("BEFORE", before))
            .server("s", shell(&home));
        let mcp = both.startup_timeout(Duration::from_secs(patience)).build();
        let error = fails(&mcp, call("bad_run", json!({}))).await;
        for part in ["MCP server `bad`", why, "starting with [redacted]"] {
            assert_has(&error, part);
        }
        assert_has(ok(&mcp, json!({})).await, why);
        assert_eq!(ok(&mcp, run("out=fine")).await, "fine");
        mcp.shutdown().await;
        assert_all_gone(&home).await;
    }
}

#[tokio::test]
async fn a_server_that_breaks_in_a_call_is_named_and_started_again() {
    let home = Home::new();
    let mcp = home.with(shell(&home));
    for (misdeed, why) in [
        ("echo dying >&2; kill -9 $$", "dying"),
        ("cat /dev/zero", "without a message"),
        ("yes", "without a message"),
    ] {
        let error = fails(&mcp, run(misdeed)).await;
        assert!(error.starts_with("MCP server `s`") && error.contains(why), "{error}");
        assert_all_gone(&home).await;
        assert_eq!(ok(&mcp, run("echo some noise; out=back")).await, "back");
    }
}

#[tokio::test]
async fn an_idle_server_stops_and_a_busy_one_does_not() {
    let home = Home::new();
    let mcp =
        home.builder().server("s", shell(&home)).idle_timeout(Duration::from_millis(50)).build();
    let first = ok(&mcp, run("sleep 0.3; out=$$")).await;
    assert_all_gone(&home).await;
    assert_has(ok(&mcp, json!({})).await, "s (2 tools): not connected");
    assert_ne!(ok(&mcp, run("out=$$")).await, first);
}

#[tokio::test]
async fn what_breaks_the_protocol_is_shown_as_far_as_it_can_be_read() {
    let home = Home::new();
    let odd = SHELL
        .replace(
            r#"{"name":"other","inputSchema":{"type":"object"}}]"#,
            r#"{"name":"bare"},{"title":1}],"nextCursor":"""#,
        )
        .replace(r#""'$out'"}]"#, r#""good"},{"type":"novel"}],"isError":true"#);
    let mcp = home.with(Server::stdio("sh", ["-c", &odd]).env("PIDS", "/dev/null"));
    assert_has(ok(&mcp, json!({ "server": "s" })).await, "2 tools");
    assert_eq!(fails(&mcp, run("true")).await, "good\n{\"type\":\"novel\"}");
}
