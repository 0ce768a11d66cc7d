use std::time::{Duration, SystemTime};

use crate::support::*;

async fn failure(response: Response) -> Error {
    reply_to(Format::Chat, response).await.unwrap_err()
}

#[tokio::test(start_paused = true)]
async fn failures_are_classified_by_code_and_status_before_wording() {
    use ErrorKind::*;
    let error = |code: &str, message: &str| {
        json!({ "error": { "code": code, "message": message } }).to_string()
    };
    for (status, body, kind, kept) in [
        (400, error("", "timeout after 500 ms, overloaded"), Rejected, "500 ms"),
        (503, error("", "billing service down"), Unavailable, "billing"),
        (429, error("", "too many tokens for your context window tier"), RateLimited, "tier"),
        (429, error("insufficient_quota", "pay up"), OutOfCredit, "pay up"),
        (400, error("context_length_exceeded", "no"), ContextOverflow, "no"),
        (400, error("", "Prompt is too long: 9 > 8"), ContextOverflow, "9 > 8"),
        (429, json!({ "error": { "message": "daily", "details": [{ "violations": [{ "quotaId": "RequestsPerDayPerProject" }] }] } }).to_string(), OutOfCredit, "daily"),
        (400, json!({ "error": { "message": "bad key", "details": [{ "reason": "API_KEY_INVALID" }] } }).to_string(), Auth, "bad key"),
        (413, String::new(), ContextOverflow, "413"),
        (408, String::new(), Timeout, "408"),
        (409, json!({ "detail": "locked" }).to_string(), Unavailable, "locked"),
        (403, json!([{ "error": { "message": "in a list" } }]).to_string(), Auth, "in a list"),
        (404, json!({ "error": "no such model" }).to_string(), Rejected, "no such model"),
        (502, "<html><h1>Bad Gateway</h1></html>".into(), Unavailable, "Bad Gateway"),
        (200, "<html>Sign in to the hotel's network</html>".into(), Protocol, "hotel"),
        (200, error("rate_limit_exceeded", "slow down"), RateLimited, "slow down"),
        (200, sse(&[error("invalid_prompt", "bad prompt")]), Rejected, "bad prompt"),
        (200, "event: error\ndata: upstream died\n\n".into(), Unavailable, "upstream died"),
    ] {
        let error = failure(Response::failure(status, &body)).await;
        assert_eq!(error.kind(), kind, "{body}");
        assert!(status == 200 || error.status() == Some(status));
        assert_has(error, kept);
    }
}

#[tokio::test(start_paused = true)]
async fn the_servers_headers_decide_whether_and_when_to_retry() {
    let wait = async |name, value: &str| {
        failure(Response::failure(429, "").header(name, value)).await.retry_after()
    };
    assert_eq!(wait("retry-after", "1.5").await, Some(Duration::from_millis(1500)));
    assert_eq!(wait("retry-after-ms", "250").await, Some(Duration::from_millis(250)));
    assert_eq!(wait("retry-after", "1e300").await, Some(Duration::MAX));
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    assert!((3000..=3600).contains(&wait("retry-after", &in_an_hour).await.unwrap().as_secs()));
    for unreadable in ["soon", "-1", "NaN", ""] {
        assert_eq!(wait("retry-after", unreadable).await, None);
    }
    assert!(
        failure(Response::failure(400, "").header("x-should-retry", "true")).await.is_transient()
    );
    assert!(
        !failure(Response::failure(500, "").header("x-should-retry", "false")).await.is_transient()
    );
}

