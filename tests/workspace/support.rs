use std::path::{Path, PathBuf};
use std::time::Duration;

pub use pi_agent::testing::{Reply, ScriptedProvider};
pub use pi_agent::workspace::Workspace;
pub use pi_agent::*;

/// A root, inside a temporary folder that also holds what is outside the root.
pub struct Site {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    pub workspace: Workspace,
}

impl Site {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("root");
        std::fs::create_dir(&root).unwrap();
        Self { workspace: Workspace::new(&root).unwrap(), root, _folder: folder }
    }

    pub fn with(files: &[(&str, &str)]) -> Self {
        let site = Self::new();
        files.iter().for_each(|(path, text)| site.put(path, text));
        site
    }

    pub fn put(&self, path: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.root.join(path).parent().unwrap()).unwrap();
        std::fs::write(self.root.join(path), bytes).unwrap();
    }

    pub fn get(&self, path: &str) -> String {
        std::fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.root.join(path)).unwrap();
    }

    pub async fn output(&self, tool: &str, arguments: Value) -> ToolOutput {
        call(&self.workspace, tool, arguments).await
    }

    pub async fn ok(&self, tool: &str, arguments: Value) -> String {
        let output = self.output(tool, arguments).await;
        assert!(!output.is_error, "{}", output.text());
        output.text()
    }

    pub async fn error(&self, tool: &str, arguments: Value) -> String {
        let output = self.output(tool, arguments.clone()).await;
        assert!(output.is_error, "{tool} {arguments} gave {}", output.text());
        output.text()
    }

    pub fn agent(&self, reply: Reply) -> AgentBuilder {
        Agent::builder(ScriptedProvider::new([reply, "done".into()]))
            .tools(self.workspace.tools(Workspace::ALL).unwrap())
    }
}

pub async fn call(workspace: &Workspace, tool: &str, arguments: Value) -> ToolOutput {
    let tool = workspace.tools([tool]).unwrap().remove(0);
    match tool.spec().validate(arguments) {
        Ok(arguments) => {
            tool.call(arguments, ToolContext::default()).await.unwrap_or_else(Into::into)
        }
        Err(problem) => ToolOutput::error(problem),
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:.2000} lacks {part:?}");
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..3000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("never happened: {what}");
}
