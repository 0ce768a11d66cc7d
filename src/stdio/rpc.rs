//! RPC mode: commands in, responses and events out.

use std::io;
use std::pin::pin;
use std::sync::Mutex;

use futures::future::{Either, OptionFuture};
use futures::{Stream, StreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::commands::{self, Command, Said, texts};
use super::output::Lines;
use super::sessions;
use crate::message::json_size;
use crate::sync::lock;
use crate::{
    BoxError, Delivery, Error, Event, Queued, Run, Sent, Session, Value, compaction, json,
};

const MAX_LINE_BYTES: u64 = 64 << 20;
/// How much is read of the commands that wait to be served, and the least that one counts for.
const READ_AHEAD_BYTES: usize = 64 << 20;
const BYTES_A_COMMAND: usize = 1 << 10;
const BUSY: &str =
    "a run is in progress; set `streamingBehavior` to `steer` or `followUp` to queue the message";

/// A line as JSON, or the reason why it is none.
type Request = io::Result<Result<Value, String>>;

/// Answers commands, a line of JSON each, and writes the events of the runs that they or
/// [notices](crate::Notifier) start.
///
/// When `input` ends, a run that is still going is aborted, its last events are written, and the
/// session is closed.
pub async fn rpc(
    session: &Session,
    input: impl AsyncRead + Unpin,
    out: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let room = Semaphore::new(READ_AHEAD_BYTES);
    let (send, received) = mpsc::unbounded_channel();
    let shared = Shared { session: Mutex::new(session.clone()), aborts: watch::Sender::new(0) };
    // Reading goes on while `out` is blocked, so that a client that is behind can still stop a run.
    let read = async {
        let mut requests = pin!(requests(input));
        while let Some(request) = requests.next().await {
            if matches!(&request, Ok(Ok(command)) if command["type"] == "abort") {
                shared.abort();
            }
            let size = request.iter().flatten().map(json_size).sum::<usize>() + BYTES_A_COMMAND;
            let place = room.acquire_many(size.min(READ_AHEAD_BYTES) as u32).await;
            let _ = send.send((request, place));
        }
        shared.abort();
        drop(send);
        std::future::pending().await
    };
    let server =
        Server { shared: &shared, lines: Lines::new(out), run: None, shown: Queued::default() };
    tokio::select! {
        biased;
        never = read => never,
        served = server.run(UnboundedReceiverStream::new(received).map(|(request, _)| request)) => served,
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

async fn queue(session: &Session, said: Said, how: Delivery) -> Result<Value, BoxError> {
    let is_kept = session.queue(said, how).await?;
    Ok(json!({ "disposition": if is_kept { "queued" } else { "handled" } }))
}

/// An idle session is woken by a notice.
async fn next_event(run: &mut Option<Run>, session: &Session) -> Option<Event> {
    if run.is_none() {
        session.noticed().await;
    }
    run.get_or_insert_with(|| session.resume()).next().await
}

/// What the reader of commands reaches while the server is busy.
struct Shared {
    session: Mutex<Session>,
    /// The aborts that have been read and not served yet. The end of the input is one.
    aborts: watch::Sender<usize>,
}

impl Shared {
    fn abort(&self) {
        self.session().abort();
        self.aborts.send_modify(|count| *count += 1);
    }

    fn session(&self) -> Session {
        lock(&self.session).clone()
    }
}

struct Server<'a, W> {
    shared: &'a Shared,
    lines: Lines<W>,
    run: Option<Run>,
    /// The queues as the client last saw them.
    shown: Queued,
}

impl<W: AsyncWrite + Unpin> Server<'_, W> {
    async fn run(mut self, mut requests: impl Stream<Item = Request> + Unpin) -> io::Result<()> {
        loop {
            let (run, session) = (&mut self.run, &self.shared.session());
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
        self.lines.out.flush().await?;
        self.shared.session().close().await.map_err(io::Error::other)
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
        let result = match command {
            Ok(command) => self.obey(command).await,
            Err(error) => Err(error.into()),
        };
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
    async fn obey(&mut self, command: Command) -> Result<Value, BoxError> {
        let session = &self.shared.session();
        match command {
            Command::Prompt(said) => return self.prompt(said).await,
            Command::Steer(said) => return queue(session, said, Delivery::Steer).await,
            Command::FollowUp(said) => return queue(session, said, Delivery::FollowUp).await,
            Command::ClearQueue => {
                let (steering, follow_up) = (session.clear_steering(), session.clear_follow_ups());
                session.flush().await?;
                return Ok(json!({ "steering": texts(&steering), "followUp": texts(&follow_up) }));
            }
            Command::GetState => return Ok(commands::state(session)),
            Command::GetMessages => return Ok(json!({ "messages": session.messages() })),
            Command::GetLastAssistantText => return Ok(commands::last_text(session)),
            Command::GetSessionStats => return Ok(commands::stats(session)),
            Command::SetSteeringMode { mode } => session.set_steering_mode(mode),
            Command::SetFollowUpMode { mode } => session.set_follow_up_mode(mode),
            Command::SetThinkingLevel { level } => session.set_thinking(level),
            Command::Abort => {
                self.shared.aborts.send_modify(|count| *count = count.saturating_sub(1));
                self.abort().await?;
            }
            Command::Compact { custom_instructions } => {
                return self.compact(custom_instructions).await;
            }
            Command::NewSession => return self.switch(Some(sessions::fresh(session)?)).await,
            Command::SwitchSession { session_path } => {
                return self.switch(sessions::at(session, &session_path).await?).await;
            }
            Command::Fork { entry_id } => {
                let (fork, text) = sessions::fork_before(session, &entry_id).await?;
                return self
                    .switch(Some(fork))
                    .await
                    .map(|_| json!({ "text": text, "cancelled": false }));
            }
            Command::GetForkMessages => return sessions::fork_points(session).await,
        }
        Ok(Value::Null)
    }

    async fn compact(&mut self, focus: Option<String>) -> Result<Value, BoxError> {
        self.abort().await?;
        self.lines.push(&compaction::started("manual"))?;
        let (session, mut aborts) = (self.shared.session(), self.shared.aborts.subscribe());
        let compaction = sessions::compaction(&session).unwrap_or_default();
        let compacted = async {
            tokio::select! {
                compacted = compaction.compact(&session, focus.as_deref()) => compacted,
                _ = aborts.wait_for(|count| *count > 0) => Err(Error::aborted()),
            }
        };
        let result = self.lines.out.wait_for(compacted).await?;
        self.lines.push(&compaction::ended("manual", &result))?;
        Ok(json!(result?))
    }

    /// The old session is left only when the new one is in hand.
    async fn switch(&mut self, new: Option<Session>) -> Result<Value, BoxError> {
        if let Some(new) = new {
            let old = self.shared.session();
            new.hold().await?;
            new.set_steering_mode(old.steering_mode());
            new.set_follow_up_mode(old.follow_up_mode());
            self.abort().await?;
            old.close().await?;
            *lock(&self.shared.session) = new;
        }
        Ok(json!({ "cancelled": false }))
    }

    async fn prompt(&mut self, said: Said) -> Result<Value, BoxError> {
        let session = self.shared.session();
        let how = match said.streaming_behavior {
            Some(how) => how,
            None if session.is_running() => return Err(BUSY.into()),
            None => Delivery::FollowUp,
        };
        // It may have to wait for the end of the run, which moves only while it is polled.
        let mut sending = pin!(session.send(said, how));
        let sent = loop {
            let next = tokio::select! {
                biased;
                sent = &mut sending => break sent?,
                next = OptionFuture::from(self.run.as_mut().map(Run::next)), if self.run.is_some() => next,
            };
            match next.flatten() {
                Some(event) => self.show(&event)?,
                None => self.run = None,
            }
        };
        let disposition = match sent {
            Sent::Started(run) => {
                self.run = Some(run);
                "started"
            }
            Sent::Queued => "queued",
            Sent::Consumed => "handled",
        };
        Ok(json!({ "disposition": disposition }))
    }

    /// Returns once the run has settled, so that the next command finds the session free.
    async fn abort(&mut self) -> io::Result<()> {
        self.shared.session().abort();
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
        let queued = self.shared.session().queued();
        if (&queued.steering, &queued.follow_up) != (&self.shown.steering, &self.shown.follow_up) {
            self.lines.push(&json!({ "type": "queue_update", "steering": texts(&queued.steering), "followUp": texts(&queued.follow_up) }))?;
            self.shown = queued;
        }
        Ok(())
    }
}
