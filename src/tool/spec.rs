//! What the model is told about a tool.

use std::fmt;
use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::arguments::Validator;
use super::fields::{self, Parses};
use crate::error::Error;
use crate::message::json_size;

/// The longest tool name that every provider takes.
pub(crate) const MAX_NAME_LEN: usize = 64;

pub(crate) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

pub(crate) fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_LEN).contains(&name.len()) && name.chars().all(is_name_char)
}

/// A tool's name, description and JSON Schema. Clones share the compiled schema.
#[derive(Clone)]
pub struct ToolSpec(Arc<Inner>);

struct Inner {
    name: String,
    description: String,
    parameters: Value,
    /// Providers refuse a union at the top, which is what an enum derives.
    is_derived_union: bool,
    other_fields: OtherFields,
    validator: OnceLock<Result<Validator, String>>,
}

/// What becomes of a field that the schema does not list.
#[derive(Clone, Copy)]
enum OtherFields {
    AsTheSchemaSays,
    /// Unless the type's parser, if it is known, reads it all the same.
    Refused(Option<Parses>),
}

impl ToolSpec {
    /// A spec whose schema is a run-time value. A bad name or schema fails the agent's build.
    ///
    /// The schema must describe an object. A `$ref` may point only into the schema itself.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        let spec = Self::uncompiled(
            name.into(),
            description.into(),
            parameters,
            false,
            OtherFields::AsTheSchemaSays,
        );
        spec.validator();
        spec
    }

    /// A spec whose schema comes from the argument type: a struct or map, or `()` for none.
    ///
    /// A call with a field that the type's schema does not have is refused.
    pub fn of<A: JsonSchema>(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self::derived::<A>(name.into(), description.into(), OtherFields::Refused(None))
    }

    /// Like [`of`](Self::of), but it also takes the aliases that only the parser knows.
    pub(crate) fn of_parsed<A: JsonSchema + DeserializeOwned>(
        name: impl Into<String>,
        description: impl Into<String>,
    ) -> Self {
        let parses: Parses = |arguments| A::deserialize(arguments).is_ok();
        Self::derived::<A>(name.into(), description.into(), OtherFields::Refused(Some(parses)))
    }

    /// Like [`of`](Self::of), for data in which a further field does no harm.
    pub(crate) fn of_data<A: JsonSchema>(name: &str, description: &str) -> Self {
        Self::derived::<A>(name.into(), description.into(), OtherFields::AsTheSchemaSays)
    }

    fn derived<A: JsonSchema>(name: String, description: String, mut others: OtherFields) -> Self {
        let settings = SchemaSettings::draft2020_12().with(|settings| {
            settings.meta_schema = None;
            settings.inline_subschemas = true;
        });
        let mut schema = settings.into_generator().into_root_schema_for::<A>();
        schema.remove("title");
        // `Value` has no type, and takes anything.
        if schema.get("type").is_none() {
            others = OtherFields::AsTheSchemaSays;
        }
        if schema.get("type").is_some_and(|kind| kind == "null") {
            schema.remove("type");
        }
        // A derived schema is sound, so start-up need not pay for compiling it.
        let is_union = schema.get("oneOf").or(schema.get("anyOf")).is_some();
        Self::uncompiled(name, description, schema.to_value(), is_union, others)
    }

    fn uncompiled(
        name: String,
        description: String,
        mut parameters: Value,
        is_derived_union: bool,
        other_fields: OtherFields,
    ) -> Self {
        // Providers refuse a schema that leaves these two unsaid.
        if let Some(schema) = parameters.as_object_mut() {
            schema.entry("type").or_insert_with(|| json!("object"));
            schema.entry("properties").or_insert_with(|| json!({}));
        }
        Self(Arc::new(Inner {
            name,
            description,
            parameters,
            is_derived_union,
            other_fields,
            validator: OnceLock::new(),
        }))
    }

    /// The name that the model calls it by.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What it does and when to use it.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The JSON Schema of its arguments.
    pub fn parameters(&self) -> &Value {
        &self.0.parameters
    }

    /// Checks arguments as the loop does before a call, and returns them coerced.
    ///
    /// The error is text for the model that names each failing path.
    pub fn validate(&self, arguments: Value) -> Result<Value, String> {
        self.validate_parsed(arguments, false)
    }

    pub(crate) fn validate_parsed(&self, arguments: Value, respelt: bool) -> Result<Value, String> {
        let validator = self.validator().as_ref();
        let validator =
            validator.map_err(|problem| format!("The tool's own schema is invalid: {problem}"))?;
        let arguments = validator.validate(arguments, respelt)?;
        if let OtherFields::Refused(parses) = self.0.other_fields {
            fields::check(self.parameters(), &arguments, parses)?;
        }
        Ok(arguments)
    }

    /// About how many bytes it adds to a request.
    pub(crate) fn size(&self) -> usize {
        self.name().len() + self.description().len() + json_size(self.parameters())
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let problem = if !is_name(self.name()) {
            format!("a name is 1 to {MAX_NAME_LEN} ASCII letters, digits, `_` or `-`")
        } else if self.parameters()["type"] != "object" || self.0.is_derived_union {
            "its arguments must be an object, such as a struct with named fields".into()
        } else if let Some(Err(problem)) = self.0.validator.get() {
            format!("its schema is invalid: {problem}")
        } else {
            return Ok(());
        };
        Err(Error::config(format!("tool `{}`: {problem}", self.name())))
    }

    fn validator(&self) -> &Result<Validator, String> {
        self.0.validator.get_or_init(|| Validator::compile(self.parameters()))
    }
}

impl fmt::Debug for ToolSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolSpec").field("name", &self.name()).finish_non_exhaustive()
    }
}
