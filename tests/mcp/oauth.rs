use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use axum::extract::{Form, Query, Request};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::*;
use sha2::{Digest, Sha256};

use crate::support::*;

type Fields = HashMap<String, String>;

/// An authorization server's books. It rotates refresh tokens, and its clients have secrets.
#[derive(Default)]
struct Issuer {
    authorizations: Vec<Fields>,
    grants: Vec<String>,
    /// Each good token, and its scope.
    tokens: HashMap<String, String>,
}

impl Issuer {
    fn grant(&mut self, headers: &HeaderMap, form: &Fields) -> Option<Value> {
        let client = format!("Basic {}", BASE64_STANDARD.encode("client:client-secret"));
        headers
            .get("authorization")
            .filter(|it| *it == &client && form["resource"].ends_with("/mcp"))?;
        let scope = match &*form["grant_type"] {
            "refresh_token" => self.tokens.remove(&form["refresh_token"])?,
            "client_credentials" => form["scope"].clone(),
            _ => {
                let asked =
                    self.authorizations.last().filter(|_| form["code"] == "the-secret-code")?;
                let proof = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"]));
                (asked["code_challenge"] == proof).then(|| asked["scope"].clone())?
            }
        };
        self.grants.push(form["grant_type"].clone());
        let [access, refresh] =
            ["access", "refresh"].map(|kind| format!("{kind}-token-{}", self.grants.len()));
        self.tokens.extend([(access.clone(), scope.clone()), (refresh.clone(), scope.clone())]);
        let refresh = Some(refresh).filter(|_| form["grant_type"] != "client_credentials");
        Some(
            json!({ "access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600, "scope": scope }),
        )
    }

    fn expire(&mut self) {
        self.tokens.retain(|token, _| token.starts_with("refresh"));
    }
}

async fn guarded() -> (Arc<Mutex<Issuer>>, String) {
    let issuer = Arc::<Mutex<Issuer>>::default();
    let [checks, asks, grants] = [(); 3].map(|()| issuer.clone());
    let app = |origin: &str| {
        let challenge = format!("Bearer resource_metadata=\"{origin}/about\"");
        let check = move |request: Request, next: Next| {
            let token = request.headers().get("authorization").map(|it| &it.to_str().unwrap()[7..]);
            let (scope, challenge) = (
                token.and_then(|it| checks.lock().unwrap().tokens.get(it).cloned()),
                challenge.clone(),
            );
            async move {
                let (parts, body) = request.into_parts();
                let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
                let wipes = String::from_utf8_lossy(&body).contains("admin.wipe");
                let (status, more) = match scope {
                    None => (StatusCode::UNAUTHORIZED, ""),
                    Some(it) if wipes && !it.contains("admin") => {
                        (StatusCode::FORBIDDEN, ", error=\"insufficient_scope\", scope=\"admin\"")
                    }
                    Some(_) => return next.run(Request::from_parts(parts, body.into())).await,
                };
                (status, [("www-authenticate", challenge + more)]).into_response()
            }
        };
        let about = json!({ "resource": format!("{origin}/mcp"), "authorization_servers": [origin], "scopes_supported": ["read"] });
        let endpoints = json!({
            "issuer": origin, "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"),
            "registration_endpoint": format!("{origin}/register"), "code_challenge_methods_supported": ["S256"],
        });
        let authorize = async move |Query(query): Query<Fields>| {
            let back =
                format!("{}?code=the-secret-code&state={}", query["redirect_uri"], query["state"]);
            asks.lock().unwrap().authorizations.push(query);
            Redirect::to(&back)
        };
        let token = async move |headers: HeaderMap, Form(form): Form<Fields>| {
            let refusal = (StatusCode::BAD_REQUEST, Json(json!({ "error": "invalid_grant" })));
            grants.lock().unwrap().grant(&headers, &form).map(Json).ok_or(refusal)
        };
        let open = Router::new()
            .route("/about", get(Json(about)))
            .route("/.well-known/oauth-authorization-server", get(Json(endpoints)))
            .route("/register", post(Json(json!({ "client_id": "client", "client_secret": "client-secret", "redirect_uris": [] }))))
            .route("/authorize", get(authorize))
            .route("/token", post(token));
        routes(&Fixture::default()).route_layer(from_fn(check)).merge(open)
    };
    (issuer, serve(app).await)
}

fn echo() -> Value {
    call("s_echo", json!({ "text": "in" }))
}

#[tokio::test]
async fn one_sign_in_lasts_through_restarts_and_refreshes_until_it_is_revoked() {
    let ((issuer, url), home) = (guarded().await, Home::new());
    let mcp = home.with(Server::http(&url));
    let refused = ask(&mcp, echo()).await;
    assert!(
        refused.text().starts_with("auth_required") && refused.details["error"] == "auth_required"
    );
    assert_has(ok(&mcp, json!({ "search": "echo" })).await, "Not searched: auth_required");
    sign_in(&mcp).await;
    assert_eq!(ok(&mcp, call("s_whoami", json!({}))).await, "Bearer [redacted:secret]");

    // Each finds the refresh token that the other has rotated.
    let restarted = home.with(Server::http(&url));
    for mcp in [&restarted, &mcp, &restarted] {
        issuer.lock().unwrap().expire();
        assert_eq!(ok(mcp, echo()).await, "in");
    }
    assert_eq!(
        issuer.lock().unwrap().grants,
        ["authorization_code", "refresh_token", "refresh_token", "refresh_token"]
    );
    issuer.lock().unwrap().expire();
    assert_eq!(tokio::join!(ok(&mcp, echo()), ok(&restarted, echo())), ("in".into(), "in".into()));
    assert_has(
        fails(&home.with(Server::http(format!("{url}?other"))), echo()).await,
        "auth_required",
    );

    issuer.lock().unwrap().tokens.clear();
    assert_has(fails(&restarted, echo()).await, "auth_required");
    sign_in(&restarted).await;
    assert_eq!(ok(&restarted, echo()).await, "in");

    let folder = home.0.path().join("mcp-tokens");
    let mode = |path: std::path::PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(folder.read_dir().unwrap().next().unwrap().unwrap().path()), 0o600);
    assert_eq!(mode(folder), 0o700);
}

