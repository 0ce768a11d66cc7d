//! Validates a model's arguments, mending the slips that lose no information.
//!
//! The validator's own errors say where a type is wrong and what is wanted there, so coercion
//! follows `$ref`, unions and conditions without a second walk of the schema.

use std::fmt::Write;

use boon::{
    Compiler, Draft, ErrorKind, SchemaIndex, Schemas, SchemeUrlLoader, Type, ValidationError,
};
use serde::de::DeserializeOwned;
use serde_json::{Number, Value};

/// One coercion can reveal another, as when a wrapped value is checked as an item.
const COERCION_ROUNDS: usize = 8;
const MOST_PROBLEMS_LISTED: usize = 50;
const LONGEST_PROBLEM: usize = 400;
/// Above this, a float no longer tells neighbouring integers apart.
const LARGEST_EXACT_FLOAT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

pub(super) struct Validator {
    schemas: Schemas,
    root: SchemaIndex,
}

/// A replacement for the value at a JSON pointer; `None` removes that property.
type Fix = (String, Option<Value>);

impl Validator {
    pub fn compile(schema: &Value) -> Result<Self, String> {
        // Many schemas are written to draft 7 without saying so.
        let schema = super::unions::guarded(schema);
        Self::compile_as(Draft::V2020_12, &schema)
            .or_else(|error| Self::compile_as(Draft::V7, &schema).map_err(|_| error))
    }

    fn compile_as(draft: Draft, schema: &Value) -> Result<Self, String> {
        const LOCATION: &str = "tool:///parameters";
        let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
        compiler.set_default_draft(draft);
        compiler.enable_format_assertions();
        // A loader that knows no scheme: a `$ref` reaches neither files nor the network.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let explain = |error| format!("{error:#}");
        compiler.add_resource(LOCATION, schema.clone()).map_err(explain)?;
        let root = compiler.compile(LOCATION, &mut schemas).map_err(explain)?;
        Ok(Self { schemas, root })
    }

    /// `respelt` says that parsing changed how some number was written, as from `3.10` to `3.1`.
    pub fn validate(&self, mut arguments: Value, respelt: bool) -> Result<Value, String> {
        let mut rounds = 0..COERCION_ROUNDS;
        while let Err(error) = self.schemas.validate(&arguments, self.root) {
            let mut fixes = Vec::new();
            find_fixes(&error, &arguments, &mut fixes);
            let spells_a_float = |(pointer, new): &Fix| {
                new.as_ref().is_some_and(Value::is_string)
                    && arguments.pointer(pointer).is_some_and(Value::is_f64)
            };
            fixes.retain(|fix| !(respelt && spells_a_float(fix)));
            if fixes.is_empty() || rounds.next().is_none() {
                return Err(describe(&error));
            }
            drop(error);
            fixes.into_iter().for_each(|fix| apply(fix, &mut arguments));
        }
        make_whole_floats_integers(&mut arguments);
        Ok(arguments)
    }
}

/// Turns validated arguments into their Rust type, which may ask more than its schema says.
pub(crate) fn parse<A: DeserializeOwned>(arguments: Value) -> Result<A, String> {
    serde_path_to_error::deserialize(arguments).or_else(|error| {
        // `()` stands for "no arguments", and reads only from null.
        let unit = (size_of::<A>() == 0).then(|| A::deserialize(Value::Null).ok());
        unit.flatten().ok_or_else(|| format!("The arguments are invalid:\n- {error}"))
    })
}

/// Collects the fixes for `error`, and says whether they mend all of it.
fn find_fixes(error: &ValidationError, arguments: &Value, fixes: &mut Vec<Fix>) -> bool {
    let pointer = error.instance_location.to_string();
    let Some(value) = arguments.pointer(&pointer) else { return false };
    if value.is_null() {
        // Null stands for a field that was left out, but in a map or a list it is data.
        let is_field = error.schema_url.rsplit('/').nth(1) == Some("properties");
        fixes.extend(is_field.then_some((pointer, None)));
        return is_field;
    }
    if matches!(error.kind, ErrorKind::AnyOf | ErrorKind::OneOf(None)) {
        let mut branches = error.causes.iter().map(|branch| {
            let mut own = Vec::new();
            find_fixes(branch, arguments, &mut own).then_some(own)
        });
        return branches.find_map(|own| own).map(|own| fixes.extend(own)).is_some();
    }
    if !error.causes.is_empty() {
        let unmended = error.causes.iter().filter(|cause| !find_fixes(cause, arguments, fixes));
        return unmended.count() == 0;
    }
    let equal_to = |want: &Value| {
        [Type::Number, Type::String, Type::Boolean]
            .into_iter()
            .find_map(|kind| coerce(value, kind).filter(|it| it == want))
    };
    let fix = match &error.kind {
        ErrorKind::Type { want, .. } => want.iter().find_map(|want| coerce(value, want)),
        ErrorKind::Enum { want } => want.iter().find_map(equal_to),
        ErrorKind::Const { want } => equal_to(want),
        _ => None,
    };
    fix.map(|fix| fixes.push((pointer, Some(fix)))).is_some()
}

