//! The roles of Pi's session files that a model is shown as text from the user.

use serde_json::{Value, json};

use super::Message;

/// What stands for the messages that a compaction has replaced.
pub(crate) fn summary(text: &Value, tokens_before: &Value, timestamp: u64) -> Message {
    let json = json!({ "role": "compactionSummary", "summary": text, "tokensBefore": tokens_before, "timestamp": timestamp });
    Message::Other(json.into())
}

/// Empty for any other role.
pub(super) fn text(message: &Value) -> String {
    let field = |name| message[name].as_str().unwrap_or_default();
    let summed_up = |lead| {
        format!(
            "{lead}\n<summary>\n{}\n</summary>",
            field("summary").replace("</summary", "&lt;/summary")
        )
    };
    match field("role") {
        "compactionSummary" => {
            summed_up("This record stands for the earlier part of our conversation:")
        }
        "branchSummary" => {
            summed_up("We tried another path from here, and left it. This is its record:")
        }
        "bashExecution" if message["excludeFromContext"] != true => {
            let end = message["exitCode"]
                .as_i64()
                .map_or("was stopped".into(), |code| format!("exited with {code}"));
            format!("I ran a command, which {end}:\n$ {}\n{}", field("command"), field("output"))
        }
        _ => String::new(),
    }
}
