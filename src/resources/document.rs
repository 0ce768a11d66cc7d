//! Markdown files with YAML front matter, as people really write them.

use std::collections::HashMap;
use std::path::Path;

use super::names::{ALLOW_KEYS, DENY_KEYS, plain, switch};
use crate::BoxError;
use crate::text::decode;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// What editors and chats put around a word.
const QUOTES: [char; 5] = ['“', '”', '‘', '’', '`'];

pub(crate) fn read_text(path: &Path) -> Result<String, BoxError> {
    match path.metadata()? {
        metadata if !metadata.is_file() => return Err("it is not a regular file".into()),
        metadata if metadata.len() > MAX_FILE_BYTES => {
            return Err(format!("it is over the limit of {MAX_FILE_BYTES} bytes").into());
        }
        _ => {}
    }
    match decode(&std::fs::read(path)?) {
        text if text.contains('\0') => Err("it is not text".into()),
        text => Ok(text.replace("\r\n", "\n").replace('\r', "\n").trim().to_owned()),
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
        let is_fence =
            |line: &str| line.starts_with("---") && line.trim_end().trim_matches('-').is_empty();
        let mut lines = text.lines();
        if !lines.next().is_some_and(is_fence) {
            return Ok(Self { fields: HashMap::new(), body: text });
        }
        let length = lines.clone().position(|line| is_fence(line) || line.trim_end() == "...");
        let length = length.ok_or("its front matter has no closing `---`")?;
        let fields = fields(lines.by_ref().take(length))?;
        Ok(Self { fields, body: lines.skip(1).collect::<Vec<_>>().join("\n").trim().to_owned() })
    }

    pub fn description(&self) -> Result<String, BoxError> {
        Ok(self.prose("description")?.ok_or(match self.fields.len() {
            0 => "it has no `description`, in front matter whose `---` is the file's first line",
            _ => "its front matter has no `description`",
        })?)
    }

    /// A field as it was typed. One that was indented by mistake would be lost in silence.
    pub fn raw(&self, key: &str) -> Result<Option<&str>, BoxError> {
        let raw = self.fields.get(&plain(key)).map(String::as_str);
        // A list of tools restricts, so a doubt about it counts wherever it stands.
        let is_one_line =
            |raw: &&String| !raw.trim_start_matches(' ').starts_with(['\n', '|', '>', '{']);
        let outer = self.fields.values().filter(|raw| is_one_line(raw) || key.ends_with("tools"));
        let mut inner =
            outer.flat_map(|raw| raw.lines().skip(1)).filter_map(|line| line.split_once(':'));
        if raw.is_none() && inner.any(|(it, _)| plain(it) == plain(key)) {
            return Err(format!("`{key}` is indented, and so part of the field above it").into());
        }
        Ok(raw)
    }

    /// A field of one word, which a comment may follow.
    pub fn word(&self, key: &str) -> Result<Option<String>, BoxError> {
        Ok(self
            .prose(key)?
            .and_then(|text| Some(text.split(" #").next()?.trim().trim_matches(QUOTES).into())))
    }

    pub fn is_on(&self, key: &str) -> Result<bool, BoxError> {
        let Some(word) = self.word(key)? else { return Ok(false) };
        Ok(switch(&word).ok_or_else(|| format!("`{key}` must be true or false"))?)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.fields.keys().map(String::as_str)
    }

    /// A field of prose. People type that without the quotes that YAML wants around a `: ` or a
    /// ` #`, so only what is quoted or folded is read as YAML.
    pub fn prose(&self, key: &str) -> Result<Option<String>, BoxError> {
        let Some(raw) = self.raw(key)? else { return Ok(None) };
        let typed = raw
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .collect::<Vec<_>>()
            .join(" ");
        if key != "argument-hint" && typed.starts_with(['[', '{']) && !typed.contains([']', '}']) {
            return Err(
                format!("its front matter is invalid: `{key}` has an unclosed bracket").into()
            );
        }
        let as_yaml = || {
            serde_saphyr::from_str::<HashMap<String, String>>(&format!(
                "key: {}\n",
                raw.replace("\n\t", "\n  ")
            ))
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

/// A field runs on to the next line that begins with a one-word key.
fn fields<'t>(lines: impl Iterator<Item = &'t str>) -> Result<HashMap<String, String>, BoxError> {
    let mut lines =
        lines.filter(|it| !it.starts_with('#')).skip_while(|it| it.trim().is_empty()).peekable();
    let margin = lines.peek().map_or("", |first| &first[..first.len() - first.trim_start().len()]);
    let (mut fields, mut in_example) = (Vec::<(String, String)>::new(), false);
    for line in lines.map(|line| line.strip_prefix(margin).unwrap_or(line)) {
        let is_key =
            |key: &str| !key.starts_with('-') && !key.trim_end().contains([' ', '\t', '<']);
        match (line.split_once(':'), fields.last_mut()) {
            (Some((key, value)), _) if (is_key(key) && !in_example) || is_spaced(key) => {
                fields.push((plain(key), value.into()))
            }
            (_, Some((_, value))) => value.extend(["\n", line]),
            (_, None) => return Err(format!("its front matter is invalid at `{line:.60}`").into()),
        }
        // Claude Code writes dialogues, with keys of their own, into a description.
        in_example =
            (in_example || line.trim_end().ends_with("<example>")) && !line.contains("</example>");
    }
    if in_example {
        return Err("its front matter has an `<example>` that is not closed".into());
    }
    Ok(fields.into_iter().collect())
}

/// Whether it is a key of ours that was typed with spaces, such as `allowed tools`.
fn is_spaced(key: &str) -> bool {
    let ours =
        ["argumenthint", "disablemodelinvocation", "thinkinglevel", "readonly", "permissionmode"];
    let is_ours =
        [&ours[..], &ALLOW_KEYS, &DENY_KEYS].iter().any(|keys| keys.contains(&&*plain(key)));
    !key.starts_with([' ', '\t', '-']) && is_ours
}
