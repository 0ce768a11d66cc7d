use std::time::Duration;

use crate::support::*;

#[tokio::test]
async fn output_and_errors_come_in_order_with_the_exit_status() {
    let site = Site::new();
    let output =
        site.ok("bash", json!({ "command": "pwd; echo two >&2; cat; printf 'caf\\xe9'" })).await;
    assert_eq!(output, format!("{}\ntwo\ncafé", site.root.display()));
    assert_eq!(
        site.error("bash", json!({ "command": "echo no; exit 3" })).await,
        "no\n\nThe command exited with code 3."
    );
    assert_has(site.error("bash", json!({ "command": "kill -9 $$" })).await, "SIGKILL");
    assert_has(site.error("bash", json!({ "command": "true", "timeout": -1 })).await, "positive");
    assert_eq!(
        site.ok("bash", json!({ "command": "true", "timeout": 1e300 })).await,
        "[No output.]"
    );
}

#[tokio::test]
async fn long_output_keeps_its_end_and_the_rest_can_be_read_until_the_workspace_goes() {
    let site = Site::new();
    let mut saved = Vec::new();
    for (lines, first_shown) in [(2001, "2\n"), (100_000, "98001\n")] {
        let output = site.output("bash", json!({ "command": format!("seq {lines}") })).await;
        assert!(
            output.text().starts_with(first_shown)
                && output.text().contains(&format!("\n{lines}\n\n["))
        );
        let path = output.details["fullOutputPath"].as_str().unwrap().to_owned();
        assert_eq!(std::fs::read_to_string(&path).unwrap().lines().count(), lines);
        assert!(site.ok("read", json!({ "path": path })).await.starts_with("1\n2\n"));
        saved.push(path);
    }
    drop(site);
    assert!(saved.iter().all(|path| !std::fs::exists(path).unwrap()));
}

#[tokio::test]
async fn huge_output_stays_bounded_in_the_result_and_on_disk() {
    let site = Site::new();
    let output = site.output("bash", json!({ "command": "head -c 100000000 /dev/zero" })).await;
    let path = std::path::PathBuf::from(output.details["fullOutputPath"].as_str().unwrap());
    assert!(output.text().len() < 52_000 && path.metadata().unwrap().len() == 32 << 20);
    for number in 0..10 {
        site.ok("bash", json!({ "command": format!("seq 300{number}") })).await;
    }
    assert_eq!(path.parent().unwrap().read_dir().unwrap().count(), 8);
}

/// Starts a child, a grandchild that ignores SIGTERM, and a daemon in a session of its own.
const FAMILY: &str = "sleep 300 & echo $! >> pids
    (trap '' TERM; sleep 300 & echo $! >> pids)
    (setsid sh -c 'echo $$ >> pids; exec sleep 300' &)
    until [ $(wc -l < pids) = 3 ]; do sleep 0.01; done; echo $$ >> pids; echo ready";

#[cfg(target_os = "linux")]
#[tokio::test]
async fn every_way_of_ending_ends_the_whole_tree() {
    for ending in ["exit", "own timeout", "agent's timeout", "abort", "drop"] {
        let site = Site::new();
        let command = if ending == "exit" {
            FAMILY.into()
        } else {
            format!("{FAMILY}; trap '' TERM; sleep 300")
        };
        let reply = Reply::call(
            "bash",
            json!({ "command": command, "timeout": (ending == "own timeout").then_some(2) }),
        );
        let limit = Duration::from_secs(if ending == "agent's timeout" { 2 } else { 60 });
        let session = site.agent(reply).tool_timeout(limit).build().unwrap().session();
        let mut run = session.prompt("go");
        while let Some(event) = run.next().await {
            match event {
                Event::ToolExecutionUpdate { content, .. } if content.is_empty() => {}
                Event::ToolExecutionUpdate { .. } if ending == "abort" => session.abort(),
                Event::ToolExecutionUpdate { .. } if ending == "drop" => break,
                _ => {}
            }
        }
        drop(run);
        let result = session.messages()[2].text();
        assert_has(
            &result,
            match ending {
                "exit" => "ready",
                "own timeout" => "ready\n\nThe command timed out",
                "abort" => "ready\n\nThe command was aborted",
                "drop" => "interrupted",
                _ => "timed out",
            },
        );
        let pids = site.get("pids");
        assert_eq!(pids.lines().count(), 4);
        let is_running = |pid| {
            std::fs::read_to_string(format!("/proc/{pid}/stat"))
                .is_ok_and(|stat| !stat.contains(") Z "))
        };
        eventually(ending, || !pids.lines().any(is_running)).await;
    }
}

#[tokio::test]
#[ignore = "needs pwsh; run tests/outside.sh"]
async fn powershell_is_the_same_tool() {
    let site = Site::new();
    assert_eq!(
        site.ok("powershell", json!({ "command": "$a = \"é\"\nWrite-Output \"$a $(1 + 1)\"" }))
            .await,
        "é 2\n"
    );
    assert_has(site.error("powershell", json!({ "command": "exit 3" })).await, "code 3");
}

#[tokio::test]
async fn the_end_of_a_very_long_line_is_shown() {
    let output = Site::new().ok("bash", json!({ "command": "printf '%0100000d\\nend' 7" })).await;
    assert_has(output, "0007\nend");
}
