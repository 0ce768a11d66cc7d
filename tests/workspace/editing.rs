use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn edits(path: &str, pairs: &[(&str, &str)]) -> Value {
    json!({ "path": path, "edits": pairs.iter().map(|(old, new)| json!({ "oldText": old, "newText": new })).collect::<Value>() })
}

#[tokio::test]
async fn an_edit_changes_no_byte_that_it_was_not_asked_to() {
    let site = Site::new();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>();
    let cases: [(&[u8], _, _, &[u8]); 14] = [
        (b"\xEF\xBB\xBFa\r\nb\r\n", "a\nb", "x\ny\nz", b"\xEF\xBB\xBFx\r\ny\r\nz\r\n"),
        (b"a\r\nb", "b", "b\r\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nc\nD", b"a\r\nB\nc\r\nD\n"),
        (b"caf\xE9\nx = 1\n\xFF", "x = 1", "x = 2", b"caf\xE9\nx = 2\n\xFF"),
        (b"1 caf\xE9 2", "1 café 2", "3 café 4", b"3 caf\xE9 4"),
        (b"a\0b\0", "b", "c", b"a\0c\0"),
        (
            "say “hi” – 1  \nend’".as_bytes(),
            "say \"hi\" - 1\nend",
            "say \"hi\" - 2\nend",
            "say “hi” – 2  \nend’".as_bytes(),
        ),
        ("“a” \"a\"".as_bytes(), "“a”", "'a'", b"'a' \"a\""),
        (b"a\nb\n", "a  \nb", "a  \nc  \nb", b"a\nc  \nb\n"),
        (
            "# Say “hi”\nrun()".as_bytes(),
            "# Say \"hi\"\nrun()",
            "print(\"hi\")\nrun()",
            b"print(\"hi\")\nrun()",
        ),
        (b"caf\xE9\ngr\xFCn\n", "café\ngrün\n", "grün\ncafé\n", b"gr\xFCn\ncaf\xE9\n"),
        (b"\xC3\xA9\n\xFE\nx", "\u{fffd}\nx", "y\n\u{fffd}", b"\xC3\xA9\ny\n\xFE"),
        (b"$1 a", "a", "$0 $& \\1", b"$1 $0 $& \\1"),
        (&utf16("\u{feff}é\r\n🦀\r\n"), "é\n", "e\nf\n", &utf16("\u{feff}e\r\nf\r\n🦀\r\n")),
    ];
    for (before, old, new, after) in cases {
        site.put("f", before);
        site.ok("edit", edits("f", &[(old, new)])).await;
        assert_eq!(
            fs::read(site.root.join("f")).unwrap().escape_ascii().to_string(),
            after.escape_ascii().to_string()
        );
    }
}

#[tokio::test]
async fn edits_match_the_original_and_one_bad_edit_changes_nothing() {
    let site = Site::with(&[("f", "one\ntwo\nooo\n")]);
    for (pairs, cause) in [
        (&[("one", "1"), ("three", "3")][..], "edit 2 is not in the file"),
        (&[("one", "x"), ("x", "y")], "edit 2 is not in the file"),
        (&[("oo", "o")], "more than once, first on lines 3 and 3"),
        (&[("two", "2"), ("ne\nt", "")], "overlap"),
        (&[("", "x")], "is empty"),
        (&[("one", "one")], "change nothing"),
        (&[], "at least one"),
    ] {
        assert_has(site.error("edit", edits("f", pairs)).await, cause);
        assert_eq!(site.get("f"), "one\ntwo\nooo\n");
    }
    site.ok("edit", edits("f", &[("two", "one"), ("one", "two")])).await;
    assert_eq!(site.get("f"), "two\none\nooo\n");
}

#[tokio::test]
async fn edit_takes_the_other_spellings_and_reports_as_pi_does() {
    let site = Site::new();
    let edit = json!({ "oldText": "beta", "newText": "gamma" });
    for mut arguments in
        [edit.clone(), json!({ "edits": edit }), json!({ "edits": json!([edit]).to_string() })]
    {
        site.put("notes.txt", "alpha\nbeta\n");
        arguments["path"] = json!("notes.txt");
        let patch = "--- notes.txt\n+++ notes.txt\n@@ -1,2 +1,2 @@\n alpha\n-beta\n+gamma\n";
        assert_eq!(
            site.output("edit", arguments).await.details,
            json!({ "diff": " 1 alpha\n-2 beta\n+2 gamma", "patch": patch, "firstChangedLine": 2 })
        );
    }
}

