//! Kinds of subagent, which a task can name.

use std::path::Path;

use super::document::Document;
use crate::{BoxError, Error, Thinking};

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
    /// It gets none of these.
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
        let allowed =
            document.raw("tools")?.or(document.raw("allowed-tools")?).or(document.raw("tool")?);
        let is_everything = |names: &Vec<String>| match &names[..] {
            [only] => ["*", "all"].contains(&&*only.to_lowercase()) || !is_set(only),
            both => both.join(" ").eq_ignore_ascii_case("all tools"),
        };
        Ok(Self {
            name: document.word("name")?.unwrap_or_else(stem),
            description: document.description()?,
            tools: allowed.map(|it| names(it, false)).filter(|it| !is_everything(it)),
            denied_tools: denied(&document)?,
            model: model.filter(|it| is_set(it)),
            thinking: level.map(|level| level.to_lowercase().parse()).transpose()?,
            instructions: document.body,
        })
    }
}

fn is_set(word: &str) -> bool {
    !word.starts_with('#') && !["inherit", "null", "~"].contains(&&*word.to_lowercase())
}

/// Our own field, and what Cursor's `readonly` and OpenCode's `permission` take away.
fn denied(document: &Document) -> Result<Vec<String>, BoxError> {
    let mut denied = names(document.raw("disallowed-tools")?.unwrap_or_default(), true);
    let rules = document.raw("permission")?.unwrap_or_default().split(['\n', ',', '{']);
    for (tool, rule) in rules.filter_map(|rule| rule.split_once(':')) {
        match tool.trim() {
            _ if names(rule, false) == ["allow"] => {}
            "edit" => denied.extend(["edit", "write"].map(Into::into)),
            tool => denied.extend(names(tool, false)),
        }
    }
    if document.is_on("readonly")? {
        denied.extend(["write", "edit", "bash", "powershell"].map(Into::into));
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
            Some((name, switch)) if switch.trim_start().starts_with("true") => Some(name),
            Some((_, switch)) if switch.trim_start().starts_with("false") => None,
            _ => Some(item),
        });
    let words =
        items.flat_map(|item| item.split(|c: char| !c.is_alphanumeric() && !"_-*(./:".contains(c)));
    let words = words.map(|word| word.trim_start_matches('-'));
    let words = words.map(|word| if with_narrowed { word.trim_end_matches('(') } else { word });
    let words = words.filter(|word| !word.is_empty() && !word.ends_with('('));
    words.map(|word| if word.eq_ignore_ascii_case("glob") { "find" } else { word }.into()).collect()
}
