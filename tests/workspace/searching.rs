use crate::support::*;

fn project() -> Site {
    Site::with(&[
        (".gitignore", "target\n"),
        (".git/config", "needle"),
        (".env", "needle"),
        ("target/a.rs", "needle"),
        ("blob.bin", "\0needle"),
        ("src/a.rs", "one\nneedle(x)\nthree\nfour\n"),
        ("src/deep/B.rs", "NEEDLE"),
    ])
}

#[tokio::test]
async fn grep_has_pis_options() {
    let site = project();
    let skipped = "[Not searched (binary): blob.bin]\n[Not searched (may hold secrets): .env]";
    assert_eq!(
        site.ok("grep", json!({ "pattern": "needle" })).await,
        format!("src/a.rs:2: needle(x)\n{skipped}")
    );
    std::fs::rename(site.root.join(".env"), site.root.join(".hidden")).unwrap();
    std::fs::remove_file(site.root.join("blob.bin")).unwrap();
    for (arguments, expected) in [
        (json!({ "pattern": "needle" }), ".hidden:1: needle\nsrc/a.rs:2: needle(x)"),
        (
            json!({ "pattern": "needle", "ignoreCase": true, "glob": "*.rs" }),
            "src/a.rs:2: needle(x)\nsrc/deep/B.rs:1: NEEDLE",
        ),
        (
            json!({ "pattern": "(?i)needle", "path": "src", "glob": "deep/*" }),
            "src/deep/B.rs:1: NEEDLE",
        ),
        (json!({ "pattern": "needle", "glob": "!*.rs" }), ".hidden:1: needle"),
        (
            json!({ "pattern": "e(x", "literal": true, "context": 1 }),
            "src/a.rs-1- one\nsrc/a.rs:2: needle(x)\nsrc/a.rs-3- three",
        ),
        (json!({ "pattern": "needle", "path": "target/a.rs" }), "target/a.rs:1: needle"),
        (json!({ "pattern": "--version" }), "No matches."),
    ] {
        assert_eq!(site.ok("grep", arguments).await, expected);
    }
    assert_has(site.error("grep", json!({ "pattern": "e(x" })).await, "unclosed group");
    assert_has(site.error("grep", json!({ "pattern": "x", "path": "none" })).await, "No such file");
    assert_has(site.error("find", json!({ "pattern": "[" })).await, "unclosed");
}

#[tokio::test]
async fn find_and_ls_show_what_they_say() {
    let site = project();
    for (pattern, expected) in [
        ("*.rs", "src/a.rs\nsrc/deep/B.rs"),
        ("src/*.rs", "src/a.rs"),
        ("./src/**/B.*", "src/deep/B.rs"),
        ("{deep,.env}", ".env\nsrc/deep/"),
    ] {
        assert_eq!(site.ok("find", json!({ "pattern": pattern })).await, expected);
    }
    site.put("C", "");
    assert_eq!(
        site.ok("ls", json!({})).await,
        ".env\n.git/\n.gitignore\nblob.bin\nC\nsrc/\ntarget/"
    );
}

#[tokio::test]
async fn a_limit_keeps_the_first_by_path_and_says_so_only_if_there_was_more() {
    let site = Site::new();
    (0..300).for_each(|number| site.put(&format!("{:02}/{}", number / 10, number % 10), "hit"));
    for (tool, pattern, all, first) in [
        ("grep", Some("hit"), 300, "00/0:1: hit\n00/1:1: hit\n"),
        ("find", Some("[0-9]"), 300, "00/0\n00/1\n"),
        ("ls", None, 30, "00/\n01/\n"),
    ] {
        let limited =
            async |limit: usize| site.ok(tool, json!({ "pattern": pattern, "limit": limit })).await;
        assert!(
            limited(2).await.starts_with(&format!("{first}\n[Stopped at the limit of 2")),
            "{tool}"
        );
        assert_eq!(limited(all).await.lines().count(), all);
    }
    assert_has(
        site.ok("grep", json!({ "pattern": "hit" })).await,
        "09/9:1: hit\n\n[Stopped at the limit of 100",
    );
}

#[tokio::test]
async fn long_lines_and_long_output_are_cut() {
    let site = Site::with(&[("f", &format!("{}\n", "é".repeat(600)).repeat(200))]);
    let output = site.ok("grep", json!({ "pattern": "é", "limit": 1000 })).await;
    assert!(
        output.starts_with(&format!("f:1: {} [line cut]\n", "é".repeat(500)))
            && output.len() < 51_300
    );
    assert_has(output, "[Cut at");
}

#[tokio::test]
async fn only_the_repositorys_own_rules_hide_files_and_globs_can_be_anchored_or_leave_out_folders()
{
    let site =
        Site::with(&[("../.gitignore", "*"), ("src/a", "x"), ("v/src/b", "x"), ("bin", "\0x")]);
    for _ in ["outside a repository", "inside one"] {
        for (glob, note) in [("./src/*", ""), ("!v", "\n[Not searched (binary): bin]")] {
            assert_eq!(
                site.ok("grep", json!({ "pattern": "x", "glob": glob })).await,
                format!("src/a:1: x{note}")
            );
        }
        site.put(".git/HEAD", "");
    }
    assert_has(site.ok("grep", json!({ "pattern": "x", "path": "bin" })).await, "bin:");
}
