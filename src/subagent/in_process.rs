//! A child that is a session in this process.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;

use super::brief::Brief;
use super::child::{Child, Ending, Heard, Letter};
use super::lighten::lighten;
use super::mailbox;
use crate::Update::{TextDelta, ThinkingDelta, ToolCallDelta};
use crate::{Context, Error, Event, Provider, Run, Session, async_trait, json};

/// A value of an in-process child's run, by which hooks and tools can tell that it is one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parent {
    /// The id of the session that delegated.
    pub session_id: String,
}

pub(super) struct InProcess {
    session: Session,
    run: Option<Run>,
}

impl InProcess {
    pub fn new(
        brief: Brief,
        provider: impl Provider,
        parent: &Session,
        values: &Context,
    ) -> Result<Self, Error> {
        let session = brief.session(parent.agent(), provider)?;
        let run = session.prompt(brief.task).with_values_of(values);
        Ok(Self { session, run: Some(run.with(Parent { session_id: parent.id().into() })) })
    }
}

#[async_trait]
impl Child for InProcess {
    async fn next(&mut self, held_block: Option<u64>) -> Result<Heard, Ending> {
        let next = AssertUnwindSafe(async { self.run.as_mut()?.next().await }).catch_unwind();
        match next.await {
            Ok(Some(Event::MessageUpdate {
                update:
                    TextDelta { index, delta }
                    | ThinkingDelta { index, delta }
                    | ToolCallDelta { index, delta },
                ..
            })) if held_block == Some(index as u64) => Ok(Heard::More(delta)),
            Ok(Some(event)) => Ok(Heard::Event(json!(lighten(event)))),
            Ok(None) if let Some(run) = self.run.take() => Err(Ending::of(run.await)),
            _ => Err(Ending::Broken("it panicked".into())),
        }
    }

    fn deliver(&mut self, letter: Letter) {
        mailbox::deliver(&self.session, letter);
    }

    async fn end(self: Box<Self>) -> String {
        String::new()
    }
}
