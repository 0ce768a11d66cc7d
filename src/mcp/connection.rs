//! One connection, from its handshake to the end of its process.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use rmcp::model::{
    CancelledNotificationParam, ClientRequest, GetExtensions, RequestId, ServerResult,
};
use rmcp::service::{ClientCacheConfig, ClientInitializeError, RunningService};
use rmcp::transport::Transport;
use rmcp::{Peer, RoleClient, ServiceError};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::DropGuard;

use super::Settings;
use super::dial::Process;
use super::elicitation::Client;
use super::tap::{Listener, Signals, Tap};
use crate::sync::{lock, until};
use crate::{CancellationToken, Secrets, ToolContext};

/// For each last word to a server: a cancel, or the end of its session.
const FAREWELL: Duration = Duration::from_millis(500);
/// How long output may trail a server's exit.
const TRAILING: Duration = Duration::from_millis(200);

/// Why a connection did not open.
pub(super) enum Unopened {
    Refused(Box<ClientInitializeError>),
    /// It hung, flooded or died, with these last words.
    Broke(String),
}

/// Dropping it closes it.
pub(super) struct Connection {
    pub peer: Peer<RoleClient>,
    pub signals: Arc<Signals>,
    /// The count of changes that the catalog has seen.
    pub listed: AtomicUsize,
    usage: Arc<Usage>,
    stop: DropGuard,
    /// Gives the last words of its process, once that has gone.
    ended: Shared<BoxFuture<'static, String>>,
}

struct Usage {
    state: Mutex<Use>,
    changed: Notify,
}

struct Use {
    leases: usize,
    since: Instant,
    /// Whether it takes no new lease, and closes after the last.
    retired: bool,
}

/// Keeps a connection from closing as idle.
pub(super) struct Lease(pub Arc<Connection>);

impl Connection {
    pub async fn open(
        server: &str,
        settings: &Settings,
        transport: impl Transport<RoleClient> + 'static,
        mut process: Option<Process>,
        signals: Arc<Signals>,
    ) -> Result<Lease, Unopened> {
        let client = Client {
            server: server.into(),
            elicit: settings.elicit.clone(),
            signals: signals.clone(),
        };
        let opening =
            rmcp::serve_client(client, Tap::new(transport, process.is_none(), signals.clone()));
        let opened = tokio::select! {
            opened = opening => opened.map_err(|error| Unopened::Refused(error.into())),
            () = exit(&mut process) => Err(Unopened::Broke("it exited at start-up".into())),
            () = sleep(settings.startup_timeout) => {
                Err(Unopened::Broke(format!("it did not answer within {:?}", settings.startup_timeout)))
            }
        };
        let service = match (opened, process) {
            (Ok(service), kept) => (service, kept),
            (Err(why), None) => {
                return Err(signals.fault.get().cloned().map_or(why, Unopened::Broke));
            }
            (Err(why), Some(process)) => {
                let why = signals.fault.get().cloned().unwrap_or(match why {
                    Unopened::Refused(error) => match *error {
                        ClientInitializeError::TransportError { .. }
                        | ClientInitializeError::ConnectionClosed(_) => {
                            "it closed the connection at start-up".into()
                        }
                        error => format!("it failed at start-up: {error}"),
                    },
                    Unopened::Broke(why) => why,
                });
                return Err(Unopened::Broke(why + &process.end().await));
            }
        };
        let ((service, process), stop) = (service, CancellationToken::new());
        let peer = service.peer().clone();
        peer.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let state = Mutex::new(Use { leases: 1, since: Instant::now(), retired: false });
        let usage = Arc::new(Usage { state, changed: Notify::new() });
        let keeper = keep(service, process, usage.clone(), settings.idle_timeout, stop.clone());
        let ended = tokio::spawn(keeper).map(Result::unwrap_or_default).boxed().shared();
        let listed = AtomicUsize::new(usize::MAX);
        Ok(Lease(Arc::new(Self { peer, signals, listed, usage, stop: stop.drop_guard(), ended })))
    }

    pub fn lease(self: &Arc<Self>) -> Option<Lease> {
        let mut state = lock(&self.usage.state);
        (!state.retired && !self.signals.closed.is_cancelled()).then(|| {
            state.leases += 1;
            Lease(self.clone())
        })
    }

