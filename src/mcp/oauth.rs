//! Signing in to one server. Each step starts from what is stored, so any process can take it.

use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use reqwest::Url;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
    ClientCredentialsConfig, JwtSigningAlgorithm, OAuthClientConfig, WWWAuthenticateParams,
};
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::vault::Vault;
use super::{Grant, OAuth, Server, Settings, discovery};
use crate::sync::lock;
use crate::{BoxError, json};

const REDIRECT_URI: &str = "http://127.0.0.1:33418/callback";
const SIGN_IN_LIFE: Duration = Duration::from_secs(15 * 60);

pub(super) struct Auth {
    url: String,
    entry: OAuth,
    pub vault: Vault,
    /// The last `WWW-Authenticate` header, which may be empty.
    challenge: Mutex<Option<String>>,
}

impl Auth {
    pub fn new(name: &str, server: &Server, settings: &Settings) -> Option<Self> {
        let (url, entry) = (server.url.clone()?, server.uses_oauth()?.clone());
        let vault = Vault::new(format!("{name} {url}"), entry.clone(), settings.tokens.clone());
        Some(Self { url, entry, vault, challenge: Mutex::default() })
    }

    pub fn needs_no_user(&self) -> bool {
        self.entry.grant_type == Grant::ClientCredentials
    }

    /// Notes a challenge for the next sign-in, unless none would help.
    pub fn challenged(&self, challenge: String) -> Result<(), String> {
        let granted = self.granted();
        match self.scopes_lacked(&challenge) {
            Some(wanted) if wanted.iter().all(|scope| granted.contains(scope)) => {
                Err("it forbids this, and names no scope that the sign-in lacks".into())
            }
            _ => {
                *lock(&self.challenge) = Some(challenge);
                Ok(())
            }
        }
    }

    /// What puts the stored token on requests and refreshes it, if there is one.
    pub async fn stored(&self) -> Result<Option<AuthorizationManager>, BoxError> {
        let record = self.vault.reload().await?;
        let Some(credentials) = record.credentials else { return Ok(None) };
        let (mut manager, _) = self.manager(record.challenge.as_deref()).await?;
        if !manager.initialize_from_store().await? {
            return Ok(None);
        }
        manager.configure_client(self.client((credentials.client_id, record.client_secret)))?;
        Ok(Some(manager))
    }

    /// Returns the URL for the user, or with client credentials signs in.
    pub async fn begin(&self) -> Result<Option<String>, BoxError> {
        let stored = self.vault.reload().await?.challenge;
        let challenge = lock(&self.challenge).clone().filter(|it| !it.is_empty()).or(stored);
        let (mut manager, takes_url) = self.manager(challenge.as_deref()).await?;
        let mut scopes = match &self.entry.scope {
            Some(scope) => words(scope),
            None => manager.select_initial_scopes(&[]).await,
        };
        if let Some(lacked) = challenge.as_deref().and_then(|it| self.scopes_lacked(it)) {
            for scope in self.granted().into_iter().chain(lacked) {
                scopes.extend(Some(scope).filter(|scope| !scopes.contains(scope)));
            }
        }
        self.vault.change(|record| record.challenge = challenge.clone()).await?;
        if self.needs_no_user() {
            let config = self.client_credentials(scopes)?;
            manager.configure_client_credentials(&config)?;
            // rmcp's future for this is not `Send`, so it gets a thread.
            let runtime = tokio::runtime::Handle::current();
            let exchange =
                move || runtime.block_on(quietly(manager.exchange_client_credentials(&config)));
            tokio::task::spawn_blocking(exchange).await??;
            return Ok(None);
        }

        let (id, secret) = self.register(&mut manager, takes_url, &scopes).await?;
        self.vault.change(|record| record.pending_client = (id.clone(), secret)).await?;
        let request = AuthorizationRequest::new(self.redirect_uri()).with_preregistered_client(id);
        let request = request.with_initial_scope_selection().with_scopes(scopes);
        let session =
            AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;
        Ok(Some(session.get_authorization_url().into()))
    }

