//! Tells a secret from a setting, by its name and its look. Masking a setting would garble ordinary
//! text.

use std::path::Path;

use super::Secrets;

const SHORTEST_SECRET: usize = 8;
/// Up to this length, plain words are a placeholder such as `postgres` or `not-needed`.
const LONGEST_PLACEHOLDER: usize = 11;
/// Up to this length, a "key" without a digit is a name such as that of a column.
const LONGEST_NAME: usize = 24;

/// In a name with more words after the secret one, a shorter value is a setting.
const SHORTEST_RANDOM: usize = 16;
/// A line of a longer secret, such as a PEM key, can be shown alone.
const SHORTEST_LINE: usize = 32;

/// A word of a secret's name ends in one of these.
const SECRET_ENDINGS: &[&str] = &[
    "secret",
    "secrets",
    "token",
    "password",
    "passwd",
    "passphrase",
    "apikey",
    "accountkey",
    "accesskey",
    "credential",
    "credentials",
    "authorization",
    "cookie",
    "signature",
];
const SECRET_WORDS: &[&str] = &["pass", "pwd"];
/// These also have other meanings.
const WEAK_WORDS: &[&str] = &["key", "keys", "auth", "pat", "sig"];
/// A name that ends in one of these says something about a secret, and holds none.
const SETTING_WORDS: &[&str] = &[
    "arn", "dir", "domain", "endpoint", "file", "header", "helper", "host", "name", "path", "sock",
    "user", "version",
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
            self.consider_login(rest);
        }
        // A URL's query, or a connection string.
        for (name, value) in value.split(['?', '&', ';', ' ']).filter_map(|it| it.split_once('=')) {
            if is_secret(name, value) {
                self.insert(value);
            }
        }
        let value =
            ["Bearer ", "Basic "].iter().find_map(|it| value.strip_prefix(it)).unwrap_or(value);
        if is_secret(name, value) {
            self.insert(value);
            let lines =
                value.lines().filter(|it| it.len() >= SHORTEST_LINE && !it.starts_with("-----"));
            lines.for_each(|line| self.insert(line));
        }
    }

    /// `rest` is what follows the scheme of a URL.
    fn consider_login(&mut self, rest: &str) {
        let authority = rest.split(['/', '?']).next().unwrap_or_default();
        if let Some((login, _)) = authority.rsplit_once('@') {
            match login.split_once(':') {
                Some((_, password)) if is_secret("password", password) => self.insert(password),
                // A token often stands in place of the user.
                None if login.len() > LONGEST_NAME => self.insert(login),
                _ => {}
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
    let Some(last) =
        words.last().filter(|it| !SETTING_WORDS.contains(it) && !words.contains(&"public"))
    else {
        return false;
    };
    let is_strong = |word: &&str| {
        SECRET_WORDS.contains(word) || SECRET_ENDINGS.iter().any(|it| word.ends_with(it))
    };
    let is_weak = |word: &&str| WEAK_WORDS.contains(word);
    let has_digit = value.bytes().any(|byte| byte.is_ascii_digit());
    let is_named = if is_strong(last) || words.ends_with(&["api", "key"]) {
        true
    } else if is_weak(last) {
        let is_file_name = value.contains('/') && value.contains('.') && !value.contains('\n');
        (has_digit || value.len() > LONGEST_NAME) && !is_file_name
    } else {
        words.iter().any(|word| is_strong(word) || is_weak(word))
            && has_digit
            && value.len() >= SHORTEST_RANDOM
    };
    is_named && !is_a_place(value)
}

/// `PWD` and `GOOGLE_APPLICATION_CREDENTIALS` hold paths. A key in base64 may begin with a `/` too.
fn is_a_place(value: &str) -> bool {
    ["./", "../", "~/", "http://", "https://"].iter().any(|start| value.starts_with(start))
        || (Path::new(value).is_absolute() && Path::new(value).exists())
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
            ("AWS_BEARER_TOKEN_BEDROCK", "ABSKQmVkcm9ja0FQSQ", "*"),
            ("MYSQL_PWD", "CorrectHorse", "*"),
            ("VAULT_SECRET_ID", "841771dc-11c9-bbc7-bcac-6a3945a69cd9", "*"),
            ("STORAGE", "AccountName=a;AccountKey=Zm9vYmFy==", "AccountName=a;AccountKey=*"),
            ("DSN", "host=db password=Sunshine1", "host=db password=*"),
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
            ("SECRET_MANAGER_REGION", "us-east-1"),
            ("TOKEN_EXPIRY", "86400000"),
            ("AUTH0_AUDIENCE", "https://api.example.com/v2"),
            ("S3_KEY", "data/2024/report.csv"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "./service-account.json"),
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
