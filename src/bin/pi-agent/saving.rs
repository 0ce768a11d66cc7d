//! Which conversation the flags name, and where it is kept.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use pi_agent::resources::agent_dir;
use pi_agent::store::{FileStore, Store};
use pi_agent::{AgentBuilder, BoxError, Session, Value};

use crate::flags::Flags;

const MAX_HEADER_BYTES: u64 = 1 << 20;
/// A shorter name is a file's, even if it is all hexadecimal.
const SHORTEST_ID: usize = 6;

impl Flags {
    pub async fn open(&self, agent: AgentBuilder) -> Result<Session, BoxError> {
        let file = match &self.session {
            Some(named) => Some(find(named).await?),
            None if self.resume => saved()
                .await?
                .into_iter()
                .find(|file| other_project(file).is_none() && has_messages(file)),
            None => None,
        };
        let session = match file {
            Some(file) => {
                let (store, id) = FileStore::with_file(file).await?;
                agent.store(store).build()?.open(&id).await?
            }
            None if self.no_session => agent.build()?.session(),
            None => agent.store(FileStore::new(folder()?)).build()?.session(),
        };
        session.hold().await?;
        // A flag wins over the level that was stored.
        self.thinking.into_iter().for_each(|level| session.set_thinking(level));
        Ok(session)
    }
}

/// The file of `--session`, which names one or gives the start of an id.
async fn find(named: &Path) -> Result<PathBuf, BoxError> {
    let name = named.to_string_lossy();
    let is_id =
        name.len() >= SHORTEST_ID && name.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let mut file = named.to_owned();
    if is_id && !named.exists() {
        let mut files = saved().await?;
        files.retain(|file| header(file)["id"].as_str().is_some_and(|id| id.starts_with(&*name)));
        file = match <[_; 1]>::try_from(files) {
            Ok([only]) => only,
            Err(files) => {
                let count = files.len();
                return Err(
                    format!("{count} of this folder's sessions have an id like `{name}`").into()
                );
            }
        };
    }
    // A project that is no longer there may have been moved here.
    match other_project(&file).filter(|project| project.is_dir()) {
        Some(project) => {
            Err(format!("that session belongs to {}; run it from there", project.display()).into())
        }
        None => Ok(file),
    }
}

/// The latest first. Two projects can share a folder.
async fn saved() -> Result<Vec<PathBuf>, BoxError> {
    let store = FileStore::new(folder()?);
    Ok(store.list().await?.iter().filter_map(|it| store.path(&it.id)).collect())
}

/// The folder that a session was begun in, unless that is the working folder.
fn other_project(file: &Path) -> Option<PathBuf> {
    let project = PathBuf::from(header(file)["cwd"].as_str()?);
    (project.canonicalize().ok() != Path::new(".").canonicalize().ok()).then_some(project)
}

/// A file may have only settings, or what was queued and then cleared.
fn has_messages(file: &Path) -> bool {
    let Ok(file) = std::fs::File::open(file) else { return true };
    let is_message = |line: String| {
        serde_json::from_str::<Value>(&line).map_or(true, |it| it["type"] == "message")
    };
    BufReader::new(file).lines().any(|line| line.map_or(true, is_message))
}

/// Null if it cannot be read, which the store then reports.
fn header(file: &Path) -> Value {
    let opened = file.is_file().then(|| std::fs::File::open(file).ok()).flatten();
    let line = opened.and_then(|it| BufReader::new(it.take(MAX_HEADER_BYTES)).lines().next()?.ok());
    let line = line.unwrap_or_default();
    serde_json::from_str(line.trim_start_matches('\u{feff}')).unwrap_or_default()
}

/// Where Pi keeps the sessions of the working folder.
fn folder() -> Result<PathBuf, BoxError> {
    if let Some(chosen) =
        std::env::var_os("PI_CODING_AGENT_SESSION_DIR").filter(|it| !it.is_empty())
    {
        let in_home = Path::new(&chosen).strip_prefix("~").ok().zip(std::env::home_dir());
        return Ok(in_home.map_or_else(|| chosen.clone().into(), |(rest, home)| home.join(rest)));
    }
    let cwd = std::env::current_dir()?;
    let name = cwd.to_string_lossy().trim_start_matches(['/', '\\']).replace(['/', '\\', ':'], "-");
    let home =
        agent_dir().ok_or("there is no home folder to save in; give --session or --no-session")?;
    // The end tells deep folders apart, and a file name has at most 255 bytes.
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(251))..];
    Ok(Path::new(&home).join("sessions").join(format!("--{name}--")))
}
