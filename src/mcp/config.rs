//! Config files, as the other clients write them.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use regex::{Captures, Regex};
use serde::Deserialize;

use super::restrictions::{self, Filter, General};
use super::{OAuth, Server};
use crate::{Error, Value, json};

/// Where clients keep their servers. Of two with one name, the later counts.
const TABLES: [&str; 7] =
    ["", "/mcp", "/context_servers", "/mcp/servers", "/servers", "/mcp-servers", "/mcpServers"];

/// `${VAR}`, `${env:VAR}`, `${VAR:-default}`, `{env:VAR}` and `$env:VAR`.
static VARIABLE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(r"(?:\$\{(?:env:)?|\{env:)([\w:.-]+?)(?::-([^}]*))?\}|\$env:(\w+)")
});

/// Each entry's name, and its server unless it is switched off.
pub(super) fn parse(
    text: &str,
    general: &mut General,
) -> Result<Vec<(String, Option<Server>)>, Error> {
    let file = super::jsonc::parse(text)?;
    general.add(&file).map_err(Error::config)?;
    let table = |at: &str| {
        let table = file.pointer(at).filter(|table| !is_entry(table))?.as_object()?;
        // Beside a table of its own, an object has other settings too.
        let is_inside = |other: &&str| other.strip_prefix(at).is_some_and(|it| it.starts_with('/'));
        let is_mixed = TABLES.into_iter().filter(is_inside).any(|it| file.pointer(it).is_some());
        let servers: Vec<_> = table.iter().filter(|(_, it)| !is_mixed || is_entry(it)).collect();
        (!at.is_empty() || servers.iter().any(|(_, it)| is_entry(it))).then_some(servers)
    };
    let tables: Vec<_> = TABLES.into_iter().filter_map(table).collect();
    if tables.is_empty() {
        return Err(Error::config("it has no `mcpServers` object"));
    }
    let entries = tables.into_iter().flatten().filter(|(name, _)| !name.starts_with(['$', '/']));
    let server = |entry| {
        let read =
            |filters| Entry { json: &in_our_words(entry), expanded: Vec::new() }.read(filters);
        let server = restrictions::of_entry(entry).transpose()?.and_then(read);
        Some(
            server.unwrap_or_else(|problem| Server { problem: Some(problem), ..Server::default() }),
        )
    };
    Ok(entries.map(|(name, entry)| (name.clone(), server(entry))).collect())
}

pub(super) fn is_entry(it: &Value) -> bool {
    let is_given = |key| it[key].is_string() || it[key].is_array() || it[key]["path"].is_string();
    ["command", "url", "httpUrl", "serverUrl"].into_iter().any(is_given)
}

/// Respells the forms that single clients have.
fn in_our_words(entry: &Value) -> Value {
    let mut fields = entry.as_object().cloned().unwrap_or_default();
    fields.retain(|_, value| value != "");
    if let Some(Value::Object(command)) = fields.get("command").cloned() {
        fields.extend(
            command
                .into_iter()
                .map(|(key, it)| (if key == "path" { "command".into() } else { key }, it)),
        );
    }
    for value in fields
        .get_mut("env")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|it| it.values_mut())
    {
        if let Some(name) =
            value.as_str().and_then(|it| it.strip_prefix('$')).filter(|it| is_set(it))
        {
            *value = json!(format!("${{{name}}}"));
        }
    }
    for key in ["oauth", "auth"] {
        let Some(oauth) = fields.get_mut(key).and_then(Value::as_object_mut) else { continue };
        if let Some(Value::Array(scopes)) = oauth.remove("scopes") {
            oauth.entry("scope").or_insert(json!(
                scopes.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
            ));
        }
        if let Some(port) = oauth.get("callbackPort").and_then(Value::as_u64) {
            oauth
                .entry("redirectUri")
                .or_insert(json!(format!("http://localhost:{port}/callback")));
        }
    }
    fields.into()
}

fn is_set(variable: &str) -> bool {
    std::env::vars_os().any(|(name, _)| name == variable)
}

/// Reads only the fields that we use, so that another client's cannot spoil an entry.
struct Entry<'a> {
    json: &'a Value,
    expanded: Vec<String>,
}

