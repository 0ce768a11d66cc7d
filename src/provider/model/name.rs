//! Splits a model's name into its family and its version.

/// Words that begin a maker's own name, whatever a gateway or a cloud has put before them.
const BRANDS: [&str; 5] = ["claude", "gpt", "gemini", "gemma", "grok"];
/// Words that name a release, and not a family.
const RELEASE_WORDS: [&str; 3] = ["latest", "preview", "exp"];

/// A major and a minor number.
pub(super) type Version = (u32, u32);

/// `anthropic/claude-sonnet-5.6` and `claude-sonnet-5-6-20261201` are both the family
/// `["claude", "sonnet"]` at version `(5, 6)`.
#[derive(Debug, PartialEq)]
pub(super) struct Name<'a> {
    pub family: Vec<&'a str>,
    pub version: Option<Version>,
}

impl<'a> Name<'a> {
    /// `name` must be in lower case.
    pub fn parse(name: &'a str) -> Self {
        let branded = words(name).position(|word| BRANDS.contains(&word));
        let words: Vec<_> = match branded {
            Some(at) => words(name).skip(at).collect(),
            None => words(name.rsplit('/').next().unwrap_or(name)).collect(),
        };
        let mut family = Vec::new();
        let mut numbers = Vec::new();
        let mut is_past_version = false;
        for word in words {
            let digits = word.strip_prefix('v').unwrap_or(word);
            match digits.parse::<u32>() {
                // A date, or a part of one.
                Ok(_) if digits.len() > 2 || (digits.len() == 2 && digits.starts_with('0')) => {
                    is_past_version = true
                }
                Ok(number) if !is_past_version => numbers.push(number),
                Ok(_) => {}
                Err(_) => {
                    is_past_version = !numbers.is_empty();
                    if !RELEASE_WORDS.contains(&word) {
                        family.push(word);
                    }
                }
            }
        }
        let version = numbers.first().map(|&major| (major, numbers.get(1).copied().unwrap_or(0)));
        Self { family, version }
    }

    /// The family's first word.
    pub fn brand(&self) -> &'a str {
        self.family.first().copied().unwrap_or_default()
    }

    /// Whether all of the brand's models of one version are much alike.
    pub fn has_uniform_brand(&self) -> bool {
        BRANDS.contains(&self.brand()) && !self.is("oss")
    }

    /// Whether the family has this word.
    pub fn is(&self, word: &str) -> bool {
        self.family.contains(&word)
    }

    /// A name without a version stands for the newest.
    pub fn is_at_least(&self, version: Version) -> bool {
        self.version.is_none_or(|own| own >= version)
    }
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}
