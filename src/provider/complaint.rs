//! Reads the wording of a server's refusal. No vendor has codes for these causes, and every new
//! server words them anew, so this looks for kinds of words and not only for known sentences.

/// Known ways to say that a prompt is over the window.
const OVERFLOW: &[&str] = &[
    "context length",
    "context window",
    "context size",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "maximum prompt length",
    "input token count",
    "model token limit",
    "range of input length",
    "reduce the length of the messages",
];
/// Any other way names one of these, and says that there is too much of it.
const WHOLE_REQUEST: &[&str] = &[
    "token",
    "prompt",
    "input",
    "context",
    "conversation",
    "message",
    "history",
    "payload",
    "content",
    "request is",
    "request has",
    "request size",
    "request too",
    "request exceed",
    "body",
    "sequence",
];
const TOO_MUCH: &[&str] = &[
    "exceed",
    "too long",
    "too large",
    "too big",
    "too many",
    "too much",
    "more than",
    "longer than",
    "larger than",
    "greater than",
    "bigger than",
    "at most",
    "overflow",
    "not fit",
    "n't fit",
    "beyond",
    "over the",
    "above the",
    "maximum",
    "limit is",
    "limit of",
    "limited to",
    "shorten",
    "shorter",
    "is full",
    "no room",
];
/// Parts of a request that are not its history.
const SETTINGS: &[&str] = &[
    "max_tokens",
    "max tokens",
    "max_completion",
    "max_output",
    "maxoutput",
    "max_new_tokens",
    "completion tokens",
    "output tokens",
    "budget",
    "temperature",
    "top_p",
    "top_k",
    "tools",
    "tool_choice",
    "function",
    "schema",
    "description",
    "name'",
    ".name",
    "cache",
    "stop seq",
    "metadata",
    "header",
];
/// With one of these, a refusal is not about a size at all.
const OTHER_CAUSES: &[&str] = &[
    "quota",
    "credit",
    "billing",
    "allowance",
    "rate limit",
    "per day",
    "per minute",
    "per month",
    "daily",
    "weekly",
    "monthly",
    "api key",
    "expired",
    "safety",
    "blocked",
    "policy",
    "moderation",
    "flagged",
    "should be greater",
    "must be greater",
    "at least",
];
/// Fields that hold the history. A refusal that names any other field is about that one.
const HISTORY_FIELDS: &[&str] =
    &["content", "contents", "text", "input", "messages", "output", "parts", "prompt"];
const IMAGES: &[&str] = &[
    "image",
    "multimodal",
    "multi-modal",
    "modalit",
    "media_type",
    "media type",
    "mime",
    "base64",
    "inline_data",
    "inlinedata",
    "pixel",
    "picture",
    "attachment",
    "content type",
    "content part",
    "only text",
    "text only",
    "text-only",
    "only supports text",
    "must be a string",
];
const TEXT_ONLY: &[&str] = &[
    "unknown variant `image",
    "image input is not supported",
    "image inputs are not supported",
    "images are not supported",
    "image_url is only supported",
    "support image",
    "support vision",
    "support multimodal",
    "not a multimodal",
    "not multimodal",
    "text-only",
    "only supports text",
];
/// With one of these, a refusal is about one image, and the model may take others.
const ONE_IMAGE: &[&str] = &[
    "format",
    "type",
    "larger",
    "size",
    "dimension",
    "pixel",
    "animated",
    "more than",
    "result",
    "role",
];
const IMAGE_SIZE: &[&str] = &["pixel", "width", "height", "dimension", "resolution", "mb", "byte"];
const STALE_REASONING: &[&str] = &[
    "signature",
    "encrypted_content",
    "encrypted content",
    "different conversation",
    "thinking block",
    "`thinking` block",
    "redacted_thinking",
    "type 'reasoning'",
    "server_tool_use",
    "srvtoolu",
];
/// All the words of a refusal that names no cause.
const VAGUE: &[&str] = &[
    "http",
    "bad",
    "invalid",
    "request",
    "error",
    "contains",
    "an",
    "argument",
    "provider",
    "returned",
    "no",
    "message",
    "the",
    "server",
    "reported",
    "unprocessable",
    "entity",
    "input",
];
/// Words that lead up to the number of a limit.
const LIMIT: &[&str] =
    &["maximum", "max", "limit", "size", "window", "most", "than", "allowed", "be", ">", "<", "<="];

/// A refusal's text, in lower case.
pub(crate) struct Complaint(String);

impl Complaint {
    pub fn new(text: &str) -> Self {
        Self(text.to_lowercase())
    }

    pub fn mentions(&self, any_of: &[&str]) -> bool {
        any_of.iter().any(|phrase| self.0.contains(phrase))
    }

    pub fn has_word(&self, word: &str) -> bool {
        self.0.split(|c: char| !c.is_alphanumeric()).any(|it| it == word)
    }

