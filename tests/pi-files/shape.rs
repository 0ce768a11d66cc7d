//! Compares our JSON with the files in this folder.

use serde_json::{Value, json};

pub fn pi_lines(file: &str) -> Vec<Value> {
    let text =
        std::fs::read_to_string(format!("{}/tests/pi-files/{file}", env!("CARGO_MANIFEST_DIR")));
    text.unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A value's keys and types, without the metadata that either side may leave out.
pub fn shape(json: &Value) -> Value {
    const OPTIONAL: &[&str] = &[
        "responseId",
        "rawStopReason",
        "thinkingLevel",
        "reasoning",
        "totalFromProvider",
        "unknown",
        "structuredContent",
        "details",
    ];
    match json {
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(key, _)| !OPTIONAL.contains(&key.as_str()));
            let tag = |key: &str| ["type", "role", "stopReason"].contains(&key);
            fields
                .map(|(key, value)| (key, if tag(key) { value.clone() } else { shape(value) }))
                .collect()
        }
        Value::Array(items) => {
            items.iter().filter(|item| item["role"] != "system").map(shape).collect()
        }
        Value::String(_) => json!("string"),
        Value::Number(_) => json!("number"),
        other => other.clone(),
    }
}
