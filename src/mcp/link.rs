//! One configured server, over all its connections.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rmcp::service::ClientInitializeError;
use rmcp::transport::{StreamableHttpClientTransport, auth::AuthClient};
use tokio::time::{Instant, timeout};

use super::catalog::{self, Catalog, Listed};
use super::connection::{Connection, Lease, Unopened};
use super::oauth::Auth;
use super::tap::Signals;
use super::tokens::{file_for, write_private};
use super::{Server, Settings, dial};
use crate::error::Chain;
use crate::sync::lock;
use crate::{Error, ErrorKind, Secrets};

pub(super) struct Link {
    pub name: String,
    pub server: Server,
    pub settings: Arc<Settings>,
    pub auth: Option<Auth>,
    credentials: Secrets,
    /// Held while connecting or listing.
    turn: tokio::sync::Mutex<()>,
    connection: Mutex<Option<Arc<Connection>>>,
    /// First filled from the cache.
    catalog: OnceLock<Mutex<Option<Arc<Catalog>>>>,
    /// Why the last attempt to connect failed, if it did.
    failure: Mutex<Option<(Instant, Error)>>,
}

impl Link {
    pub fn new(name: String, server: Server, settings: Arc<Settings>) -> Self {
        let auth = Auth::new(&name, &server, &settings);
        let (turn, connection, catalog, failure) = Default::default();
        let credentials = server.credentials();
        Self { name, server, settings, auth, credentials, turn, connection, catalog, failure }
    }

    pub fn problem(&self) -> Option<Error> {
        self.server.problem.as_ref().map(|problem| self.error(ErrorKind::Config, problem))
    }

    pub fn is_connected(&self) -> bool {
        lock(&self.connection).as_ref().is_some_and(|connection| connection.is_open())
    }

    /// The error of an attempt to connect that failed no longer ago than this.
    pub fn failed_within(&self, time: Duration) -> Option<Error> {
        lock(&self.failure).clone().filter(|(at, _)| at.elapsed() <= time).map(|(_, error)| error)
    }

    /// Its tools as far as they are known without asking.
    pub fn known(&self) -> Option<Arc<Catalog>> {
        lock(self.catalog_slot()).clone()
    }

    /// Its tools. It connects only if they are not known.
    pub async fn catalog(&self) -> Result<Arc<Catalog>, Error> {
        match self.known().filter(|_| !self.is_connected()) {
            Some(catalog) => Ok(catalog),
            None => self.run(async |_, catalog| Ok(catalog)).await,
        }
    }

    /// Runs `work` on a connection, and once more if the server certainly did not act on it.
    pub async fn run<T, F>(&self, work: impl Fn(Lease, Arc<Catalog>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let attempt = || async {
            let (lease, catalog) = self.lease().await?;
            work(lease, catalog).await
        };
        match (attempt().await, &self.auth) {
            (Err(error), Some(auth)) if error.kind() == ErrorKind::Auth && auth.needs_no_user() => {
                Box::pin(self.sign_in()).await?;
            }
            (Err(error), _) if error.status() == Some(400) => {}
            (result, _) => return result,
        }
        attempt().await
    }

    pub async fn sign_in(&self) -> Result<Option<String>, Error> {
        let url = self.authorize(self.oauth()?.begin()).await?;
        if url.is_none() {
            self.retire();
        }
        Ok(url)
    }

    pub async fn finish_sign_in(&self, redirect_url: &str) -> Result<(), Error> {
        self.authorize(self.oauth()?.finish(redirect_url)).await.map(|()| self.retire())
    }

    /// Makes the next use connect anew.
    pub fn retire(&self) {
        lock(&self.connection).iter().for_each(|connection| connection.retire());
        lock(&self.failure).take();
    }

    pub async fn close(&self) {
        let Some(connection) = lock(&self.connection).take() else { return };
        connection.close().await;
    }

    /// What the server is sent that must not show in what it says.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = self.credentials.clone();
        self.auth.iter().for_each(|auth| secrets.merge(&auth.vault.tokens()));
        secrets
    }