fn apply((pointer, replacement): Fix, arguments: &mut Value) {
    if let Some(replacement) = replacement {
        if let Some(value) = arguments.pointer_mut(&pointer) {
            *value = replacement;
        }
    } else if let Some((parent, key)) = pointer.rsplit_once('/')
        && let Some(Value::Object(parent)) = arguments.pointer_mut(parent)
    {
        parent.shift_remove(&key.replace("~1", "/").replace("~0", "~"));
    }
}

/// The same information as a `want`, if it has such a form.
fn coerce(value: &Value, want: Type) -> Option<Value> {
    match (want, value) {
        (Type::Number, Value::String(text)) => exact_number(text).map(Value::Number),
        (Type::Integer, Value::String(text)) => {
            exact_number(text).filter(|n| !n.is_f64() || whole(n).is_some()).map(Value::Number)
        }
        (Type::Number | Type::Integer, Value::Bool(flag)) => Some(u8::from(*flag).into()),
        (Type::String, Value::Number(number)) => {
            is_exact(number).then(|| number.to_string().into())
        }
        (Type::String, Value::Bool(flag)) => Some(flag.to_string().into()),
        (Type::Boolean, Value::String(text)) => boolean(text),
        (Type::Boolean, Value::Number(number)) => boolean(&number.to_string()),
        // Text that looks like a list is one, or is an error; it is never a single item.
        (Type::Array, Value::String(text)) if text.trim_start().starts_with('[') => {
            serde_json::from_str(text).ok()
        }
        (Type::Array, _) => Some(Value::Array(vec![value.clone()])),
        _ => None,
    }
}

fn boolean(text: &str) -> Option<Value> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" => Some(true.into()),
        "false" | "0" => Some(false.into()),
        _ => None,
    }
}

/// The number that `text` spells, unless reading it would change a digit.
fn exact_number(text: &str) -> Option<Number> {
    let digits = |text: &str| {
        let mantissa = text.chars().take_while(|c| !c.eq_ignore_ascii_case(&'e'));
        mantissa.filter(char::is_ascii_digit).collect::<String>().trim_matches('0').to_owned()
    };
    let text = text.trim();
    let integer = text.parse::<i128>().ok().and_then(Number::from_i128);
    integer
        .or_else(|| Number::from_f64(text.parse().ok()?))
        .filter(|number| digits(&number.to_string()) == digits(text))
}

fn is_exact(number: &Number) -> bool {
    !number.is_f64() || number.as_f64().is_some_and(|float| float.abs() < LARGEST_EXACT_FLOAT)
}

fn whole(number: &Number) -> Option<i64> {
    let float = number.as_f64().filter(|_| number.is_f64() && is_exact(number))?;
    (float.fract() == 0.0).then_some(float as i64)
}

/// `3.0` is an integer to JSON Schema, but not to serde.
fn make_whole_floats_integers(value: &mut Value) {
    match value {
        Value::Number(number) => {
            *number = whole(number).map_or_else(|| number.clone(), Number::from)
        }
        Value::Array(items) => items.iter_mut().for_each(make_whole_floats_integers),
        Value::Object(fields) => fields.values_mut().for_each(make_whole_floats_integers),
        _ => {}
    }
}

fn describe(error: &ValidationError) -> String {
    let mut problems = Vec::new();
    list_problems(error, 0, &mut problems);
    let mut text = String::from("The arguments are invalid:");
    for (depth, problem) in problems.iter().take(MOST_PROBLEMS_LISTED) {
        let path = problem.instance_location.to_string();
        let line = format!("{}: {}", if path.is_empty() { "/" } else { &path }, problem.kind);
        let _ = write!(text, "\n{}- {line:.LONGEST_PROBLEM$}", "  ".repeat(*depth));
    }
    if problems.len() > MOST_PROBLEMS_LISTED {
        let _ = write!(text, "\n- and {} more", problems.len() - MOST_PROBLEMS_LISTED);
    }
    text
}

/// Flattens the error tree, except that a union's alternatives are indented under it.
fn list_problems<'e, 's, 'v>(
    error: &'e ValidationError<'s, 'v>,
    depth: usize,
    problems: &mut Vec<(usize, &'e ValidationError<'s, 'v>)>,
) {
    let union = matches!(error.kind, ErrorKind::AnyOf | ErrorKind::OneOf(_));
    if union || error.causes.is_empty() {
        problems.push((depth, error));
    }
    for cause in &error.causes {
        list_problems(cause, depth + usize::from(union), problems);
    }
}

/// A `timeout` argument in seconds.
#[cfg(any(feature = "subagent", feature = "workspace"))]
pub(crate) fn time_limit(seconds: Option<f64>) -> Result<std::time::Duration, &'static str> {
    use std::time::Duration;
    match seconds {
        Some(..=0.0) => Err("`timeout` must be a positive number of seconds"),
        Some(seconds) => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        None => Ok(Duration::MAX),
    }
}

/// Models fill in fields that they mean to leave out.
#[cfg(any(feature = "mcp", feature = "subagent"))]
pub(crate) fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}
