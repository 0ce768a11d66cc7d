//! The two transports: a child process, and streamable HTTP.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::TryStreamExt;
use reqwest::redirect::{Attempt, Policy};
use rmcp::RoleClient;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig as HttpConfig;
use tokio::process::Command;
use tokio_util::io::{ReaderStream, StreamReader};

use super::Server;
use super::lines::Lines;
use super::tap::Signals;
use crate::executor::DEFAULT_LIMIT;
use crate::process::{Stderr, Tree};
use crate::transport::client_for;
use crate::{BoxError, Error, ErrorKind};

/// What a program needs in order to start at all.
const INHERITED: &str = "HOME LANG LC_ALL LOGNAME PATH SHELL TERM TMPDIR TZ USER APPDATA COMSPEC HOMEDRIVE \
    HOMEPATH LOCALAPPDATA PATHEXT PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP USERNAME USERPROFILE";
const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_NOISE_LINES: usize = 10_000;
const MAX_REDIRECTS: usize = 10;
/// How long a server has to exit once its stdin is closed.
const EXIT_GRACE: Duration = Duration::from_millis(500);

pub(super) struct Process {
    pub tree: Tree,
    stderr: Stderr,
}

impl Process {
    /// Leaves nothing behind, and says how it went.
    pub async fn end(mut self) -> String {
        let status = tokio::time::timeout(EXIT_GRACE, self.tree.child.wait()).await;
        let status = status.ok().and_then(Result::ok).map(|status| format!(" ({status})"));
        self.tree.end().await;
        let words = self.stderr.last_words().await;
        let words = words[words.ceil_char_boundary(words.len().saturating_sub(1500))..].trim();
        let words = if words.is_empty() { String::new() } else { format!("\nIts stderr: {words}") };
        status.unwrap_or_default() + &words
    }
}

pub(super) fn stdio(
    server: &Server,
    signals: Arc<Signals>,
) -> Result<(impl Transport<RoleClient> + use<>, Process), Error> {
    let (program, args) = server.command.split_first().ok_or(Error::config("it has no command"))?;
    let inherited = INHERITED.split(' ').filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(program);
    command.args(args).env_clear().envs(inherited).envs(&server.env);
    if let Some(cwd) = &server.cwd {
        command.current_dir(cwd);
    }
    let (tree, stdin, stdout, stderr) =
        Tree::piped(command, server.secrets()).map_err(|cause| {
            let place =
                server.cwd.as_ref().map(|cwd| format!(" in {}", cwd.display())).unwrap_or_default();
            Error::new(ErrorKind::Unavailable, format!("could not start `{program}`{place}"))
                .with_cause(cause)
        })?;
    let for_lines = signals.clone();
    let chunks = ReaderStream::with_capacity(stdout, 64 << 10).and_then(move |chunk| {
        // A line is weighed so that noise reaches the limit as soon as an endless line would.
        let lines = memchr::memchr_iter(b'\n', &chunk).count();
        let weight = chunk.len() + lines * (MAX_MESSAGE_BYTES / MAX_NOISE_LINES);
        if signals.unparsed.fetch_add(weight, Relaxed) <= MAX_MESSAGE_BYTES {
            return std::future::ready(Ok(chunk));
        }
        let fault = format!(
            "it wrote {MAX_MESSAGE_BYTES} bytes or {MAX_NOISE_LINES} lines without a message"
        );
        std::future::ready(Err(io::Error::other(signals.fault.get_or_init(|| fault).clone())))
    });
    let writer = AsyncRwTransport::new_client(tokio::io::empty(), stdin);
    Ok((Lines::new(StreamReader::new(chunks), writer, for_lines), Process { tree, stderr }))
}

pub(super) fn http(server: &Server, url: &str) -> Result<(reqwest::Client, HttpConfig), BoxError> {
    let uri =
        url.parse().ok().filter(|it: &http::Uri| matches!(it.scheme_str(), Some("http" | "https")));
    let client = client_for(&uri.ok_or("its URL must begin with `http://` or `https://`")?);
    let mut config = HttpConfig::with_uri(url).max_concurrent_requests(DEFAULT_LIMIT);
    for (name, value) in &server.headers {
        let refusal = || format!("its header {name:?} has a character that HTTP does not allow");
        let mut value = http::HeaderValue::try_from(value.trim()).map_err(|_| refusal())?;
        value.set_sensitive(true);
        config.custom_headers.insert(name.try_into().map_err(|_| refusal())?, value);
    }
    let mut backoff = ExponentialBackoff::default();
    (backoff.max_times, backoff.base_duration) = (Some(3), Duration::from_millis(250));
    config.retry_config = Arc::new(backoff);
    // As rmcp does: a pooled connection whose stream was not read to its end stalls the next request.
    Ok((client.pool_max_idle_per_host(0).redirect(Policy::custom(within_origin)).build()?, config))
}

/// Headers hold secrets, so they follow only a redirect such as from `/mcp` to `/mcp/`.
fn within_origin(attempt: Attempt<'_>) -> reqwest::redirect::Action {
    let stays = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    let keeps_body = matches!(attempt.status().as_u16(), 307 | 308);
    if stays && keeps_body && attempt.previous().len() <= MAX_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}
