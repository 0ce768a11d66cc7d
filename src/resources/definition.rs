//! Kinds of subagent, which a task can name.

use std::path::Path;

use super::document::Document;
use super::names::{ALLOW_KEYS, DENY_KEYS, check_key, folded, is_near_miss, switch};
use crate::{BoxError, Error, Thinking, Value};

const OTHER_KEYS: [&str; 5] = ["tool", "readonly", "permission", "permissions", "permissionmode"];
const CHANGING_TOOLS: [&str; 5] = ["write", "edit", "bash", "powershell", "mcp"];
const READING_TOOLS: [&str; 4] = ["read", "grep", "find", "ls"];

/// A kind of subagent: its instructions, and what it works with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Definition {
    /// What a task calls it.
    pub name: String,
    /// When to use it.
    pub description: String,
    /// Added to the parent's system prompt.
    pub instructions: String,
    /// It gets those of these tools that its parent has. Case does not matter.
    pub tools: Option<Vec<String>>,
    /// It gets none of these. A `*` is any text.
    pub denied_tools: Vec<String>,
    /// Its model, if that is not its parent's.
    pub model: Option<String>,
    /// Its thinking level, if that is not its parent's.
    pub thinking: Option<Thinking>,
}

impl Definition {
    /// A subagent that differs from its parent in nothing yet.
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        let (instructions, tools, denied_tools, model, thinking) = Default::default();
        let (name, description) = (name.into(), description.into());
        Self { name, description, instructions, tools, denied_tools, model, thinking }
    }

    /// Reads a Markdown file. The front matter has the fields, and the body the instructions.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::read(path)
            .map_err(|cause| Error::config(path.display().to_string()).with_cause(cause))
    }

    /// Sets [`instructions`](Self::instructions).
    #[must_use]
    pub fn with_instructions(self, instructions: impl Into<String>) -> Self {
        Self { instructions: instructions.into(), ..self }
    }

    /// Sets [`tools`](Self::tools).
    #[must_use]
    pub fn with_tools<const N: usize>(self, tools: [&str; N]) -> Self {
        Self { tools: Some(tools.map(Into::into).into()), ..self }
    }

    /// Sets [`model`](Self::model).
    #[must_use]
    pub fn with_model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    pub(super) fn read(path: &Path) -> Result<Self, BoxError> {
        let document = Document::read(path)?;
        let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let (level, model) = (document.word("thinking")?, document.word("model")?);
        let level = level.or(document.word("thinking-level")?).filter(|it| is_set(it));
        document
            .keys()
            .try_for_each(|key| check_key(key, &[&ALLOW_KEYS, &DENY_KEYS, &OTHER_KEYS]))?;
        Ok(Self {
            name: document.word("name")?.unwrap_or_else(stem),
            description: document.description()?,
            tools: allowed(&document)?,
            denied_tools: denied(&document)?,
            model: model.filter(|it| is_set(it)),
            thinking: level.map(|level| level.to_lowercase().parse()).transpose()?,
            instructions: document.body,
        })
    }

    /// A warning for each denied name that is nearly that of a usual tool.
    pub(super) fn flaws(&self) -> impl Iterator<Item = String> {
        let usual = || CHANGING_TOOLS.into_iter().chain(READING_TOOLS);
        self.denied_tools.iter().filter_map(move |name| {
            let meant = usual().find(|meant| is_near_miss(&folded(name), meant))?;
            Some(format!("`{name}` is taken for `{meant}`, unless a tool has that name"))
        })
    }
}

fn is_set(word: &str) -> bool {
    !word.starts_with('#') && !["inherit", "null", "~"].contains(&&*word.to_lowercase())
}

/// What all the lists of allowed tools have in common, if there is one.
fn allowed(document: &Document) -> Result<Option<Vec<String>>, BoxError> {
    let is_everything = |names: &Vec<String>| match &names[..] {
        [only] => ["*", "all"].contains(&&*only.to_lowercase()) || !is_set(only),
        both => both.join(" ").eq_ignore_ascii_case("all tools"),
    };
    let mut allowed: Option<Vec<String>> = None;
    for key in ALLOW_KEYS.into_iter().chain(["tool"]) {
        let Some(raw) = document.raw(key)? else { continue };
        let (listed, off) = (names(raw, false), switched_off(raw));
        let leaves_the_rest = listed.is_empty() && !off.is_empty();
        match &mut allowed {
            _ if leaves_the_rest || is_everything(&listed) => {}
            Some(allowed) => {
                allowed.retain(|it| listed.iter().any(|name| folded(name) == folded(it)))
            }
            None => allowed = Some(listed),
        }
    }
    let rules = permissions(document)?;
    if rules.contains(&("*".into(), false)) {
        let granted: Vec<_> = rules.into_iter().filter(|rule| rule.1).map(|rule| rule.0).collect();
        allowed.get_or_insert(granted.clone()).retain(|name| granted.contains(&folded(name)));
    }
    Ok(allowed)
}

