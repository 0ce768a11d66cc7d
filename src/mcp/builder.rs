//! The servers of an [`Mcp`], and the settings that they share.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use super::elicitation::Elicit;
use super::restrictions::General;
use super::{Elicitation, FileTokens, Link, Mcp, Server, Servers, TokenStore, config};
use crate::resources::{agent_dir, read_text};
use crate::{Error, Value};

pub(super) struct Settings {
    pub startup_timeout: Duration,
    pub call_timeout: Duration,
    pub idle_timeout: Duration,
    pub max_output_bytes: usize,
    pub cache_dir: Option<PathBuf>,
    pub tokens: Option<Arc<dyn TokenStore>>,
    pub elicit: Option<Arc<Elicit>>,
}

/// Describes an [`Mcp`]. Of two servers with one name, the later counts.
#[must_use]
pub struct McpBuilder {
    servers: Vec<(String, Server)>,
    general: General,
    settings: Settings,
}

impl Default for McpBuilder {
    fn default() -> Self {
        let settings = Settings {
            startup_timeout: Duration::from_secs(30),
            call_timeout: Duration::from_secs(120),
            idle_timeout: Duration::from_secs(600),
            max_output_bytes: 50 << 10,
            cache_dir: agent_dir().map(|dir| dir.join("pi-agent/mcp-cache")),
            tokens: None,
            elicit: None,
        };
        Self { servers: Vec::new(), general: General::default(), settings }
    }
}

impl McpBuilder {
    /// Adds a server. Its tools are called `<name>_<tool>`.
    pub fn server(mut self, name: impl Into<String>, server: Server) -> Self {
        let name = name.into();
        self.servers.retain(|(other, _)| *other != name);
        self.servers.push((name, server));
        self
    }

    /// Adds the servers of an `mcpServers` file, whose commands will be run: give only one that you
    /// trust. A bad entry fails alone, and is among [`Mcp::problems`].
    pub fn config_file(self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let added = read_text(path).and_then(|text| Ok(self.config(&text)?));
        added.map_err(|cause| Error::config(path.display().to_string()).with_cause(cause))
    }

    /// Like [`config_file`](Self::config_file), for the file's text.
    pub fn config(mut self, json: &str) -> Result<Self, Error> {
        for (name, server) in config::parse(json, &mut self.general)? {
            self.servers.retain(|(other, _)| *other != name);
            self.servers.extend(server.map(|server| (name, server)));
        }
        Ok(self)
    }

    /// Sets how long a server has to start, and again to list its tools. 30 seconds by default.
    pub fn startup_timeout(mut self, timeout: Duration) -> Self {
        self.settings.startup_timeout = timeout;
        self
    }

    /// Sets how long a call may go without a result or progress. 2 minutes by default.
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.settings.call_timeout = timeout;
        self
    }

    /// Sets how long an unused server stays connected. 10 minutes by default.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.settings.idle_timeout = timeout;
        self
    }

    /// Sets how much of a result's text the model is shown. 50 KiB by default.
    pub fn max_output_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_output_bytes = bytes;
        self
    }

    /// Keeps the lists of tools and the tokens in this folder. By default the lists are in
    /// `~/.pi/agent/pi-agent`, and the tokens only in memory.
    pub fn state_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.settings.cache_dir = Some(folder.as_ref().join("mcp-cache"));
        self.tokens(FileTokens::new(folder.as_ref().join("mcp-tokens")))
    }

    /// Keeps tokens in `store`. Call it after [`state_dir`](Self::state_dir), which sets one too.
    pub fn tokens(mut self, store: impl TokenStore) -> Self {
        self.settings.tokens = Some(Arc::new(store));
        self
    }

    /// Answers a server's questions to the user, which are otherwise declined. `ask` gives an object
    /// with the form's fields, to which the defaults are added, or `None` to decline.
    pub fn on_elicitation<F>(
        mut self,
        ask: impl Fn(Elicitation) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Option<Value>> + Send + 'static,
    {
        self.settings.elicit = Some(Arc::new(move |form| ask(form).boxed()));
        self
    }

    /// Starts nothing and reads nothing.
    pub fn build(self) -> Mcp {
        let settings = Arc::new(self.settings);
        let General { servers: allowed, tools } = self.general;
        let servers = self.servers.into_iter();
        let servers = servers.filter(|(name, _)| allowed.iter().all(|it| it.allows(&[name])));
        let links = servers.map(|(name, server)| {
            let server = Server { general_filters: tools.clone(), ..server };
            Arc::new(Link::new(name, server, settings.clone()))
        });
        Mcp(Arc::new(Servers { links: links.collect(), settings }))
    }
}

impl fmt::Debug for McpBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpBuilder").finish_non_exhaustive()
    }
}
