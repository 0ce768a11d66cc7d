//! How to reach one server.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::restrictions::Filter;
use crate::{Secrets, json};

/// One server: a command that speaks MCP on stdio, or a URL that speaks streamable HTTP.
#[derive(Clone, Default)]
#[must_use]
pub struct Server {
    /// The program and its arguments.
    pub(super) command: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) cwd: Option<PathBuf>,
    pub(super) url: Option<String>,
    pub(super) headers: BTreeMap<String, String>,
    /// `None` turns OAuth off.
    pub(super) oauth: Option<OAuth>,
    pub(super) call_timeout: Option<Duration>,
    pub(super) filters: Vec<Filter>,
    /// From outside its entry.
    pub(super) general_filters: Vec<Filter>,
    pub(super) direct: Vec<String>,
    /// What `${VAR}` brought in.
    pub(super) expanded: Vec<String>,
    pub(super) is_old_sse: bool,
    pub(super) problem: Option<String>,
}

impl Server {
    /// A program, which gets a minimal environment: `PATH`, `HOME` and a few like them.
    pub fn stdio(
        program: impl Into<String>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let command = [program.into()].into_iter().chain(args.into_iter().map(Into::into));
        Self { command: command.collect(), ..Self::default() }
    }

    /// A URL. If it asks for a sign-in, OAuth is used.
    pub fn http(url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), oauth: Some(OAuth::default()), ..Self::default() }
    }

    /// Gives the program a variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Sets the program's working folder.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(folder.into()), ..self }
    }

    /// Adds a header to every request. With `Authorization`, OAuth is not used.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Sets what discovery and dynamic registration cannot find out.
    pub fn oauth(self, oauth: OAuth) -> Self {
        Self { oauth: Some(oauth), ..self }
    }

    pub(super) fn uses_oauth(&self) -> Option<&OAuth> {
        let has_own = self.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        self.oauth.as_ref().filter(|_| !has_own)
    }

    /// All that decides which tools it has.
    pub(super) fn identity(&self) -> String {
        let cwd = self
            .url
            .is_none()
            .then(|| std::path::absolute(self.cwd.as_deref().unwrap_or(".".as_ref())).ok());
        let client = self.oauth.as_ref().and_then(OAuth::client);
        json!([self.command, self.env, format!("{cwd:?}"), self.url, self.headers, client])
            .to_string()
    }

    /// What must not show even in a result.
    pub(super) fn credentials(&self) -> Secrets {
        let mut secrets = Secrets::default();
        for (name, value) in self.env.iter().chain(&self.headers) {
            secrets.consider(name, value);
        }
        // An argument is named by what is before it, as in `--token abc` and `--token=abc`.
        for pair in self.command.windows(2) {
            let flag = if pair[0].starts_with('-') { &pair[0] } else { "" };
            let named = pair[1].split_once('=').filter(|_| pair[1].starts_with('-'));
            let (name, value) = named.unwrap_or((flag, &pair[1]));
            secrets.consider(name, value);
        }
        secrets.consider("url", self.url.as_deref().unwrap_or_default());
        if let Some(OAuth { client_secret, private_key, .. }) = &self.oauth {
            client_secret.iter().chain(private_key).for_each(|it| secrets.consider("secret", it));
        }
        secrets
    }

    /// What must not show in an error.
    pub(super) fn secrets(&self) -> Secrets {
        let last_words = self.headers.values().filter_map(|value| value.rsplit(' ').next());
        let query = self.url.iter().filter_map(|url| Some(url.split_once('?')?.1));
        let is_word =
            |value: &&str| value.len() < 16 && value.chars().all(|c| c.is_ascii_lowercase());
        let given =
            self.env.values().chain(&self.expanded).map(String::as_str).filter(|it| !is_word(it));
        let all = self.url.as_deref().into_iter().chain(query).chain(last_words).chain(given);
        let mut secrets = Secrets::of_given(all);
        secrets.merge(&self.credentials());
        secrets
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("program", &self.command.first()).finish_non_exhaustive()
    }
}

/// How to sign in to a server. In a config file the fields are in camel case.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OAuth {
    /// Whether a user takes part.
    pub grant_type: Grant,
    /// A client that is registered already. Without one, a new one is.
    #[serde(alias = "CLIENT_ID")]
    pub client_id: Option<String>,
    /// That client's secret.
    #[serde(alias = "CLIENT_SECRET")]
    pub client_secret: Option<String>,
    /// In place of a secret, for client credentials: a PEM key that signs a JWT.
    pub private_key: Option<String>,
    /// That key's algorithm: `RS256` (the default), `RS384`, `RS512`, `ES256` or `ES384`.
    pub signing_algorithm: Option<String>,
    /// The URL of a client metadata document, for servers that take one as the client's id.
    pub client_metadata_url: Option<String>,
    /// Scopes, apart by spaces. By default, those that the server names.
    pub scope: Option<String>,
    /// Where the browser is sent afterwards. By default `http://127.0.0.1:33418/callback`, where
    /// nothing need listen: the user can copy the address.
    pub redirect_uri: Option<String>,
}

impl OAuth {
    /// Whose tokens these are, unless it is a client that we register for a user.
    pub(super) fn client(&self) -> Option<String> {
        let id = self.client_id.as_ref().or(self.client_metadata_url.as_ref());
        match self.grant_type {
            Grant::AuthorizationCode => Some(format!("authorization_code {}", id?)),
            Grant::ClientCredentials => {
                Some(format!("client_credentials {}", json!([id, self.scope])))
            }
        }
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuth").field("client_id", &self.client_id).finish_non_exhaustive()
    }
}

/// An OAuth grant type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// A user signs in through a browser.
    #[default]
    AuthorizationCode,
    /// The client signs in by itself, whenever it needs to.
    ClientCredentials,
}
