use crate::stdio::{entry, run};
use crate::support::*;

#[tokio::test]
async fn files_of_other_clients_load_as_they_are() {
    let home = Home::new();
    let it = entry(&home);
    let opencode = json!({ "type": "local", "command": ["sh", "-c", it["args"][1]], "environment": it["env"], "enabled": true });
    let off = json!({ "command": "x", "disabled": true });
    let utf16 = |text: String| {
        [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
    };
    let files: [Vec<u8>; 11] = [
        format!("\u{feff}{{ // mine\r\n \"mcpServers\": {{ \"s\": {it}, /* off */ \"off\": {off}, }},\r\n}}").into(),
        utf16(json!({ "mcpServers": { "s": it }, "globalShortcut": "${UNSET}" }).to_string()),
        json!({ "inputs": [], "servers": { "s": it } }).to_string().into(),
        json!({ "mcp": { "servers": { "s": it } } }).to_string().into(),
        json!({ "$schema": "x", "mcp": { "s": opencode } }).to_string().into(),
        json!({ "s": it }).to_string().into(),
        format!("\"mcpServers\": {{ \"s\": {it} }}").into(),
        json!({ "mcpServers": {}, "servers": { "s": it } }).to_string().into(),
        json!({ "mcpServers": { "off": { "command": "x", "isActive": false } }, "s": it }).to_string().into(),
        json!({ "context_servers": { "s": { "command": { "path": "sh", "args": it["args"], "env": it["env"] } } } }).to_string().into(),
        json!({ "s": { "command": "sh -c 'eval \"$S\"'", "url": "", "tools": ["*"], "env": { "S": it["args"][1], "PIDS": "/dev/null" } } }).to_string().into(),
    ];
    for file in files {
        let path = home.0.path().join("mcp.json");
        std::fs::write(&path, file).unwrap();
        let mcp = home.builder().config_file(path).unwrap().build();
        assert_has(ok(&mcp, json!({})).await, "1 MCP servers");
        assert_eq!(ok(&mcp, run("out=hi")).await, "hi");
    }
}

#[tokio::test]
async fn variables_are_expanded_once_and_a_bad_entry_fails_alone() {
    let home = Home::new();
    let mut good = entry(&home);
    good["env"]["A"] = json!(
        "${CARGO_PKG_NAME}+${env:CARGO_PKG_NAME}+{env:CARGO_PKG_NAME}+${NO_SUCH_VAR:-else}+$PLAIN"
    );
    good["env"]["PORT"] = json!(8080);
    good["description"] = json!("${NO_SUCH_VAR}");
    good["excludeTools"] = json!(["o*r"]);
    good["directTools"] = json!(true);
    let servers = json!({
        "s": good, "unset": { "url": "http://127.0.0.1:1/${NO_SUCH_VAR}" }, "empty": {},
        "odd": { "command": "x", "env": "KEY=hunter2" }, "careful": { "command": "x", "approveTools": true },
        "vscode": { "command": "x", "envFile": ".env" }, "outer": { "command": "x", "inner": { "command": "y", "args": [] } },
    });
    let mcp = home.builder().config(&json!({ "mcpServers": servers }).to_string()).unwrap().build();
    assert_eq!(ok(&mcp, run("out=$A:$PORT")).await, "pi-agent+pi-agent+pi-agent+else+$PLAIN:8080");
    assert_has(fails(&mcp, call("s_other", json!({}))).await, "no tool called `s_other`");
    let direct: Vec<_> = mcp
        .direct_tools()
        .await
        .into_iter()
        .map(|it| it.unwrap().spec().name().to_owned())
        .collect();
    assert_eq!(direct, ["s_run"]);
    let problems: Vec<_> = mcp.problems().map(|it| it.to_string()).collect();
    for (at, why) in [
        "`NO_SUCH_VAR` is not set",
        "`command` or a `url`",
        "`env` in its entry",
        "approveTools",
        "`envFile`",
        "`inner` stands inside",
    ]
    .iter()
    .enumerate()
    {
        assert_has(&problems[at], why);
    }
    assert_eq!(fails(&mcp, json!({ "connect": "unset" })).await, problems[0]);
}

#[test]
fn a_file_that_is_no_config_says_why() {
    for (text, why) in [
        ("{\n\"mcpServers\": {", "line 2"),
        ("{\"theme\": 1}", "no `mcpServers`"),
        ("", "no `mcpServers`"),
        (r#"{"s": {"command": "C:\Users\me"}}"#, "backslash doubled"),
        ("{“s”: {}}", "at '“'"),
        (r#"{"mcpServers": {"s": {}, "s": {}}}"#, "`s` is given twice"),
    ] {
        assert_has(Mcp::builder().config(text).unwrap_err(), why);
    }
    assert_has(
        Mcp::builder().config_file("/no/such.json").unwrap_err(),
        "/no/such.json: No such file",
    );
}

#[test]
fn a_bad_entry_is_reported_in_any_table() {
    let servers =
        json!({ "zed": { "command": { "path": "x" }, "tools": true }, "slip": { "comand": "x" } });
    for file in
        [json!({ "mcp": servers }), json!({ "mcp": { "inputs": [], "servers": servers } }), servers]
    {
        let mcp = Mcp::builder().config(&file.to_string()).unwrap().build();
        let problems: Vec<_> = mcp.problems().collect();
        assert_eq!(problems.len(), 1, "{file}");
        assert_has(&problems[0], "`slip`");
    }
}
