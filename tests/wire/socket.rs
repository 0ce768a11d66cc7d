//! The Responses WebSocket mode against a real server on 127.0.0.1.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use pi_agent::provider::Connection;
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::Message as Frame;

use crate::loopback::{Peer, listen};
use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
enum Act {
    Answer,
    Call,
    AnswerAndClose,
    AnswerAndPing,
    Forget,
    Break,
    Stall,
    Ignore,
    Flood,
}

#[derive(Default)]
struct Script {
    acts: VecDeque<Act>,
    refuses_sockets: bool,
    /// For each request: its socket or `http`, its number of items, and the response that it builds on.
    log: Vec<String>,
}

fn take(script: &Mutex<Script>, via: &str, request: &Value) -> (Act, Vec<Value>) {
    let mut script = script.lock().unwrap();
    let previous = request["previous_response_id"].as_str();
    if previous.is_none() {
        crate::rules::check(Format::Responses, request);
    }
    assert!(
        request["instructions"] == "Be brief."
            && (via == "http") == request.get("stream").is_some()
    );
    script.log.push(format!(
        "{via} {} {}",
        items(&request["input"]).len(),
        previous.unwrap_or("-")
    ));
    let (act, id) =
        (script.acts.pop_front().unwrap_or(Act::Answer), format!("r{}", script.log.len()));
    let mut events = Format::Responses.events(&["ok"], if act == Act::Call { &["a"] } else { &[] });
    events
        .iter_mut()
        .filter_map(|event| event.get_mut("response"))
        .for_each(|response| response["id"] = json!(id));
    match act {
        Act::Forget => {
            events = vec![
                json!({ "type": "error", "status": 400, "error": { "code": "previous_response_not_found" } }),
            ]
        }
        Act::Break | Act::Stall => events.truncate(3),
        Act::Ignore | Act::Flood => events.clear(),
        _ => {}
    }
    (act, events)
}

async fn serve(script: Arc<Mutex<Script>>, socket: TcpStream, number: usize) {
    let mut method = [0];
    socket.peek(&mut method).await.unwrap();
    if method == *b"P" {
        let mut peer = Peer::new(socket);
        let (_, events) = take(&script, "http", &peer.request().await);
        return peer
            .write(&format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}", sse(&events)))
            .await;
    }
    if script.lock().unwrap().refuses_sockets {
        script.lock().unwrap().log.push("refused".into());
        return Peer::new(socket)
            .write("HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n")
            .await;
    }
    let mut socket = tokio_tungstenite::accept_async(socket).await.unwrap();
    while let Some(Ok(Frame::Text(text))) = socket.next().await {
        let request: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(request["type"], "response.create");
        let (act, events) = take(&script, &format!("ws{number}"), &request);
        for event in events {
            socket.send(Frame::text(format!("{event:#}"))).await.unwrap();
        }
        while act == Act::Flood && socket.feed(Frame::Ping("there?".into())).await.is_ok() {}
        if act == Act::AnswerAndPing {
            socket.send(Frame::Ping("there?".into())).await.unwrap();
            assert!(socket.next().await.unwrap().unwrap().is_pong());
            script.lock().unwrap().log.push("pong".into());
        }
        if let Act::AnswerAndClose | Act::Break = act {
            return;
        }
    }
}

async fn accept(listener: TcpListener, script: Arc<Mutex<Script>>) {
    for number in 1.. {
        tokio::spawn(serve(script.clone(), listener.accept().await.unwrap().0, number));
    }
}

async fn start(
    acts: &[Act],
    endpoint: impl FnOnce(Endpoint) -> Endpoint,
) -> (AgentBuilder, Arc<Mutex<Script>>) {
    let (listener, url) = listen().await;
    let script =
        Arc::new(Mutex::new(Script { acts: acts.iter().copied().collect(), ..Script::default() }));
    tokio::spawn(accept(listener, script.clone()));
    let model = endpoint(
        Endpoint::openai("m").base_url(&url).api_key(KEY).connection(Connection::WebSocket),
    );
    let retry = RetryPolicy { first_delay: Duration::ZERO, ..RetryPolicy::default() };
    (Agent::builder(model).system("Be brief.").retry(retry), script)
}

async fn two_prompts(agent: AgentBuilder, script: &Mutex<Script>) -> Vec<String> {
    let session = agent.build().unwrap().session();
    for prompt in ["one", "two"] {
        assert_eq!(session.prompt(prompt).await.unwrap().text(), "ok");
    }
    std::mem::take(&mut script.lock().unwrap().log)
}

