//! The time to a trivial child's result, and `fan_out` beside `buffer_unordered`. Linux only.
//!
//!     [PI=path/to/pi] cargo bench --features full --bench subagents

use std::convert::Infallible;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use futures::{Stream, StreamExt, stream};
use pi_agent::subagent::{ChildProcess, Subagents, Waited};
use pi_agent::testing::ScriptedProvider;
use pi_agent::{Agent, Endpoint, Provider, fan_out, json};

mod support;
use support::{median, peak_mib};

/// Answers every request at once, with a word.
fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let chunk = json!({ "choices": [{ "index": 0, "delta": { "content": "Hello." }, "finish_reason": "stop" }] });
    let head = "HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n";
    let response = format!("{head}data: {chunk}\n\ndata: [DONE]\n\n");
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            BufReader::new(&socket).skip_until(b'{').unwrap();
            socket.write_all(response.as_bytes()).unwrap();
            socket.shutdown(std::net::Shutdown::Write).unwrap();
            let _ = std::io::copy(&mut socket, &mut std::io::sink());
        }
    });
    url
}

async fn child(about: &str, subagents: Subagents, provider: impl Provider) {
    let agent = Agent::builder(provider).build().unwrap();
    let time = median(101, async || {
        let jobs = subagents.jobs(&agent.session());
        let waited = jobs.wait(&jobs.spawn("hi").unwrap(), None).await.unwrap();
        assert!(matches!(waited, Waited::Ended(report) if report.text == "Hello."));
    });
    println!("| {about} | {:.1?} |", time.await);
}

async fn children() {
    let (url, home) = (serve(), tempfile::tempdir().unwrap());
    let endpoint = || Endpoint::openai_compatible(&url, "m");
    let process = ChildProcess::stock(env!("CARGO_BIN_EXE_pi-agent"))
        .env("HOME", home.path().to_str().unwrap());
    child("In process, scripted", Subagents::new(), ScriptedProvider::from_fn(|_| "Hello.".into()))
        .await;
    child("In process", Subagents::new(), endpoint()).await;
    child("As a process", Subagents::new().in_processes(process), endpoint()).await;

    let Some(pi) = std::env::var_os("PI") else { return };
    let mock = json!({ "baseUrl": url, "api": "openai-completions", "apiKey": "none", "models": [{ "id": "m" }] });
    std::fs::write(
        home.path().join("models.json"),
        json!({ "providers": { "mock": mock } }).to_string(),
    )
    .unwrap();
    let mut pi = Command::new(pi);
    pi.args("--offline --provider mock --model m --mode json --no-session -p hi".split(' '));
    pi.env("PI_CODING_AGENT_DIR", home.path()).current_dir(home.path()).stdin(Stdio::null());
    let time = median(11, async || {
        assert!(String::from_utf8(pi.output().unwrap().stdout).unwrap().contains("Hello."));
    });
    println!("| The Pi CLI | {:.1?} |", time.await);
}

/// Pends once, as real work would.
async fn work(item: u32) -> Result<u32, Infallible> {
    let mut pended = false;
    std::future::poll_fn(|cx| match std::mem::replace(&mut pended, true) {
        true => std::task::Poll::Ready(Ok(std::hint::black_box(item))),
        false => {
            cx.waker().wake_by_ref();
            std::task::Poll::Pending
        }
    })
    .await
}

async fn per_item<S: Stream>(about: &str, items: u32, results: impl Fn() -> S) {
    let time = median(7, async || assert_eq!(results().count().await, items as usize)).await;
    println!("| {about} | {items} | {:?} | {:.1} MiB |", time / items, peak_mib());
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for items in [10_000, 1_000_000] {
        per_item("buffer_unordered", items, || {
            stream::iter(0..items).map(work).buffer_unordered(16)
        })
        .await;
        per_item("fan_out", items, || fan_out(0..items, work)).await;
        per_item("fan_out, in order", items, || fan_out(0..items, work).in_order()).await;
    }
    children().await;
}
