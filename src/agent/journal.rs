//! A session's entries on their way to the store: in order, each once, and under a claim.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde_json::{Value, json};

use super::ledger::Step;
use crate::error::{BoxError, Error, ErrorKind};
use crate::message::Message;
use crate::store::{Claimed, Entry, Store, Writer};
use crate::sync::lock;

pub(super) struct Journal {
    store: Arc<dyn Store>,
    id: Arc<str>,
    log: Mutex<Log>,
    /// Held for the length of a write.
    claim: tokio::sync::Mutex<Option<Box<dyn Writer>>>,
    /// A run keeps the claim between its writes.
    pub is_running: AtomicBool,
    /// And so does a session that holds its conversation.
    pub is_held: AtomicBool,
}

#[derive(Default)]
struct Log {
    unsaved: Vec<Entry>,
    /// The parent of the next entry.
    leaf: Option<Arc<str>>,
    /// The store's last entry as far as this session knows, and as the last claim found it.
    known: Option<Arc<str>>,
    found: Option<Arc<str>>,
    /// Pi's ids are short enough to collide in a long conversation.
    loaded: Vec<u32>,
    used: HashSet<u32>,
    /// Why the last write failed, if it did. That gave up the claim.
    failure: Option<String>,
    has_claim: bool,
}

/// A log's `known` and `found` at some moment.
#[derive(PartialEq)]
pub(super) struct Mark {
    pub known: Option<Arc<str>>,
    found: Option<Arc<str>>,
}

/// What a journal needs of the stored entries.
pub(super) struct Loaded {
    pub last: Option<Arc<str>>,
    /// Sorted.
    ids: Vec<u32>,
}

impl Loaded {
    pub fn of(entries: &[Entry]) -> Self {
        let mut ids: Vec<_> =
            entries.iter().filter_map(|it| u32::from_str_radix(it.id(), 16).ok()).collect();
        ids.sort_unstable();
        Self { last: entries.last().map(Entry::shared_id), ids }
    }
}

impl Journal {
    pub fn new(store: Arc<dyn Store>, id: Arc<str>) -> Arc<Self> {
        let (log, claim, is_running, is_held) = Default::default();
        Arc::new(Self { store, id, log, claim, is_running, is_held })
    }

