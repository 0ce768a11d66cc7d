//! The one error type of runs, providers and transports.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Any error. Hooks, stores and key sources return it, so that `?` works on whatever they call.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, in the terms that decide what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The agent, a tool or a provider is set up wrongly.
    Config,
    /// What the caller gave cannot be used, such as a conversation's id or a verdict's arguments.
    InvalidInput,
    /// There is no such approval, entry or job, or there is none any more.
    NotFound,
    /// The session already has a run, or another writer has the conversation.
    Busy,
    /// The transcript gives the model nothing to answer.
    NothingToResume,
    /// A steering or follow-up queue is at its limit.
    QueueFull,
    /// The key is missing, or the server refused it.
    Auth,
    /// The server asks for fewer requests. Transient.
    RateLimited,
    /// The account's credit or quota is spent.
    OutOfCredit,
    /// The request does not fit the model's context window.
    ContextOverflow,
    /// The server rejected the request for another reason.
    Rejected,
    /// The server failed or is overloaded. Transient.
    Unavailable,
    /// The connection failed, or the reply was cut short. Transient.
    Network,
    /// The server went silent for longer than the idle timeout. Transient.
    Timeout,
    /// The reply does not follow its wire format.
    Protocol,
    /// The model or a safety filter declined to answer.
    Refused,
    /// The reply is over the size limit.
    TooLarge,
    /// The request could cost more than its budget has left.
    BudgetSpent,
    /// The run was aborted or dropped.
    Aborted,
    /// The run had more to do after its last permitted turn.
    TurnLimit,
    /// The output limit cut the answer. The run's outcome has what there is of it.
    Truncated,
    /// The model's reply was empty, only thinking, or a tool call written as text, twice in a row.
    NoAnswer,
    /// The model kept repeating calls that gave nothing new, or the output limit kept cutting them.
    Stuck,
    /// The model gave no valid typed output, even after the repair turns.
    InvalidOutput,
    /// A run waits for an approval, and so has no typed answer yet, or has no session to wait in.
    Paused,
    /// A hook failed or panicked.
    Hook,
    /// A provider or transport panicked.
    Panic,
    /// The store could not load or save.
    Store,
}

/// A failure, classified once where it was seen. Cheap to clone.
///
/// Its text includes every cause, so printing it is enough.
#[derive(Clone)]
pub struct Error(Arc<Details>);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.cause.as_deref()?)
    }
}

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    status: Option<u16>,
    retry_after: Option<Duration>,
    request_id: Option<String>,
    transient: bool,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error that is transient if its kind is.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        use ErrorKind::{Network, RateLimited, Timeout, Unavailable};
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            status: None,
            retry_after: None,
            request_id: None,
            transient: matches!(kind, RateLimited | Unavailable | Network | Timeout),
            cause: None,
        }))
    }

    /// Records the HTTP status.
    #[must_use]
    pub fn with_status(self, status: u16) -> Self {
        self.edit(|details| details.status = Some(status))
    }

    /// Records how long the server asked us to wait.
    #[must_use]
    pub fn with_retry_after(self, wait: Duration) -> Self {
        self.with_wait(Some(wait))
    }

    pub(crate) fn with_wait(self, wait: Option<Duration>) -> Self {
        self.edit(|details| details.retry_after = wait)
    }

    /// Records the server's id for the request, and adds it to the message.
    #[must_use]
    pub fn with_request_id(self, id: &str) -> Self {
        self.with_note(format_args!("request id {id}"))
            .edit(|details| details.request_id = Some(id.into()))
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        self.edit(|details| details.kind = kind)
    }

    /// Overrides whether another attempt may succeed.
    #[must_use]
    pub fn with_transient(self, transient: bool) -> Self {
        self.edit(|details| details.transient = transient)
    }

    /// Keeps `cause` and adds its text to the message.
    #[must_use]
    pub fn with_cause(self, cause: impl Into<BoxError>) -> Self {
        let cause = cause.into();
        self.edit(|details| {
            details.message = format!("{}: {}", details.message, Chain(&*cause));
            details.cause = Some(cause.into());
        })
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The HTTP status, if a server gave one.
    pub fn status(&self) -> Option<u16> {
        self.0.status
    }

    /// How long the server asked us to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The server's id for the request, which the vendor's support asks for.
    pub fn request_id(&self) -> Option<&str> {
        self.0.request_id.as_deref()
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.0.transient
    }

    /// The error of the hook, store or transport behind this one, if it is an `E`.
    pub fn downcast_cause<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.cause.as_deref()?.downcast_ref()
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub(crate) fn aborted() -> Self {
        Self::new(ErrorKind::Aborted, "the run was aborted")
    }

    pub(crate) fn cut_short() -> Self {
        Self::new(ErrorKind::Network, "the reply ended before the model had finished")
    }

    pub(crate) fn window_filled() -> Self {
        Self::new(ErrorKind::ContextOverflow, "the reply was cut where the context window ends")
    }

    pub(crate) fn with_note(self, note: impl fmt::Display) -> Self {
        self.edit(|details| details.message = format!("{} ({note})", details.message))
    }

    /// Removes secrets that a server or transport echoed. The cause may hold them too, so it goes.
    pub(crate) fn redact(self, secrets: &crate::Secrets) -> Self {
        if !secrets.occur_in(&format!("{:?}", self.0)) {
            return self;
        }
        self.edit(|details| {
            details.message = secrets.redact(&details.message).into();
            details.cause = None;
        })
    }

    pub(crate) fn shortened(self, characters: usize) -> Self {
        self.edit(|details| details.message = format!("{:.characters$}", details.message))
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

// Short, because `main` and `unwrap` print it.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({:?})", self.kind(), self.0.message)
    }
}

/// Prints an error followed by its sources.
pub(crate) struct Chain<'a>(pub &'a (dyn std::error::Error + 'static));

impl fmt::Display for Chain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        match self.0.source() {
            // Ours has its sources in its text.
            Some(source) if !self.0.is::<Error>() => write!(f, ": {}", Chain(source)),
            _ => Ok(()),
        }
    }
}

/// The text of a caught panic.
pub(crate) fn panic_text(payload: Box<dyn Any + Send>) -> String {
    match payload.downcast::<String>() {
        Ok(text) => *text,
        Err(payload) => payload.downcast_ref::<&str>().unwrap_or(&"no message").to_string(),
    }
}
