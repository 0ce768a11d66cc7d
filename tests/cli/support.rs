use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::sync::{Arc, Mutex};

pub use serde_json::{Value, json};

pub const KEY: &str = "sk-test-0123456789";

#[derive(Clone)]
pub struct Response {
    status: u16,
    body: String,
    hangs: bool,
}

impl Response {
    /// A Chat Completions reply with this text and these calls.
    pub fn new(text: &str, calls: &[(&str, Value)]) -> Self {
        let calls = calls.iter().enumerate().map(|(index, (name, arguments))| {
            json!({ "index": index, "id": format!("call_{index}"), "function": { "name": name, "arguments": arguments.to_string() } })
        });
        let calls: Vec<_> = calls.collect();
        let finish = if calls.is_empty() { "stop" } else { "tool_calls" };
        let delta = json!({ "choices": [{ "delta": { "content": text, "tool_calls": calls } }] });
        let end = json!({ "choices": [{ "finish_reason": finish }], "usage": { "prompt_tokens": 100, "completion_tokens": 12 } });
        Self { status: 200, body: format!("data: {delta}\n\ndata: {end}\n\n"), hangs: false }
    }

    pub fn text(text: &str) -> Self {
        Self::new(text, &[])
    }

    pub fn bash(command: &str) -> Self {
        Self::new("", &[("bash", json!({ "command": command }))])
    }

    pub fn failure(status: u16) -> Self {
        Self {
            status,
            body: json!({ "error": { "message": "it went wrong" } }).to_string(),
            hangs: false,
        }
    }

    /// Sends the content, and then nothing.
    pub fn hanging(self) -> Self {
        Self { body: self.body.split_inclusive("\n\n").next().unwrap().into(), hangs: true, ..self }
    }

    pub fn truncated(self) -> Self {
        Self { body: self.body.replace("\"stop\"", "\"length\""), ..self }
    }
}

/// A working folder, a home folder and a server that plays responses in order.
pub struct Rig {
    pub folder: tempfile::TempDir,
    pub url: String,
    pub saves: bool,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl Rig {
    pub fn new(responses: impl IntoIterator<Item = Response>) -> Self {
        let responses = Mutex::new(responses.into_iter().collect::<Vec<_>>().into_iter());
        Self::answering(move |_| responses.lock().unwrap().next())
    }

    /// A request without an answer has its connection closed.
    pub fn answering(answer: impl Fn(&Value) -> Option<Response> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let rig = Self {
            folder: tempfile::tempdir().unwrap(),
            url,
            saves: false,
            requests: Arc::default(),
        };
        let (answer, requests) = (Arc::new(answer), rig.requests.clone());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().map(Result::unwrap) {
                let (answer, requests) = (answer.clone(), requests.clone());
                std::thread::spawn(move || {
                    let request = read_request(&socket);
                    requests.lock().unwrap().push(request.clone());
                    let Some(Response { status, body, hangs }) = answer(&request) else { return };
                    let _ = write!(
                        socket,
                        "HTTP/1.1 {status} X\r\nconnection: close\r\nretry-after-ms: 50\r\n\r\n{body}"
                    );
                    if hangs {
                        let _ = socket.read(&mut [0]);
                    }
                });
            }
        });
        rig.put("work/notes.txt", "alpha\nbeta\n");
        rig
    }

    pub fn put(&self, path: &str, text: &str) {
        let path = self.folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    pub fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pi-agent"));
        command.args(["--model", "mock-1", "--base-url", &self.url]).args(args);
        command.args((!self.saves).then_some("--no-session"));
        if !args.contains(&"--provider") {
            command.args(["--provider", "openai-compatible"]);
        }
        command.current_dir(self.folder.path().join("work")).env_clear().env("PATH", env!("PATH"));
        command.env("HOME", self.folder.path().join("home")).env("OPENAI_COMPATIBLE_API_KEY", KEY);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, args: &[&str], stdin: &str) -> Ran {
        let mut child = self.command(args).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
        child.wait_with_output().unwrap().into()
    }

    pub fn start(&self, args: &[&str]) -> Running {
        let mut child = self.command(args).spawn().unwrap();
        child.stdin.take_if(|_| !args.contains(&"rpc"));
        Running { out: BufReader::new(child.stdout.take().unwrap()), child, seen: Vec::new() }
    }
}

fn read_request(socket: &TcpStream) -> Value {
    let mut reader = BufReader::new(socket);
    let head: Vec<_> =
        reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut request: Value = serde_json::from_reader(reader.take(length.parse().unwrap())).unwrap();
    request["authorization"] =
        json!(head.iter().find_map(|line| line.strip_prefix("authorization: ")));
    request
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), out, err }
    }
}

impl Ran {
    pub fn lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub struct Running {
    pub child: Child,
    pub out: BufReader<ChildStdout>,
    pub seen: Vec<Value>,
}

impl Running {
    /// Reads lines up to one that contains `part`, and returns that.
    pub fn until(&mut self, part: &str) -> Value {
        for line in self.out.by_ref().lines().map(Result::unwrap) {
            self.seen.push(serde_json::from_str(&line).unwrap());
            if line.contains(part) {
                return self.seen.last().unwrap().clone();
            }
        }
        panic!("no line had {part}: {:#?}", self.seen);
    }

    /// Sends a line, and returns the response.
    pub fn ask(&mut self, line: impl std::fmt::Display) -> Value {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
        self.until(r#""type":"response""#)
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -s {name} {}", self.child.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    #[cfg(target_os = "linux")]
    pub fn peak_mib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kib =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        kib.unwrap().parse::<u64>().unwrap() >> 10
    }
}

/// The kinds of line in order, without those that depend on how a stream was cut.
pub fn outline(lines: &[Value]) -> Vec<String> {
    let is_update =
        |line: &Value| line["type"] == "message_update" || line["type"] == "tool_execution_update";
    let kept = lines.iter().filter(|line| line["message"]["role"] != "system" && !is_update(line));
    kept.map(|line| {
        format!(
            "{} {} {} {}",
            line["type"], line["message"]["role"], line["command"], line["success"]
        )
    })
    .collect()
}
