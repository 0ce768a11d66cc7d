//! A server's tools, as it last listed them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Server, search};
use crate::resources::names::{fits, folded, is_near_miss};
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
    fn is_named(&self, pattern: &str) -> bool {
        fits(pattern, &self.listed.name) || fits(pattern, &self.name)
    }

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
    pub warnings: Vec<String>,
}

impl Catalog {
    /// Leaves out what the entry excludes.
    pub fn new(name: &str, server: &Server, listed: Vec<Listed>) -> Self {
        let tools = listed.into_iter().map(|listed| {
            let name = full_name(name, &listed.name);
            let folded = (name.to_lowercase(), listed.description.to_lowercase());
            RemoteTool { listed, name, folded, spec: OnceLock::new() }
        });
        let mut tools: Vec<_> = tools.collect();
        let denied = server.filters.iter().flat_map(|filter| filter.denied());
        let unknown: Vec<_> = denied
            .filter(|it| !it.contains('*') && !tools.iter().any(|tool| tool.is_named(it)))
            .collect();
        tools.retain(|tool| {
            let names = [&*tool.name, &tool.listed.name];
            // A slip in a name must not leave its tool on.
            let is_meant =
                |typed: &&str| names.iter().any(|it| is_near_miss(&folded(typed), &folded(it)));
            server.filters.iter().chain(&server.general_filters).all(|filter| filter.allows(&names))
                && !unknown.iter().any(is_meant)
        });
        let warn = |typed| {
            format!(
                "MCP server `{name}` has no tool `{typed}` to switch off; any of nearly that name is off"
            )
        };
        let warnings = unknown.into_iter().map(warn).collect();
        let by_name =
            tools.iter().enumerate().map(|(at, it)| (it.listed.name.clone(), at)).collect();
        Self { server: name.into(), tools, by_name, warnings }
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
    patterns.iter().any(|pattern| tool.is_named(pattern))
}

/// A cache file that is missing, old or damaged is no list.
pub(super) fn cached(path: &Path) -> Option<Vec<Listed>> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok().filter(|age| *age < CACHE_LIFE)?;
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}