#[tokio::test(start_paused = true)]
async fn bodies_without_end_or_bottom_are_refused() {
    for format in FORMATS {
        let endless =
            |status, piece: String| Response::failure(status, "").then(Step::Repeat(piece.into()));
        let word = format
            .events(&["word"], &[])
            .into_iter()
            .find(|event| occurs(&json!("word"), event))
            .unwrap();
        let deep = word.to_string().replace("\"word\"", &"[".repeat(20_000));
        for (response, kind) in [
            (endless(200, "x".repeat(1000)), ErrorKind::TooLarge),
            (endless(200, ": keep-alive\n\n".into()), ErrorKind::TooLarge),
            (endless(200, sse(&[&word])), ErrorKind::TooLarge),
            (endless(200, sse(&["{}"])), ErrorKind::TooLarge),
            (endless(500, "<p>error</p>".into()), ErrorKind::Unavailable),
            (Response::failure(500, "stuck").then(Step::Hang), ErrorKind::Unavailable),
            (Response::ok([sse(&[deep])]), ErrorKind::Protocol),
            (Response::failure(400, "[".repeat(20_000)), ErrorKind::Rejected),
        ] {
            let endpoint = format.endpoint("m", &Server::new([response])).max_event_bytes(50_000);
            let agent =
                Agent::builder(endpoint).max_message_bytes(50_000).retry(RetryPolicy::never());
            let failed = agent.build().unwrap().prompt("go").await.unwrap_err();
            assert!(
                failed.kind() == kind && failed.to_string().len() < 2500,
                "{format:?}: {failed}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_secret_is_shown_even_if_the_server_echoes_it() {
    let echo = json!({ "type": "error", "error": { "message": format!("bad {KEY} header-secret query-secret") } });
    for format in FORMATS {
        for response in [
            Response::failure(401, &echo),
            Response::ok([sse(&[&echo])]),
            Response::ok([sse(&[KEY])]),
            Response::failure(401, format!("{KEY} {}{KEY}", "x".repeat(1975))),
        ] {
            let server = Server::new([response]);
            let endpoint = format
                .endpoint("m", &server)
                .base_url("http://127.0.0.1/v1?key=query-secret")
                .header("x-extra", "session=header-secret; lang=en");
            let agent =
                Agent::builder(endpoint.clone()).retry(RetryPolicy::never()).build().unwrap();
            let failed = agent.prompt("go").await.unwrap_err();
            let shown = format!(
                "{endpoint:?} {agent:?} {failed:?} {:?} {:?}",
                failed.outcome,
                server.last().request.headers()
            );
            assert!(
                shown.contains("[redacted]")
                    && !shown.contains(&KEY[..4])
                    && !shown.contains("-secret"),
                "{shown}"
            );
        }
    }
}

#[test]
fn mistakes_in_the_set_up_fail_the_build() {
    let endpoint = |format: Format| format.endpoint("m", &Server::new([]));
    let chat = || endpoint(Format::Chat);
    for (endpoint, kind, cause) in [
        (endpoint(Format::Anthropic).api_key(" \n"), ErrorKind::Auth, "needs an API key"),
        (chat().base_url("localhost:8080"), ErrorKind::Config, "base URL"),
        (chat().base_url("http://me:secret@127.0.0.1"), ErrorKind::Config, "user name"),
        (chat().header("x-a", "1\r\nx-b: 2"), ErrorKind::Config, "x-a"),
        (chat().body_field("messages", 1), ErrorKind::Config, "messages"),
    ] {
        let error = Agent::builder(endpoint).build().unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_has(error, cause);
    }
    assert_has(Endpoint::named("antropic", "m").unwrap_err(), "anthropic");
}

#[tokio::test]
async fn endless_reasoning_details_between_words_end_in_an_error() {
    let details = [json!({ "type": "reasoning.encrypted", "data": "d".repeat(1 << 20) })];
    let event =
        json!({ "choices": [{ "delta": { "content": "x", "reasoning_details": details } }] });
    let vendor = Vendor::playing("vllm", "m", [Response::ok(vec![sse(&[event]); 40])]);
    let failed = Agent::builder(vendor.endpoint).build().unwrap().prompt("go").await.unwrap_err();
    assert_eq!(failed.kind(), ErrorKind::TooLarge);
}
