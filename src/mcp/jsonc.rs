//! JSON as people type and paste it. What would be lost in silence is refused.

use std::collections::HashSet;

use jsonc_parser::errors::{ParseError, ParseErrorKind};
use jsonc_parser::{ParseOptions, ast, parse_to_ast};

use crate::{Error, Value};

pub(super) fn parse(text: &str) -> Result<Value, Error> {
    // A README often shows only the inside of the object.
    let text =
        &if text.trim_start().starts_with('"') { format!("{{{text}\n}}") } else { text.into() };
    // Otherwise `C:\Users` would become `C:Users`.
    let options = ParseOptions { allow_extended_string_escapes: false, ..Default::default() };
    let parsed = parse_to_ast(text, &Default::default(), &options);
    let Some(root) = parsed.map_err(|error| explain(&error, text))?.value else {
        return Ok(Value::Null);
    };
    match repeated(&root, 2) {
        Some(name) => Err(Error::config(format!("`{name:.100}` is given twice; join the two"))),
        None => Ok(root.into()),
    }
}

/// A name that one object has twice, unless it is `"//"` or the like, which people use for comments.
fn repeated<'v>(value: &'v ast::Value<'_>, depth: usize) -> Option<&'v str> {
    let (fields, mut seen) = (&value.as_object()?.properties, HashSet::new());
    fields.iter().find_map(|field| match field.name.as_str() {
        name if name.starts_with(char::is_alphanumeric) && !seen.insert(name) => Some(name),
        _ => repeated(&field.value, Some(depth - 1).filter(|left| *left > 0)?),
    })
}

fn explain(error: &ParseError, text: &str) -> Error {
    let refusal = Error::config("it is not valid JSON").with_cause(error.to_string());
    match (error.kind(), text.get(error.range().start..).and_then(|rest| rest.chars().next())) {
        (ParseErrorKind::String(_), _) => {
            refusal.with_note("a string needs a plain closing quote, and each backslash doubled")
        }
        (_, Some(found)) if !found.is_ascii_alphanumeric() => {
            refusal.with_note(format!("at {found:?}"))
        }
        _ => refusal,
    }
}
