//! Tells a secret from a setting, by its name and its look. Masking a setting would garble ordinary
//! text.

use std::path::Path;

use super::Secrets;

const SHORTEST_SECRET: usize = 8;
/// Up to this length, plain words are a placeholder such as `postgres` or `not-needed`.
const LONGEST_PLACEHOLDER: usize = 11;
/// Up to this length, a "key" without a digit is a name such as that of a column.
const LONGEST_NAME: usize = 24;

/// A word of a secret's name ends in one of these.
const SECRET_ENDINGS: &[&str] = &[
    "secret",
    "token",
    "password",
    "passwd",
    "passphrase",
    "apikey",
    "credential",
    "credentials",
    "authorization",
    "cookie",
    "signature",
];
/// These also have other meanings.
const WEAK_WORDS: &[&str] = &["key", "auth", "pass", "pwd", "pat", "sig"];
/// A name that ends in one of these says something about a secret, and holds none.
const SETTING_WORDS: &[&str] = &[
    "dir", "endpoint", "file", "header", "helper", "host", "id", "length", "method", "mode",
    "name", "path", "provider", "sock", "ttl", "type", "uri", "url", "user", "username", "version",
];

impl Secrets {
    /// What the process's environment holds now.
    pub(crate) fn of_environment() -> Self {
        let mut secrets = Self::default();
        for (name, value) in std::env::vars_os() {
            secrets.consider(&name.to_string_lossy(), &value.to_string_lossy());
        }
        secrets
    }

    /// All the values that a child was given, any of which its errors may quote. A short one is a
    /// setting.
    #[cfg(any(feature = "mcp", feature = "subagent"))]
    pub(crate) fn of_given<'a>(values: impl Iterator<Item = &'a str>) -> Self {
        values.filter(|value| value.trim().len() >= SHORTEST_SECRET).collect()
    }

    /// Adds what is secret in a variable, a header or a query's field.
    pub(crate) fn consider(&mut self, name: &str, value: &str) {
        let value = value.trim();
        if let Some((_, rest)) = value.split_once("://") {
            self.consider_url(rest);
        }
        let value =
            ["Bearer ", "Basic "].iter().find_map(|it| value.strip_prefix(it)).unwrap_or(value);
        if is_secret(name, value) {
            self.insert(value);
        }
    }

    /// `rest` is what follows the scheme.
    fn consider_url(&mut self, rest: &str) {
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let authority = place.split('/').next().unwrap_or_default();
        if let Some((login, _)) = authority.rsplit_once('@') {
            match login.split_once(':') {
                Some((_, password)) if is_secret("password", password) => self.insert(password),
                // A token often stands in place of the user.
                None if login.len() > LONGEST_NAME => self.insert(login),
                _ => {}
            }
        }
        for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            if is_secret(name, value) {
                self.insert(value);
            }
        }
    }
}

fn is_secret(name: &str, value: &str) -> bool {
    let is_plain = value.bytes().all(|byte| byte.is_ascii_lowercase() || b"-_".contains(&byte));
    if value.len() < SHORTEST_SECRET || (is_plain && value.len() <= LONGEST_PLACEHOLDER) {
        return false;
    }
    let name = name.to_ascii_lowercase();
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()).collect();
    if words.last().is_none_or(|last| SETTING_WORDS.contains(last)) || words.contains(&"public") {
        return false;
    }
    let is_named = words.iter().any(|word| SECRET_ENDINGS.iter().any(|it| word.ends_with(it)))
        || words.windows(2).any(|pair| pair == ["api", "key"]);
    let looks_random = value.len() > LONGEST_NAME || value.bytes().any(|it| it.is_ascii_digit());
    let may_be_named = words.iter().any(|word| WEAK_WORDS.contains(word));
    // `PWD` and `GOOGLE_APPLICATION_CREDENTIALS` hold paths.
    let is_path = || Path::new(value).is_absolute() && Path::new(value).exists();
    (is_named || (may_be_named && looks_random)) && !is_path()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(name: &str, value: &str) -> String {
        let mut secrets = Secrets::default();
        secrets.consider(name, value);
        secrets.replace(value, "*").into()
    }

    #[test]
    fn secrets_are_known_by_name_and_in_urls() {
        for (name, value, expected) in [
            ("AWS_SECRET_ACCESS_KEY", "/wJalrXUtnFEMI/K7MDENG", "*"),
            ("PGPASSWORD", "correcthorsebattery", "*"),
            ("AZURE_OPENAI_KEY_2", "0a1b2c3d4e5f", "*"),
            ("AWS_BEARER_TOKEN_BEDROCK", "ABSKQmVkcm9j", "*"),
            ("authorization", "Bearer abcDEFghi", "Bearer *"),
            ("DATABASE_URL", "postgres://app:s3cr3t@pw@db/app", "postgres://app:*@db/app"),
            (
                "HOOK",
                "https://host/in?v=2024-10-21&token=abc123xyz",
                "https://host/in?v=2024-10-21&token=*",
            ),
        ] {
            assert_eq!(masked(name, value), expected, "{name}");
        }
    }

    #[test]
    fn ordinary_values_are_left_alone() {
        for (name, value) in [
            ("POSTGRES_PASSWORD", "postgres"),
            ("OPENAI_API_KEY", "not-needed"),
            ("MAX_TOKENS", "100000000"),
            ("TOKENIZERS_PARALLELISM", "false-for-now"),
            ("SORT_KEY", "created_at_desc"),
            ("GIT_AUTHOR_EMAIL", "a1@example.com"),
            ("SSH_AUTH_SOCK", "/run/agent.1234"),
            ("TOKEN_URL", "https://example.com/oauth2"),
            ("PWD", env!("CARGO_MANIFEST_DIR")),
            ("DATABASE_URL", "postgres://postgres:postgres@db/app"),
        ] {
            assert_eq!(masked(name, value), value, "{name}");
        }
    }
}
