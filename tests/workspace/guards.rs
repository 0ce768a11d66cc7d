//! Nothing is lost, leaked or unbounded under default settings.

use std::fs;

use crate::support::*;

const SECRET: &str = "made-up-7Qx2Lm9Vt4Kp8Zr3";

fn write(path: &str, content: &str) -> Value {
    json!({ "path": path, "content": content })
}

/// The result of one call in this conversation.
async fn call_in(session: &Session, tool: &str, arguments: Value) -> String {
    session
        .set_provider(ScriptedProvider::new([Reply::call(tool, arguments), "done".into()]))
        .unwrap();
    session.prompt("go").await.unwrap().messages[2].text()
}

#[tokio::test]
async fn write_replaces_only_what_its_conversation_has_seen_whole() {
    let site = Site::with(&[("f", "one\ntwo\n"), ("empty", "")]);
    let agent = site.agent(Reply::new()).build().unwrap();
    let (own, other) = (agent.session(), agent.session());
    call_in(&other, "read", json!({ "path": "f" })).await;
    assert_has(call_in(&own, "write", write("f", "x")).await, "you have not read it");
    call_in(&own, "read", json!({ "path": "f", "limit": 1 })).await;
    assert_has(call_in(&own, "write", write("f", "x")).await, "only a part");
    call_in(&own, "read", json!({ "path": "f", "offset": 2 })).await;
    call_in(&own, "edit", json!({ "path": "f", "oldText": "one", "newText": "1" })).await;
    assert_has(call_in(&other, "write", write("f", "x")).await, "has changed");
    assert_eq!(site.get("f"), "1\ntwo\n");
    for path in ["f", "f", "empty"] {
        assert_has(call_in(&own, "write", write(path, "x")).await, "Wrote");
    }

    // An edit does not make the user's line seen.
    site.put("f", "x\nthe user's line");
    call_in(&own, "edit", json!({ "path": "f", "oldText": "x", "newText": "y" })).await;
    assert_has(call_in(&own, "write", write("f", "z")).await, "has changed");
    assert_eq!(site.get("f"), "y\nthe user's line");
}

#[tokio::test]
async fn a_read_in_the_same_reply_has_not_been_seen() {
    let site = Site::with(&[("f", "precious")]);
    let reply = Reply::call("read", json!({ "path": "f" })).and_call("write", write("f", "new"));
    let outcome = site.agent(reply).build().unwrap().prompt("go").await.unwrap();
    assert_has(outcome.messages[3].text(), "before you saw the file");
    assert_eq!(site.get("f"), "precious");
}

#[tokio::test]
async fn other_hard_links_are_mentioned() {
    let site = Site::with(&[("a", "old")]);
    fs::hard_link(site.root.join("a"), site.root.join("b")).unwrap();
    let edit = json!({ "path": "a", "oldText": "old", "newText": "new" });
    assert_has(site.ok("edit", edit).await, "hard links");
}

#[tokio::test]
async fn a_secret_is_masked_and_its_mask_is_never_written() {
    let site = Site::with(&[("ini", &format!("key = {SECRET}\nlevel = 1\n"))]);
    let session = site.agent(Reply::new()).secret(SECRET).build().unwrap().session();
    let shown = call_in(&session, "read", json!({ "path": "ini" })).await;
    assert_eq!(shown, "key = [redacted:secret]\nlevel = 1\n");
    for (tool, arguments) in [
        ("write", write("ini", &shown)),
        ("write", write("copy", &shown)),
        ("edit", json!({ "path": "ini", "oldText": shown, "newText": shown.replace('1', "2") })),
        ("edit", json!({ "path": "ini", "oldText": "1", "newText": Secrets::MASK })),
        ("bash", json!({ "command": format!("echo '{shown}' > ini") })),
    ] {
        assert_has(call_in(&session, tool, arguments).await, "must not be written");
    }
    call_in(&session, "edit", json!({ "path": "ini", "oldText": "l = 1", "newText": "l = 2" }))
        .await;
    assert_eq!(site.get("ini"), format!("key = {SECRET}\nlevel = 2\n"));
    assert!(!json!(session.messages()).to_string().contains(SECRET));
}