    async fn lease(&self) -> Result<(Lease, Arc<Catalog>), Error> {
        let current = || lock(&self.connection).as_ref().and_then(Connection::lease);
        let ready = || Some((current().filter(|lease| lease.is_listed())?, self.known()?));
        if let Some(ready) = ready() {
            return Ok(ready);
        }
        let (asked, _turn) = (Instant::now(), self.turn.lock().await);
        // Those who waited for one attempt share its outcome.
        if let Some(outcome) =
            ready().map(Ok).or_else(|| self.failed_within(asked.elapsed()).map(Err))
        {
            return outcome;
        }
        let listed = Box::pin(async {
            let lease = if let Some(lease) = current() { lease } else { self.connect().await? };
            let catalog = self.list_tools(&lease).await?;
            *lock(self.catalog_slot()) = Some(catalog.clone());
            *lock(&self.connection) = Some(lease.0.clone());
            Ok((lease, catalog))
        });
        let listed: Result<_, Error> = listed.await;
        *lock(&self.failure) = listed.as_ref().err().map(|error| (Instant::now(), error.clone()));
        listed
    }

    async fn connect(&self) -> Result<Lease, Error> {
        self.problem().map_or(Ok(()), Err)?;
        let (name, settings, signals) = (&self.name, &*self.settings, Arc::<Signals>::default());
        let opened = if let Some(url) = &self.server.url {
            let (client, config) =
                dial::http(&self.server, url).map_err(|it| self.error(ErrorKind::Config, it))?;
            let stored = async {
                futures::future::OptionFuture::from(self.auth.as_ref().map(Auth::stored))
                    .await
                    .transpose()
            };
            if let Some(Some(manager)) = self.authorize(stored).await? {
                let transport = StreamableHttpClientTransport::with_client(
                    AuthClient::new(client, manager),
                    config,
                );
                Connection::open(name, settings, transport, None, signals).await
            } else {
                let transport = StreamableHttpClientTransport::with_client(client, config);
                Connection::open(name, settings, transport, None, signals).await
            }
        } else {
            let (transport, process) = dial::stdio(&self.server, signals.clone())
                .map_err(|it| self.error(it.kind(), it))?;
            Connection::open(name, settings, transport, Some(process), signals).await
        };
        let error = match opened {
            Ok(lease) => return Ok(lease),
            Err(Unopened::Broke(why)) => self.error(ErrorKind::Unavailable, why),
            Err(Unopened::Refused(error)) => match *error {
                ClientInitializeError::TransportError { error, .. } => self.http_error(&error),
                error => self.error(ErrorKind::Protocol, error),
            },
        };
        let note = "its entry says `sse`, and the old HTTP+SSE transport is not supported; try its `/mcp` URL";
        Err(if self.server.is_old_sse && error.kind() != ErrorKind::Auth {
            error.with_note(note)
        } else {
            error
        })
    }

    async fn list_tools(&self, connection: &Connection) -> Result<Arc<Catalog>, Error> {
        let changes = connection.signals.changes.load(Relaxed);
        let listed = self
            .list(connection, "tools/list", "tools")
            .await?
            .into_iter()
            .filter_map(Listed::read);
        // Descriptions go to the cache and into requests, not only into results.
        let secrets = self.secrets();
        let tools: Vec<_> = listed
            .map(|it| Listed { description: secrets.redact(&it.description).into(), ..it })
            .collect();
        if let (Some(path), Ok(bytes)) = (self.cache_file(), serde_json::to_vec(&tools))
            && let Err(error) = write_private(path, bytes).await
        {
            tracing::warn!(%error, server = self.name, "could not cache a list of tools");
        }
        connection.listed.store(changes, Relaxed);
        Ok(Arc::new(Catalog::new(&self.name, &self.server, tools)))
    }

    fn catalog_slot(&self) -> &Mutex<Option<Arc<Catalog>>> {
        self.catalog.get_or_init(|| {
            let cached = self.cache_file().and_then(|path| catalog::cached(&path));
            Mutex::new(cached.map(|tools| Arc::new(Catalog::new(&self.name, &self.server, tools))))
        })
    }

    fn cache_file(&self) -> Option<PathBuf> {
        Some(file_for(self.settings.cache_dir.as_ref()?, &self.server.identity()))
    }

    fn oauth(&self) -> Result<&Auth, Error> {
        let unused =
            || self.problem().unwrap_or(self.error(ErrorKind::Config, "it does not use OAuth"));
        self.auth.as_ref().ok_or_else(unused)
    }

    async fn authorize<T>(
        &self,
        step: impl Future<Output = Result<T, crate::BoxError>>,
    ) -> Result<T, Error> {
        let done = timeout(self.settings.startup_timeout, step).await;
        let done =
            done.unwrap_or_else(|_| Err("the authorization server did not answer in time".into()));
        done.map_err(|cause| {
            self.error(ErrorKind::Rejected, format!("sign-in failed: {}", Chain(&*cause)))
        })
    }
}
