//! Listens in on a transport. rmcp hands notifications to tasks of their own, where progress could
//! come out of order or after the result.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, GetExtensions, GetMeta, JsonRpcMessage, ProgressNotificationParam,
    ProgressToken, ServerJsonRpcMessage, ServerNotification,
};
use rmcp::transport::Transport;
use tokio::time::Instant;

use crate::sync::lock;
use crate::{CancellationToken, Secrets, ToolContext, ToolOutput, json};

/// A server that asks this much without reading our answers is flooding.
const MAX_UNANSWERED: usize = 1024;

/// The protocol says 404, on which rmcp starts anew. The official SDK's examples say 400, in these words.
pub(super) fn is_session_lost(error: &rmcp::ErrorData) -> bool {
    let why = error.message.strip_prefix("Bad Request: ").filter(|_| error.code.0 == -32000);
    matches!(why, Some("No valid session ID provided" | "Server not initialized"))
}

/// What a connection has learnt from its messages.
#[derive(Default)]
pub(super) struct Signals {
    /// How often the list of tools has changed.
    pub changes: AtomicUsize,
    /// Bytes read since the last message.
    pub unparsed: AtomicUsize,
    /// The server's requests whose answers have not been written.
    unanswered: AtomicUsize,
    /// Cloned for as long as the user is being asked something.
    pub asking: Arc<()>,
    pub closed: CancellationToken,
    /// Why we stopped listening, if it was not that the server left.
    pub fault: OnceLock<String>,
    /// Whether an HTTP server has turned a request away unread, as after its restart.
    pub turned_away: AtomicBool,
}

/// A call's interest in its progress. It travels in the request's extensions.
pub(super) struct Listener {
    pub cx: ToolContext,
    pub secrets: Secrets,
    pub heard: Mutex<Instant>,
}

pub(super) struct Tap<T> {
    inner: T,
    is_http: bool,
    signals: Arc<Signals>,
    listeners: HashMap<ProgressToken, Weak<Listener>>,
}

impl<T> Tap<T> {
    pub fn new(inner: T, is_http: bool, signals: Arc<Signals>) -> Self {
        Self { inner, is_http, signals, listeners: HashMap::new() }
    }

    fn show(&self, notice: &ProgressNotificationParam) -> Option<()> {
        let listener = self.listeners.get(&notice.progress_token)?.upgrade()?;
        *lock(&listener.heard) = Instant::now();
        let ProgressNotificationParam { progress, total, message, .. } = notice;
        let count = total.map_or(progress.to_string(), |total| format!("{progress}/{total}"));
        let update = ToolOutput::new(
            message.as_ref().map_or(count, |text| format!("{:.2000}", listener.secrets.mask(text))),
        );
        listener.cx.update(update.with_details(json!({ "progress": progress, "total": total })));
        Some(())
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Tap<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if let JsonRpcMessage::Request(it) = &message
            && let Some(listener) = it.request.extensions().get::<Weak<Listener>>()
            && let Some(token) = it.request.get_meta().get_progress_token()
        {
            self.listeners.retain(|_, listener| listener.strong_count() > 0);
            self.listeners.insert(token, listener.clone());
        }
        let is_answer = matches!(message, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_));
        let (sending, signals) = (self.inner.send(message), self.signals.clone());
        async move {
            let sent = sending.await;
            let fewer = |count: usize| count.checked_sub(usize::from(is_answer));
            let _ = signals.unanswered.fetch_update(Relaxed, Relaxed, fewer);
            sent
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let message = self.inner.receive().await;
            self.signals.unparsed.store(0, Relaxed);
            match &message {
                Some(JsonRpcMessage::Notification(it)) => match &it.notification {
                    ServerNotification::ProgressNotification(notice) => {
                        self.show(&notice.params);
                    }
                    ServerNotification::ToolListChangedNotification(_) => {
                        self.signals.changes.fetch_add(1, Relaxed);
                    }
                    _ => return message,
                },
                // Nobody could tell which request it answers, so they would all wait in vain.
                Some(JsonRpcMessage::Error(it)) if self.is_http && it.id.is_none() => {
                    self.signals.fault.get_or_init(|| it.error.message.to_string());
                    self.signals.turned_away.store(is_session_lost(&it.error), Relaxed);
                    break;
                }
                Some(JsonRpcMessage::Request(_))
                    if self.signals.unanswered.fetch_add(1, Relaxed) >= MAX_UNANSWERED =>
                {
                    let fault =
                        || format!("it sent {MAX_UNANSWERED} requests that are still unanswered");
                    self.signals.fault.get_or_init(fault);
                    break;
                }
                Some(_) => return message,
                None => break,
            }
            tokio::task::coop::consume_budget().await;
        }
        self.signals.closed.cancel();
        None
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}
