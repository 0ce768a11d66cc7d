//! Classifies a server's complaint: by error code and status first, and by wording last.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use serde_json::Value;

use crate::error::{Error, ErrorKind};
use crate::provider::Complaint;

/// Anthropic says these in a 400 with no code of its own.
const SPENT_CREDIT: &[&str] = &["credit balance is too low", "specified api usage limits"];

/// The error for a response that is not an event stream.
pub(in crate::provider) fn classify(status: u16, headers: &HeaderMap, body: &str) -> Error {
    let mut error = describe(Some(status), &json_or_text(body));
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let wait = header("retry-after-ms").and_then(|ms| duration(ms, 1e-3));
    if let Some(wait) = wait.or_else(|| retry_after(header("retry-after")?)) {
        error = error.with_retry_after(wait);
    }
    match header("x-should-retry").and_then(|flag| flag.parse().ok()) {
        Some(transient) => error.with_transient(transient),
        None => error,
    }
}

/// The error for a failure reported inside a successful response.
pub(super) fn in_stream(json: &Value) -> Error {
    describe(None, json)
}

/// The same, for an event that is nothing but the failure.
pub(super) fn in_event(data: &str) -> Error {
    in_stream(&json_or_text(data))
}

pub(super) fn refused(reason: &str) -> Error {
    Error::new(ErrorKind::Refused, format!("the model declined to answer ({reason})"))
}

/// The model made a call that the server could not read, and may do better when asked again.
pub(super) fn bad_call(reason: &str) -> Error {
    let message = format!("the server ended the reply with `{reason}`");
    Error::new(ErrorKind::Protocol, message).with_transient(true)
}

pub(super) fn broke_off(reason: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the server ended the reply with `{reason}`"))
}

fn json_or_text(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.trim().into())
}

fn describe(status: Option<u16>, json: &Value) -> Error {
    let outer = json.get(0).unwrap_or(json);
    let body = outer.get("error").filter(|error| !error.is_null()).unwrap_or(outer);
    let texts = [body, &body["message"], &outer["message"], &body["detail"]];
    let mut text =
        texts.iter().find_map(|text| text.as_str()).map_or_else(|| json.to_string(), Into::into);
    // A gateway's own message says little; what the model's server told it is here.
    if let Some(upstream) = body["metadata"]["raw"].as_str() {
        text = format!("{text}: {upstream}");
    }
    let number = |code: &Value| code.as_u64().or_else(|| code.as_str()?.parse().ok());
    let codes = [
        &body["code"],
        &body["type"],
        &body["status"],
        &outer["status"],
        &body["details"]["error_code"],
    ];
    let inner_status = codes.into_iter().filter_map(number).find(|code| (400..600).contains(code));
    let failing = status.filter(|&status| status >= 300).or(inner_status.map(|code| code as u16));

    let names = || codes.into_iter().filter_map(Value::as_str);
    let kind = names()
        .find_map(final_code)
        .or(failing.map(by_status))
        .or_else(|| names().find_map(by_code));
    // Google says in its details which quota ran out, and how long to wait.
    let details = || body["details"].as_array().into_iter().flatten();
    let quotas = || details().filter_map(|detail| detail["violations"].as_array()).flatten();
    let kind = match kind {
        _ if quotas().any(|it| it["quotaId"].as_str().is_some_and(|id| id.contains("PerDay"))) => {
            Some(ErrorKind::OutOfCredit)
        }
        _ if details().any(|detail| detail["reason"] == "API_KEY_INVALID") => Some(ErrorKind::Auth),
        kind => kind,
    };
    let wait = details()
        .find_map(|detail| duration(detail["retryDelay"].as_str()?.strip_suffix('s')?, 1.0));
    let complaint = Complaint::new(&text);
    // Some servers answer 500 to a request that they cannot take, which no retry would mend.
    let may_be_the_requests_fault = kind.is_none() || failing == Some(500);
    let names_a_bad_image = complaint.mentions(&["image"])
        && complaint.mentions(&["support", "decode", "invalid", "load", "process", "format"]);
    let kind = match kind {
        Some(ErrorKind::Rejected) if complaint.mentions(SPENT_CREDIT) => ErrorKind::OutOfCredit,
        Some(ErrorKind::Rejected) if complaint.is_overflow() => ErrorKind::ContextOverflow,
        _ if may_be_the_requests_fault && complaint.is_known_overflow() => {
            ErrorKind::ContextOverflow
        }
        _ if may_be_the_requests_fault && names_a_bad_image => ErrorKind::Rejected,
        Some(kind) => kind,
        None if status.is_some() && outer.get("error").is_none() => ErrorKind::Protocol,
        // The server took the request and then failed, so it was not the request's fault.
        None => ErrorKind::Unavailable,
    };
    let source = match status {
        Some(status) if kind == ErrorKind::Protocol => {
            format!("HTTP {status}, but not an event stream")
        }
        Some(status) => format!("HTTP {status}"),
        None => "the server reported an error".into(),
    };
    let text = if text.is_empty() { "(no message)" } else { &text };
    let mut error = Error::new(kind, format!("{source}: {text}"));
    // Groq validates a call itself, and the model may do better when asked again.
    if names().any(|name| name == "tool_use_failed") {
        error = error.with_kind(ErrorKind::Protocol).with_transient(true);
    }
    let error = wait.into_iter().fold(error, Error::with_retry_after);
    failing.or(status).into_iter().fold(error, Error::with_status)
}

/// Codes that say more than the status that they come with.
fn final_code(code: &str) -> Option<ErrorKind> {
    Some(match code {
        "insufficient_quota"
        | "billing_error"
        | "billing_hard_limit_reached"
        | "billing_not_active"
        | "credit_balance_exhausted"
        | "enforced_spend_limit_reached"
        | "organization_spend_limit_exceeded"
        | "organization_usage_limit_exceeded"
        | "project_spend_limit_exceeded"
        | "usage_limit_reached" => ErrorKind::OutOfCredit,
        "context_length_exceeded" | "exceed_context_size_error" | "request_too_large" => {
            ErrorKind::ContextOverflow
        }
        "content_filter" | "content_policy_violation" => ErrorKind::Refused,
        _ => return None,
    })
}

fn by_status(status: u16) -> ErrorKind {
    match status {
        401 | 403 => ErrorKind::Auth,
        402 => ErrorKind::OutOfCredit,
        408 => ErrorKind::Timeout,
        413 => ErrorKind::ContextOverflow,
        429 => ErrorKind::RateLimited,
        409 | 500.. => ErrorKind::Unavailable,
        _ => ErrorKind::Rejected,
    }
}

fn by_code(code: &str) -> Option<ErrorKind> {
    Some(match code {
        "authentication_error" | "permission_error" | "invalid_api_key" => ErrorKind::Auth,
        "rate_limit_error" | "rate_limit_exceeded" => ErrorKind::RateLimited,
        "timeout_error" => ErrorKind::Timeout,
        "overloaded_error" | "api_error" | "server_error" => ErrorKind::Unavailable,
        _ if code.contains("policy") => ErrorKind::Refused,
        _ if ["invalid_", "not_found", "image", "mismatch"].iter().any(|it| code.contains(it)) => {
            ErrorKind::Rejected
        }
        _ => return None,
    })
}

fn retry_after(value: &str) -> Option<Duration> {
    duration(value, 1.0).or_else(|| {
        let date = httpdate::parse_http_date(value).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

fn duration(number: &str, unit_in_seconds: f64) -> Option<Duration> {
    let number = number.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)?;
    Some(Duration::try_from_secs_f64(number * unit_in_seconds).unwrap_or(Duration::MAX))
}