impl Entry<'_> {
    fn read(mut self, filters: Vec<Filter>) -> Result<Server, String> {
        if !self.json["envFile"].is_null() {
            return Err("`envFile` is not read; put its variables in `env`, as `${NAME}`".into());
        }
        let mut fields = self.json.as_object().into_iter().flatten();
        if let Some((name, _)) = fields.find(|(_, it)| it["args"].is_array() && is_entry(it)) {
            return Err(format!("the server `{name}` stands inside its entry; check the braces"));
        }
        let mut command = match self.json["command"] {
            Value::Array(_) => self.field(&["command"])?.unwrap_or_default(),
            _ if self.json["args"].as_array().is_some_and(|args| !args.is_empty()) => {
                self.field(&["command"])?.iter().map(|it: &String| at_home(it.trim())).collect()
            }
            _ => self.field(&["command"])?.map(words).unwrap_or_default(),
        };
        command
            .extend(self.field::<Vec<String>>(&["args"])?.iter().flatten().map(|it| at_home(it)));
        let url: Option<String> = self.field(&["httpUrl", "url", "serverUrl"])?;
        if command.is_empty() == url.is_none() {
            return Err("its entry needs either a `command` or a `url`".into());
        }
        let mut headers: BTreeMap<_, _> = self.field(&["headers"])?.unwrap_or_default();
        let named = self.field::<String>(&["bearerTokenEnv"])?;
        let named = named.map(|name| self.expand(&format!("${{{name}}}"))).transpose()?;
        if let Some(token) = self.field(&["bearerToken"])?.or(named) {
            headers.insert("Authorization".into(), format!("Bearer {token}"));
        }
        let oauth = match ["oauth", "auth"].map(|key| (key, &self.json[key])) {
            [(_, Value::Bool(false)), _] | [_, (_, Value::Bool(false))] => None,
            [(key, Value::Object(_)), _] | [_, (key, Value::Object(_))] => self.field(&[key])?,
            _ => Some(OAuth::default()),
        };
        Ok(Server {
            env: self.field(&["env", "environment"])?.unwrap_or_default(),
            cwd: self
                .field(&["cwd"])?
                .map(|cwd: String| at_home(if cwd == "~" { "~/" } else { &cwd }).into()),
            call_timeout: self.json["requestTimeoutMs"]
                .as_u64()
                .filter(|ms| *ms > 0)
                .map(Duration::from_millis),
            filters,
            general_filters: Vec::new(),
            direct: match self.json["directTools"] {
                Value::Bool(true) => vec!["*".into()],
                Value::Array(_) => self.field(&["directTools"])?.unwrap_or_default(),
                _ => Vec::new(),
            },
            is_old_sse: self.json["type"] == "sse",
            oauth: oauth.filter(|_| url.is_some()),
            url: url.map(|url| url.trim().into()),
            command,
            headers,
            expanded: self.expanded,
            problem: None,
        })
    }

    /// The first of these fields that it has, with every scalar as expanded text.
    fn field<T: for<'de> Deserialize<'de>>(&mut self, keys: &[&str]) -> Result<Option<T>, String> {
        let Some(key) = keys.iter().find(|key| !self.json[key].is_null()) else { return Ok(None) };
        // The parser's own message would quote the value, which may be a secret.
        let value = serde_json::from_value(self.texts(&self.json[key])?);
        value.map_err(|_| format!("`{key}` in its entry has the wrong form"))
    }

    fn texts(&mut self, value: &Value) -> Result<Value, String> {
        Ok(match value {
            Value::String(text) => json!(self.expand(text)?),
            Value::Array(items) => {
                items.iter().map(|it| self.texts(it)).collect::<Result<_, _>>()?
            }
            Value::Object(fields) => {
                let fields = fields.iter().filter(|(_, value)| !value.is_null());
                fields.map(|(key, it)| Ok((key, self.texts(it)?))).collect::<Result<_, String>>()?
            }
            scalar => json!(scalar.to_string()),
        })
    }

    fn expand(&mut self, text: &str) -> Result<String, String> {
        let (pattern, mut unset) = (VARIABLE.as_ref().map_err(|error| error.to_string())?, None);
        let text = pattern.replace_all(text, |found: &Captures<'_>| {
            let name = found.get(1).or(found.get(3)).map_or("", |name| name.as_str());
            let value =
                std::env::var(name).ok().filter(|it| !it.is_empty() || found.get(2).is_none());
            self.expanded
                .extend(value.clone().filter(|it| !std::path::Path::new(it).is_absolute()));
            let folder = match name {
                "workspaceFolder" => std::env::current_dir().ok(),
                "userHome" => std::env::home_dir(),
                "pathSeparator" => Some(std::path::MAIN_SEPARATOR_STR.into()),
                _ => None,
            };
            let value = value.or(folder.map(|folder| folder.display().to_string()));
            value
                .or(found.get(2).map(|default| default.as_str().into()))
                .unwrap_or_else(|| unset.insert(name.to_owned()).clone())
        });
        unset.map_or(Ok(text.into()), |name| Err(format!("the variable `{name}` is not set")))
    }
}

/// Some clients take a whole command line as `command`.
fn words(command: String) -> Vec<String> {
    match at_home(command.trim()) {
        path if std::path::Path::new(&path).exists() || path.get(1..3) == Some(":\\") => vec![path],
        line => shlex::split(&line).unwrap_or(vec![line]),
    }
}

fn at_home(path: &str) -> String {
    let joined = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    joined.map_or(path.into(), |path| path.display().to_string())
}
