//! Where resources are looked for.

use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::{Definition, Resources, Skill, Template, document};

/// A folder gives the first of these that it has.
const CONTEXT_FILES: &str = "AGENTS.override.md AGENTS.md AGENTS.MD Agents.md agents.md CLAUDE.md CLAUDE.MD Claude.md claude.md";
const SKILL_FILES: [&str; 4] = ["SKILL.md", "SKILL.MD", "Skill.md", "skill.md"];
/// Editors on Windows add that unseen.
const MISNAMED: &str = "it is not read, because its name ends in `.txt`";
const MAX_SKILL_DEPTH: usize = 16;

/// The user's agent folder: `PI_CODING_AGENT_DIR`, or else `~/.pi/agent`.
pub fn agent_dir() -> Option<PathBuf> {
    let named = std::env::var_os("PI_CODING_AGENT_DIR").filter(|dir| !dir.is_empty());
    named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".pi/agent")))
}

/// The folders to look for resources in. One that does not exist has none.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Search {
    agent_dir: Option<PathBuf>,
    project: Option<PathBuf>,
    trusted: bool,
    skill_dirs: Vec<PathBuf>,
}

impl Search {
    /// The user's own folder, with a context file, `SYSTEM.md`, `APPEND_SYSTEM.md`, `skills/`,
    /// `prompts/` and `agents/`.
    pub fn agent_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { agent_dir: Some(folder.into()), ..self }
    }

    /// The working folder. Context files are taken from it and from every folder above it.
    pub fn project(self, folder: impl Into<PathBuf>) -> Self {
        Self { project: Some(folder.into()), ..self }
    }

    /// Also reads the project's `.pi/`, which is laid out like the agent folder and wins over it,
    /// and `.agents/skills` from the project up to the root of its repository.
    pub fn trust_project(self) -> Self {
        Self { trusted: true, ..self }
    }

    /// Another folder to search for skills, after the others.
    pub fn skills_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.skill_dirs.push(folder.into());
        self
    }

    /// The folders that Pi uses for the current user: [`agent_dir()`] and `~/.agents/skills`.
    pub fn user_dirs(mut self) -> Self {
        self.agent_dir = agent_dir();
        self.skill_dirs.extend(std::env::home_dir().map(|home| home.join(".agents/skills")));
        self
    }

    /// Reads the files, blocking meanwhile. A broken one becomes a [`Problem`](super::Problem), and
    /// the rest still load.
    pub fn load(self) -> Resources {
        let mut found = Resources::default();
        let project = self.project.and_then(|given| {
            given.canonicalize().inspect_err(|error| found.report(&given, error)).ok()
        });
        let mut folders: Vec<_> = project.iter().flat_map(|project| project.ancestors()).collect();
        let repository = folders.iter().position(|folder| folder.join(".git").exists());
        let trusted = if self.trusted {
            &folders[..repository.map_or(folders.len(), |at| at + 1)]
        } else {
            &[]
        };
        let project_dir = trusted.first().map(|project| project.join(".pi"));

        let shared = trusted.iter().map(|folder| folder.join(".agents/skills"));
        let own = |dir: &Option<PathBuf>| dir.as_ref().map(|dir| dir.join("skills"));
        for folder in own(&project_dir)
            .into_iter()
            .chain(shared)
            .chain(own(&self.agent_dir))
            .chain(self.skill_dirs)
        {
            found.add_skills(&folder);
        }
        for dir in project_dir.iter().chain(&self.agent_dir) {
            found.add_templates(&dir.join("prompts"));
            found.add_definitions(&dir.join("agents"));
            found.system = found.system.take().or_else(|| found.text(&dir.join("SYSTEM.md")));
            found.appended_system =
                found.appended_system.take().or_else(|| found.text(&dir.join("APPEND_SYSTEM.md")));
        }

        let repository = repository.map(|at| folders[at]);
        let shadowed = repository.and_then(main_checkout);
        folders.retain(|folder| Some(*folder) != shadowed.as_deref());
        folders.reverse();
        self.agent_dir.iter().for_each(|dir| found.add_context(dir, None));
        for folder in folders {
            // A checkout can hold a link to any of the user's files, which would go to the model.
            let bound = match repository {
                Some(root) => folder.starts_with(root).then_some(root),
                None => Some(folder),
            };
            found.add_context(folder, bound.filter(|_| !self.trusted));
        }
        found
    }
}

impl Resources {
    fn text(&mut self, path: &Path) -> Option<String> {
        path.symlink_metadata().ok()?;
        document::read_text(path)
            .inspect_err(|error| self.report(path, error))
            .ok()
            .filter(|text| !text.is_empty())
    }

