use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::support::*;

#[tokio::test]
async fn no_file_tool_leaves_the_roots() {
    let site =
        Site::with(&[("../secret", "SECRET"), ("../root-twin/secret", "SECRET"), ("dir/a", "")]);
    site.link("out", "..");
    site.link("file", site.root.join("../secret"));
    site.link("dangling", "../created");
    site.link("dir/up", "..");
    let absolute = site.root.join("../secret");
    for path in [
        "../secret",
        "../root-twin/secret",
        absolute.to_str().unwrap(),
        "out/secret",
        "file",
        "dangling",
        "dir/up/../secret",
        "none/../../secret",
        "none/../out/secret",
        "out/new/x",
    ] {
        for (tool, mut arguments) in [
            ("read", json!({})),
            ("write", json!({ "content": "x" })),
            ("edit", json!({ "oldText": "SECRET", "newText": "x" })),
            ("grep", json!({ "pattern": "S" })),
            ("find", json!({ "pattern": "S" })),
            ("ls", json!({})),
        ] {
            arguments["path"] = json!(path);
            assert_has(site.error(tool, arguments).await, "outside the workspace");
        }
    }
    assert_eq!(site.ok("grep", json!({ "pattern": "SECRET" })).await, "No matches.");
    assert_eq!(site.ok("find", json!({ "pattern": "secret" })).await, "Nothing matches.");
    assert_eq!(
        (site.get("../secret"), site.root.join("..").read_dir().unwrap().count()),
        ("SECRET".into(), 3)
    );
}

#[tokio::test]
async fn links_and_dots_that_stay_inside_work() {
    let site = Site::with(&[("dir/a", "one")]);
    site.link("absolute", site.root.join("dir/a"));
    site.link("loop", "loop");
    site.ok("read", json!({ "path": "dir/a" })).await;
    site.ok("write", json!({ "path": "../root/absolute", "content": "two" })).await;
    assert!(site.root.join("absolute").is_symlink());
    assert_eq!(site.ok("read", json!({ "path": "dir/../dir/./a" })).await, "two");
    assert_has(site.error("read", json!({ "path": "loop" })).await, "symbolic links");
}

#[tokio::test]
async fn further_roots_allow_what_they_say() {
    let mut site = Site::with(&[("../docs/a", "doc"), ("../build/a", "")]);
    site.workspace = site
        .workspace
        .with_readable([site.root.join("../docs")])
        .unwrap()
        .with_root(site.root.join("../build"))
        .unwrap();
    assert_eq!(site.ok("read", json!({ "path": "../docs/a" })).await, "doc");
    assert_has(
        site.error("write", json!({ "path": "../docs/a", "content": "" })).await,
        "only be read",
    );
    site.ok("write", json!({ "path": "../build/a", "content": "" })).await;
    assert_has(Workspace::new(site.root.join("nowhere")).unwrap_err(), "nowhere");
    assert_has(site.workspace.tools(["cat"]).err().unwrap(), "read, grep");
}

#[tokio::test]
async fn a_link_swapped_in_after_the_check_does_not_lead_outside() {
    let site = Site::with(&[("../out/f", "SECRET"), ("real/f", "inside")]);
    site.link("link", "../out");
    let (root, done) = (site.root.clone(), std::sync::Arc::new(AtomicBool::new(false)));
    let stop = done.clone();
    let swapper = std::thread::spawn(move || {
        for name in ["real", "link"].iter().cycle().take_while(|_| !stop.load(Relaxed)) {
            std::fs::rename(root.join(name), root.join("dir")).unwrap();
            std::fs::rename(root.join("dir"), root.join(name)).unwrap();
        }
    });
    let tools = site.workspace.tools(["read", "grep"]).unwrap();
    let mut seen = String::new();
    for tool in [&tools[0]; 2000].into_iter().chain([&tools[1]; 200]) {
        let output =
            tool.call(json!({ "path": "dir/f", "pattern": "." }), ToolContext::default()).await;
        seen += &output.map(|output| output.text()).unwrap_or_default();
    }
    done.store(true, Relaxed);
    swapper.join().unwrap();
    assert!(!seen.contains("SECRET"));
}
