//! Counts the turns in a row in which a model learnt nothing new.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::agent::Turn;
use crate::error::{Error, ErrorKind};
use crate::message::{Content, CustomMessage, Message, ToolCall, ToolResultMessage};

/// A call is a repeat if it had the same result within this many turns, so a cycle counts too.
const TURNS_REMEMBERED: usize = 64;
const WARNING: &str = "You have repeated the same calls several times, and got the same results. \
    Unless you are waiting for something to change, do something else, or answer with what you have.";

#[derive(Default)]
pub(super) struct Repeats {
    /// The last turn in which each call had each result, by their hash.
    seen: HashMap<u64, usize>,
    in_a_row: usize,
}

impl Repeats {
    /// The model is warned after a quarter of `limit`, and the run ends at `limit`.
    pub fn check(&mut self, turn: &Turn<'_>, limit: usize) -> Result<Option<Message>, Error> {
        if limit == usize::MAX {
            return Ok(None);
        }
        self.seen.retain(|_, last| turn.number - *last <= TURNS_REMEMBERED);
        let pairs = turn.message.tool_calls().zip(turn.tool_results);
        let hashes: Vec<_> = pairs.map(|(call, result)| hash(call, result)).collect();
        let is_repeat = hashes.iter().all(|hash| self.seen.contains_key(hash));
        self.seen.extend(hashes.into_iter().map(|hash| (hash, turn.number)));
        if !is_repeat {
            self.in_a_row = 0;
            return Ok(None);
        }
        self.in_a_row += 1;
        if self.in_a_row >= limit {
            let message = format!(
                "the model repeated its calls {} times, with the same results",
                self.in_a_row
            );
            return Err(Error::new(ErrorKind::Stuck, message));
        }
        Ok((self.in_a_row == limit.div_ceil(4)).then(|| CustomMessage::reminder(WARNING).into()))
    }
}

fn hash(call: &ToolCall, result: &ToolResultMessage) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&call.name, &call.arguments, result.is_error).hash(&mut hasher);
    for part in &result.content {
        let (Content::Text { text: bytes } | Content::Image { data: bytes, .. }) = part;
        bytes.hash(&mut hasher);
    }
    hasher.finish()
}