    fn add_context(&mut self, folder: &Path, bound: Option<&Path>) {
        let mut paths = CONTEXT_FILES.split(' ').map(|name| folder.join(name));
        let Some(path) = paths.find(|path| path.symlink_metadata().is_ok() && !path.is_dir())
        else {
            let misnamed = folder.join("AGENTS.md.txt");
            if misnamed.is_file() {
                self.report(&misnamed, MISNAMED);
            }
            return;
        };
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        if bound.is_some_and(|bound| !real.starts_with(bound)) {
            self.report(&path, "it links to a file outside the project, which is not trusted");
        } else if self.context_files.iter().all(|(known, _)| *known != real)
            && let Some(text) = self.text(&path)
        {
            self.context_files.push((real, text));
        }
    }

    fn add_skills(&mut self, folder: &Path) {
        if !folder.is_dir() {
            return;
        }
        let mut walk = WalkBuilder::new(folder);
        walk.follow_links(true)
            .parents(false)
            .git_global(false)
            .require_git(false)
            .max_depth(Some(MAX_SKILL_DEPTH));
        walk.sort_by_file_name(Ord::cmp).filter_entry(|entry| {
            let is_inside_a_skill =
                || SKILL_FILES.iter().any(|it| entry.path().with_file_name(it).is_file());
            is_skill(entry) || !(entry.file_name() == "node_modules" || is_inside_a_skill())
        });
        for entry in walk.build() {
            match entry {
                Ok(entry) if is_skill(&entry) => self.add_skill(entry.path()),
                Ok(entry) if entry.file_name() == "SKILL.md.txt" => {
                    self.report(entry.path(), MISNAMED)
                }
                Ok(_) => {}
                Err(error) => self.report(folder, error),
            }
        }
    }

    fn add_skill(&mut self, path: &Path) {
        let skill = match Skill::read(path) {
            Ok(skill) => skill,
            Err(error) => return self.report(path, error),
        };
        match self.skills.iter().find(|known| known.name == skill.name) {
            Some(known) if known.path == skill.path => {}
            Some(known) => self.report(
                path,
                format!("the name `{}` is taken by {}", known.name, known.path.display()),
            ),
            None => {
                skill.flaws().for_each(|flaw| self.report(path, flaw));
                self.skills.push(skill);
            }
        }
    }

    fn add_templates(&mut self, folder: &Path) {
        for path in self.markdown_in(folder) {
            match Template::read(&path) {
                Ok(template) if self.templates.iter().any(|known| known.name == template.name) => {}
                Ok(template) => self.templates.push(template),
                Err(error) => self.report(&path, error),
            }
        }
    }

    fn add_definitions(&mut self, folder: &Path) {
        let overriding = self.definitions.len();
        for path in self.markdown_in(folder) {
            match Definition::read(&path) {
                Ok(new) => match self.definitions.iter().position(|known| known.name == new.name) {
                    Some(at) if at < overriding => {}
                    Some(_) => {
                        self.report(&path, format!("another file here has the name `{}`", new.name))
                    }
                    None => {
                        new.flaws().for_each(|flaw| self.report(&path, flaw));
                        self.definitions.push(new);
                    }
                },
                Err(error) => self.report(&path, error),
            }
        }
    }

    fn markdown_in(&mut self, folder: &Path) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            match entry.file_name().to_string_lossy().to_lowercase() {
                name if name.starts_with('.') || entry.path().is_dir() => {}
                name if name.ends_with(".md") => paths.push(entry.path()),
                name if name.ends_with(".md.txt") => self.report(&entry.path(), MISNAMED),
                _ => {}
            }
        }
        // So `a.md` comes before `a copy.md`.
        paths.sort_by_cached_key(|path| path.with_extension(""));
        paths
    }
}

fn is_skill(entry: &ignore::DirEntry) -> bool {
    SKILL_FILES.iter().any(|name| entry.file_name() == *name)
}

/// The repository that `root` is a worktree of, if `root` has its own copy of the instructions.
fn main_checkout(root: &Path) -> Option<PathBuf> {
    let link = document::read_text(&root.join(".git")).ok()?;
    let git_dir = root.join(link.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
    let worktrees = git_dir.parent().filter(|folder| folder.ends_with(".git/worktrees"))?;
    let has_its_own = CONTEXT_FILES.split(' ').any(|name| root.join(name).is_file());
    worktrees.ancestors().nth(2).filter(|_| has_its_own).map(Into::into)
}
