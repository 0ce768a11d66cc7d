//! Providers that wrap other providers. Each is a handle whose clones share its state.

mod budget;
mod detached;
mod fallback;
mod metered;
mod rate_limit;

pub use budget::Budget;
pub use fallback::Fallback;
pub use rate_limit::RateLimit;
