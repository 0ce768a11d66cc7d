//! Markdown files with YAML front matter, as people really write them.

use std::collections::HashMap;
use std::path::Path;

use crate::BoxError;

const MAX_FILE_BYTES: u64 = 1 << 20;

pub(crate) fn read_text(path: &Path) -> Result<String, BoxError> {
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

pub(super) struct Document {
    /// What follows each top-level key, unparsed: a field that we do not use cannot spoil a file.
    fields: HashMap<String, String>,
    pub body: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, BoxError> {
        let text = read_text(path)?;
        let is_fence = |line: &str| line.trim_end() == "---";
        let mut lines = text.lines();
        if !lines.next().is_some_and(is_fence) {
            return Ok(Self { fields: HashMap::new(), body: text });
        }
        let length =
            lines.clone().position(is_fence).ok_or("its front matter has no closing `---`")?;
        let front: Vec<_> =
            lines.by_ref().take(length).filter(|line| !line.starts_with('#')).collect();
        let mut fields = HashMap::new();
        for field in front.chunk_by(|_, next| next.is_empty() || next.starts_with([' ', '\t', '-']))
        {
            match field.join("\n").split_once(':') {
                Some((key, value)) => drop(fields.insert(plain(key), value.to_owned())),
                None if field.concat().trim().is_empty() => {}
                None => {
                    return Err(format!("its front matter is invalid at `{:.60}`", field[0]).into());
                }
            }
        }
        Ok(Self { fields, body: lines.skip(1).collect::<Vec<_>>().join("\n").trim().to_owned() })
    }

    pub fn description(&self) -> Result<String, BoxError> {
        Ok(self.prose("description")?.ok_or("its front matter has no `description`")?)
    }

    /// A field as it was typed.
    pub fn raw(&self, key: &str) -> Option<&str> {
        self.fields.get(&plain(key)).map(String::as_str)
    }

    /// Whether a line inside another field looks like this one.
    pub fn has_indented(&self, key: &str) -> bool {
        let mut lines = self.fields.values().flat_map(|raw| raw.lines().skip(1));
        lines.any(|line| line.split_once(':').is_some_and(|(it, _)| plain(it) == plain(key)))
    }

    /// A field of one word, which a comment may follow.
    pub fn word(&self, key: &str) -> Result<Option<String>, BoxError> {
        Ok(self.prose(key)?.and_then(|text| Some(text.split(" #").next()?.trim().to_owned())))
    }

    /// A field of prose. People type that without the quotes that YAML wants around a `: ` or a
    /// ` #`, so only what is quoted or folded is read as YAML.
    pub fn prose(&self, key: &str) -> Result<Option<String>, BoxError> {
        let Some(raw) = self.raw(key) else { return Ok(None) };
        let typed = raw
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .collect::<Vec<_>>()
            .join(" ");
        if typed.starts_with(['[', '{']) && !typed.contains([']', '}']) {
            return Err(
                format!("its front matter is invalid: `{key}` has an unclosed bracket").into()
            );
        }
        let as_yaml = || {
            serde_saphyr::from_str::<HashMap<String, String>>(&format!("key: {raw}\n"))
                .ok()?
                .remove("key")
        };
        let unquoted = || {
            ['"', '\''].into_iter().find_map(|quote| {
                typed
                    .strip_prefix(quote)?
                    .strip_suffix(quote)
                    .filter(|inside| quote == '\'' || !inside.contains(quote))
            })
        };
        let parsed = typed.starts_with(['"', '\'', '|', '>']).then(as_yaml).flatten();
        let text = parsed.as_deref().or_else(unquoted).unwrap_or(&typed).trim();
        Ok((!text.is_empty()).then(|| text.to_owned()))
    }
}

/// People write `Tools`, `thinkingLevel` and `allowed_tools` alike.
fn plain(key: &str) -> String {
    key.to_lowercase().replace(['-', '_', '"', '\'', ' ', '\t'], "")
}
