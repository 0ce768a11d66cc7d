//! Writes request JSON straight to bytes, with no tree in between.

use serde::Serialize;

/// The format's own punctuation goes in `raw`; everything from outside goes through `json`.
pub(super) trait WriteJson: Sized {
    fn raw(&mut self, syntax: &str) -> &mut Self;

    fn json(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self;

    /// Writes a string that holds `value` as JSON.
    fn json_as_text(&mut self, value: &serde_json::Value) -> &mut Self {
        self.json(&serde_json::to_string(value).unwrap_or_default())
    }

    /// Writes `[`, the items with commas between them, and `]`.
    fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        self.raw("[");
        for (index, item) in items.into_iter().enumerate() {
            write(self.raw(if index == 0 { "" } else { "," }), item);
        }
        self.raw("]")
    }
}

impl WriteJson for Vec<u8> {
    fn raw(&mut self, syntax: &str) -> &mut Self {
        self.extend_from_slice(syntax.as_bytes());
        self
    }

    fn json(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        let written = serde_json::to_writer(&mut *self, value);
        debug_assert!(written.is_ok(), "strings and JSON values always serialise");
        self
    }
}
