//! Keeps secrets out of a recording.

use std::collections::HashMap;
use std::io;

use crate::Value;
use crate::secrets::{REDACTED, Secrets};
use crate::transport::{HttpRequest, secrets_of};

/// A plain word, such as a team's name, counts only under a name that marks a credential.
/// Removing it from replies would change what they say.
pub(super) fn learn(secrets: &mut Secrets, request: &HttpRequest) {
    const CREDENTIALS: [&str; 7] = ["auth", "key", "token", "secret", "cookie", "pass", "sig"];
    let is_word = |text: &str| text.len() < 16 && text.bytes().all(|b| b.is_ascii_alphabetic());
    for (name, secret) in secrets_of(request.uri(), request.headers()) {
        let name = name.to_ascii_lowercase();
        if !is_word(secret) || CREDENTIALS.iter().any(|mark| name.contains(mark)) {
            secrets.insert(secret);
        }
    }
}

pub(super) fn redact_reply(secrets: &Secrets, body: &str) -> io::Result<String> {
    let (body, mut joined) = (secrets.redact(body), HashMap::new());
    let events = body.split(['\r', '\n']).map(|line| line.trim_start_matches("data:"));
    for event in events.filter_map(|event| serde_json::from_str(event).ok()) {
        join_by_field("", &event, &mut joined);
    }
    if joined.values().any(|text| secrets.occur_in(text)) {
        return Err(io::Error::other(
            "a reply spells out a secret, so the recording was not saved",
        ));
    }
    Ok(body.into())
}

fn join_by_field(field: &str, json: &Value, joined: &mut HashMap<String, String>) {
    match json {
        Value::String(text) => joined.entry(field.into()).or_default().push_str(text),
        Value::Array(items) => items.iter().for_each(|item| join_by_field(field, item, joined)),
        Value::Object(fields) => fields.iter().for_each(|(key, it)| join_by_field(key, it, joined)),
        _ => {}
    }
}

/// Whether `recorded` is `text` with some secrets removed. A replay does not know the real ones.
pub(super) fn could_be(recorded: &str, text: &str) -> bool {
    let Some((before, last)) = recorded.rsplit_once(REDACTED) else { return recorded == text };
    let mut parts = before.split(REDACTED);
    let rest = parts.next().and_then(|first| text.strip_prefix(first));
    rest.and_then(|rest| rest.strip_suffix(last))
        .and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}
