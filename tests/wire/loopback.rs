//! The reqwest transport against real sockets on 127.0.0.1.

use std::time::Duration;

use pi_agent::transport::{HttpTransport, reqwest};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

const STREAMING: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

pub async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

pub struct Peer(BufReader<TcpStream>);

impl Peer {
    async fn accept(listener: &TcpListener) -> Self {
        Self::new(listener.accept().await.unwrap().0)
    }

    pub fn new(socket: TcpStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub async fn request(&mut self) -> Value {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(self.0.read_line(&mut head).await.unwrap() > 0, "the client hung up");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        self.0.read_exact(&mut body).await.unwrap();
        serde_json::from_slice(&body).unwrap()
    }

    pub async fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    async fn stream(&mut self, events: &[Value]) {
        let body = sse(events);
        self.write(&format!("{STREAMING}{:x}\r\n{body}\r\n", body.len())).await;
    }
}

fn agent(url: &str, transport: HttpTransport) -> Agent {
    let endpoint = Endpoint::anthropic("m").base_url(url).api_key(KEY).transport(transport);
    Agent::builder(endpoint)
        .retry(RetryPolicy { first_delay: Duration::ZERO, ..RetryPolicy::default() })
        .build()
        .unwrap()
}

#[tokio::test]
async fn one_connection_serves_every_request_even_if_a_body_ends_after_its_last_event() {
    let (listener, url) = listen().await;
    let session = agent(&url, HttpTransport::new()).session();
    let (mut peer, mut listener) = (None, Some(listener));
    for turn in 0..3 {
        let serve = async {
            if let Some(only_once) = listener.take() {
                peer = Some(Peer::accept(&only_once).await);
            }
            let peer = peer.as_mut().unwrap();
            assert_eq!(items(&peer.request().await["messages"]).len(), 2 * turn + 1);
            peer.stream(&Format::Anthropic.events(&["ok"], &[])).await;
        };
        let ask =
            async { assert_eq!(session.prompt("x".repeat(100_000)).await.unwrap().text(), "ok") };
        tokio::join!(ask, serve);
        peer.as_mut().unwrap().write("0\r\n\r\n").await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn dropping_a_run_hangs_up() {
    let (listener, url) = listen().await;
    let mut run = agent(&url, HttpTransport::new()).prompt("go");
    let read = async move { while run.next().await.unwrap().text_delta().is_none() {} };
    let serve = async {
        let mut peer = Peer::accept(&listener).await;
        peer.request().await;
        peer.stream(&Format::Anthropic.events(&["half"], &[])[..2]).await;
        tokio::time::timeout(Duration::from_secs(60), peer.0.read_u8()).await.unwrap().unwrap_err();
    };
    tokio::join!(read, serve);
}

#[tokio::test]
async fn a_dead_server_is_retried_and_then_named() {
    // Bound but not listening, so that the port stays ours and refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let failed =
        agent(&format!("http://{address}"), HttpTransport::new()).prompt("go").await.unwrap_err();
    assert_eq!((failed.kind(), failed.outcome.messages.len()), (ErrorKind::Network, 5));
    assert_has(failed, &address.to_string());
}

#[tokio::test]
async fn the_key_does_not_follow_a_redirect() {
    let own = HttpTransport::from_builder(reqwest::Client::builder().no_proxy().tls_certs_only([]))
        .unwrap();
    for transport in [HttpTransport::new(), own] {
        let ((listener, url), (elsewhere, target)) = (listen().await, listen().await);
        let serve = async {
            let mut peer = Peer::accept(&listener).await;
            peer.request().await;
            peer.write(&format!(
                "HTTP/1.1 302 Found\r\nlocation: {target}\r\ncontent-length: 0\r\n\r\n"
            ))
            .await;
            elsewhere.accept().await
        };
        tokio::select! {
            result = agent(&url, transport).prompt("go") => assert_has(result.unwrap_err(), "redirects are not followed"),
            _ = serve => panic!("the redirect was followed"),
        }
    }
}

#[tokio::test]
async fn a_request_can_go_through_a_socks_proxy() {
    let (listener, url) = listen().await;
    let proxy = reqwest::Proxy::all(url.replace("http", "socks5")).unwrap();
    let transport = HttpTransport::from_builder(reqwest::Client::builder().proxy(proxy)).unwrap();
    // The proxy plays the server too.
    let serve = async {
        let mut peer = Peer::accept(&listener).await;
        for (length, answer) in [(3, "\x05\0"), (10, "\x05\0\0\x01\0\0\0\0\0\0")] {
            let mut asked = vec![0; length];
            peer.0.read_exact(&mut asked).await.unwrap();
            assert_eq!(asked[0], 5);
            peer.write(answer).await;
        }
        peer.request().await;
        peer.stream(&Format::Anthropic.events(&["ok"], &[])).await;
        peer
    };
    let (outcome, _peer) = tokio::join!(agent(&url, transport).prompt("go").into_future(), serve);
    assert_eq!(outcome.unwrap().text(), "ok");
}
