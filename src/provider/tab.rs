//! Lets a rate limit or a budget see how far an attempt came in the providers that it wraps.

use std::sync::{Arc, Mutex};

use crate::sync::lock;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// A rate limit or a budget has not let it go.
    HeldBack,
    Sent,
    /// The server has begun a successful response.
    Accepted,
}

#[derive(Debug)]
pub(crate) struct Tab {
    meter: usize,
    stage: Mutex<Stage>,
}

impl Tab {
    pub fn stage(&self) -> Stage {
        *lock(&self.stage)
    }
}

/// One for each meter that a request has passed through.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tabs(Vec<Arc<Tab>>);

impl Tabs {
    /// `None` if this meter counts the request already, further out.
    pub fn open<M>(&mut self, meter: &Arc<M>) -> Option<Arc<Tab>> {
        let meter = Arc::as_ptr(meter).addr();
        if self.0.iter().any(|tab| tab.meter == meter) {
            return None;
        }
        self.0.push(Arc::new(Tab { meter, stage: Mutex::new(Stage::HeldBack) }));
        self.0.last().cloned()
    }

    pub fn note(&self, stage: Stage) {
        self.0.iter().for_each(|tab| *lock(&tab.stage) = stage);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
