use std::path::{Path, PathBuf};

use pi_agent::store::{FileStore, Store};

use crate::support::*;

fn fixture(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)).unwrap()
}

struct File(PathBuf, #[expect(dead_code, reason = "removes the file")] tempfile::TempDir);

impl File {
    fn new(bytes: impl AsRef<[u8]>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("s.txt"), bytes).unwrap();
        Self(folder.path().join("s.txt"), folder)
    }

    async fn open_with(&self, agent: AgentBuilder) -> Result<Session, Error> {
        let (store, id) = FileStore::with_file(&self.0).await?;
        agent.store(store).build()?.open(&id).await
    }

    async fn open(&self) -> Result<Session, Error> {
        self.open_with(Agent::builder(by_turn([]))).await
    }

    fn text(&self) -> String {
        std::fs::read_to_string(&self.0).unwrap()
    }
}

#[tokio::test]
async fn pis_files_rebuild_the_same_context_however_they_were_saved() {
    for name in ["plain", "tools-model-change", "branch-compaction"] {
        let (text, context) = (
            fixture(&format!("pi-files/session-{name}.jsonl")),
            fixture(&format!("pi-files/session-{name}.context.jsonl")),
        );
        let expected: Vec<Message> =
            context.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        for saved in [
            text.clone(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            text.replace('\n', "\n\n"),
            text.trim_end().into(),
        ] {
            let file = File::new(&saved);
            let session = file.open().await.unwrap();
            assert_eq!(session.messages(), expected);
            assert_eq!(file.text(), saved, "opening writes nothing");
            session.prompt("more").await.unwrap();
            assert!(file.text().starts_with(&saved));
            assert_eq!(file.open().await.unwrap().messages(), session.messages());
            let fork = session.fork(None).await.unwrap();
            assert!(
                fork.messages() == session.messages()
                    && fork
                        .entries()
                        .await
                        .unwrap()
                        .iter()
                        .any(|it| it.json().contains("rawStopReason"))
            );
        }
    }
}

#[tokio::test]
async fn the_model_is_shown_pis_summaries_commands_and_edits() {
    let more = [
        json!({ "type": "custom_message", "id": "a", "parentId": "5ada4029", "customType": "n", "content": "A note.", "display": true }),
        json!({ "type": "novel", "id": "b", "parentId": "a" }),
        json!({ "type": "branch_summary", "id": "c", "parentId": "b", "fromId": "a", "summary": "Plan A failed." }),
        json!({ "type": "context_edit", "id": "d", "parentId": "c", "targetId": "4135cb66", "replacement": { "content": "Edited." } }),
    ];
    let file = File::new(
        fixture("pi-files/session-tools-model-change.jsonl")
            + &more.map(|it| format!("{it}\n")).concat(),
    );
    let model = ScriptedProvider::new(["ok"]);
    file.open_with(Agent::builder(model.clone())).await.unwrap().prompt("go").await.unwrap();
    let request = model.requests().remove(0);
    let sent = texts(&request.repaired_messages(&model.model())).join("|");
    for part in ["|Edited.|", "$ cat notes.txt\nalpha\ngamma", "|A note.|", "Plan A failed."] {
        assert_has(&sent, part);
    }
    assert!(!sent.contains("preamble") && request.options.thinking == Thinking::High);
}

#[tokio::test]
async fn a_file_torn_at_any_byte_is_mended() {
    let whole = File::new("");
    whole.open().await.unwrap().prompt("héllo").await.unwrap();
    let bytes = whole.text().into_bytes();
    for length in (0..bytes.len()).step_by(7).chain([bytes.len() - 1]) {
        let file = File::new(&bytes[..length]);
        let session = file.open().await.unwrap();
        let complete = bytes[..=length].iter().filter(|byte| **byte == b'\n').count();
        assert_eq!(session.messages().len(), complete.saturating_sub(1));
        session.prompt("again").await.unwrap();
        assert!(file.text().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
        assert_eq!(file.open().await.unwrap().messages(), session.messages());
    }
}

#[tokio::test]
async fn other_damage_is_named_and_the_file_is_left_alone() {
    let text = fixture("pi-files/session-plain.jsonl");
    let with_line = |at: usize, new: &str| {
        text.lines()
            .zip(1..)
            .map(|(line, n)| format!("{}\n", if n == at { new } else { line }))
            .collect::<String>()
    };
    let large = text.clone()
        + &format!("{}\n", json!({ "type": "x", "id": "x", "pad": "x".repeat(1000) })).repeat(3000)
        + "}\n";
    for (damaged, why) in [
        (with_line(5, r#"{"type":"message","id":"a"#), "line 5 is damaged"),
        (
            with_line(6, r#"{"type":"message","id":"a","message":{"role":"user"}}"#),
            "line 6 is damaged: missing field `content`",
        ),
        (large, &format!("line {} is damaged", text.lines().count() + 3001)),
        (with_line(5, ""), "which is missing"),
        (text.replacen(r#""version":3"#, r#""version":4"#, 1), "version 4"),
        (r#"{"type":"session","of":"yoga"}"#.into(), "line 1 is not the header"),
        ("Buy milk".into(), "line 1 is not the header"),
    ] {
        let file = File::new(&damaged);
        assert_has(file.open().await.unwrap_err(), why);
        assert!(file.text() == damaged);
    }
    assert_has(FileStore::new("x").load("../up").await.unwrap_err(), "file name");
}

#[tokio::test]
async fn an_id_that_is_no_file_name_is_the_callers_mistake() {
    let agent = Agent::builder(ScriptedProvider::new([""; 0])).store(FileStore::new("x"));
    for id in ["", "a/b", "a\0", &"long".repeat(51)] {
        let refusal = agent.clone().build().unwrap().open(id).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput, "{refusal}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn files_are_private() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    let agent = Agent::builder(by_turn([]))
        .store(FileStore::new(folder.path().join("new")))
        .build()
        .unwrap();
    agent.open("c").await.unwrap().prompt("hi").await.unwrap();
    let modes = ["new", "new/c.jsonl"]
        .map(|path| folder.path().join(path).metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o700, 0o600]);
}

/// Every later version must pass this as it stands.
#[tokio::test]
async fn a_file_of_format_1_opens_and_goes_on() {
    let (file, log) = (File::new(fixture("formats/session-1.jsonl")), Log::default());
    let agent = Agent::builder(by_turn([])).tools([effect("pay", &log), effect("note", &log)]);
    let session = file.open_with(agent).await.unwrap();
    assert_has(session.messages()[0].text(), "The gist.");
    assert_eq!(
        (session.messages().len(), session.thinking(), session.usage().input),
        (4, Thinking::Low, 300)
    );
    let [approval] = &session.approvals()[..] else { panic!() };
    session.decide(&approval.id, Verdict::Approve).await.unwrap();
    let changed = "pay z\n[The user changed the arguments to {\"key\":\"z\"}]";
    assert_eq!(
        texts(&session.messages())[1..],
        ["Pay both", "", "note first", "pay a", "note b", changed, "done"]
    );
    assert_eq!(log.lines(), ["pay a"]);
}

#[tokio::test]
#[ignore = "needs Node and Pi; run tests/outside.sh"]
async fn pi_opens_our_files_to_the_same_context() {
    let file = File::new(fixture("formats/session-1.jsonl"));
    let session = file.open_with(Agent::builder(by_turn([]))).await.unwrap();
    session.prompt("Leave it").await.unwrap();
    session.append([message::CustomMessage::new("note", json!(1)).with_text("A note.")]).unwrap();
    session.hide(&session.messages()[1]).unwrap();
    for session in [session.fork(None).await.unwrap(), session] {
        let path = session.agent().store().unwrap().path(session.id()).unwrap();
        let ran = std::process::Command::new("node")
            .arg("tests/pi-files/open.mjs")
            .arg(path)
            .output()
            .unwrap();
        assert_eq!(
            serde_json::from_slice::<Vec<Message>>(&ran.stdout).unwrap(),
            session.messages()
        );
    }
}

#[tokio::test]
async fn deep_arguments_and_half_a_character_do_not_lock_a_file() {
    let file = File::new(fixture("pi-files/session-plain.jsonl").replacen(
        r#""text":""#,
        r#""text":"\ud83d"#,
        1,
    ));
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(126), "]".repeat(126));
    let model = ScriptedProvider::new([Reply::new().and_raw_call("t", &deep), "ok".into()]);
    let session = file.open_with(Agent::builder(model)).await.unwrap();
    session.prompt("go").await.unwrap();
    assert!(session.messages()[1].text().starts_with('\u{fffd}') && file.text().contains(&deep));
    assert_eq!(file.open().await.unwrap().messages(), session.messages());

    let endless = format!(
        r#"{{"type":"message","id":"a","message":{{"role":"x","a":{}{}}}}}"#,
        "[".repeat(99_999),
        "]".repeat(99_999)
    );
    assert_has(store::Entry::parse(endless).unwrap_err(), "recursion limit");
}

#[cfg(unix)]
#[tokio::test]
async fn a_file_that_is_removed_while_it_is_held_is_an_error() {
    let file = File::new(fixture("pi-files/session-plain.jsonl"));
    let session = file.open().await.unwrap();
    session.hold().await.unwrap();
    std::fs::remove_file(&file.0).unwrap();
    assert_has(session.prompt("go").await.unwrap_err(), "removed or replaced");
}

#[tokio::test]
async fn a_large_file_is_whole_wherever_its_threads_part() {
    let line = |number: usize, bytes: usize| {
        format!(r#"{{"type":"novel","id":"{number}","parentId":null,"x":"{}"}}"#, "x".repeat(bytes))
            + "\n"
    };
    let header = "{\"type\":\"session\",\"version\":3,\"id\":\"a\"}\n";
    let exact = (1 << 20) - header.len() - line(0, 0).len();
    let folder = tempfile::tempdir().unwrap();
    let load = async |text: String| {
        std::fs::write(folder.path().join("a.jsonl"), text).unwrap();
        FileStore::new(folder.path()).load("a").await
    };
    for first in (exact - 2..exact + 3).chain([3 << 20]) {
        let text = [header, &line(0, first), &line(1, 9), &line(2, 9)].concat();
        for end in [&text[..], text.trim_end(), &format!("{text}{{\"torn")] {
            let entries = load(end.into()).await.unwrap();
            assert_eq!(
                entries.iter().map(|it| it.id()).collect::<Vec<_>>(),
                ["0", "1", "2"],
                "{first}"
            );
        }
        assert_has(load(text.replace(r#""id":"2""#, "?")).await.unwrap_err(), "line 4 is damaged");
    }
}
