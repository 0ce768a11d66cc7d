//! Builds request bodies, encoding each message once in a conversation's life.
//!
//! Messages are immutable and shared, so the ones that a request has in common with the last are
//! known by their addresses. Their bytes are kept in a few large buffers and sent as they are.

#[cfg(feature = "websocket")]
mod incremental;
mod options;

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use serde_json::{Map, Value};

use super::Config;
use crate::message::Message;
use crate::provider::Request;
use crate::provider::codec::Codec;
use crate::provider::repair::{Part, Repair};
use crate::sync::lock;
use crate::tool::ToolSpec;

/// Smaller buffers are joined: copying them once costs less than sending them singly every turn.
const SMALLEST_BUFFER: usize = 32 << 10;
/// Enough for a model and its fallbacks to take turns.
const ENDPOINTS_REMEMBERED: usize = 3;

/// One conversation's encoded history, for each endpoint that it has used lately.
#[derive(Clone, Default)]
pub(crate) struct HistoryCache(Arc<Mutex<Vec<Encoded>>>);

struct Encoded {
    endpoint: Arc<Config>,
    preamble: Option<Preamble>,
    /// The history of the last request.
    source: Vec<Message>,
    repair: Repair,
    segments: Vec<Segment>,
    parts: Vec<Placed>,
    buffers: Vec<Bytes>,
    /// How many parts the last message on a socket had, as long as none of them has changed.
    on_socket: Option<usize>,
    #[cfg(feature = "websocket")]
    link: Option<Arc<Mutex<super::socket::Link>>>,
}

struct Preamble {
    system: Arc<str>,
    tools: Arc<[ToolSpec]>,
    bytes: Bytes,
}

#[derive(Clone, Copy, Default)]
struct Segment {
    first_message: usize,
    first_part: usize,
}

/// A part, and where its bytes are.
struct Placed {
    part: Part,
    buffer: usize,
    range: Range<usize>,
}

impl HistoryCache {
    /// A request's body, with any `more` top-level fields.
    pub(super) fn body(
        &self,
        endpoint: &Arc<Config>,
        request: &Request,
        more: Option<&Map<String, Value>>,
    ) -> Vec<Bytes> {
        let mut options = endpoint.options(request);
        options.extend(more.cloned().unwrap_or_default());
        self.with(endpoint, request, |encoded| encoded.body(options, request))
    }