#[tokio::test]
async fn the_state_is_always_checked_and_another_process_can_finish() {
    let ((issuer, url), home) = (guarded().await, Home::new());
    let entry = json!({ "clientId": "client", "clientSecret": "client-secret", "scope": "docs", "redirectUri": "http://localhost:1/back" });
    let start = || {
        home.builder()
            .config(&json!({ "s": { "url": url, "auth": entry } }).to_string())
            .unwrap()
            .build()
    };
    let complete = |args: Value| json!({ "action": "auth-complete", "args": args });
    assert_has(
        fails(&start(), complete(json!({ "code": "c", "state": "s" }))).await,
        "none is under way",
    );
    let back = browse(&ok(&start(), json!({ "action": "auth-start" })).await).await;
    assert!(
        back.starts_with("http://localhost:1/back?")
            && issuer.lock().unwrap().authorizations[0]["scope"] == "docs"
    );

    let (mcp, state) = (start(), back.split("state=").nth(1).unwrap());
    for (args, why) in [
        (json!({ "code": "the-secret-code" }), "`state` is missing"),
        (json!({ "code": "the-secret-code", "state": "forged" }), "`state` is not that"),
        (json!({ "redirectUrl": format!("{back}x") }), "`state` is not that"),
        (
            json!(format!("http://localhost:1/back?error=access_denied&state={state}")),
            "access_denied",
        ),
    ] {
        assert_has(fails(&mcp, complete(args)).await, why);
    }
    assert!(issuer.lock().unwrap().grants.is_empty());
    ok(&mcp, json!({ "action": "auth-complete", "code": "the-secret-code", "state": state })).await;
    assert_eq!(ok(&mcp, echo()).await, "in");
    assert_has(fails(&mcp, complete(json!(back))).await, "none is under way");
}

#[tokio::test]
async fn a_weak_token_is_stepped_up_and_keeps_its_scopes() {
    let ((issuer, url), home) = (guarded().await, Home::new());
    let mcp = home.with(Server::http(url));
    sign_in(&mcp).await;
    assert_has(fails(&mcp, call("s_admin.wipe", json!({}))).await, "auth_required");
    assert_eq!(ok(&mcp, echo()).await, "in");
    sign_in(&mcp).await;
    assert_eq!(ok(&mcp, call("s_admin.wipe", json!({}))).await, "admin.wipe");
    let scopes: Vec<_> =
        issuer.lock().unwrap().authorizations.iter().map(|it| it["scope"].clone()).collect();
    assert_eq!(scopes, ["read", "admin read"]);
}

