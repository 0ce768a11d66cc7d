//! RPC mode: commands in, responses and events out.

use std::io;
use std::pin::pin;

use futures::future::Either;
use futures::{Stream, StreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::commands::{self, Command, Said, WhenBusy, texts};
use super::output::Lines;
use crate::{BoxError, Event, Queued, Run, Session, Value, json};

const MAX_LINE_BYTES: u64 = 64 << 20;
const READ_AHEAD: usize = 64;

/// A line as JSON, or the reason why it is none.
type Request = io::Result<Result<Value, String>>;

/// Answers commands, a line of JSON each, and writes the events of the runs that they or
/// [notices](crate::Notifier) start.
///
/// When `input` ends, a run that is still going is aborted and its last events are written.
pub async fn rpc(
    session: &Session,
    input: impl AsyncRead + Unpin,
    out: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (send, received) = mpsc::channel(READ_AHEAD);
    // Reading goes on while `out` is blocked, so that a client that is behind can still stop a run.
    let read = async {
        let mut requests = pin!(requests(input));
        while let Some(request) = requests.next().await {
            if matches!(&request, Ok(Ok(command)) if command["type"] == "abort") {
                session.abort();
            }
            let _ = send.send(request).await;
        }
        session.abort();
        drop(send);
        std::future::pending().await
    };
    let server = Server { session, lines: Lines::new(out), run: None, shown: Queued::default() };
    tokio::select! {
        biased;
        never = read => never,
        served = server.run(ReceiverStream::new(received)) => served,
    }
}

/// Each line that is not blank.
fn requests(input: impl AsyncRead + Unpin) -> impl Stream<Item = Request> {
    stream::try_unfold(BufReader::new(input), async |mut input| {
        let (mut line, mut too_long) = (Vec::new(), false);
        loop {
            line.clear();
            let length = (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            let request = match length as u64 {
                MAX_LINE_BYTES if !line.ends_with(b"\n") => {
                    too_long = true;
                    continue;
                }
                _ if too_long => {
                    Err(format!("the line is over the limit of {MAX_LINE_BYTES} bytes"))
                }
                0 => return Ok(None),
                _ if text.is_empty() => continue,
                _ => serde_json::from_slice(text)
                    .map_err(|error| format!("the line is not JSON: {error}")),
            };
            return Ok(Some((request, input)));
        }
    })
}

/// An idle session is woken by a notice.
async fn next_event(run: &mut Option<Run>, session: &Session) -> Option<Event> {
    if run.is_none() {
        session.noticed().await;
    }
    run.get_or_insert_with(|| session.resume()).next().await
}

struct Server<'a, W> {
    session: &'a Session,
    lines: Lines<W>,
    run: Option<Run>,
    /// The queues as the client last saw them.
    shown: Queued,
}

impl<W: AsyncWrite + Unpin> Server<'_, W> {
    async fn run(mut self, mut requests: impl Stream<Item = Request> + Unpin) -> io::Result<()> {
        loop {
            let (run, session) = (&mut self.run, self.session);
            let next = async {
                tokio::select! {
                    request = requests.next() => Either::Right(request),
                    Some(event) = next_event(run, session) => Either::Left(event),
                }
            };
            match self.lines.out.wait_for(next).await? {
                Either::Left(event) => self.show(&event)?,
                Either::Right(Some(request)) => self.serve(request?).await?,
                Either::Right(None) => break,
            }
        }
        self.abort().await?;
        self.lines.out.flush().await
    }

    async fn serve(&mut self, request: Result<Value, String>) -> io::Result<()> {
        let mut response = json!({});
        if let Ok(Some(id)) = request.as_ref().map(|request| request.get("id")) {
            response["id"] = id.clone();
        }
        response["type"] = json!("response");
        response["command"] = json!(
            request.as_ref().ok().and_then(|request| request["type"].as_str()).unwrap_or("parse")
        );
        let command = request.and_then(|request| {
            serde_json::from_value(request)
                .map_err(|error| format!("not a command that is served: {error}"))
        });
        if let Ok(Command::Abort) = command {
            self.abort().await?;
        }
        let result = command.map_err(BoxError::from).and_then(|command| self.obey(command));
        response["success"] = json!(result.is_ok());
        match result {
            Ok(Value::Null) => {}
            Ok(data) => response["data"] = data,
            Err(error) => response["error"] = json!(error.to_string()),
        }
        self.show_queues()?;
        self.lines.push(&response)
    }

    /// Returns the response's data.
    fn obey(&mut self, command: Command) -> Result<Value, BoxError> {
        let session = self.session;
        match command {
            Command::Prompt(said) => return self.prompt(said),
            Command::Steer(said) => return self.queue(WhenBusy::Steer, said),
            Command::FollowUp(said) => return self.queue(WhenBusy::FollowUp, said),
            Command::ClearQueue => {
                return Ok(
                    json!({ "steering": texts(&session.clear_steering()), "followUp": texts(&session.clear_follow_ups()) }),
                );
            }
            Command::GetState => return Ok(commands::state(session)),
            Command::GetMessages => return Ok(json!({ "messages": session.messages() })),
            Command::GetLastAssistantText => return Ok(commands::last_text(session)),
            Command::GetSessionStats => return Ok(commands::stats(session)),
            Command::SetSteeringMode { mode } => session.set_steering_mode(mode),
            Command::SetFollowUpMode { mode } => session.set_follow_up_mode(mode),
            Command::SetThinkingLevel { level } => session.set_thinking(level),
            Command::Abort => {}
        }
        Ok(Value::Null)
    }

    fn prompt(&mut self, said: Said) -> Result<Value, BoxError> {
        if self.session.is_running() {
            let busy = "a run is in progress; set `streamingBehavior` to `steer` or `followUp` to queue the message";
            return self.queue(said.streaming_behavior.ok_or(busy)?, said);
        }
        let run = self.session.prompt(said);
        if let Some(refusal) = run.refusal() {
            return Err(refusal.clone().into());
        }
        self.run = Some(run);
        Ok(json!({ "disposition": "started" }))
    }

    fn queue(&self, how: WhenBusy, said: Said) -> Result<Value, BoxError> {
        match how {
            WhenBusy::Steer => self.session.steer(said)?,
            WhenBusy::FollowUp => self.session.follow_up(said)?,
        }
        Ok(json!({ "disposition": "queued" }))
    }

    /// Returns once the run has settled, so that the next command finds the session free.
    async fn abort(&mut self) -> io::Result<()> {
        self.session.abort();
        while let Some(run) = &mut self.run
            && let Some(event) = self.lines.out.wait_for(run.next()).await?
        {
            self.show(&event)?;
        }
        Ok(())
    }

    fn show(&mut self, event: &Event) -> io::Result<()> {
        if let Event::MessageStart { .. } | Event::AgentEnd { .. } = event {
            self.show_queues()?;
        }
        self.lines.event(event)?;
        let Event::AgentEnd { reason, .. } = event else { return Ok(()) };
        self.run = None;
        self.lines.settled(*reason)
    }

    fn show_queues(&mut self) -> io::Result<()> {
        let queued = self.session.queued();
        if (&queued.steering, &queued.follow_up) != (&self.shown.steering, &self.shown.follow_up) {
            self.lines.push(&json!({ "type": "queue_update", "steering": texts(&queued.steering), "followUp": texts(&queued.follow_up) }))?;
            self.shown = queued;
        }
        Ok(())
    }
}
