//! Keeps the validation of recursive tagged unions linear.
//!
//! A validator tries every branch of a union to its depths, even after the tag has ruled it out, so
//! a tree of `And`, `Or` and `Not` costs three times more with each level. Here each tagged branch
//! is put behind a test of its tag. The schema accepts the same values as before.

use serde_json::{Value, json};

pub(super) fn guarded(schema: &Value) -> Value {
    let (mut guarded, text) = (schema.clone(), schema.to_string());
    // A `$ref` into a branch would no longer find it.
    if !text.contains("/oneOf/") && !text.contains("/anyOf/") {
        guard(&mut guarded, schema);
    }
    guarded
}

fn guard(schema: &mut Value, root: &Value) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| guard(schema, root)),
        Value::Object(fields) => {
            for (key, value) in
                fields.iter_mut().filter(|(key, _)| *key != "const" && *key != "enum")
            {
                guard(value, root);
                if let ("oneOf" | "anyOf", Value::Array(branches)) = (key.as_str(), value) {
                    for branch in branches {
                        if let Some(test) = tag_test(branch, root) {
                            *branch = json!({ "if": test, "then": branch, "else": test });
                        }
                    }
                }
            }
        }
        _ => {}
    }
}

fn tag_test(branch: &Value, root: &Value) -> Option<Value> {
    let target = branch["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
    let mut fields = target.unwrap_or(branch)["properties"].as_object()?.iter();
    let (name, tag) =
        fields.find(|(_, field)| field["const"].is_string() || field["enum"][0].is_string())?;
    Some(json!({ "properties": { name: tag } }))
}