#[tokio::test]
async fn only_new_items_are_sent_and_no_failure_loses_a_turn() {
    use Act::*;
    for (acts, expected) in [
        (&[Call][..], &["ws1 1 -", "ws1 1 r1", "ws1 1 r2"][..]),
        (&[AnswerAndClose], &["ws1 1 -", "ws2 3 -"]),
        (&[Answer, Forget], &["ws1 1 -", "ws1 1 r1", "ws2 3 -"]),
        (&[Answer, Break], &["ws1 1 -", "ws1 1 r1", "ws2 3 -"]),
        (&[Break, Break], &["ws1 1 -", "ws2 1 -", "http 1 -", "http 3 -"]),
        (&[Forget, Forget], &["ws1 1 -", "ws2 1 -", "http 1 -", "http 3 -"]),
    ] {
        let (agent, script) = start(acts, |it| it).await;
        assert_eq!(two_prompts(agent, &script).await, expected);
    }
}

#[tokio::test]
async fn http_is_used_where_sockets_are_refused_or_not_chosen() {
    for (connection, expected) in [
        (Connection::WebSocket, &["refused", "http 1 -", "http 3 -"][..]),
        (Connection::Auto, &["http 1 -", "http 3 -"]),
        (Connection::Sse, &["http 1 -", "http 3 -"]),
    ] {
        let (agent, script) = start(&[], |it| it.connection(connection)).await;
        script.lock().unwrap().refuses_sockets = true;
        assert_eq!(two_prompts(agent, &script).await, expected);
    }
}

#[tokio::test]
async fn conversations_and_keys_do_not_share_a_socket() {
    let (agent, script) = start(&[], |it| it).await;
    assert_eq!(two_prompts(agent.clone(), &script).await, ["ws1 1 -", "ws1 1 r1"]);
    assert_eq!(two_prompts(agent, &script).await, ["ws2 1 -", "ws2 1 r1"]);

    let keys = Mutex::new(vec!["new", "old"]);
    let (agent, script) = start(&[], |it| {
        it.api_key_with(move || std::future::ready(Ok(keys.lock().unwrap().pop().unwrap().into())))
    })
    .await;
    assert_eq!(two_prompts(agent, &script).await, ["ws1 1 -", "ws2 3 -"]);
}

#[tokio::test]
async fn a_history_that_a_hook_changed_is_sent_whole() {
    struct Rewrite(usize);
    #[async_trait]
    impl Hook for Rewrite {
        async fn transform_context(&self, request: &mut Request, _: &Context) -> HookResult {
            match request
                .messages_mut()
                .split_last_mut()
                .and_then(|(_, earlier)| earlier.get_mut(self.0))
            {
                Some(Message::Assistant(reply)) => {
                    Arc::make_mut(reply).content = vec![message::Block::text("no")]
                }
                Some(user) => *user = "changed".into(),
                None => {}
            }
            Ok(())
        }
    }
    for position in [0, 1] {
        let (agent, script) = start(&[], |it| it).await;
        assert_eq!(
            two_prompts(agent.hook(Rewrite(position)), &script).await,
            ["ws1 1 -", "ws1 3 -"]
        );
    }
}

#[tokio::test]
async fn an_abort_gives_up_the_socket_and_does_not_count_against_it() {
    let (agent, script) = start(&[Act::Stall, Act::Stall], |it| it).await;
    let session = agent.build().unwrap().session();
    for prompt in ["one", "two"] {
        let mut run = session.prompt(prompt);
        while run.next().await.unwrap().text_delta().is_none() {}
        session.abort();
        run.await.unwrap_err();
    }
    session.prompt("three").await.unwrap();
    assert_eq!(script.lock().unwrap().log, ["ws1 1 -", "ws2 2 -", "ws3 3 -"]);
}

#[tokio::test]
async fn a_request_that_gets_no_answer_is_not_sent_again_behind_the_retry_policy() {
    let (agent, script) = start(&[Act::Ignore], |it| it.idle_timeout(Duration::from_secs(1))).await;
    let failed = agent.retry(RetryPolicy::never()).build().unwrap().prompt("go").await.unwrap_err();
    assert_eq!((failed.kind(), script.lock().unwrap().log.len()), (ErrorKind::Timeout, 1));
}

#[tokio::test]
async fn an_idle_socket_answers_pings_and_an_old_one_is_replaced() {
    let (agent, script) = start(&[Act::AnswerAndPing], |it| it).await;
    let session = agent.build().unwrap().session();
    session.prompt("one").await.unwrap();
    let answered = async {
        while script.lock().unwrap().log.len() < 2 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), answered).await.unwrap();
    for prompt in ["two", "three"] {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(25 * 60)).await;
        tokio::time::resume();
        session.prompt(prompt).await.unwrap();
    }
    assert_eq!(script.lock().unwrap().log, ["ws1 1 -", "pong", "ws1 1 r1", "ws2 5 -"]);
}

#[tokio::test]
async fn a_socket_with_endless_pings_is_given_up() {
    let (agent, script) = start(&[Act::Flood], |it| it).await;
    assert_eq!(two_prompts(agent, &script).await[..2], ["ws1 1 -", "ws2 1 -"]);
}