#[tokio::test]
async fn a_file_is_replaced_whole_and_keeps_its_permissions() {
    let site = Site::new();
    let path = site.root.join("a/b/run.sh");
    site.ok("write", json!({ "path": "a/b/run.sh", "content": "old" })).await;
    for (tool, before, arguments) in [
        ("edit", "old", edits("a/b/run.sh", &[("old", "new")])),
        ("write", "new", json!({ "path": "a/b/run.sh", "content": "newer" })),
    ] {
        fs::set_permissions(&path, Permissions::from_mode(0o750)).unwrap();
        let (mut reader, mut seen) = (fs::File::open(&path).unwrap(), String::new());
        site.ok(tool, arguments).await;
        reader.read_to_string(&mut seen).unwrap();
        assert_eq!(
            (seen.as_str(), path.metadata().unwrap().permissions().mode() & 0o777),
            (before, 0o750)
        );
    }
    fs::set_permissions(&path, Permissions::from_mode(0o444)).unwrap();
    for (path, cause) in
        [("a/b/run.sh", "read-only"), ("a", "folder"), (".", "folder"), ("c/", "folder")]
    {
        assert_has(site.error("write", json!({ "path": path, "content": "" })).await, cause);
    }
    assert_has(
        site.error("write", json!({ "path": "a/b/run.sh", "content": null })).await,
        "content",
    );
    assert_eq!(
        (site.get("a/b/run.sh"), path.parent().unwrap().read_dir().unwrap().count()),
        ("newer".into(), 1)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn two_agents_lose_no_edit_even_through_a_link() {
    let lines =
        |mark: &str| (0..60).map(|number| format!("<{number}{mark}>\n")).collect::<String>();
    let site = Site::with(&[("dir/f", &lines(""))]);
    site.link("link", "dir/f");
    let run = |path: &str, first: usize| {
        let edit = |number| edits(path, &[(&format!("<{number}>"), &format!("<{number}!>"))]);
        let reply = (first..60)
            .step_by(2)
            .fold(Reply::new(), |reply, number| reply.and_call("edit", edit(number)));
        let tools = Workspace::new(&site.root).unwrap().tools(["edit"]).unwrap();
        let agent = Agent::builder(ScriptedProvider::new([reply, "done".into()]))
            .tools(tools)
            .build()
            .unwrap();
        tokio::spawn(agent.prompt("go").into_future())
    };
    for run in [run("dir/f", 0), run("link", 1)] {
        run.await.unwrap().unwrap();
    }
    assert_eq!(site.get("dir/f"), lines("!"));
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_on_one_file_keep_their_order_under_any_name() {
    let site = Site::new();
    site.link("link", "dir/f");
    let mut reply = Reply::call("write", json!({ "path": "dir/f", "content": "<0>" }));
    for (number, path) in (0..20).zip(["link", "./dir/f"].iter().cycle()) {
        reply = reply.and_call(
            "edit",
            edits(path, &[(&format!("<{number}>"), &format!("<{}>", number + 1))]),
        );
    }
    let reply = reply
        .and_call("grep", json!({ "pattern": "<" }))
        .and_call("bash", json!({ "command": "cat link; echo x > link" }));
    let outcome = site
        .agent(reply.and_call("read", json!({ "path": "link" })))
        .build()
        .unwrap()
        .prompt("go")
        .await
        .unwrap();
    let texts: Vec<_> = outcome.messages.iter().map(Message::text).collect();
    assert_eq!(texts[23..], ["dir/f:1: <20>", "<20>", "x\n", "done"]);
}

#[test]
fn the_tools_declare_what_they_are() {
    let site = Site::new();
    for (tool, name) in site.workspace.tools(Workspace::ALL).unwrap().iter().zip(Workspace::ALL) {
        assert_eq!(tool.is_read_only(&json!({})), Workspace::READ_ONLY.contains(&name));
        assert_eq!(
            tool.execution_mode() == ExecutionMode::Exclusive,
            ["bash", "powershell"].contains(&name)
        );
    }
    let parallel = site.workspace.with_shell_mode(ExecutionMode::Parallel).tools(["bash"]).unwrap();
    assert_eq!(parallel[0].execution_mode(), ExecutionMode::Parallel);
}

#[tokio::test]
async fn an_edit_that_would_have_to_guess_at_unreadable_bytes_is_refused() {
    let site = Site::new();
    site.put("f", b"\xC3\xA9\xC3\xA9\n\xFE\n\xFF\nx");
    for (old, new) in [("\u{fffd}\n\u{fffd}\nx", "\u{fffd}\nx"), ("x", "caf\u{fffd}")] {
        assert_has(site.error("edit", edits("f", &[(old, new)])).await, "not UTF-8");
    }
}
