//! Skills: instructions that the model reads when a task calls for them.

use std::fmt;
use std::path::{Path, PathBuf};

use super::Escaped;
use super::document::Document;
use crate::BoxError;

const MAX_NAME_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1024;

/// A `SKILL.md` file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skill {
    /// From the front matter, or else the folder's name.
    pub name: String,
    /// When to use it.
    pub description: String,
    /// The file, in its folder's real path.
    pub path: PathBuf,
    /// The text after the front matter.
    pub body: String,
    /// Whether the model is told of it. If not, only `/skill:name` brings it in.
    pub listed: bool,
}

impl Skill {
    pub(super) fn read(path: &Path) -> Result<Self, BoxError> {
        let document = Document::read(path)?;
        let (folder, real) = (path.parent().unwrap_or(path), path.canonicalize()?);
        // Its folder is opened to the model, and a link must not open one that is no skill's.
        let is_in_a_skill = real.file_name() == path.file_name();
        Ok(Self {
            name: document.word("name")?.unwrap_or_else(|| {
                folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
            }),
            description: document.description()?,
            path: if is_in_a_skill {
                real
            } else {
                folder.canonicalize()?.join(path.file_name().unwrap_or_default())
            },
            listed: !document.is_on("disable-model-invocation")?,
            body: document.body,
        })
    }

    /// The limits of the Agent Skills format that it breaks.
    pub(super) fn flaws(&self) -> impl Iterator<Item = String> {
        let plain = self.name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
        let name = (!plain || self.name.len() > MAX_NAME_CHARS)
            .then(|| format!("a name should be at most {MAX_NAME_CHARS} of `a-z`, `0-9` and `-`"));
        let description = (self.description.chars().count() > MAX_DESCRIPTION_CHARS)
            .then(|| format!("a description should be at most {MAX_DESCRIPTION_CHARS} characters"));
        let link = self.path.is_symlink().then(|| {
            "it links to a file of another name, which the model may be unable to read".into()
        });
        name.into_iter().chain(description).chain(link)
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(super) fn invoke(&self, request: &str) -> String {
        let (name, location, folder) =
            (Escaped(&self.name), Escaped(self.path.display()), self.folder().display());
        let skill = format!(
            "<skill name=\"{name}\" location=\"{location}\">\nIts relative paths start at {folder}.\n\n{}\n</skill>",
            self.body
        );
        if request.is_empty() { skill } else { format!("{skill}\n\n{request}") }
    }
}

/// The part of the system prompt that lists skills.
pub(super) struct Catalogue<'a>(pub &'a [Skill]);

impl fmt::Display for Catalogue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "When a task fits one of these skills, read its file before you begin, and follow it. \
            Relative paths in a skill start at its own folder.\n<available_skills>\n",
        )?;
        for skill in self.0.iter().filter(|skill| skill.listed) {
            let (name, description, location) =
                (Escaped(&skill.name), Escaped(&skill.description), Escaped(skill.path.display()));
            writeln!(
                f,
                "<skill><name>{name}</name><description>{description}</description><location>{location}</location></skill>"
            )?;
        }
        f.write_str("</available_skills>")
    }
}
