//! Any number of MCP servers behind one tool. Feature `mcp`.
//!
//! ```no_run
//! use pi_agent::mcp::{Mcp, Server};
//! use pi_agent::{Agent, Endpoint};
//!
//! # async fn run() -> Result<(), pi_agent::Error> {
//! let mcp = Mcp::builder()
//!     .config_file("mcp.json")?
//!     .server("docs", Server::http("https://example.com/mcp"))
//!     .build();
//! let agent = Agent::builder(Endpoint::anthropic("claude-sonnet-5-6")).tool(mcp.clone()).build()?;
//! println!("{}", agent.prompt("What do the docs say about limits?").await?.text());
//! mcp.shutdown().await;
//! # Ok(()) }
//! ```

mod builder;
mod catalog;
mod config;
mod connection;
mod dial;
mod discovery;
mod elicitation;
mod explain;
mod jsonc;
mod lines;
mod link;
mod list;
mod oauth;
mod output;
mod promoted;
mod restrictions;
mod search;
mod server;
mod tap;
mod tokens;
mod tool;
mod vault;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use futures::future::join_all;

use crate::{Error, Tool};
pub use builder::McpBuilder;
use builder::Settings;
pub use elicitation::Elicitation;
use link::Link;
pub use server::{Grant, OAuth, Server};
pub use tokens::{FileTokens, TokenStore};

/// The `mcp` [`Tool`], and the host's handle to its servers. Clones share the connections.
///
/// A server starts when it is first needed, and stops when it has been idle or the last clone is
/// dropped. All who share an `Mcp` act under the same sign-ins.
#[derive(Clone)]
pub struct Mcp(Arc<Servers>);

struct Servers {
    links: Vec<Arc<Link>>,
    settings: Arc<Settings>,
}

impl Mcp {
    /// Starts to name the servers.
    pub fn builder() -> McpBuilder {
        McpBuilder::default()
    }

    /// The entries that cannot be used, and why. The other servers work all the same.
    pub fn problems(&self) -> impl Iterator<Item = Error> {
        self.0.links.iter().filter_map(|link| link.problem())
    }

    /// The names that an entry switches off and that its server does not have, as far as the servers'
    /// tools are known by now.
    pub fn warnings(&self) -> Vec<String> {
        let catalogs = self.0.links.iter().filter_map(|link| link.known());
        catalogs.flat_map(|catalog| catalog.warnings.clone()).collect()
    }

    /// Makes an ordinary tool of `<server>_<tool>`. It connects unless the tool is in the cache.
    pub async fn promote(&self, name: &str) -> Result<Arc<dyn Tool>, Error> {
        let (link, tool) = self.resolve(None, name)?;
        promoted::tool(link, link.catalog().await?.find(tool)?)
    }

    /// Promotes what the entries list under `directTools`, with an error for each that cannot be.
    pub async fn direct_tools(&self) -> Vec<Result<Arc<dyn Tool>, Error>> {
        let mut names = HashSet::from(["mcp".to_owned()]);
        let mut unique = |tool: Arc<dyn Tool>| match tool.spec().name() {
            name if names.insert(name.into()) => Ok(tool),
            name => Err(Error::config(format!(
                "two MCP tools would be called `{name}`; the second is left out"
            ))),
        };
        let all = join_all(self.0.links.iter().map(promoted::direct)).await;
        all.into_iter().flatten().map(|tool| tool.and_then(&mut unique)).collect()
    }

    /// Begins to sign in to a server, and returns the URL that the user must open. With client
    /// credentials there is none, and the sign-in is complete.
    pub async fn sign_in(&self, server: &str) -> Result<Option<String>, Error> {
        self.link(server)?.sign_in().await
    }

    /// Completes a sign-in from the URL that the user's browser was sent to, whose `state` must be
    /// that of the last [`sign_in`](Self::sign_in) or `auth` call. The model sees none of it.
    pub async fn finish_sign_in(&self, server: &str, redirect_url: &str) -> Result<(), Error> {
        self.link(server)?.finish_sign_in(redirect_url).await
    }

    /// Closes every connection, and waits until the servers' processes have gone.
    pub async fn shutdown(&self) {
        join_all(self.0.links.iter().map(|link| link.close())).await;
    }

    fn link(&self, server: &str) -> Result<&Arc<Link>, Error> {
        let link = self.0.links.iter().find(|link| link.name == server);
        link.ok_or_else(|| {
            Error::config(format!(
                "no MCP server is called `{server:.100}`; there are: {}",
                self.names()
            ))
        })
    }

    fn names(&self) -> String {
        self.0.links.iter().map(|link| link.name.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Splits `<server>_<tool>`, without connecting. With `server` given, the bare name will do.
    fn resolve<'n>(
        &self,
        server: Option<&str>,
        name: &'n str,
    ) -> Result<(&Arc<Link>, &'n str), Error> {
        let prefixed = |link: &Link| name.strip_prefix(&link.name)?.strip_prefix('_');
        let readings: Vec<_> = match server.map(|server| self.link(server)).transpose()? {
            Some(link) => {
                [Some(name), prefixed(link)].into_iter().flatten().map(|it| (link, it)).collect()
            }
            None => self.0.links.iter().filter_map(|link| Some((link, prefixed(link)?))).collect(),
        };
        let is_known = |link: &Link, tool| link.known().is_some_and(|catalog| catalog.has(tool));
        let best =
            readings.into_iter().min_by_key(|(link, tool)| (!is_known(link, tool), tool.len()));
        best.ok_or_else(|| {
            let known: Vec<_> = self.0.links.iter().filter_map(|link| link.known()).collect();
            let unknown = search::unknown(name, known.iter().flat_map(|catalog| catalog.tools()));
            Error::config(format!(
                "{unknown} Names are `<server>_<tool>`, and the servers: {}",
                self.names()
            ))
        })
    }
}

impl fmt::Debug for Mcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mcp").field("servers", &self.names()).finish()
    }
}
