//! Providers: from a request to a stream of deltas.
//!
//! [`Endpoint`] talks to real servers. Anything else that answers a [`Request`] can be a
//! [`Provider`] too, and behaviour is added by wrapping one in another.

mod assembler;
mod codec;
mod complaint;
mod delta;
mod endpoint;
mod model;
mod repair;
mod request;
mod retry;
mod tab;
mod wrappers;

use std::sync::Arc;

use futures::stream::BoxStream;

use crate::error::Error;
use crate::secrets::Secrets;
pub(crate) use assembler::Assembler;
pub use codec::Cache;
pub(crate) use complaint::Complaint;
pub use delta::{Delta, Finish};
pub(crate) use endpoint::HistoryCache;
pub use endpoint::{Connection, Endpoint, Portable};
pub use model::{Facts, Model, PriceTier, Prices, Quirks, Temperature, ThinkingStyle};
pub use request::{Options, Request, Thinking, ThinkingBudgets};
pub use retry::RetryPolicy;
pub(crate) use retry::Retrying;
pub(crate) use tab::Tabs;
pub use wrappers::{Budget, Fallback, RateLimit};

/// The largest reply, event or tool result that is accepted by default.
pub(crate) const DEFAULT_MAX_MESSAGE_BYTES: usize = 32 << 20;

/// One reply as it arrives. Dropping it must end the request.
///
/// It ends with [`Delta::End`] or with an error. Ending without either counts as a cut connection.
pub type DeltaStream = BoxStream<'static, Result<Delta, Error>>;

/// A model that can be asked.
pub trait Provider: Send + Sync + 'static {
    /// Starts one reply. Failures are items of the stream.
    fn stream(&self, request: Request) -> DeltaStream;

    /// The model behind it, whose name goes on each reply, whose prices give its cost, and whose
    /// facts tell the loop what fits.
    fn model(&self) -> Model {
        Model::new("custom", "custom", "custom")
    }

    /// Reports a mistake in the set-up, such as a missing key. Called when an agent is built.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    /// How another process can reach the same model. Only an [`Endpoint`] can say, and only if it has
    /// no key, header or transport that was given in code.
    fn portable(&self) -> Option<Portable> {
        None
    }

    /// Its keys, which are masked in tools' results. A wrapper should pass on those of what it wraps.
    fn secrets(&self) -> Secrets {
        Secrets::default()
    }
}

impl<P: Provider + ?Sized> Provider for Arc<P> {
    fn stream(&self, request: Request) -> DeltaStream {
        (**self).stream(request)
    }

    fn model(&self) -> Model {
        (**self).model()
    }

    fn check(&self) -> Result<(), Error> {
        (**self).check()
    }

    fn portable(&self) -> Option<Portable> {
        (**self).portable()
    }

    fn secrets(&self) -> Secrets {
        (**self).secrets()
    }
}
