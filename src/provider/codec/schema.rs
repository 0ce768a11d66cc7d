//! Rewrites a tool's JSON Schema into forms that every server reads. Arguments are still validated
//! against the schema as its author wrote it.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

const UNIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// Keywords whose value is a schema or a list of them, and those whose value maps names to schemas.
const HOLDS_SCHEMAS: [&str; 6] =
    ["items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf"];
const NAMES_SCHEMAS: [&str; 3] = ["properties", "$defs", "definitions"];

/// Anthropic and OpenAI refuse a union at the root, Ollama refuses a property whose schema is
/// `true`, and Gemini ignores `const`.
pub(super) fn portable(schema: &Value) -> Cow<'_, Value> {
    let has_union = UNIONS.iter().any(|union| schema.get(union).is_some());
    if !has_union && !may_need_respelling(schema) {
        return Cow::Borrowed(schema);
    }
    let mut portable = schema.clone();
    if let Some(root) = portable.as_object_mut() {
        merge_unions(root, schema);
    }
    respell(&mut portable);
    Cow::Owned(portable)
}

fn may_need_respelling(json: &Value) -> bool {
    match json {
        Value::Bool(_) => true,
        Value::Array(items) => items.iter().any(may_need_respelling),
        Value::Object(fields) => fields.iter().any(|(key, value)| match (key.as_str(), value) {
            ("const", _) => true,
            ("additionalProperties", Value::Bool(false)) => false,
            _ => may_need_respelling(value),
        }),
        _ => false,
    }
}

fn respell(schema: &mut Value) {
    match schema {
        Value::Bool(true) => *schema = json!({}),
        Value::Array(schemas) => schemas.iter_mut().for_each(respell),
        Value::Object(keywords) => {
            if let Some(only) = keywords.shift_remove("const") {
                keywords.insert("enum".into(), json!([only]));
            }
            for (keyword, value) in keywords {
                if HOLDS_SCHEMAS.contains(&keyword.as_str()) {
                    respell(value);
                } else if NAMES_SCHEMAS.contains(&keyword.as_str())
                    && let Some(named) = value.as_object_mut()
                {
                    if keyword == "properties" {
                        // Such a property must not be given, so the model need not hear of it.
                        named.retain(|_, schema| *schema != false);
                    }
                    named.values_mut().for_each(respell);
                }
            }
        }
        _ => {}
    }
}

/// Lists the properties of every branch at the root, and says in words which go together.
fn merge_unions(root: &mut Map<String, Value>, whole: &Value) {
    for union in UNIONS {
        let Some(Value::Array(branches)) = root.shift_remove(union) else { continue };
        let mut alternatives = Vec::new();
        for branch in &branches {
            let target =
                branch["$ref"].as_str().and_then(|to| whole.pointer(to.strip_prefix('#')?));
            let branch = target.unwrap_or(branch);
            for (name, schema) in branch["properties"].as_object().into_iter().flatten() {
                if let Some(Value::Object(properties)) = root.get_mut("properties") {
                    add_property(properties, name, schema, union == "allOf");
                }
            }
            let required = branch["required"].as_array().cloned().unwrap_or_default();
            if union != "allOf" {
                alternatives.push(Value::from(required).to_string());
            } else if let Value::Array(all) = root.entry("required").or_insert_with(|| json!([])) {
                all.retain(|name| !required.contains(name));
                all.extend(required);
            }
        }
        if alternatives.iter().any(|required| required != "[]") {
            let about = root.get("description").and_then(Value::as_str).unwrap_or_default();
            let about = format!("{about} Give one of these sets: {}.", alternatives.join(" or "));
            root.insert("description".into(), about.trim_start().into());
        }
    }
}

fn add_property(properties: &mut Map<String, Value>, name: &str, schema: &Value, must_hold: bool) {
    match properties.get_mut(name) {
        None => _ = properties.insert(name.into(), schema.clone()),
        Some(known) if known == schema => {}
        Some(known) => {
            *known = json!({ if must_hold { "allOf" } else { "anyOf" }: [known, schema] })
        }
    }
}