    pub fn is_open(&self) -> bool {
        !lock(&self.usage.state).retired
    }

    pub fn is_listed(&self) -> bool {
        self.listed.load(Relaxed) == self.signals.changes.load(Relaxed)
    }

    pub fn is_shared(&self) -> bool {
        lock(&self.usage.state).leases > 1
    }

    /// Lets the calls under way finish, and closes it then.
    pub fn retire(&self) {
        lock(&self.usage.state).retired = true;
        self.usage.changed.notify_waiters();
    }

    /// Closes it now, and returns the last words of its process.
    pub async fn close(&self) -> String {
        self.stop.token().cancel();
        self.ended.clone().await
    }

    /// Sends a request, shows its progress, and tells the server if we stop waiting.
    pub async fn request(
        &self,
        mut request: ClientRequest,
        cx: &ToolContext,
        secrets: Secrets,
        patience: Duration,
    ) -> Result<ServerResult, ServiceError> {
        let listener =
            Arc::new(Listener { cx: cx.clone(), secrets, heard: Mutex::new(Instant::now()) });
        request.extensions_mut().insert(Arc::downgrade(&listener));
        let handle = self.peer.send_request_with_option(request, Default::default()).await?;
        let mut unanswered = Unanswered { peer: &self.peer, id: Some(handle.id.clone()) };
        let silence = async {
            while let Some(left) =
                { patience.checked_sub(lock(&listener.heard).elapsed()) }.filter(|it| !it.is_zero())
            {
                sleep(left).await;
                if Arc::strong_count(&self.signals.asking) > 1 {
                    *lock(&listener.heard) = Instant::now();
                }
            }
        };
        let error = tokio::select! {
            biased;
            response = handle.await_response() => {
                unanswered.id = None;
                return response;
            }
            () = cx.cancellation().cancelled() => ServiceError::Cancelled { reason: None },
            () = silence => ServiceError::Timeout { timeout: patience },
        };
        futures::future::OptionFuture::from(unanswered.cancel()).await;
        Err(error)
    }
}

/// Cancels a request whose caller is dropped.
struct Unanswered<'a> {
    peer: &'a Peer<RoleClient>,
    id: Option<RequestId>,
}

impl Unanswered<'_> {
    fn cancel(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        let (peer, notice) =
            (self.peer.clone(), CancelledNotificationParam::new(Some(self.id.take()?), None));
        Some(async move { drop(timeout(FAREWELL, peer.notify_cancelled(notice)).await) })
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(cancel) = self.cancel()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(cancel);
        }
    }
}

impl Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = lock(&self.usage.state);
        (state.leases, state.since) = (state.leases - 1, Instant::now());
        if state.retired {
            self.usage.changed.notify_waiters();
        }
    }
}

/// Owns the service and the process until either ends or nobody needs them.
async fn keep(
    mut service: RunningService<RoleClient, Client>,
    mut process: Option<Process>,
    usage: Arc<Usage>,
    idle_timeout: Duration,
    stop: CancellationToken,
) -> String {
    let idle = async {
        let mut left = idle_timeout;
        while !left.is_zero() {
            sleep(left).await;
            let mut state = lock(&usage.state);
            left = idle_timeout.saturating_sub(if state.leases > 0 {
                Duration::ZERO
            } else {
                state.since.elapsed()
            });
            state.retired |= left.is_zero();
        }
        lock(&usage.state).retired = true;
    };
    let is_done = || Some(lock(&usage.state)).filter(|it| it.retired && it.leases == 0).map(drop);
    tokio::select! {
        () = idle.then(|()| until(&usage.changed, is_done)) => {}
        () = until(&usage.changed, is_done) => {}
        () = stop.cancelled() => {}
        () = service.service().signals.closed.cancelled() => {}
        () = exit(&mut process) => {}
    }
    lock(&usage.state).retired = true;
    let _ = service.close_with_timeout(FAREWELL).await;
    futures::future::OptionFuture::from(process.map(Process::end)).await.unwrap_or_default()
}

/// What a server started may hold its stdout open after it has gone.
async fn exit(process: &mut Option<Process>) {
    match process {
        Some(process) => drop(process.tree.child.wait().await),
        None => std::future::pending().await,
    }
    sleep(TRAILING).await;
}
