//! What a config takes away, in each client's spelling. One that cannot be read refuses its entry.

use std::path::Path;

use crate::Value;
use crate::resources::names::{ALLOW_KEYS, DENY_KEYS, check_key, fits, plain, switch};

const NO_APPROVAL: &str = "`approveTools` would be ignored; ask for approval in a hook";
const OTHER_KEYS: [&str; 6] =
    ["disabled", "enabled", "isactive", "exposure", "toolexposure", "approvetools"];
const RULE_KEYS: [&str; 3] = ["tools", "permission", "permissions"];
const DENIED_SERVERS: [&str; 4] =
    ["disabledmcpservers", "disabledmcpjsonservers", "deniedmcpservers", "excludemcpservers"];
const ALLOWED_SERVERS: [&str; 2] = ["allowedmcpservers", "allowmcpservers"];

/// Patterns, and whether each allows what it names. The last that fits decides.
#[derive(Clone)]
pub(super) struct Filter {
    rules: Vec<(String, bool)>,
    otherwise: bool,
}

impl Filter {
    fn only(names: Vec<String>) -> Self {
        Self { rules: names.into_iter().map(|name| (name, true)).collect(), otherwise: false }
    }

    fn without(names: Vec<String>) -> Self {
        Self { rules: names.into_iter().map(|name| (name, false)).collect(), otherwise: true }
    }

    /// Whether it allows the thing that goes by these names.
    pub fn allows(&self, names: &[&str]) -> bool {
        let names_it = |rule: &&(String, bool)| names.iter().any(|name| fits(&rule.0, name));
        self.rules.iter().rfind(names_it).map_or(self.otherwise, |(_, allows)| *allows)
    }

    /// Without the rules that name no server, which outside an entry are about a client's own tools.
    fn without_bare_names(mut self) -> Self {
        self.rules.retain(|(name, _)| name.contains(['_', '*']));
        self
    }

    pub fn denied(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().filter(|(_, allows)| !allows).map(|(name, _)| name.as_str())
    }
}

/// What a file says outside its entries. It holds for the servers of other files too.
#[derive(Clone, Default)]
pub(super) struct General {
    pub servers: Vec<Filter>,
    pub tools: Vec<Filter>,
}

impl General {
    pub fn add(&mut self, file: &Value) -> Result<(), String> {
        let cwd = std::env::current_dir().unwrap_or_default();
        let projects = fields(&file["projects"]).filter(|(folder, _)| {
            Path::new(folder).canonicalize().is_ok_and(|folder| cwd.starts_with(folder))
        });
        for settings in projects.map(|(_, project)| project).chain([file]) {
            for (key, value) in fields(settings).filter(|(_, it)| !super::config::is_entry(it)) {
                self.add_setting(key, value)?;
            }
        }
        if file["mcp"]["allowed"].is_array() {
            self.servers.push(Filter::only(names("allowed", &file["mcp"]["allowed"])?));
        }
        if file["mcp"]["excluded"].is_array() {
            self.servers.push(Filter::without(names("excluded", &file["mcp"]["excluded"])?));
        }
        Ok(())
    }

    fn add_setting(&mut self, key: &str, value: &Value) -> Result<(), String> {
        match &*plain(key) {
            "settings" if asks_for_approval(&value["approveTools"]) => {
                return Err(NO_APPROVAL.into());
            }
            it if RULE_KEYS.contains(&it) => {
                self.tools.extend(rules(key, value)?.into_iter().map(Filter::without_bare_names))
            }
            it if DENY_KEYS.contains(&it) => self.tools.push(Filter::without(names(key, value)?)),
            it if DENIED_SERVERS.contains(&it) => {
                self.servers.push(Filter::without(names(key, value)?))
            }
            it if ALLOWED_SERVERS.contains(&it) => {
                self.servers.push(Filter::only(names(key, value)?))
            }
            // Claude Code's lists of what is switched on are close to the others, and restrict nothing.
            it if it.starts_with("enabled") || it == "allowedtools" => {}
            _ => check_key(key, &[&DENIED_SERVERS, &ALLOWED_SERVERS, &DENY_KEYS, &RULE_KEYS[1..]])?,
        }
        Ok(())
    }
}

