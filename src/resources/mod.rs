//! Instructions that people keep in files: `AGENTS.md`, skills, prompt templates and subagents.
//! Feature `resources`.
//!
//! ```no_run
//! use pi_agent::resources::Resources;
//! use pi_agent::{Agent, Endpoint};
//!
//! # fn main() -> Result<(), pi_agent::Error> {
//! let resources = Resources::search().project(".").trust_project().load();
//! for problem in resources.problems() {
//!     eprintln!("warning: {problem}");
//! }
//! let agent = Agent::builder(Endpoint::anthropic("claude-sonnet-5-6")).hook(resources).build()?;
//! # Ok(()) }
//! ```

mod definition;
mod document;
pub(crate) mod names;
mod search;
mod skill;
mod template;

use std::fmt::{self, Write};
use std::path::{Path, PathBuf};

use crate::message::UserMessage;
pub use crate::text::decode;
use crate::{Content, Context, Hook, HookResult, Input, RunSetup, Session, async_trait};
pub use definition::Definition;
#[cfg(feature = "mcp")]
pub(crate) use document::read_text;
pub use search::{Search, agent_dir};
pub use skill::Skill;
pub use template::Template;

/// What a [`Search`] found. As a [`Hook`] it adds the context files and the list of skills to the
/// system prompt, and expands `/skill:name` and `/template` in user messages.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    system: Option<String>,
    appended_system: Option<String>,
    context_files: Vec<(PathBuf, String)>,
    skills: Vec<Skill>,
    templates: Vec<Template>,
    definitions: Vec<Definition>,
    problems: Vec<Problem>,
}

impl Resources {
    /// Starts to name the folders to look in. Nothing else is read.
    pub fn search() -> Search {
        Search::default()
    }

    /// The text of `SYSTEM.md`. The hook uses it for an agent that has no system prompt of its own.
    pub fn system_prompt(&self) -> Option<&str> {
        self.system.as_deref()
    }

    /// Each context file and its text, the most general first.
    pub fn context_files(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.context_files.iter().map(|(path, text)| (path.as_path(), text.as_str()))
    }

    /// The skills.
    pub fn skills(&self) -> &[Skill] {
        &self.skills
    }

    /// The folders of the skills. The model reads a skill itself, so its tools must reach them.
    pub fn skill_folders(&self) -> impl Iterator<Item = &Path> {
        self.skills.iter().map(Skill::folder)
    }

    /// The prompt templates.
    pub fn templates(&self) -> &[Template] {
        &self.templates
    }

    /// The kinds of subagent.
    pub fn definitions(&self) -> &[Definition] {
        &self.definitions
    }

    /// The files that were left out, or that loaded with a flaw.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// What a `/command` stands for, if `text` begins with one that is known.
    pub fn expand(&self, text: &str) -> Option<String> {
        let command = text.trim_start().strip_prefix('/')?;
        let (name, arguments) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        match name.strip_prefix("skill:") {
            Some(name) => {
                Some(self.skills.iter().find(|skill| skill.name == name)?.invoke(arguments.trim()))
            }
            None => {
                let alike = self.templates.iter().filter(|it| it.name.eq_ignore_ascii_case(name));
                Some(alike.min_by_key(|it| it.name != name)?.expand(arguments))
            }
        }
    }

    fn report(&mut self, path: &Path, message: impl ToString) {
        self.problems.push(Problem { path: path.to_owned(), message: message.to_string() });
    }
}

#[async_trait]
impl Hook for Resources {
    async fn input(&self, message: &mut UserMessage, _: &Context) -> HookResult<Input> {
        if let Some(Content::Text { text }) = message.content.first_mut()
            && let Some(expanded) = self.expand(text)
        {
            *text = expanded;
        }
        Ok(Input::Keep)
    }

    async fn before_run(&self, setup: &mut RunSetup, cx: &Context) -> HookResult {
        let system = &mut setup.system;
        if system.is_empty() {
            system.extend(self.system_prompt());
        }
        if let Some(more) = &self.appended_system {
            write!(system, "\n\n{more}")?;
        }
        for (path, text) in self.context_files() {
            write!(
                system,
                "\n\n<instructions file=\"{}\">\n{text}\n</instructions>",
                Escaped(path.display())
            )?;
        }
        let can_read =
            cx.get::<Session>().is_some_and(|session| !session.agent().tools().is_empty());
        if can_read && self.skills.iter().any(|skill| skill.listed) {
            write!(system, "\n\n{}", skill::Catalogue(&self.skills))?;
        }
        system.drain(..system.len() - system.trim_start().len());
        Ok(())
    }
}

/// A file that could not be used as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", path.display())]
#[non_exhaustive]
pub struct Problem {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub message: String,
}

/// Text inside a tag, which it must not be able to close.
struct Escaped<T>(T);

impl<T: fmt::Display> fmt::Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            other => f.write_char(other),
        })
    }
}
