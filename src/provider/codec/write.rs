//! Writes request JSON straight to bytes, with no tree in between.

use std::io;

use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter};
use serde_json::{Serializer, Value};

use crate::tool::ToolSpec;

/// The format's own punctuation goes in `raw`; everything from outside goes through `json`.
pub(super) trait WriteJson: Sized {
    fn raw(&mut self, syntax: &str) -> &mut Self;

    fn json(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self;

    /// Writes a string that holds `value` as JSON.
    fn json_as_text(&mut self, value: &Value) -> &mut Self;

    /// Writes the fields that every format has for a tool, with the format's name for the schema.
    fn tool(&mut self, tool: &ToolSpec, schema: &str) -> &mut Self {
        self.raw(r#""name":"#).json(tool.name()).raw(r#","description":"#).json(tool.description());
        self.raw(",").json(schema).raw(":").json(&super::schema::portable(tool.parameters()))
    }

    fn data_url(&mut self, mime_type: &str, base64: &str) -> &mut Self {
        self.json(&format_args!("data:{mime_type};base64,{base64}"))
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

    fn json_as_text(&mut self, value: &Value) -> &mut Self {
        let written =
            value.serialize(&mut Serializer::with_formatter(self.raw("\""), InsideString));
        debug_assert!(written.is_ok(), "JSON values always serialise");
        self.raw("\"")
    }
}

/// Escapes JSON a second time as it is written, which saves a pass over large arguments.
struct InsideString;

impl Formatter for InsideString {
    fn begin_string<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(br#"\""#)
    }

    fn end_string<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.begin_string(out)
    }

    fn write_char_escape<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        escape: CharEscape,
    ) -> io::Result<()> {
        // The escape's backslash needs an escape itself, and so does a quote or backslash after it.
        let twice = matches!(escape, CharEscape::Quote | CharEscape::ReverseSolidus);
        out.write_all(if twice { br"\\" } else { br"\" })?;
        CompactFormatter.write_char_escape(out, escape)
    }
}
