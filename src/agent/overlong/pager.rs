//! The tool that pages through a cut result. It is offered from a conversation's first cut on.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::agent::Session;
use crate::agent::builder::Registered;
use crate::tool::{ToolContext, ToolError, tool_fn};

pub(super) const NAME: &str = "read_cut_result";
const ABOUT: &str = "Shows a part of a tool result that was too long to show whole. A page ends with \
    the offset of the next one, if there is more.";
const LARGEST_PAGE: usize = 50 << 10;
const SMALLEST_PAGE: usize = 256;
/// Room for the line that ends a page.
const FOOTER_BYTES: usize = 128;

pub(in crate::agent) static PAGER: LazyLock<Registered> = LazyLock::new(|| {
    Registered::new(tool_fn(NAME, ABOUT, |page: Page, cx| async move { read(page, &cx) }))
});

#[derive(Deserialize, JsonSchema)]
struct Page {
    /// The id that the cut result gives.
    id: String,
    /// The first byte to show, counted from 0.
    offset: Option<usize>,
}

fn read(Page { id, offset }: Page, cx: &ToolContext) -> Result<String, ToolError> {
    let session: Session = cx.get().ok_or("there is no session")?;
    let uncut = session.find_uncut(|uncut| uncut.id == id);
    let text = &uncut.ok_or("No result in this conversation has that id.")?.text;
    let total = text.len();
    let start = text.floor_char_boundary(offset.unwrap_or(0));
    if start == total {
        return Err(format!("That offset is past the end. The result has {total} bytes.").into());
    }
    let size =
        cx.max_result_bytes().saturating_sub(FOOTER_BYTES).clamp(SMALLEST_PAGE, LARGEST_PAGE);
    let end = text.floor_char_boundary(start + size);
    let page = &text[start..end];
    if end == total {
        return Ok(page.into());
    }
    Ok(format!(
        "{page}\n\n[Bytes {start} to {end} of {total}. The rest begins at id={id}, offset={end}.]"
    ))
}