/// OpenCode's `permission`: each tool, and whether it is allowed without a question or a condition.
fn permissions(document: &Document) -> Result<Vec<(String, bool)>, BoxError> {
    let Some(raw) = document.raw("permission")?.or(document.raw("permissions")?) else {
        return Ok(Vec::new());
    };
    let yaml = format!("permission: {}\n", raw.replace("\n\t", "\n  "));
    let parsed: Value =
        serde_saphyr::from_str(&yaml).map_err(|_| "`permission` is not valid YAML")?;
    let allows = |rule: &Value| match rule {
        Value::Object(parts) => parts.values().all(|part| part == "allow"),
        word => word == "allow",
    };
    let Value::Object(rules) = &parsed["permission"] else {
        return Ok(vec![("*".into(), allows(&parsed["permission"]))]);
    };
    let mut all = Vec::new();
    for (tool, rule) in rules {
        let tools = match (&*folded(tool), rule) {
            ("deny" | "ask", Value::Array(_)) => names(&rule.to_string(), true),
            ("edit", _) => vec!["edit".into(), "write".into()],
            (tool, _) => names(tool, false),
        };
        all.extend(tools.into_iter().map(|tool| (tool, allows(rule))));
    }
    Ok(all)
}

/// The names that a map such as `{ write: false }` switches off.
fn switched_off(raw: &str) -> Vec<String> {
    let items =
        raw.split(['\n', ',', '{', '}']).filter_map(|item| item.split('#').next()?.split_once(':'));
    let off =
        items.filter(|(_, word)| switch(word.trim().trim_matches(['"', '\''])) == Some(false));
    off.flat_map(|(name, _)| names(name, true)).collect()
}

/// The lists of denied tools, and what Cursor's `readonly`, Claude Code's `permissionMode` and
/// OpenCode's `tools` and `permission` take away.
fn denied(document: &Document) -> Result<Vec<String>, BoxError> {
    let mut denied = switched_off(document.raw("tools")?.unwrap_or_default());
    // With a list of the others, `*` says nothing more.
    denied.retain(|name| name != "*" || allowed(document).is_ok_and(|it| it.is_none()));
    for key in DENY_KEYS {
        denied.extend(names(document.raw(key)?.unwrap_or_default(), true));
    }
    let rules = permissions(document)?;
    let is_listing = rules.iter().any(|(tool, allows)| tool != "*" && *allows);
    let taken = rules.into_iter().filter(|(tool, allows)| !(*allows || is_listing && tool == "*"));
    denied.extend(taken.map(|(tool, _)| tool));
    let plans = document.word("permission-mode")?.is_some_and(|it| it.eq_ignore_ascii_case("plan"));
    if document.is_on("readonly")? || plans {
        denied.extend(CHANGING_TOOLS.map(Into::into));
    }
    Ok(denied)
}

/// A YAML list or map, or names apart by punctuation; `docs/read` is one name. We cannot enforce
/// `Bash(git:*)`, so such a name counts only if `with_narrowed`.
fn names(raw: &str, with_narrowed: bool) -> Vec<String> {
    let lines = raw.lines().filter_map(|line| line.split('#').next());
    let text =
        lines.map(|line| line.trim_start().trim_start_matches("* ")).collect::<Vec<_>>().join(",");
    let outside = text.split(')').filter_map(|piece| piece.split_inclusive('(').next());
    let items =
        outside.flat_map(|piece| piece.split(',')).filter_map(|item| match item.split_once(':') {
            Some((name, word))
                if let Some(is_on) = switch(word.trim_matches([' ', '}', '"', '\''])) =>
            {
                is_on.then_some(name)
            }
            _ => Some(item),
        });
    let words =
        items.flat_map(|item| item.split(|c: char| !c.is_alphanumeric() && !"_-*(./:".contains(c)));
    let words = words.map(|word| word.trim_start_matches('-'));
    let words = words.map(|word| if with_narrowed { word.trim_end_matches('(') } else { word });
    let words = words.filter(|word| !word.is_empty() && !word.ends_with('('));
    words.map(|word| if word.eq_ignore_ascii_case("glob") { "find" } else { word }.into()).collect()
}