    pub fn message(&self, message: &Message) -> Arc<str> {
        #[derive(Serialize)]
        struct Fields<'a> {
            message: &'a Message,
        }
        lock(&self.log).add("message", Fields { message }, Some(message.clone()))
    }

    pub fn note(&self, kind: &'static str, fields: impl Serialize) -> Arc<str> {
        lock(&self.log).add(kind, fields, None)
    }

    /// Gives the message of an earlier entry other content, or with null hides it.
    pub fn edit(&self, target: &str, replacement: Value) {
        self.note("context_edit", json!({ "targetId": target, "replacement": replacement }));
    }

    pub fn step(&self, step: Step) {
        self.note("custom", step.fields());
    }

    /// Goes on from another entry, or from nothing.
    pub fn branch(&self, from: Option<Arc<str>>) {
        lock(&self.log).leaf = from;
        self.step(Step::Branch);
    }

    /// Takes another conversation's entries as this one's first.
    pub fn copy(&self, entries: Vec<Entry>) {
        let mut log = lock(&self.log);
        log.loaded = Loaded::of(&entries).ids;
        log.unsaved = entries;
    }

    pub async fn load(&self) -> Result<Vec<Entry>, Error> {
        self.store.load(&self.id).await.map_err(|cause| self.failure("load", cause))
    }

    pub fn mark(&self) -> Mark {
        lock(&self.log).mark()
    }

    /// Goes on from the end of what was loaded, unless the session has had entries, or a claim has
    /// found others, `since` the load began.
    pub fn catch_up(&self, loaded: Loaded, since: Mark) -> bool {
        let mut log = lock(&self.log);
        let is_still = log.unsaved.is_empty() && log.mark() == since;
        if is_still {
            (log.leaf, log.known, log.found) =
                (loaded.last.clone(), loaded.last.clone(), loaded.last);
            log.loaded = loaded.ids;
        }
        is_still
    }

    /// Whether the last claim found entries that this session has not seen.
    pub fn is_behind(&self) -> bool {
        let log = lock(&self.log);
        log.known != log.found
    }

    /// Whether this session keeps other writers out between its own writes.
    fn keeps_claim(&self) -> bool {
        self.is_running.load(Relaxed) || self.is_held.load(Relaxed)
    }

    /// Whether an entry that is added now follows the store's last, and no other writer can come between.
    pub fn is_sole_writer(&self) -> bool {
        let log = lock(&self.log);
        self.keeps_claim() && log.has_claim && log.known == log.found
    }

    pub fn is_saved(&self) -> bool {
        lock(&self.log).unsaved.is_empty()
    }

    /// Stores what is unsaved. Afterwards the claim is held if it is `wanted`, and given up if nobody
    /// keeps it.
    pub async fn flush(self: &Arc<Self>, wanted: bool) -> Result<(), Error> {
        if !wanted && self.is_running.load(Relaxed) && self.is_saved() {
            return Ok(());
        }
        // A task of its own: after a write dropped half-way, nobody would know what was stored.
        let this = self.clone();
        let written = tokio::spawn(async move {
            let mut claim = this.claim.lock().await;
            let written = this.write(&mut claim, wanted).await;
            lock(&this.log).failure = written.as_ref().err().map(ToString::to_string);
            let is_kept = written.is_ok() && this.keeps_claim();
            lock(&this.log).has_claim = is_kept && claim.is_some();
            if let Some(mut writer) = claim.take_if(|_| !is_kept) {
                writer.release().await;
            }
            written
        });
        written
            .await
            .unwrap_or_else(|panic| Err(panic.into()))
            .map_err(|cause| self.failure("save", cause))
    }

    /// Lets a call start: stores that it may have an effect, and makes sure that the claim holds.
    pub async fn admit(self: &Arc<Self>, call: usize, read_only: bool) -> Result<(), Error> {
        let is_in_doubt =
            async || self.claim.lock().await.as_ref().is_none_or(|it| it.may_have_lapsed());
        if read_only && !is_in_doubt().await {
            return Ok(());
        }
        self.step(Step::Start { call });
        self.flush(true).await?;
        if self.is_behind() || is_in_doubt().await {
            let why = lock(&self.log).failure.clone();
            Err(self
                .failure("keep", why.unwrap_or("another writer may have taken it".into()).into()))
        } else {
            Ok(())
        }
    }

    pub fn failure(&self, verb: &str, cause: BoxError) -> Error {
        let kind = match cause.downcast_ref().map(Error::kind) {
            Some(kind @ (ErrorKind::InvalidInput | ErrorKind::NotFound)) => kind,
            _ if cause.is::<Claimed>() => ErrorKind::Busy,
            _ => ErrorKind::Store,
        };
        Error::new(kind, format!("could not {verb} conversation `{:.200}`", self.id))
            .with_cause(cause)
    }

    async fn write(
        &self,
        claim: &mut Option<Box<dyn Writer>>,
        wanted: bool,
    ) -> Result<(), BoxError> {
        if claim.is_none() && (wanted || !self.is_saved()) {
            let writer = claim.insert(self.store.claim(&self.id).await?);
            lock(&self.log).stored_up_to(writer.last_id());
        }
        let entries = lock(&self.log).appendable()?;
        if let (Some(writer), Some(last)) = (claim, entries.last()) {
            writer.append(&entries).await?;
            lock(&self.log).stored_up_to(Some(last.id()));
        }
        Ok(())
    }
}

impl Log {
    fn mark(&self) -> Mark {
        Mark { known: self.known.clone(), found: self.found.clone() }
    }

    fn add(
        &mut self,
        kind: &'static str,
        fields: impl Serialize,
        message: Option<Message>,
    ) -> Arc<str> {
        let mut numbers = std::iter::repeat_with(|| fastrand::u32(..));
        let id: Arc<str> = format!(
            "{:08x}",
            numbers
                .find(|it| self.loaded.binary_search(it).is_err() && self.used.insert(*it))
                .unwrap_or(0)
        )
        .into();
        self.unsaved.push(Entry::new(
            kind,
            id.clone(),
            self.leaf.replace(id.clone()),
            fields,
            message,
        ));
        id
    }

    /// A write that seemed to fail may have reached the store all the same.
    fn stored_up_to(&mut self, last: Option<&str>) {
        self.found = last.map(Into::into);
        if let Some(at) = self.unsaved.iter().position(|entry| Some(entry.id()) == last) {
            self.unsaved.drain(..=at);
            self.known.clone_from(&self.found);
        }
    }

    fn appendable(&mut self) -> Result<Vec<Entry>, BoxError> {
        if self.known != self.found && !self.unsaved.is_empty() {
            let lost = std::mem::take(&mut self.unsaved).len();
            return Err(format!(
                "another writer has gone on with it, so {lost} entries of this session were not stored; \
                the next run starts from what is"
            )
            .into());
        }
        Ok(self.unsaved.clone())
    }
}
