//! The prompt: the arguments, the files that they name, and what is piped in.

use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use pi_agent::resources::decode;
use pi_agent::{BoxError, Content};
use tokio::io::{AsyncRead, AsyncReadExt};

const MAX_INPUT_BYTES: u64 = 32 << 20;
/// How long stdin may stay open before we say that we are waiting for it.
const PATIENCE: Duration = Duration::from_secs(3);

/// After a `/command`, files and piped text are a block of their own, which the expansion leaves as it is.
pub async fn read(
    arguments: &[String],
    input: impl AsyncRead + Unpin,
) -> Result<Vec<Content>, BoxError> {
    let is_command = arguments.first().is_some_and(|word| word.starts_with('/'));
    let (mut words, mut attached) = (Vec::new(), Vec::new());
    for word in arguments {
        match word.strip_prefix('@') {
            Some(path) if Path::new(path).is_file() => {
                attached.push(format!("<file name={path:?}>\n{}\n</file>", file(path)?.trim_end()));
                continue;
            }
            Some(path) if !path.contains(' ') => {
                crate::report(
                    "warning",
                    format!("there is no file `{path}`, so `{word}` is just text"),
                );
            }
            _ => {}
        }
        words.push(match word.contains(' ') && is_command && !words.is_empty() {
            true if word.contains('"') => format!("'{word}'"),
            true => format!("\"{word}\""),
            false => word.clone(),
        });
    }
    if !io::stdin().is_terminal() {
        attached.push(piped(input).await?.trim_end().into());
    }
    attached.retain(|text| !text.trim().is_empty());
    let mut parts = vec![words.join(" "), attached.join("\n\n")];
    parts.retain(|part| !part.trim().is_empty());
    Ok(match parts.len() {
        2 if !is_command => vec![Content::text(parts.join("\n\n"))],
        _ => parts.into_iter().map(Content::text).collect(),
    })
}

pub fn file(path: &str) -> Result<String, BoxError> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|it| it.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| format!("{path}: {error}"))?;
    match text(path, &bytes)? {
        text if text.contains('\0') => Err(format!("{path} is not a text file").into()),
        text => Ok(text),
    }
}

async fn piped(input: impl AsyncRead + Unpin) -> Result<String, BoxError> {
    let mut reading = pin!(async {
        let mut bytes = Vec::new();
        input.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes).await?;
        text("stdin", &bytes)
    });
    if let Ok(text) = tokio::time::timeout(PATIENCE, &mut reading).await {
        return text;
    }
    crate::report("note", "waiting for stdin to end; if nothing is piped in, add `</dev/null`");
    reading.await
}

fn text(source: &str, bytes: &[u8]) -> Result<String, BoxError> {
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        return Err(format!("{source} is over the limit of {MAX_INPUT_BYTES} bytes").into());
    }
    Ok(decode(bytes).into())
}