    /// Brings this endpoint's bytes up to date with `request`, and uses them.
    fn with<T>(
        &self,
        endpoint: &Arc<Config>,
        request: &Request,
        then: impl FnOnce(&mut Encoded) -> T,
    ) -> T {
        let mut recent = lock(&self.0);
        let known = recent.iter().position(|encoded| Arc::ptr_eq(&encoded.endpoint, endpoint));
        let mut encoded = known.map_or_else(|| Encoded::new(endpoint), |at| recent.remove(at));
        encoded.update(request.messages());
        let result = then(&mut encoded);
        recent.truncate(ENDPOINTS_REMEMBERED - 1);
        recent.reserve_exact(1);
        recent.insert(0, encoded);
        result
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

impl fmt::Debug for HistoryCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Encoded {
    fn new(endpoint: &Arc<Config>) -> Self {
        Self {
            endpoint: endpoint.clone(),
            preamble: None,
            source: Vec::new(),
            repair: Repair::new(endpoint.model.clone(), endpoint.vendor.codec.ids()),
            segments: Vec::new(),
            parts: Vec::new(),
            buffers: Vec::new(),
            on_socket: None,
            #[cfg(feature = "websocket")]
            link: None,
        }
    }

    fn codec(&self) -> &'static dyn Codec {
        self.endpoint.vendor.codec
    }

    /// Repairs `history` from the last segment that begins in what it shares with the last one.
    fn update(&mut self, history: &[Message]) {
        let pairs = self.source.iter().zip(history);
        let shared = pairs.take_while(|(old, new)| old.identity() == new.identity()).count();
        self.source.truncate(shared);
        self.source.extend_from_slice(&history[shared..]);

        let redo = self
            .segments
            .partition_point(|segment| segment.first_message < shared)
            .saturating_sub(1);
        let from = self.segments.get(redo).copied().unwrap_or_default();
        self.segments.truncate(redo);
        self.parts[from.first_part..].iter().for_each(|placed| self.repair.forget(&placed.part));
        let mut parts = Vec::new();
        for (first_message, more) in self.repair.segments(history, from.first_message, redo == 0) {
            self.segments
                .push(Segment { first_message, first_part: from.first_part + parts.len() });
            parts.extend(more);
        }
        let old = self.parts[from.first_part..].iter();
        let unchanged = old.zip(&parts).take_while(|(old, new)| same(&old.part, new)).count();
        self.replace_from(from.first_part + unchanged, parts.drain(unchanged..));
    }

    /// Puts `parts` after the first `kept`. One that has only moved is copied, not encoded.
    fn replace_from(&mut self, kept: usize, parts: impl Iterator<Item = Part>) {
        self.on_socket.take_if(|sent| kept < *sent);
        let displaced = self.parts.drain(kept..).map(|Placed { part, buffer, range }| {
            (hint(&part), (self.buffers[buffer].slice(range), part))
        });
        let displaced: HashMap<_, _> = displaced.collect();

        let (last, end) = self.parts.last().map_or((0, 0), |last| (last.buffer, last.range.end));
        let tail = self.buffers.drain(last..).next().unwrap_or_default().slice(..end);
        let mut open = Vec::new();
        if tail.len() < SMALLEST_BUFFER {
            open.extend_from_slice(&tail);
        } else {
            self.buffers.push(tail);
        }
        for part in parts {
            let start = open.len();
            match displaced.get(&hint(&part)) {
                Some((bytes, old)) if same(old, &part) => open.extend_from_slice(bytes),
                _ => self.codec().part(&mut open, &part, &self.endpoint.model),
            }
            self.parts.push(Placed { part, buffer: self.buffers.len(), range: start..open.len() });
            if open.len() >= SMALLEST_BUFFER {
                self.buffers.push(std::mem::take(&mut open).into_boxed_slice().into());
            }
        }
        if !open.is_empty() {
            self.buffers.push(open.into_boxed_slice().into());
        }
    }

    fn body(&mut self, options: Map<String, Value>, request: &Request) -> Vec<Bytes> {
        let mut body = Vec::with_capacity(self.buffers.len() + 7);
        body.extend(self.opening(options, request));
        let mut marks = self.cache_marks().peekable();
        for (number, buffer) in self.buffers.iter().enumerate() {
            // The first part needs no comma before it.
            let mut sent = usize::from(number == 0);
            while let Some((_, at, mark)) = marks.next_if(|&(buffer, ..)| buffer == number) {
                body.extend([buffer.slice(sent..at), Bytes::from_static(mark.as_bytes())]);
                sent = at;
            }
            body.push(buffer.slice(sent..));
        }
        body.push(Bytes::from_static(b"]}"));
        body
    }

    /// The body up to its history.
    fn opening(&mut self, options: Map<String, Value>, request: &Request) -> [Bytes; 2] {
        let mut open = serde_json::to_vec(&options).unwrap_or_default();
        open.pop();
        // With no field before it, the preamble needs no comma.
        [open.into(), self.preamble(request).slice(usize::from(options.is_empty())..)]
    }

    fn preamble(&mut self, request: &Request) -> Bytes {
        let Request { system, tools, .. } = request;
        let current =
            |known: &Preamble| known.system == *system && Arc::ptr_eq(&known.tools, tools);
        let preamble = self.preamble.take().filter(current).unwrap_or_else(|| {
            let mut bytes = Vec::new();
            self.codec().preamble(&mut bytes, &self.endpoint.model, request, self.endpoint.dialect);
            Preamble {
                system: system.clone(),
                tools: tools.clone(),
                bytes: bytes.into_boxed_slice().into(),
            }
        });
        self.preamble.insert(preamble).bytes.clone()
    }

    /// Marks the end of this request, and the end of the last one: a server looks only a few
    /// blocks back for its cache, and one turn can add many.
    fn cache_marks(&self) -> impl Iterator<Item = (usize, usize, &'static str)> {
        let before_reply = self.segments.last().and_then(|last| last.first_part.checked_sub(1));
        let marked = before_reply.map(|at| &self.parts[at]).into_iter().chain(self.parts.last());
        let mark = self.codec().cache_mark(self.endpoint.dialect);
        marked.filter(|placed| placed.part.asks()).filter_map(move |placed| {
            mark.map(|(mark, from_end)| (placed.buffer, placed.range.end - from_end, mark))
        })
    }
}

/// Finds a part that has moved. Repair may have copied it, so its address would not do.
fn hint(part: &Part) -> (u64, usize, String) {
    match part {
        Part::User(user) => {
            (user.timestamp, user.content.iter().map(|part| part.size()).sum(), String::new())
        }
        Part::Reply(reply, results) => {
            let id = results.first().map(|result| result.tool_call_id.clone());
            (reply.timestamp, reply.content.len(), id.unwrap_or_default())
        }
    }
}

fn same(a: &Part, b: &Part) -> bool {
    fn equal<T: PartialEq>(a: &Arc<T>, b: &Arc<T>) -> bool {
        Arc::ptr_eq(a, b) || a == b
    }
    match (a, b) {
        (Part::User(a), Part::User(b)) => equal(a, b),
        (Part::Reply(a, these), Part::Reply(b, those)) => {
            equal(a, b)
                && these.len() == those.len()
                && these.iter().zip(those).all(|(a, b)| equal(a, b))
        }
        _ => false,
    }
}
