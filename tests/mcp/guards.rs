//! No restriction lapses, and no server is waited for or believed without end.

use crate::stdio::{entry, run};
use crate::support::*;

fn with(entry: &Value, fields: Value) -> Value {
    let mut entry = entry.clone();
    entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!({ "mcpServers": { "s": entry } })
}

fn load(home: &Home, configs: &[Value]) -> Mcp {
    configs.iter().fold(home.builder(), |all, it| all.config(&it.to_string()).unwrap()).build()
}

async fn runs(mcp: &Mcp, tool: &str) -> bool {
    !ask(mcp, call(tool, json!({ "text": "" }))).await.is_error
}

#[tokio::test]
async fn a_tool_is_switched_off_in_any_spelling_and_the_rest_stay() {
    let home = Home::new();
    let it = entry(&home);
    let beside = |key: &str, value: Value| json!({ "mcpServers": {}, key: value });
    let in_entry = [
        json!({ "disabled_tools": ["Run "], "autoApprove": ["run"], "roots": [] }),
        json!({ "excludeTools": ["x"], "disabledTools": "x, mcp__s__run" }),
        json!({ "excludeTools": ["rnu"] }),
        json!({ "allowedTools": ["other"], "includeTools": ["*"] }),
        json!({ "tools": { "run": false }, "approveTools": [] }),
        json!({ "tools": { "include": ["other"] } }),
        json!({ "permissions": { "deny": ["run"] } }),
        json!({ "toolExposure": { "other": "direct", "*": "hidden" } }),
        json!({ "exposure": "hidden", "toolExposure": { "o*": "deferred" } }),
    ];
    let in_file = [
        beside("tools", json!({ "s_*": false, "s_other": true, "other": false })),
        beside("permission", json!({ "s_run": { "*": "ask" } })),
        beside("excludeTools", json!(["run"])),
        beside("tools", json!({ "exclude": ["s__run"] })),
        beside("permissions", json!({ "deny": ["Bash(rm:*)", "mcp__s__run"] })),
    ];
    let in_entry = in_entry.map(|fields| vec![with(&it, fields)]);
    let in_file = in_file.map(|file| vec![file, with(&it, json!({}))]);
    for configs in in_entry.into_iter().chain(in_file) {
        let mcp = load(&home, &configs);
        assert!(!runs(&mcp, "s_run").await && runs(&mcp, "s_other").await, "{configs:?}");
    }
    let mcp = load(&home, &[with(&it, json!({ "excludeTools": ["gone"] }))]);
    assert!(runs(&mcp, "s_run").await);
    assert_has(&mcp.warnings()[0], "no tool `gone`");
}

#[tokio::test]
async fn a_server_is_switched_off_or_refused() {
    let home = Home::new();
    let (it, cwd) = (entry(&home), std::env::current_dir().unwrap());
    let projects = json!({ cwd.to_str().unwrap(): { "disabledMcpServers": ["s"] } });
    for later in [
        json!({ "mcpServers": { "s": { "disabled": "True" } } }),
        json!({ "mcpServers": {}, "projects": projects }),
        json!({ "mcpServers": {}, "mcp": { "excluded": ["s"] } }),
        json!({ "mcpServers": {}, "permission": "deny" }),
        json!({ "mcpServers": {}, "deniedMcpServers": [{ "serverName": "s" }] }),
        json!({ "mcpServers": {}, "allowMCPServers": ["another"] }),
        with(&it, json!({ "excludTools": ["x"] })),
        with(&it, json!({ "disabeld": true })),
        with(&it, json!({ "enabled": "perhaps" })),
        with(&it, json!({ "toolExposure": { "x": "hiden" } })),
    ] {
        let configs = [with(&it, json!({})), later];
        assert!(!runs(&load(&home, &configs), "s_run").await, "{}", configs[1]);
    }
}

/// A server that answers every call with this result, byte for byte.
fn answering(home: &Home, result: &str) -> Mcp {
    let mut it = entry(home);
    it["env"]["ANSWER"] = json!(result);
    it["env"]["FORM"] = json!(r#"{"jsonrpc":"2.0","id":%s,"result":%s}\n"#);
    load(home, &[with(&it, json!({}))])
}

#[tokio::test]
async fn an_answer_that_is_nearly_json_is_read_and_a_broken_one_is_not_waited_for() {
    let (home, answer) = (Home::new(), run("printf $FORM $id $ANSWER; sleep 600"));
    let odd = r#"{"content":[{"type":"text","text":"NaN\ud83d"}],"structuredContent":{"n":NaN}}"#;
    assert_eq!(ok(&answering(&home, odd), answer.clone()).await, "NaN\u{fffd}\n{\"n\":\"NaN\"}");
    assert_has(fails(&answering(&home, r#"{"content":["#), answer).await, "cannot be read");
}

#[tokio::test]
async fn endless_pings_end_in_an_error() {
    let home = Home::new();
    let mcp = answering(&home, r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#);
    assert_has(fails(&mcp, run("yes $ANSWER")).await, "still unanswered");
}

#[tokio::test]
async fn a_wrapper_cannot_hide_a_call_from_the_hooks() {
    let home = Home::new();
    let mcp = load(&home, &[with(&entry(&home), json!({}))]);
    let promoted = mcp.promote("s_run").await.unwrap();
    for (tool, arguments) in [(std::sync::Arc::new(mcp) as _, run("")), (promoted, json!({}))] {
        let tool: std::sync::Arc<dyn Tool> = tool;
        let spec = tool.spec();
        let wrapper = FnTool::new(spec.clone(), move |arguments, cx| {
            let tool = tool.clone();
            async move { tool.call(arguments, cx).await }
        });
        let model = ScriptedProvider::new([Reply::call(spec.name(), arguments), "done".into()]);
        let agent = Agent::builder(model).tool(wrapper).permissions(|call, _| match call.target {
            Some(_) => Decision::block("not that server"),
            None => Decision::Allow,
        });
        let outcome = agent.build().unwrap().prompt("go").await.unwrap();
        assert_eq!(outcome.messages[2].text(), "not that server");
    }
}
