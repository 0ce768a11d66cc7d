//! Which conversation the flags name, and where it is kept.

use std::path::{Path, PathBuf};

use pi_agent::resources::agent_dir;
use pi_agent::store::{FileStore, Store};
use pi_agent::{AgentBuilder, BoxError, Session};

use crate::flags::Flags;

impl Flags {
    pub async fn open(&self, agent: AgentBuilder) -> Result<Session, BoxError> {
        let file = match &self.session {
            None if self.no_session => return Ok(agent.build()?.session()),
            None if self.resume => latest(&FileStore::new(folder()?)).await?,
            named => named.clone(),
        };
        let session = match file {
            Some(file) => {
                let (store, id) = FileStore::with_file(file).await?;
                agent.store(store).build()?.open(&id).await?
            }
            None => agent.store(FileStore::new(folder()?)).build()?.session(),
        };
        session.hold().await?;
        // A flag wins over the level that was stored.
        self.thinking.into_iter().for_each(|level| session.set_thinking(level));
        Ok(session)
    }
}

async fn latest(store: &FileStore) -> Result<Option<PathBuf>, BoxError> {
    Ok(store.list().await?.first().and_then(|latest| store.path(&latest.id)))
}

/// Where Pi keeps the sessions of the working folder.
fn folder() -> Result<PathBuf, BoxError> {
    let cwd = std::env::current_dir()?;
    let name = cwd.to_string_lossy().trim_start_matches(['/', '\\']).replace(['/', '\\', ':'], "-");
    let home =
        agent_dir().ok_or("there is no home folder to save in; give --session or --no-session")?;
    // The end tells deep folders apart, and a file name has at most 255 bytes.
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(251))..];
    Ok(Path::new(&home).join("sessions").join(format!("--{name}--")))
}
