use crate::support::*;

#[test]
fn only_a_config_that_is_named_adds_the_tool() {
    let connect = Response::new("", &[("mcp", json!({ "connect": "s" }))]);
    let rig = Rig::new([Response::text("a"), connect, Response::text("b")]);
    let entry = json!({ "command": "sh", "args": ["-c", "env > ran; echo broken >&2; exit 1"] });
    for file in ["work/.mcp.json", "work/.pi/mcp.json"] {
        rig.put(file, &json!({ "mcpServers": { "s": entry, "odd": {} } }).to_string());
    }
    let ran = rig.folder.path().join("work/ran");
    rig.run(&["--trust-project", "hi"], "");
    assert!(!ran.exists() && !rig.requests()[0].to_string().contains("\"mcp\""));

    let second = rig.run(&["--no-tools", "--mcp-config", ".mcp.json", "hi"], "");
    assert!(
        second.code == Some(0) && second.err.contains("warning: MCP server `odd`"),
        "{second:?}"
    );
    let request = &rig.requests()[2];
    assert_eq!(request["tools"].as_array().unwrap().len(), 1);
    assert!(request["messages"][3]["content"].as_str().unwrap().contains("Its stderr: broken"));
    assert!(!std::fs::read_to_string(ran).unwrap().contains(KEY));

    let missing = rig.run(&["--mcp-config", "none.json", "hi"], "");
    assert!(missing.code == Some(1) && missing.err.contains("none.json"), "{missing:?}");
}