    /// Whether it says, in words that servers are known to use, that the prompt is too long.
    pub fn is_known_overflow(&self) -> bool {
        self.mentions(OVERFLOW)
    }

    /// Whether it says in any words that the prompt is too long.
    pub fn is_overflow(&self) -> bool {
        let has_other_cause = self.mentions(OTHER_CAUSES) || self.is_about_images();
        self.is_known_overflow()
            || (self.mentions(TOO_MUCH) && self.is_about_the_history() && !has_other_cause)
    }

    /// The first thing that a refusal names is what it is about.
    fn is_about_the_history(&self) -> bool {
        // This is how Pydantic begins, about any field.
        let text = self.0.replace("input should", "");
        let found = |phrase: &&str| text.find(phrase).map(|at| (at, at + phrase.len()));
        let Some((start, end)) = WHOLE_REQUEST.iter().filter_map(found).min() else { return false };
        let setting = SETTINGS.iter().filter_map(found).min().map_or(usize::MAX, |(at, _)| at);
        // "Input schema" and "the request has 200 tools" are about their last word.
        let leads_to_setting = text.get(end..setting).is_some_and(|between| {
            let between = between.replace("too many", "");
            between.chars().all(|c| c.is_ascii_digit() || c == ' ' || c == '_')
        });
        start < setting && !leads_to_setting && !self.names_another_field()
    }

    /// Whether it has a path such as `messages[2].name`.
    fn names_another_field(&self) -> bool {
        let paths = self.0.split(|c: char| !c.is_alphanumeric() && !"_.[]".contains(c));
        let mut fields = paths
            .filter(|path| path.starts_with("messages") || path.starts_with("input"))
            .filter_map(|path| {
                path.trim_end_matches(|c: char| !c.is_alphabetic()).rsplit_once('.')
            });
        fields.any(|(_, field)| !HISTORY_FIELDS.contains(&field))
    }

    /// Whether it sets a count that is near `tokens` against a lower one, in whatever language.
    pub fn compares_a_size_near(&self, tokens: u64) -> bool {
        let counts: Vec<_> =
            self.terms().filter_map(number).filter(|&count| count >= 1000).collect();
        let is_ours = |count: u64| (tokens / 2..=tokens.saturating_mul(2)).contains(&count);
        let has_lower = |count: u64| counts.iter().any(|&other| other < count);
        let has_other_cause = self.mentions(OTHER_CAUSES)
            || self.names_another_field()
            || (self.mentions(SETTINGS) && !self.is_about_the_history());
        !has_other_cause && counts.iter().any(|&count| is_ours(count) && has_lower(count))
    }

    pub fn is_about_images(&self) -> bool {
        self.mentions(IMAGES) || self.has_word("vision")
    }

    pub fn says_too_many_images(&self) -> bool {
        let terms: Vec<_> = self.terms().collect();
        let counts_them = terms.windows(2).any(|it| number(it[0]).is_some() && it[1] == "images");
        let is_about_all = self.mentions(&["too many", "many-image", "number of image", "total"]);
        let sets_a_limit = self.mentions(&["at most", "up to", "images per"]);
        self.is_about_images()
            && (is_about_all || ((counts_them || sets_a_limit) && !self.mentions(IMAGE_SIZE)))
    }

    /// Whether it says that the model takes no images at all.
    pub fn says_text_only(&self) -> bool {
        self.mentions(&TEXT_ONLY[..1]) || (self.mentions(TEXT_ONLY) && !self.mentions(ONE_IMAGE))
    }

    /// Whether it refuses signed or encrypted parts of earlier replies.
    pub fn is_about_stale_reasoning(&self) -> bool {
        self.mentions(STALE_REASONING)
    }

    pub fn names_no_cause(&self) -> bool {
        let said = self.0.split("(request id").next().unwrap_or_default();
        let mut words = said.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
        words.all(|word| VAGUE.contains(&word))
    }

    /// The highest number under `below` that it gives as a limit. Too high a guess is corrected by
    /// the next refusal, but too low a guess would stay.
    pub fn stated_limit(&self, below: u64) -> Option<u64> {
        let terms: Vec<_> = self.terms().collect();
        let limits = terms.iter().enumerate().filter_map(|(at, term)| {
            let leads_up = terms[at.saturating_sub(4)..at].iter().any(|it| LIMIT.contains(it));
            number(term).filter(|&limit| leads_up && limit < below)
        });
        limits.max()
    }

    /// Words and numbers, without the punctuation around them.
    fn terms(&self) -> impl Iterator<Item = &str> {
        let terms = self.0.split(|c: char| c.is_whitespace() || "()[]{}:;'\"`".contains(c));
        terms.map(|term| term.trim_matches(['.', ','])).filter(|term| !term.is_empty())
    }
}

fn number(term: &str) -> Option<u64> {
    term.replace(',', "").parse().ok()
}
