//! Changes to a transcript that the server has not accepted yet.

use std::collections::HashMap;

use crate::agent::Summary;
use crate::agent::history::History;
use crate::agent::journal::Journal;
use crate::message::Message;

#[derive(Clone, Default)]
pub(super) struct Draft {
    /// By the original's identity. The original is kept too, so that its address stays its own.
    replaced: HashMap<usize, (Message, Message)>,
    /// From a replacement's identity to its original's.
    originals: HashMap<usize, usize>,
    /// The last of the messages that are left out, and the text that stands for them.
    pub left_out: Option<(Message, String)>,
}

impl Draft {
    /// `old` may itself be a replacement.
    pub fn replace(&mut self, old: &Message, new: Message) {
        let original = self.originals.remove(&old.identity()).unwrap_or(old.identity());
        self.originals.insert(new.identity(), original);
        let (_, replacement) = self.replaced.entry(original).or_insert((old.clone(), old.clone()));
        *replacement = new;
    }

    /// A message of the transcript as the draft has it.
    pub fn current<'a>(&'a self, message: &'a Message) -> &'a Message {
        self.replaced.get(&message.identity()).map_or(message, |(_, new)| new)
    }

    pub fn applied_to(&self, history: &History) -> Vec<Message> {
        let mut copy = history.unstored_copy();
        self.commit(&mut copy, None);
        std::sync::Arc::unwrap_or_clone(copy.messages)
    }

    /// Changes to messages that a summary has replaced in the meantime are passed over.
    pub fn commit(&self, history: &mut History, journal: Option<&Journal>) {
        if let Some((last, text)) = &self.left_out
            && let Ok(last) = history.position(last)
        {
            history.fold(last + 1, Summary { text: text.clone(), ..Summary::default() }, journal);
        }
        for at in 0..history.messages.len() {
            if let Some((_, new)) = self.replaced.get(&history.messages[at].identity()) {
                history.replace(at, new.clone(), journal);
            }
        }
    }
}
