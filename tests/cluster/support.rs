use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
pub use std::time::Duration;

pub use pi_agent::store::sqlx::postgres::{PgConnectOptions, PgPoolOptions};
pub use pi_agent::store::{PostgresStore, Store, sqlx};
pub use pi_agent::testing::{Reply, ScriptedProvider};
pub use pi_agent::*;

pub const LEASE: Duration = Duration::from_secs(2);

/// What a test's processes share: a schema of its own, and a folder of logs.
#[derive(Clone)]
pub struct Site {
    pub name: String,
    folder: PathBuf,
    /// `None` in the test's first process.
    pub role: Option<String>,
}

pub struct Process(Child);

impl Site {
    pub async fn new() -> Self {
        let role = std::env::var("CLUSTER_ROLE").ok();
        let name = std::env::var("CLUSTER_SITE").unwrap_or(format!("test_{:x}", fastrand::u64(..)));
        let site =
            Self { folder: PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(&name), name, role };
        if site.role.is_none() {
            std::fs::create_dir_all(&site.folder).unwrap();
            let create = sqlx::AssertSqlSafe(format!("CREATE SCHEMA {}", site.name));
            sqlx::query(create)
                .execute(&sqlx::PgPool::connect_with(site.options()).await.unwrap())
                .await
                .unwrap();
        }
        site
    }

    pub fn options(&self) -> PgConnectOptions {
        let options: PgConnectOptions =
            std::env::var("DATABASE_URL").expect("DATABASE_URL").parse().unwrap();
        options.options([("search_path", &self.name)])
    }

    pub async fn store(&self) -> PostgresStore {
        PostgresStore::new(sqlx::PgPool::connect_with(self.options()).await.unwrap())
            .await
            .unwrap()
            .lease(LEASE)
    }

    pub fn start(&self, test: &str, role: &str) -> Process {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args([test, "--ignored", "--nocapture"])
            .env("CLUSTER_SITE", &self.name)
            .env("CLUSTER_ROLE", role);
        Process(command.stdout(Stdio::null()).spawn().unwrap())
    }

    pub fn log(&self, line: impl std::fmt::Display) {
        let mut file = std::fs::File::options()
            .append(true)
            .create(true)
            .open(self.folder.join("log"))
            .unwrap();
        file.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// The rest of each line that begins so.
    pub fn logged(&self, start: &str) -> Vec<String> {
        let log = std::fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        log.lines().filter_map(|line| Some(line.strip_prefix(start)?.into())).collect()
    }

    pub async fn until(&self, start: &str, count: usize) {
        let wait = async {
            while self.logged(start).len() < count {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(120), wait).await.expect(start);
    }

    /// A tool that logs its name and conversation, and then takes a while.
    pub fn tool(&self, name: &'static str, time: Duration) -> FnTool<()> {
        let site = self.clone();
        tool_fn(name, "Is logged", move |(), cx| {
            site.log(format_args!("{name} {}", cx.get::<Session>().unwrap().id()));
            async move {
                tokio::time::sleep(time).await;
                Ok("fine")
            }
        })
    }
}

/// How many good replies a request has.
pub fn turn(request: &Request) -> usize {
    request
        .messages()
        .iter()
        .filter_map(Message::as_assistant)
        .filter(|reply| !reply.failed())
        .count()
}

impl Process {
    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -s {name} {}", self.0.id())])
                .status()
                .unwrap()
                .success()
        );
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}
