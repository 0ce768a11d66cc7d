//! A server's tools, as it last listed them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Server, search};
use crate::{Error, ToolSpec, Value, json};

const CACHE_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

/// What the cache keeps of a tool.
#[derive(Serialize, Deserialize)]
pub(super) struct Listed {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

impl Listed {
    pub fn read(mut tool: Value) -> Option<Self> {
        let name = tool["name"].as_str()?.into();
        let description =
            tool["description"].as_str().or(tool["title"].as_str()).unwrap_or_default().into();
        let schema = Some(tool["inputSchema"].take()).filter(Value::is_object);
        Some(Self { name, description, schema: schema.unwrap_or(json!({ "type": "object" })) })
    }
}

pub(super) fn full_name(server: &str, tool: &str) -> String {
    format!("{server}_{tool}")
}

pub(super) struct RemoteTool {
    pub listed: Listed,
    /// `<server>_<tool>`.
    pub name: String,
    /// The name and the description in lower case.
    pub folded: (String, String),
    spec: OnceLock<Option<ToolSpec>>,
}

impl RemoteTool {
    /// Refuses what the schema does. Nothing is coerced, since hooks have seen these arguments.
    pub fn check(&self, arguments: &Value) -> Result<(), Error> {
        // A schema that we cannot compile is left to the server.
        let compile = || {
            Some(ToolSpec::new("remote", "", self.listed.schema.clone()))
                .filter(|it| it.check().is_ok())
        };
        let problem = match self
            .spec
            .get_or_init(compile)
            .as_ref()
            .map(|spec| spec.validate(arguments.clone()))
        {
            Some(Ok(coerced)) if coerced != *arguments => {
                format!("A type is wrong. These arguments would do: {:.2000}", coerced.to_string())
            }
            Some(Err(problem)) => problem,
            _ => return Ok(()),
        };
        Err(Error::config(format!(
            "`{}` was not called. {problem}\nIts schema: {}",
            self.name, self.listed.schema
        )))
    }
}

pub(super) struct Catalog {
    server: String,
    tools: Vec<RemoteTool>,
    by_name: HashMap<String, usize>,
}

impl Catalog {
    /// Leaves out what the entry excludes.
    pub fn new(name: &str, server: &Server, listed: Vec<Listed>) -> Self {
        let tools = listed.into_iter().map(|listed| {
            let name = full_name(name, &listed.name);
            let folded = (name.to_lowercase(), listed.description.to_lowercase());
            RemoteTool { listed, name, folded, spec: OnceLock::new() }
        });
        let tools: Vec<_> = tools
            .filter(|tool| server.included.as_ref().is_none_or(|list| is_among(list, tool)))
            .filter(|tool| !is_among(&server.excluded, tool))
            .collect();
        let by_name =
            tools.iter().enumerate().map(|(at, it)| (it.listed.name.clone(), at)).collect();
        Self { server: name.into(), tools, by_name }
    }

    pub fn tools(&self) -> &[RemoteTool] {
        &self.tools
    }

    pub fn has(&self, tool: &str) -> bool {
        self.by_name.contains_key(tool)
    }

    pub fn find(&self, tool: &str) -> Result<&RemoteTool, Error> {
        self.by_name.get(tool).map(|&at| &self.tools[at]).ok_or_else(|| {
            Error::config(search::unknown(&full_name(&self.server, tool), &self.tools))
        })
    }
}

/// Whether one of these names, in which `*` is any text, is the tool's.
pub(super) fn is_among(patterns: &[String], tool: &RemoteTool) -> bool {
    let fits = |pattern: &str, name: &str| {
        let Some((head, rest)) = pattern.split_once('*') else { return pattern == name };
        let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
        let inside = name.strip_prefix(head).and_then(|name| name.strip_suffix(tail));
        inside
            .and_then(|text| {
                middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))
            })
            .is_some()
    };
    patterns.iter().any(|pattern| fits(pattern, &tool.listed.name) || fits(pattern, &tool.name))
}

/// A cache file that is missing, old or damaged is no list.
pub(super) fn cached(path: &Path) -> Option<Vec<Listed>> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok().filter(|age| *age < CACHE_LIFE)?;
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}