/// The filters of an entry's tools, or `None` if the server is switched off.
pub(super) fn of_entry(entry: &Value) -> Result<Option<Vec<Filter>>, String> {
    let (mut filters, mut exposure) = (Vec::new(), Filter::without(Vec::new()));
    let is_on = |key: &str, value: &Value| {
        let word = value.as_str().map_or_else(|| value.to_string(), Into::into);
        switch(&word).ok_or_else(|| format!("`{key}` in its entry must be true or false"))
    };
    for (key, value) in fields(entry).filter(|(_, value)| !value.is_null() && *value != "") {
        match &*plain(key) {
            "disabled" if is_on(key, value)? => return Ok(None),
            "enabled" | "isactive" if !is_on(key, value)? => return Ok(None),
            "approvetools" if asks_for_approval(value) => return Err(NO_APPROVAL.into()),
            "exposure" => exposure.otherwise = is_exposed(key, value)?,
            "toolexposure" => {
                value.as_object().ok_or_else(|| wrong_form(key))?;
                for (name, level) in fields(value).rev() {
                    exposure.rules.push((name.clone(), is_exposed(key, level)?));
                }
                // An exact name wins over the patterns, and of those the first.
                exposure.rules.sort_by_key(|(name, _)| !name.contains('*'));
            }
            "tools" if *value == true => {}
            "tools" if value.is_object() => filters.extend(rules(key, value)?),
            "permission" | "permissions" => filters.extend(rules(key, value)?),
            it if ALLOW_KEYS.contains(&it) => filters.push(Filter::only(names(key, value)?)),
            it if DENY_KEYS.contains(&it) => filters.push(Filter::without(names(key, value)?)),
            _ => check_key(key, &[&ALLOW_KEYS, &DENY_KEYS, &OTHER_KEYS, &RULE_KEYS])?,
        }
    }
    filters.push(exposure);
    Ok(Some(filters))
}

/// A map from a pattern to `false`, `"deny"` and their like, with lists such as `deny` and `include`
/// among them; or one word for every tool. We cannot ask here, so what needs asking is denied.
fn rules(key: &str, value: &Value) -> Result<Vec<Filter>, String> {
    let (mut filters, mut switches) = (Vec::new(), Filter::without(Vec::new()));
    if value.is_string() {
        switches.otherwise = allows(value);
    }
    for (name, rule) in fields(value) {
        match (&**name, rule.is_array()) {
            ("deny" | "ask" | "exclude", true) => {
                let whole_server =
                    |it: &String| it.starts_with("mcp__").then(|| format!("{it}__*"));
                let mut denied = names(key, rule)?;
                denied.extend(denied.iter().filter_map(whole_server).collect::<Vec<_>>());
                filters.push(Filter::without(denied));
            }
            ("include", true) => filters.push(Filter::only(names(key, rule)?)),
            (_, true) => {}
            (_, false) => switches.rules.push((name.clone(), allows(rule))),
        }
    }
    filters.push(switches);
    Ok(filters)
}

fn allows(rule: &Value) -> bool {
    match rule {
        Value::Bool(allows) => *allows,
        Value::String(word) => {
            !["deny", "ask"].contains(&&*plain(word)) && switch(word) != Some(false)
        }
        // Such as rules for its arguments, which we cannot enforce one by one.
        Value::Object(parts) => {
            parts.get("enabled").map_or_else(|| parts.values().all(allows), allows)
        }
        _ => true,
    }
}

fn asks_for_approval(value: &Value) -> bool {
    !value.is_null() && *value != false && value.as_array().is_none_or(|tools| !tools.is_empty())
}

fn is_exposed(key: &str, level: &Value) -> Result<bool, String> {
    match &*plain(level.as_str().unwrap_or_default()) {
        "hidden" => Ok(false),
        "codemode" | "codemodedeferred" | "deferred" | "direct" => Ok(true),
        _ => Err(wrong_form(key)),
    }
}

fn names(key: &str, value: &Value) -> Result<Vec<String>, String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let texts = items
        .iter()
        .filter(|item| !item.is_null())
        .map(|it| it.get("serverName").unwrap_or(it).as_str());
    let texts = texts.collect::<Option<Vec<_>>>().ok_or_else(|| wrong_form(key))?;
    Ok(texts.iter().flat_map(|text| text.split(',')).map(|name| name.trim().into()).collect())
}

fn fields(object: &Value) -> impl DoubleEndedIterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn wrong_form(key: &str) -> String {
    format!("`{key}` has the wrong form")
}
