//! Markdown files with YAML front matter, as people really write them.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{BoxError, Value};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Fields that hold a line of prose, which people type without YAML's quotes.
const PROSE_FIELDS: [&str; 3] = ["name", "description", "argument-hint"];

pub(super) fn read_text(path: &Path) -> Result<String, BoxError> {
    match path.metadata()? {
        metadata if !metadata.is_file() => return Err("it is not a regular file".into()),
        metadata if metadata.len() > MAX_FILE_BYTES => {
            return Err(format!("it is over the limit of {MAX_FILE_BYTES} bytes").into());
        }
        _ => {}
    }
    let bytes = std::fs::read(path)?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => {
            Ok(text.replace("\r\n", "\n").replace('\r', "\n").trim().to_owned())
        }
        _ => Err("it is not UTF-8 text; save it as UTF-8".into()),
    }
}

/// A file's front matter, or the default if it has none, and its body.
pub(super) fn read<F: DeserializeOwned + Default>(path: &Path) -> Result<(F, String), BoxError> {
    let text = read_text(path)?;
    let is_fence = |line: &&str| line.trim_end() == "---";
    let mut lines = text.lines();
    if !lines.next().as_ref().is_some_and(is_fence) {
        return Ok((F::default(), text));
    }
    let length = lines
        .clone()
        .position(|line| is_fence(&line))
        .ok_or("its front matter has no closing `---`")?;
    let front: Vec<_> = lines.by_ref().take(length).collect();
    let body = lines.skip(1).collect::<Vec<_>>().join("\n").trim().to_owned();
    // The blank line stands for the fence, so that an error names the right line.
    let fields: Option<F> =
        serde_saphyr::from_str(&format!("\n{}", quote_prose(&front))).map_err(|error| {
            format!(
                "its front matter is invalid: {}",
                error.to_string().lines().next().unwrap_or_default()
            )
        })?;
    Ok((fields.unwrap_or_default(), body))
}

/// Quotes prose that YAML would refuse for a `: `, or would silently cut at a ` #`.
fn quote_prose(lines: &[&str]) -> String {
    let fields = lines.chunk_by(|_, next| next.starts_with([' ', '\t']) || next.is_empty());
    let quote = |field: &[&str]| {
        let joined = field
            .iter()
            .map(|line| line.trim())
            .filter(|line| !line.is_empty())
            .collect::<Vec<_>>()
            .join(" ");
        let (key, value) = joined.split_once(':').map(|(key, value)| (key.trim(), value.trim()))?;
        let is_quoted = ['"', '\''].iter().any(|&quote| {
            value.starts_with(quote) && (value.ends_with(quote) || !value[1..].contains(quote))
        });
        let is_unclosed = value.starts_with(['[', '{']) && !value.contains([']', '}']);
        let is_prose = PROSE_FIELDS.contains(&key)
            && !value.starts_with(['|', '>'])
            && !is_quoted
            && !is_unclosed;
        // A name has no spaces, so what follows a `#` there is a comment.
        let value = if key == "name" { value.split(" #").next()?.trim() } else { value };
        is_prose.then(|| format!("{key}: {}{}", Value::from(value), "\n".repeat(field.len() - 1)))
    };
    fields.map(|field| quote(field).unwrap_or_else(|| field.join("\n")) + "\n").collect()
}
