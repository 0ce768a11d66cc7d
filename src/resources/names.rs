//! Names and keys as people type them in a restriction, where a slip must not let it lapse.

/// People write `Tools`, `thinkingLevel` and `allowed_tools` alike.
pub(crate) fn plain(key: &str) -> String {
    key.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

/// Keys, in their [`plain`] form, under which clients list the only tools that may be used.
pub(crate) const ALLOW_KEYS: [&str; 7] = [
    "tools",
    "allowedtools",
    "includetools",
    "includedtools",
    "enabledtools",
    "allowtools",
    "onlytools",
];
/// And those under which they list tools that may not.
pub(crate) const DENY_KEYS: [&str; 8] = [
    "disallowedtools",
    "excludetools",
    "excludedtools",
    "disabledtools",
    "deniedtools",
    "denytools",
    "blockedtools",
    "hiddentools",
];

/// Whether `typed` is not `meant`, but a slip or two away from it.
pub(crate) fn is_near_miss(typed: &str, meant: &str) -> bool {
    let slips = if meant.len() < 8 { 1 } else { 2 };
    typed != meant
        && typed.len().abs_diff(meant.len()) <= slips
        && strsim::damerau_levenshtein(typed, meant) <= slips
}

/// Refuses a key that is nearly one of `known`, which are all [`plain`].
pub(crate) fn check_key(key: &str, known: &[&[&str]]) -> Result<(), String> {
    let (typed, mut known) = (plain(key), known.iter().copied().flatten());
    if known.clone().any(|it| *it == typed) {
        return Ok(());
    }
    match known.find(|meant| is_near_miss(&typed, meant)) {
        Some(meant) => Err(format!("`{key}` would be ignored; is it a slip for `{meant}`?")),
        None => Ok(()),
    }
}

pub(crate) fn switch(word: &str) -> Option<bool> {
    match &*word.trim().to_lowercase() {
        "true" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// A tool's name in any case, and with `mcp__db__query` as `db_query`.
pub(crate) fn folded(name: &str) -> String {
    let name = name.trim().to_lowercase();
    name.strip_prefix("mcp__").unwrap_or(&name).replace("__", "_")
}

/// Whether a pattern, in which `*` is any text, names a tool.
#[cfg(any(feature = "mcp", feature = "subagent"))]
pub(crate) fn fits(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (folded(pattern), folded(name));
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(inside) = name.strip_prefix(head).and_then(|name| name.strip_suffix(tail)) else {
        return false;
    };
    middle.split('*').try_fold(inside, |text, part| Some(text.split_once(part)?.1)).is_some()
}