#[tokio::test]
async fn secrets_and_settings_are_left_alone_unless_the_host_allows_them() {
    let hidden = [
        ".env",
        "app/.ENV.local",
        ".env-prod",
        "prod.env",
        ".git/config",
        "state/mcp-tokens/a.json",
    ];
    let mut site = Site::with(&hidden.map(|path| (path, "A=hidden")));
    site.put(".env.example", "A=sample");
    site.link("link", ".env");
    for path in hidden.into_iter().chain(["link"]) {
        assert_has(site.error("read", json!({ "path": path })).await, "may hold secrets");
        site.error("grep", json!({ "path": path, "pattern": "A" })).await;
        site.error("edit", json!({ "path": path, "oldText": "A", "newText": "B" })).await;
    }
    for path in [".", ".git"] {
        assert!(
            !site.ok("grep", json!({ "pattern": "A=", "path": path })).await.contains("hidden")
        );
    }
    assert_eq!(site.ok("read", json!({ "path": ".env.example" })).await, "A=sample");
    for path in [".git/hooks/pre-commit", "sub/.git", ".pi/SYSTEM.md", "a/.Agents/x"] {
        assert_has(site.error("write", write(path, "x")).await, "do not write in");
    }
    site.ok("write", write(".github/ci.yml", "x")).await;

    site.workspace = site.workspace.with_allowed(".env").unwrap().with_allowed(".pi").unwrap();
    assert_eq!(site.ok("read", json!({ "path": ".env" })).await, "A=hidden");
    site.ok("write", write(".pi/SYSTEM.md", "x")).await;
    site.error("read", json!({ "path": ".git/config" })).await;
}

#[tokio::test]
async fn saved_output_belongs_to_one_conversation() {
    let agent = Site::new();
    let (site, agent) = (&agent, agent.agent(Reply::new()).build().unwrap());
    let (own, other) = (agent.session(), agent.session());
    let shown = call_in(&own, "bash", json!({ "command": "seq 5000" })).await;
    assert_eq!(call_in(&own, "bash", json!({ "command": "seq 5000" })).await, shown);
    let path = shown.rsplit(' ').next().unwrap().trim_end_matches(']');
    assert!(call_in(&own, "read", json!({ "path": path })).await.starts_with("1\n2\n"));
    assert_has(call_in(&other, "read", json!({ "path": path })).await, "outside the workspace");
    site.error("read", json!({ "path": path })).await;
}

#[tokio::test]
async fn grep_shows_a_match_anywhere_in_a_line_and_in_source_with_a_nul() {
    let site = Site::with(&[
        ("long", &["é".repeat(100_000), "needle".into(), "b".repeat(900)].concat()),
        ("nul.js", "const gap = '\0';\nfunction needle() {}\n"),
    ]);
    let found = site.ok("grep", json!({ "pattern": "needle" })).await;
    assert!(found.starts_with(&format!("long:1: [from column=199901] {}needle", "é".repeat(50))));
    assert_has(found, "nul.js:2: function needle");
}

#[tokio::test]
async fn a_pattern_that_is_too_slow_on_a_long_line_is_given_up_and_named() {
    let site = Site::with(&[("a", &("größe über wörter ab cd ".repeat(400_000) + "QZQ1\n"))]);
    let found = site.ok("grep", json!({ "pattern": r"\b(\w+\s*){1,20}\b[QZ]{3}\d" })).await;
    assert_has(found, "too slow on a long line): a]");
}

#[tokio::test]
async fn an_endless_ignore_file_is_named_and_the_search_goes_on() {
    let site = Site::with(&[(".gitignore", "b"), ("b", "x"), ("src/a", "x")]);
    site.link("src/.gitignore", "/dev/zero");
    let found = site.ok("grep", json!({ "pattern": "x" })).await;
    assert!(
        found.starts_with("src/a:1: x\n[No ignore file is obeyed") && found.ends_with("./src]")
    );
    site.ok("bash", json!({ "command": "mkfifo .ignore" })).await;
    assert!(site.ok("find", json!({ "pattern": "a", "path": "src" })).await.starts_with("src/a\n"));
}

#[tokio::test]
async fn a_notebook_is_shown_without_its_plots_and_so_cannot_be_written_whole() {
    let plot = json!({ "data": { "image/png": "A".repeat(90_000) } });
    let cells = ["one()", "two()"].map(|code| json!({ "outputs": [plot], "source": [code] }));
    let site = Site::with(&[("a.ipynb", &format!("{:#}", json!({ "cells": cells })))]);
    let shown = site.ok("read", json!({ "path": "a.ipynb" })).await;
    assert!(shown.contains("two()") && shown.len() < 1000, "{shown:.2000}");
    assert_has(site.error("write", write("a.ipynb", &shown)).await, "only a part");
}

#[tokio::test]
async fn a_long_command_runs_and_an_edits_details_are_bounded() {
    let site = Site::new();
    let line = "x".repeat(1 << 20);
    site.ok("bash", json!({ "command": format!("cat > a <<'END'\n{line}OLD\nEND") })).await;
    let edited =
        site.output("edit", json!({ "path": "a", "oldText": "OLD", "newText": "NEW" })).await;
    assert!(site.get("a") == line + "NEW\n" && edited.details.to_string().len() < 300_000);
}
