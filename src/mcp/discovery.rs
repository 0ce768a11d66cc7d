//! From a refused request to the authorization server's metadata.

use reqwest::{Url, redirect};
use rmcp::transport::auth::{AuthError, AuthorizationManager, AuthorizationMetadata};
use rmcp::transport::streamable_http_client::StreamableHttpError;

use crate::BoxError;
use crate::transport::client_for;

const MAX_METADATA_BYTES: usize = 1 << 20;

pub(super) type HttpError = StreamableHttpError<reqwest::Error>;

/// The challenge, which may be empty, if a request was refused for want of a token or a scope.
pub(super) fn challenge_in(error: &HttpError) -> Option<String> {
    match error {
        HttpError::AuthRequired(it) => Some(it.www_authenticate_header.clone()),
        HttpError::InsufficientScope(it) => Some(it.www_authenticate_header.clone()),
        HttpError::Auth(AuthError::AuthorizationRequired) => Some(String::new()),
        HttpError::HttpStatus(it) if it.status == 401 => Some(String::new()),
        HttpError::UnexpectedServerResponse(it) if it.starts_with("HTTP 401") => {
            Some(String::new())
        }
        _ => None,
    }
}

pub(super) async fn metadata(
    manager: &AuthorizationManager,
    server: &str,
    challenge: Option<&str>,
) -> Result<AuthorizationMetadata, BoxError> {
    let root = Url::parse(server)?.join("/")?;
    let is_here = |issuer: &str| issuer.starts_with(root.as_str());
    match manager.resolve_metadata_from_challenge(challenge).await {
        Ok(found) => return Ok(found.metadata),
        // A server of protocol 2025-03-26 has the document at its root, whatever its issuer's path.
        Err(AuthError::AuthorizationServerMismatch { expected_issuer, received_issuer })
            if expected_issuer == root.as_str() && is_here(&received_issuer) => {}
        Err(error) => return Err(error.into()),
    }
    let client = client_for(&root.as_str().parse()?).redirect(redirect::Policy::none()).build()?;
    let mut response =
        client.get(root.join(".well-known/oauth-authorization-server")?).send().await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await?.filter(|_| body.len() <= MAX_METADATA_BYTES) {
        body.extend(chunk);
    }
    let metadata: AuthorizationMetadata = serde_json::from_slice(&body)?;
    let urls = [
        metadata.issuer.as_deref().unwrap_or_default(),
        &metadata.authorization_endpoint,
        &metadata.token_endpoint,
    ];
    if !urls.into_iter().chain(metadata.registration_endpoint.as_deref()).all(is_here) {
        return Err("the metadata has the wrong issuer, and endpoints on another origin".into());
    }
    Ok(metadata)
}
