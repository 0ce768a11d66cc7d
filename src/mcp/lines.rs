//! Messages on a child's stdout. rmcp would pass over an answer that it cannot parse, and its call
//! would wait in vain.

use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::tap::Signals;
use crate::text::decode;

/// The tokens that tell where Python's `NaN` and half a character stand. Escapes come first, so that
/// the text after them is not mistaken for one.
static TOKENS: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(r#"(?i:\\ud[89ab]..\\ud[c-f]..|(?<half>\\ud[89a-f]..))|\\.|"|-?Infinity|NaN"#)
});

pub(super) struct Lines<R, W> {
    stdout: R,
    /// Here, so that a read which is cancelled loses nothing.
    line: Vec<u8>,
    writer: W,
    signals: Arc<Signals>,
}

impl<R, W> Lines<R, W> {
    pub fn new(stdout: R, writer: W, signals: Arc<Signals>) -> Self {
        Self { stdout, line: Vec::new(), writer, signals }
    }
}

impl<R: AsyncBufRead + Send + Unpin, W: Transport<RoleClient>> Transport<RoleClient>
    for Lines<R, W>
{
    type Error = W::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), W::Error>> + Send + 'static {
        self.writer.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            self.stdout.read_until(b'\n', &mut self.line).await.ok()?;
            let line = Some(std::mem::take(&mut self.line)).filter(|line| !line.is_empty())?;
            if let Ok(message) = serde_json::from_slice(&line) {
                return Some(message);
            }
            let text = decode(&line);
            // Servers log on stdout too.
            if !text.trim_start().starts_with('{') || !text.contains("\"jsonrpc\"") {
                continue;
            }
            match serde_json::from_str(&mended(&text)) {
                Ok(message) => return Some(message),
                Err(_) if text.contains("\"method\"") && !text.contains("\"result\"") => {}
                Err(error) => {
                    self.signals
                        .fault
                        .get_or_init(|| format!("its answer cannot be read: {error}"));
                    return None;
                }
            }
        }
    }

    async fn close(&mut self) -> Result<(), W::Error> {
        self.writer.close().await
    }
}

/// With U+FFFD for half a character, and as a string what is no number.
fn mended(json: &str) -> String {
    let Ok(tokens) = &*TOKENS else { return json.into() };
    let mut in_string = false;
    let mend = |found: &Captures<'_>| {
        let token = &found[0];
        in_string ^= token == "\"";
        match token {
            _ if found.name("half").is_some() => "\u{fffd}".into(),
            "NaN" | "Infinity" | "-Infinity" if !in_string => format!("\"{token}\""),
            _ => token.to_owned(),
        }
    };
    tokens.replace_all(json, mend).into()
}