    pub async fn finish(&self, redirect_url: &str) -> Result<(), BoxError> {
        let url = Url::parse(redirect_url.trim()).map_err(|_| "the redirect URL is not a URL")?;
        let part = |name| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value);
        let record = self.vault.reload().await?;
        let began = |seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds))?.elapsed().ok();
        let pending =
            record.pending.filter(|it| began(it.created_at).is_none_or(|age| age < SIGN_IN_LIFE));
        let pending = pending.ok_or("none is under way; begin one with `auth`")?;
        let state = part("state").ok_or("the `state` is missing")?;
        if state != pending.csrf_token {
            return Err("the `state` is not that of the sign-in under way".into());
        }
        if let Some(error) = part("error") {
            return Err(format!("the authorization server answered `{error:.200}`").into());
        }
        let (code, issuer) = (part("code").ok_or("the `code` is missing")?, part("iss"));
        let (mut manager, _) = self.manager(record.challenge.as_deref()).await?;
        manager.configure_client(self.client(record.pending_client))?;
        quietly(manager.exchange_code_for_token_with_issuer(&code, &state, issuer.as_deref()))
            .await?;
        Ok(())
    }

    /// Finds the authorization server. Also says whether that takes a URL as a client's id.
    async fn manager(
        &self,
        challenge: Option<&str>,
    ) -> Result<(AuthorizationManager, bool), BoxError> {
        let mut manager = AuthorizationManager::new(&self.url).await?;
        manager.set_credential_store(self.vault.clone());
        manager.set_state_store(self.vault.clone());
        let mut metadata = discovery::metadata(&manager, &self.url, challenge).await?;
        // RFC 8414's default, which rmcp does not apply to client credentials.
        let methods =
            metadata.additional_fields.entry("token_endpoint_auth_methods_supported".into());
        methods.or_insert(json!(["client_secret_basic"]));
        let takes_url = metadata.additional_fields.get("client_id_metadata_document_supported")
            == Some(&json!(true));
        manager.set_metadata(metadata);
        Ok((manager, takes_url))
    }

    /// The client's id, and its secret if that is not the entry's. rmcp's session would register
    /// too, but keep to itself the secret that a later refresh needs.
    async fn register(
        &self,
        manager: &mut AuthorizationManager,
        takes_url: bool,
        scopes: &[String],
    ) -> Result<(String, Option<String>), AuthError> {
        let url = self.entry.client_metadata_url.as_ref().filter(|_| takes_url);
        if let Some(id) = self.entry.client_id.as_ref().or(url) {
            return Ok((id.clone(), None));
        }
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
        let client =
            manager.register_client(env!("CARGO_PKG_NAME"), self.redirect_uri(), &scopes).await?;
        Ok((client.client_id, client.client_secret))
    }

    fn client(&self, (id, secret): (String, Option<String>)) -> OAuthClientConfig {
        let mut client = OAuthClientConfig::new(id, self.redirect_uri());
        client.client_secret = secret.or(self.entry.client_secret.clone());
        client
    }

    fn client_credentials(
        &self,
        mut scopes: Vec<String>,
    ) -> Result<ClientCredentialsConfig, BoxError> {
        use JwtSigningAlgorithm::{ES256, ES384, RS256, RS384, RS512};
        let OAuth { client_id, client_secret, private_key, signing_algorithm, .. } =
            self.entry.clone();
        let (name, resource) =
            (signing_algorithm.as_deref().unwrap_or("RS256"), Some(self.url.clone()));
        scopes.retain(|scope| scope != "offline_access");
        Ok(match (client_id, client_secret, private_key) {
            (Some(client_id), Some(client_secret), None) => {
                ClientCredentialsConfig::ClientSecret { client_id, client_secret, scopes, resource }
            }
            (Some(client_id), None, Some(key)) => ClientCredentialsConfig::PrivateKeyJwt {
                signing_algorithm: [RS256, RS384, RS512, ES256, ES384]
                    .into_iter()
                    .find(|it| format!("{it:?}") == name)
                    .ok_or_else(|| format!("the signing algorithm `{name}` is not supported"))?,
                signing_key: key.into_bytes(),
                token_endpoint_audience: None,
                client_id,
                scopes,
                resource,
            },
            _ => {
                return Err(
                    "client credentials need a `clientId`, and a `clientSecret` or a `privateKey`"
                        .into(),
                );
            }
        })
    }

    fn redirect_uri(&self) -> &str {
        self.entry.redirect_uri.as_deref().unwrap_or(REDIRECT_URI)
    }

    fn granted(&self) -> Vec<String> {
        self.vault.record().credentials.map(|it| it.granted_scopes).unwrap_or_default()
    }

    /// The scopes that a challenge names, if it says that the token is good but too weak.
    fn scopes_lacked(&self, challenge: &str) -> Option<Vec<String>> {
        let parts = WWWAuthenticateParams::parse(challenge, &Url::parse(&self.url).ok()?);
        (parts.error? == "insufficient_scope").then(|| words(&parts.scope.unwrap_or_default()))
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(Into::into).collect()
}

/// rmcp logs the code and the token response of an exchange.
fn quietly<F: Future>(exchange: F) -> impl Future<Output = F::Output> {
    exchange.with_subscriber(NoSubscriber::new())
}
