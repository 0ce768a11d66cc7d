//! Appending to and opening session files, and many subscribers on one run.
//!
//!     [NODE_MODULES=folder/with/pi] cargo bench --bench sessions

use std::process::Command;

use futures::StreamExt;
use pi_agent::feed::{Feed, Seen};
use pi_agent::message::{AssistantMessage, Block, StopReason, ToolResultMessage};
use pi_agent::store::{FileStore, Store};
use pi_agent::testing::{Reply, ScriptedProvider};
use pi_agent::{Agent, Content, Message, ToolCall, json};

mod support;
use support::median;

/// A reply with a call, and its result of about this many bytes of code.
fn exchange(bytes: usize) -> [Message; 2] {
    let call = ToolCall::new("call_0123456789", "read", json!({ "path": "src/agent/turns.rs" }));
    let line = "    let message = format!(\"the naïve run had {number} turns\");\n";
    let result =
        ToolResultMessage::new(&call, [Content::text(line.repeat(bytes / line.len() + 1))]);
    [
        AssistantMessage::new(
            [Block::text("Let me look at that file."), call.into()],
            StopReason::ToolUse,
        )
        .into(),
        result.into(),
    ]
}

async fn files() {
    let folder = tempfile::tempdir().unwrap();
    let store = FileStore::new(folder.path());
    let agent =
        || Agent::builder(ScriptedProvider::new(["unused"])).store(store.clone()).build().unwrap();
    let fill = async |id: &str, exchanges: usize, bytes: usize| {
        let session = agent().open(id).await.unwrap();
        session.append(std::iter::repeat_n(exchange(bytes), exchanges).flatten()).unwrap();
        session.flush().await.map(|()| session).unwrap()
    };
    for entries in [10, 100_000, 10] {
        let session = fill(&format!("append-{}", fastrand::u64(..)), entries / 2, 100).await;
        let time = median(101, async || {
            session.append(["One more."]).unwrap();
            session.flush().await.unwrap();
        });
        println!("| An append at entry {entries} | {:.0?} |", time.await);
    }
    for (exchanges, bytes) in [(2_000, 47_000), (20_000, 3_900), (110_000, 100)] {
        let id = format!("open-{bytes}");
        drop(fill(&id, exchanges, bytes).await);
        let mut kept = Vec::new();
        let ours = median(5, async || kept.push(agent().open(&id).await.unwrap())).await;
        let path = store.path(&id).unwrap();
        let pi = std::env::var_os("NODE_MODULES").map(|_| {
            let ran = Command::new("node")
                .arg("tests/pi-files/open.mjs")
                .arg(&path)
                .arg("--time")
                .output();
            String::from_utf8(ran.unwrap().stdout).unwrap().trim().parse::<f64>().unwrap()
        });
        let megabytes = path.metadata().unwrap().len() / 1_000_000;
        println!(
            "| Opening {megabytes} MB, {} entries | {ours:.0?} | Pi: {pi:.0?} ms |",
            exchanges * 2
        );
    }
}

async fn subscribers(count: usize) {
    let reply = Reply::text("word ".repeat(1000));
    let agent = Agent::builder(ScriptedProvider::from_fn(move |_| reply.clone())).build().unwrap();
    let time = median(11, async || {
        let feed = Feed::new(&agent.session());
        let read = || {
            feed.subscribe(Some(feed.last()))
                .filter(|(_, it)| std::future::ready(matches!(it, Seen::Event(_))))
        };
        let readers: Vec<_> = (0..count).map(|_| tokio::spawn(read().count())).collect();
        feed.detach(feed.session().prompt("go")).await.unwrap().await.unwrap().unwrap();
        drop(feed);
        for reader in readers {
            assert_eq!(reader.await.unwrap(), 1010);
        }
    });
    println!("| 1,010 events to {count} subscribers | {:.1?} |", time.await);
}

#[tokio::main]
async fn main() {
    for count in [1, 1000, 10_000] {
        subscribers(count).await;
    }
    files().await;
}