#[tokio::test]
async fn client_credentials_need_no_user_even_after_they_expire() {
    let ((issuer, url), home) = (guarded().await, Home::new());
    let with = |secret: &str| {
        let (client_id, client_secret) = (Some("client".into()), Some(secret.into()));
        home.with(Server::http(&url).oauth(OAuth {
            grant_type: Grant::ClientCredentials,
            client_id,
            client_secret,
            ..OAuth::default()
        }))
    };
    assert_has(fails(&with("wrong"), echo()).await, "sign-in failed");
    let mcp = with("client-secret");
    for _ in 0..2 {
        assert_eq!(ok(&mcp, echo()).await, "in");
        issuer.lock().unwrap().expire();
    }
    assert_eq!(issuer.lock().unwrap().grants, ["client_credentials"; 2]);
    assert_eq!(ok(&mcp, echo()).await, "in");
    // Its token serves neither another client nor a user.
    let oauth = OAuth {
        grant_type: Grant::ClientCredentials,
        client_id: Some("other".into()),
        ..OAuth::default()
    };
    assert_has(fails(&home.with(Server::http(&url).oauth(oauth)), echo()).await, "sign-in failed");
    assert_has(fails(&home.with(Server::http(&url)), echo()).await, "auth_required");
    let fixed = home.with(Server::http(&url).header("Authorization", "Bearer stale"));
    assert_has(fails(&fixed, echo()).await, "refused the credentials in its entry");
}

#[derive(Default)]
struct Keychain(Mutex<HashMap<String, String>>);

#[async_trait]
impl TokenStore for Keychain {
    async fn load(&self, key: &str) -> Result<Option<String>, BoxError> {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }

    async fn save(&self, key: &str, secret: &str) -> Result<(), BoxError> {
        self.0.lock().unwrap().insert(key.into(), secret.into());
        Ok(())
    }
}

#[tokio::test]
async fn tokens_that_were_saved_without_their_client_serve_only_that_one() {
    let ((issuer, url), home, keychain) =
        (guarded().await, Home::new(), Arc::<Keychain>::default());
    let with = |client: Option<&str>| {
        let oauth = OAuth { client_id: client.map(Into::into), ..OAuth::default() };
        home.builder().tokens(keychain.clone()).server("s", Server::http(&url).oauth(oauth)).build()
    };
    sign_in(&with(None)).await;
    assert!(keychain.0.lock().unwrap().keys().eq([&format!("s {url}")]));
    assert_eq!(ok(&with(Some("client")), echo()).await, "in");
    assert_has(fails(&with(Some("other")), echo()).await, "auth_required");
    assert_eq!(issuer.lock().unwrap().grants, ["authorization_code"]);
}

#[tokio::test]
async fn the_host_can_sign_in_with_its_own_store_and_nothing_secret_is_logged() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(Arc::new(log.reopen().unwrap()));
    let _logging = tracing::subscriber::set_default(logger.finish());
    let ((issuer, url), home, keychain) =
        (guarded().await, Home::new(), Arc::new(Keychain::default()));
    let mcp = home.builder().server("s", Server::http(&url)).tokens(keychain.clone()).build();
    let back = browse(&mcp.sign_in("s").await.unwrap().unwrap()).await;
    mcp.finish_sign_in("s", &back).await.unwrap();
    issuer.lock().unwrap().expire();
    assert_eq!(ok(&mcp, echo()).await, "in");
    assert_has(&keychain.0.lock().unwrap()[&format!("s {url}")], "access-token-2");
    assert!(!home.0.path().join("mcp-tokens").exists());

    let log = std::fs::read_to_string(log.path()).unwrap();
    assert_has(&log, "rmcp::transport::auth");
    for secret in ["the-secret-code", "access-token", "refresh-token", "client-secret"] {
        assert_eq!(log.lines().find(|line| line.contains(secret)), None);
    }
}
