//! What a strict server of each format demands of a request.

use std::collections::HashSet;

use crate::support::*;

/// Panics if the request would be refused. Returns its tool results in the order of their calls.
pub fn check(format: Format, body: &Value) -> Vec<Value> {
    match format {
        Format::Chat => chat(body),
        Format::Anthropic => anthropic(body),
        Format::Responses => responses(body),
        Format::Gemini => gemini(body),
    }
}

fn is_name(json: &Value) -> bool {
    let name = json.as_str().unwrap_or_default();
    (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

fn is_said(json: &Value) -> bool {
    json.as_str().is_some_and(|text| !text.trim().is_empty()) || !items(json).is_empty()
}

fn is_object_text(json: &Value) -> bool {
    serde_json::from_str::<Value>(json.as_str().unwrap()).unwrap().is_object()
}

/// Calls that wait for their results, which must come next and in order.
#[derive(Default)]
struct Ledger {
    owed: Vec<Value>,
    used: HashSet<String>,
    results: Vec<Value>,
}

impl Ledger {
    fn call(&mut self, id: &Value) {
        assert!(self.used.insert(id.to_string()), "the id {id} is used twice");
        self.owed.insert(0, id.clone());
    }

    fn result(&mut self, id: &Value, content: &Value) {
        assert_eq!(self.owed.pop().as_ref(), Some(id), "a result is out of place");
        self.results.push(content.clone());
    }

    fn settled(&self) -> Vec<Value> {
        assert_eq!(self.owed, [Value::Null; 0], "calls without results");
        self.results.clone()
    }
}

fn chat(body: &Value) -> Vec<Value> {
    assert!(body["stream"] == true && body["tools"] != json!([]));
    for tool in items(&body["tools"]) {
        assert!(
            is_name(&tool["function"]["name"])
                && tool["function"]["parameters"]["type"] == "object"
        );
    }
    let (messages, mut ledger) = (items(&body["messages"]), Ledger::default());
    assert!(messages.last().unwrap()["role"] != "assistant", "nothing to answer");
    for message in messages {
        for part in items(&message["content"]) {
            assert!(part["type"] != "text" || is_said(&part["text"]), "blank text");
        }
        if message["role"] == "tool" {
            assert!(message["content"].is_string());
            ledger.result(&message["tool_call_id"], &message["content"]);
            continue;
        }
        ledger.settled();
        assert!(message["tool_calls"] != json!([]));
        assert!(is_said(&message["content"]) || is_said(&message["tool_calls"]), "empty {message}");
        for call in items(&message["tool_calls"]) {
            assert!(
                (1..=40).contains(&call["id"].as_str().unwrap().len())
                    && call["type"] == "function"
            );
            assert!(
                is_name(&call["function"]["name"])
                    && is_object_text(&call["function"]["arguments"])
            );
            ledger.call(&call["id"]);
        }
    }
    ledger.settled()
}

fn anthropic(body: &Value) -> Vec<Value> {
    let max_tokens = body["max_tokens"].as_u64().unwrap();
    assert!(
        body["thinking"]["budget_tokens"]
            .as_u64()
            .is_none_or(|budget| (1024..max_tokens).contains(&budget))
    );
    assert!(walk(body).iter().filter(|value| value.get("cache_control").is_some()).count() <= 4);
    for tool in items(&body["tools"]) {
        assert!(is_name(&tool["name"]) && tool["input_schema"]["type"] == "object");
    }
    items(&body["system"]).iter().for_each(anthropic_block);
    let (messages, mut ledger) = (items(&body["messages"]), Ledger::default());
    assert!(messages[0]["role"] == "user" && messages.last().unwrap()["role"] == "user");
    for message in messages {
        assert!(!items(&message["content"]).is_empty(), "empty {message}");
        if message["role"] == "assistant" {
            ledger.settled();
        }
        for block in items(&message["content"]) {
            anthropic_block(block);
            match (message["role"].as_str().unwrap(), block["type"].as_str().unwrap()) {
                ("user", "tool_result") => ledger.result(&block["tool_use_id"], &block["content"]),
                ("user", "text" | "image") => drop(ledger.settled()),
                ("assistant", "tool_use") => ledger.call(&block["id"]),
                (role, _) => assert_eq!(role, "assistant"),
            }
        }
    }
    ledger.settled()
}

fn anthropic_block(block: &Value) {
    let (valid, fields) = match block["type"].as_str().unwrap() {
        "text" => (is_said(&block["text"]), "text cache_control"),
        "image" => (block["source"]["type"] == "base64", "source cache_control"),
        "thinking" => (is_said(&block["signature"]), "thinking signature"),
        "redacted_thinking" => (is_said(&block["data"]), "data"),
        "tool_use" => (
            is_name(&block["id"]) && is_name(&block["name"]) && block["input"].is_object(),
            "id name input",
        ),
        "tool_result" => {
            items(&block["content"]).iter().for_each(anthropic_block);
            let absent = block["content"].is_null() && block["is_error"] != true;
            (absent || is_said(&block["content"]), "tool_use_id content is_error cache_control")
        }
        _ => (false, ""),
    };
    let known = |key: &String| key == "type" || fields.split(' ').any(|field| field == key);
    assert!(valid && block.as_object().unwrap().keys().all(known), "bad block {block}");
}

fn responses(body: &Value) -> Vec<Value> {
    for tool in items(&body["tools"]) {
        assert!(
            is_name(&tool["name"])
                && tool["parameters"]["type"] == "object"
                && tool["strict"] == false
        );
    }
    let (input, mut ledger) = (items(&body["input"]), Ledger::default());
    assert!(!input.is_empty() && body["store"] == false);
    for (at, item) in input.iter().enumerate() {
        match item["type"].as_str().unwrap() {
            "function_call" => {
                assert!(
                    is_name(&item["call_id"])
                        && is_name(&item["name"])
                        && is_object_text(&item["arguments"])
                );
                ledger.call(&item["call_id"]);
            }
            "function_call_output" => ledger.result(&item["call_id"], &item["output"]),
            "reasoning" => {
                let next = &input[at + 1];
                assert!(item["summary"].is_array() && is_said(&item["encrypted_content"]));
                assert!(
                    next["type"] == "reasoning"
                        || next["type"] == "function_call"
                        || next["role"] == "assistant"
                );
            }
            _ => {
                let side = if item["role"] == "assistant" { "output_" } else { "input_" };
                assert!(side == "output_" || ledger.owed.is_empty());
                assert!(
                    is_said(&item["content"])
                        && items(&item["content"])
                            .iter()
                            .all(|part| part["type"].as_str().unwrap().starts_with(side))
                );
            }
        }
    }
    ledger.settled()
}

fn gemini(body: &Value) -> Vec<Value> {
    for tool in items(&body["tools"][0]["functionDeclarations"]) {
        assert!(is_name(&tool["name"]) && tool["parametersJsonSchema"]["type"] == "object");
    }
    let (turns, mut owed, mut results) = (items(&body["contents"]), Vec::new(), Vec::new());
    assert!(turns[0]["role"] == "user" && turns.last().unwrap()["role"] == "user");
    for turn in turns {
        let parts = items(&turn["parts"]);
        assert!(
            !parts.is_empty()
                && parts
                    .iter()
                    .all(|part| part["text"] != "" || is_said(&part["thoughtSignature"]))
        );
        let all = |kind| parts.iter().filter_map(move |part| part.get(kind));
        let named = |kind| all(kind).map(|it| (&it["name"], &it["id"])).collect::<Vec<_>>();
        assert_eq!(named("functionResponse"), std::mem::replace(&mut owed, named("functionCall")));
        assert!(
            all("functionCall").all(|call| call["args"].is_object() && turn["role"] == "model")
        );
        results.extend(
            all("functionResponse")
                .map(|it| Value::Object(it["response"].as_object().unwrap().clone())),
        );
    }
    results
}
