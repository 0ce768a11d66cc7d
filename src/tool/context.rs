//! What tools and hooks know about the run that calls them.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};

use http::Extensions;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Progress, ToolOutput};
use crate::event::Event;
use crate::message::ToolCall;
use crate::sync::lock;

/// A run's values and its cancellation signal.
///
/// The values are one of each type: those that the caller attached with `Run::with`, and the
/// `Session` that is running.
#[derive(Clone, Default)]
pub struct Context {
    values: Arc<Mutex<Extensions>>,
    cancel: CancellationToken,
}

#[derive(Clone)]
pub(crate) struct Emitter(pub Arc<dyn Fn(Event) + Send + Sync>);

impl Context {
    /// A clone of the run's value of type `T`.
    pub fn get<T: Clone + Send + Sync + 'static>(&self) -> Option<T> {
        lock(&self.values).get().cloned()
    }

    /// Attaches a value for the rest of the run, replacing any other of its type.
    pub fn insert<T: Clone + Send + Sync + 'static>(&self, value: T) {
        let _dropped_outside_the_lock = lock(&self.values).insert(value);
    }

    /// Fires when the work should stop: on an abort or a drop, and for a tool also on its timeout.
    pub fn cancellation(&self) -> &CancellationToken {
        &self.cancel
    }

    /// Puts an [`Event::Custom`] in the run's stream, where it stays until it is read. For progress, a
    /// tool has [`update`](ToolContext::update), which is bounded.
    pub fn emit(&self, event: Value) {
        self.get::<Emitter>()
            .iter()
            .for_each(|emitter| emitter.0(Event::Custom(event.clone().into())));
    }

    /// Takes those of `other`'s values whose type it has none of.
    pub(crate) fn inherit(&self, other: &Self) {
        let mut values = lock(&other.values).clone();
        let mut own = lock(&self.values);
        values.extend(std::mem::take(&mut *own));
        *own = values;
    }

    pub(crate) fn downgrade(&self) -> WeakContext {
        WeakContext(Arc::downgrade(&self.values))
    }

    pub(crate) fn with_cancellation(&self, cancel: CancellationToken) -> Self {
        Self { values: self.values.clone(), cancel }
    }
}

/// Does not keep a run's values alive.
pub(crate) struct WeakContext(Weak<Mutex<Extensions>>);

impl WeakContext {
    pub fn upgrade(&self) -> Option<Context> {
        Some(Context { values: self.0.upgrade()?, cancel: CancellationToken::new() })
    }

    pub fn is(&self, cx: &Context) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&cx.values)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}

/// The [`Context`] of one call, which also knows the call and can report progress.
///
/// `ToolContext::default()` belongs to no run, for calling a tool in a unit test.
#[derive(Clone)]
pub struct ToolContext {
    pub(crate) run: Context,
    pub(crate) call: Arc<ToolCall>,
    pub(crate) inner: Option<Arc<ToolCall>>,
    pub(crate) progress: Arc<Progress>,
    pub(crate) position: usize,
    pub(crate) max_result_bytes: usize,
}

impl ToolContext {
    /// The call as the model wrote it.
    pub fn call(&self) -> &ToolCall {
        &self.call
    }

    /// What [`Tool::inner_call`](super::Tool::inner_call) gave, as the hooks have allowed it.
    pub fn inner_call(&self) -> Option<&ToolCall> {
        self.inner.as_deref()
    }

    /// How much text this call's result can have before it is cut. A tool that pages should make its
    /// pages fit.
    pub fn max_result_bytes(&self) -> usize {
        self.max_result_bytes
    }

    /// The same for the calls of one reply, and for no others.
    #[cfg(feature = "workspace")]
    pub(crate) fn reply_id(&self) -> u64 {
        self.progress.id
    }

    /// Shows progress as an event, without waiting.
    ///
    /// If the reader falls far behind, this call's oldest unread updates are dropped. So are
    /// updates sent after the tool has returned.
    pub fn update(&self, partial: impl Into<ToolOutput>) {
        self.progress.send(self.position, partial.into());
    }
}

impl Default for ToolContext {
    fn default() -> Self {
        Self {
            run: Context::default(),
            call: Arc::new(ToolCall::new("call", "tool", json!({}))),
            inner: None,
            progress: Arc::new(Progress::new(0)),
            position: 0,
            max_result_bytes: usize::MAX,
        }
    }
}

impl Deref for ToolContext {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.run
    }
}

impl fmt::Debug for ToolContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolContext").field("call", &self.call.id).finish_non_exhaustive()
    }
}
