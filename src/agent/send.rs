//! The ways in for a message, whatever the conversation is doing.

use super::inbox::{Delivery, Lane};
use super::intake::{Start, vet};
use super::status::Phase;
use super::{Run, Session};
use crate::error::Error;
use crate::message::Message;
use crate::tool::Context;

/// What became of a message that was [sent](Session::send).
#[derive(Debug)]
#[must_use = "a run does nothing until it is polled or awaited"]
#[non_exhaustive]
pub enum Sent {
    /// It is the prompt of this run.
    Started(Run),
    /// It is queued for the run that is going on.
    Queued,
    /// An `input` hook consumed it.
    Consumed,
}

impl Session {
    /// Queues a message for the run that is going on, or else starts a run with it. No message can
    /// fall between the two.
    ///
    /// A queued message has passed the `input` hooks when this returns. It is stored too, unless the run
    /// has yet to claim the conversation and stores it then. If the run is just ending, this waits for that, so something else must be polling it.
    ///
    /// ```
    /// use pi_agent::{Agent, Delivery, Sent, testing::ScriptedProvider};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), pi_agent::Error> {
    /// let session = Agent::builder(ScriptedProvider::new(["Hello."])).build()?.session();
    /// if let Sent::Started(run) = session.send("Hi", Delivery::Steer).await? {
    ///     assert_eq!(run.await?.text(), "Hello.");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn send(&self, message: impl Into<Message>, how: Delivery) -> Result<Sent, Error> {
        let (mut message, mut is_vetted) = (message.into(), false);
        loop {
            self.until(|state| !state.phase.is_ending()).await;
            if self.state().phase.give_way() {
                let prompt = message.clone().into();
                let start = if is_vetted { Start::Vetted(prompt) } else { Start::Prompt(prompt) };
                // If another sender came first, its run takes the message.
                if let Ok(run) = Run::try_start(self, start) {
                    return Ok(Sent::Started(run));
                }
            } else if !is_vetted {
                let Some(kept) = self.vetted(message).await? else { return Ok(Sent::Consumed) };
                (message, is_vetted) = (kept, true);
            } else if self.queue_stored(message.clone(), how, Phase::takes_messages).await? {
                return Ok(Sent::Queued);
            }
        }
    }

    /// Like [`send`](Self::send), but it starts no run. Says whether the `input` hooks kept the message.
    ///
    /// If the session has no run and does not [hold](Self::hold) its conversation, the next run stores it.
    pub async fn queue(&self, message: impl Into<Message>, how: Delivery) -> Result<bool, Error> {
        let Some(message) = self.vetted(message.into()).await? else { return Ok(false) };
        self.queue_stored(message, how, |_| true).await
    }

    /// Queues a message for the next turn. The current reply and all its calls finish first.
    ///
    /// It is stored in the background if the session has a run or [holds](Self::hold) its
    /// conversation, and the agent has no hooks. What a hook might remove must not be stored, so
    /// otherwise use [`send`](Self::send) or [`queue`](Self::queue).
    pub fn steer(&self, message: impl Into<Message>) -> Result<(), Error> {
        self.queue_now(Lane::Steering, message.into())
    }

    /// Like [`steer`](Self::steer), for when the model has nothing more to do.
    pub fn follow_up(&self, message: impl Into<Message>) -> Result<(), Error> {
        self.queue_now(Lane::FollowUp, message.into())
    }

    /// Like [`steer`](Self::steer), but the current reply's calls that have not started are answered
    /// as skipped, and the message goes ahead of other steering.
    pub fn redirect(&self, message: impl Into<Message>) -> Result<(), Error> {
        self.queue_now(Lane::Redirect, message.into())
    }

    fn queue_now(&self, lane: Lane, message: Message) -> Result<(), Error> {
        let needs_no_hook = self.agent().hooks().is_empty();
        self.push(lane, message, needs_no_hook, |_| true)?;
        if needs_no_hook && self.journal().is_some_and(|journal| journal.is_sole_writer()) {
            self.0.lifecycle.flush_in_background();
        }
        Ok(())
    }

    /// Says whether the message was queued, which it is only if the phase `allows` it.
    async fn queue_stored(
        &self,
        message: Message,
        how: Delivery,
        allows: fn(&Phase) -> bool,
    ) -> Result<bool, Error> {
        let Some(number) = self.push(how.into(), message, true, allows)? else { return Ok(false) };
        match self.flush().await {
            // Unless the run has taken it meanwhile, and fails with the same error.
            Err(error) if self.state().inbox.remove(|it| it.number == number).len() == 1 => {
                Err(error)
            }
            _ => Ok(true),
        }
    }

    fn push(
        &self,
        lane: Lane,
        message: Message,
        is_vetted: bool,
        allows: fn(&Phase) -> bool,
    ) -> Result<Option<u64>, Error> {
        let mut state = self.room_in(lane)?;
        if !allows(&state.phase) {
            return Ok(None);
        }
        if let (Lane::Redirect, Some(skip)) = (lane, &state.skip) {
            skip.cancel();
        }
        Ok(Some(state.inbox.push(lane, message, is_vetted)))
    }

    /// The hooks see the values of the run that is going on, if there is one.
    async fn vetted(&self, message: Message) -> Result<Option<Message>, Error> {
        let cx = Context::default();
        cx.insert(self.clone());
        let run = self.state().phase.context();
        if let Some(run) = run {
            cx.inherit(&run);
        }
        let config = &self.agent().0;
        vet(message, &config.hooks, &cx, || config.abort_grace).await
    }
}
