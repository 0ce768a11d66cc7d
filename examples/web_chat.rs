//! A chat page with streaming, parallel tools, approvals, steering and stop. A run goes on through a
//! reload, and an approval waits through a restart.
//!
//!     cargo run --example web_chat                     # a scripted model, on http://127.0.0.1:3000
//!     cargo run --example web_chat -- PROVIDER MODEL   # a real one
//!
//! PORT sets the port, and CHAT_DIR the folder of the conversation.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use pi_agent::feed::Feed;
use pi_agent::futures::StreamExt;
use pi_agent::store::FileStore;
use pi_agent::testing::{Reply, ScriptedProvider};
use pi_agent::{
    Agent, BoxError, Compaction, Decision, Delivery, Endpoint, Error, ErrorKind, Message, Sent,
    Verdict, json, tool_fn,
};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let agent = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => Agent::builder(scripted()),
        [provider, model] => Agent::builder(Endpoint::named(provider, model)?),
        _ => return Err("usage: web_chat [PROVIDER MODEL]".into()),
    };
    let weather = tool_fn("weather", "The forecast for a city", |trip: Trip, _| async move {
        tokio::time::sleep(Duration::from_millis(200 * trip.city.len().min(10) as u64)).await;
        Ok(format!("{}: <b>sunny</b>, {} degrees", trip.city, 12 + trip.city.len()))
    });
    let book = tool_fn("book", "Books a train to a city", |trip: Trip, _| async move {
        Ok(format!("Booked a train to {}.", trip.city))
    });
    let agent = agent
        .tools([weather.read_only(), book])
        .permissions(|call, _| match &*call.name {
            "book" => Decision::ask("This spends money."),
            _ => Decision::Allow,
        })
        .hook(Compaction::new())
        .store(FileStore::new(std::env::var("CHAT_DIR").unwrap_or("target/web_chat".into())))
        .build()?;

    let app = Router::new()
        .route("/", get(Html(include_str!("web_chat/index.html"))))
        .route(
            "/page.mjs",
            get(([("content-type", "text/javascript")], include_str!("web_chat/page.mjs"))),
        )
        .route("/events", get(events))
        .route("/command", post(command))
        .layer(from_fn(only_local))
        .with_state(Feed::new(&agent.open("chat").await?));
    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Trip {
    city: String,
}

/// A browser that reconnects sends the number of the last event that it had.
async fn events(State(feed): State<Feed>, headers: HeaderMap) -> impl IntoResponse {
    let last = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let events = feed.subscribe(last);
    let events =
        events.map(|(number, seen)| sse::Event::default().id(number.to_string()).json_data(seen));
    Sse::new(events).keep_alive(KeepAlive::default())
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Command {
    Say(String),
    Decide(String, Verdict),
    Stop,
}

async fn command(
    State(feed): State<Feed>,
    Json(command): Json<Command>,
) -> Result<(), (StatusCode, String)> {
    let session = feed.session();
    let run = match command {
        Command::Say(text) => match session.send(text, Delivery::Steer).await.map_err(refused)? {
            Sent::Started(run) => run,
            _ => return Ok(()),
        },
        Command::Decide(approval, verdict) => session.decide(&approval, verdict),
        Command::Stop => {
            session.abort();
            return Ok(());
        }
    };
    feed.detach(run).await.map(drop).map_err(refused)
}

fn refused(error: Error) -> (StatusCode, String) {
    let status = match error.kind() {
        ErrorKind::Busy | ErrorKind::QueueFull => StatusCode::CONFLICT,
        ErrorKind::InvalidInput => StatusCode::BAD_REQUEST,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, error.to_string())
}

/// There is no sign-in, so another site's name must not be able to point here.
async fn only_local(request: Request, next: Next) -> Response {
    match request.headers().get("host").and_then(|host| host.to_str().ok()?.split(':').next()) {
        Some("127.0.0.1" | "localhost") => next.run(request).await,
        _ => StatusCode::FORBIDDEN.into_response(),
    }
}

/// Looks at two cities and books the warmer. If the user steers, it takes note.
fn scripted() -> ScriptedProvider {
    ScriptedProvider::from_fn(|request| {
        let reply = match request.messages() {
            [.., Message::ToolResult(result)] if result.tool_name == "weather" => {
                Reply::text("Marseille is the warmer of the two, so I will book that.")
                    .and_call("book", json!({ "city": "Marseille" }))
            }
            [.., Message::ToolResult(result)] => {
                Reply::text(format!("The answer was: {}", result.text()))
            }
            [.., Message::ToolResult(result), said] if !result.is_error => {
                Reply::text(format!("Noted: {}", said.text()))
            }
            _ => Reply::text("Let me look at the weather in two places at once.")
                .and_call("weather", json!({ "city": "Marseille" }))
                .and_call("weather", json!({ "city": "Lyon" })),
        };
        reply.pace(Duration::from_millis(80))
    })
}
