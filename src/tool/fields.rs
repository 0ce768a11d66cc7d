//! Finds arguments that a tool's type does not have. Serde would drop them in silence, and the tool
//! would do something else than what was asked.

use serde_json::{Map, Value, json};

/// Each field that the schema lacks costs a parse, so only this many are tried.
const MOST_PROBES: usize = 32;
/// Ends a `$ref` that leads to itself.
const MAX_DEPTH: usize = 32;

/// Whether arguments parse as the tool's type.
pub(super) type Parses = fn(&Value) -> bool;

struct Unlisted<'s> {
    /// Of the object that has it.
    pointer: String,
    name: String,
    known: Vec<&'s str>,
}

/// The error is text for the model.
pub(super) fn check(
    schema: &Value,
    arguments: &Value,
    parses: Option<Parses>,
) -> Result<(), String> {
    let mut search = Search { root: schema, path: Vec::new(), found: Vec::new() };
    search.visit(&[schema], arguments);
    let is_unknown = |(number, field): &(usize, &Unlisted<'_>)| {
        *number >= MOST_PROBES || !parses.is_some_and(|parses| is_read(field, arguments, parses))
    };
    let Some((_, field)) = search.found.iter().enumerate().find(is_unknown) else { return Ok(()) };
    let Unlisted { pointer, name, known } = field;
    let pointer = if pointer.is_empty() { "/" } else { pointer };
    let known = match &known[..] {
        [] => "It has no fields".into(),
        known => format!("The fields are: {}", known.join(", ")),
    };
    Err(format!(
        "The arguments are invalid:\n- {pointer:.200}: there is no field `{name:.100}`. {known}."
    ))
}

/// A schema lists no aliases. The type reads a field if nonsense in it spoils the parse.
fn is_read(field: &Unlisted<'_>, arguments: &Value, parses: Parses) -> bool {
    let mut spoilt = arguments.clone();
    if let Some(object) = spoilt.pointer_mut(&field.pointer) {
        object[&field.name] = json!([[[]], true, "", {}]);
    }
    parses(arguments) && !parses(&spoilt)
}

enum Step<'v> {
    Field(&'v str),
    Item(usize),
}

struct Search<'s, 'v> {
    root: &'s Value,
    path: Vec<Step<'v>>,
    found: Vec<Unlisted<'s>>,
}

impl<'s, 'v> Search<'s, 'v> {
    fn visit(&mut self, schemas: &[&'s Value], value: &'v Value) {
        if schemas.is_empty() || !(value.is_object() || value.is_array()) {
            return;
        }
        let mut parts = Vec::new();
        schemas.iter().for_each(|schema| self.flatten(schema, value, 0, &mut parts));
        match value {
            Value::Object(fields) => self.visit_object(&parts, fields),
            Value::Array(items) => {
                for (at, item) in items.iter().enumerate() {
                    let of_item =
                        |part: &&'s Value| part["prefixItems"].get(at).or(part.get("items"));
                    let schemas: Vec<_> = parts.iter().filter_map(of_item).collect();
                    self.descend(Step::Item(at), &schemas, item);
                }
            }
            _ => {}
        }
    }

    fn visit_object(&mut self, parts: &[&'s Value], fields: &'v Map<String, Value>) {
        let listed = || parts.iter().filter_map(|part| part["properties"].as_object());
        let of_others = || parts.iter().filter_map(|part| schema_of_other_fields(part));
        for (name, value) in fields {
            let mut schemas: Vec<_> = listed().filter_map(|listed| listed.get(name)).collect();
            if schemas.is_empty() {
                schemas.extend(of_others());
            }
            // Null stands for a field that was left out.
            let is_unlisted = schemas.is_empty() && listed().next().is_some() && !value.is_null();
            if is_unlisted && self.found.len() <= MOST_PROBES {
                let known = listed().flat_map(Map::keys).map(String::as_str).collect();
                self.found.push(Unlisted { pointer: self.pointer(), name: name.clone(), known });
            }
            self.descend(Step::Field(name), &schemas, value);
        }
    }

    fn descend(&mut self, step: Step<'v>, schemas: &[&'s Value], value: &'v Value) {
        self.path.push(step);
        self.visit(schemas, value);
        self.path.pop();
    }

    /// Collects `schema`, what it refers to, and those of its alternatives that `value` may be.
    fn flatten(&self, schema: &'s Value, value: &Value, depth: usize, parts: &mut Vec<&'s Value>) {
        if depth > MAX_DEPTH || is_another_variant(schema, value) {
            return;
        }
        parts.push(schema);
        let target =
            schema["$ref"].as_str().and_then(|it| self.root.pointer(it.strip_prefix('#')?));
        let lists = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|it| schema[it].as_array());
        for inner in lists.flatten().chain(target) {
            self.flatten(inner, value, depth + 1, parts);
        }
    }

    fn pointer(&self) -> String {
        let steps = self.path.iter().map(|step| match step {
            Step::Field(name) => format!("/{}", name.replace('~', "~0").replace('/', "~1")),
            Step::Item(at) => format!("/{at}"),
        });
        steps.collect()
    }
}

/// The schema of a map's values.
fn schema_of_other_fields(schema: &Value) -> Option<&Value> {
    let by_pattern = schema["patternProperties"].as_object().and_then(|it| it.values().next());
    let others = schema.get("additionalProperties").or(schema.get("unevaluatedProperties"));
    by_pattern.or(others.filter(|others| **others != false))
}

/// Whether the value has another tag than this variant of an enum, or lacks a field that it needs.
fn is_another_variant(schema: &Value, value: &Value) -> bool {
    let mut listed = schema["properties"].as_object().into_iter().flatten();
    let mut required =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    listed.any(|(name, field)| field.get("const").zip(value.get(name)).is_some_and(|(a, b)| a != b))
        || (value.is_object() && required.any(|name| value.get(name).is_none()))
}
