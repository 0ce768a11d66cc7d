//! Finds a model in the catalog, or else the nearest older one of its family.

use super::name::Name;
use super::row::Row;
use super::{Model, catalog, rules};

/// Whose server a request goes to. Servers of one format take different fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(in crate::provider) enum Server {
    Anthropic,
    OpenAi,
    Google,
    /// Whoever offers Chat Completions at a URL that the user gave.
    Compatible,
    OpenRouter,
    Groq,
    DeepSeek,
    Mistral,
    XAi,
    Ollama,
    /// Another server on the user's own machine.
    Local,
}

/// What a base URL says about the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(in crate::provider) enum Host {
    /// OpenAI's own, in any region. It takes fields that its imitators refuse.
    OpenAi,
    Azure,
    #[default]
    Other,
}

impl Host {
    pub fn of(base_url: &str) -> Self {
        let uri = base_url.parse::<http::Uri>().unwrap_or_default();
        let host = format!(".{}", uri.host().unwrap_or_default().to_ascii_lowercase());
        let azure = [".openai.azure.com", ".ai.azure.com", ".cognitiveservices.azure.com"];
        if host.ends_with(".api.openai.com") {
            Self::OpenAi
        } else if azure.iter().any(|domain| host.ends_with(domain)) {
            Self::Azure
        } else {
            Self::Other
        }
    }
}

impl Server {
    /// The models that it sells, with its prices.
    fn own_models(self) -> &'static [Row] {
        match self {
            Self::Anthropic => catalog::ANTHROPIC,
            Self::OpenAi | Self::Compatible => catalog::OPENAI,
            Self::Google => catalog::GOOGLE,
            Self::OpenRouter => catalog::OPENROUTER,
            Self::Groq => catalog::GROQ,
            Self::DeepSeek => catalog::DEEPSEEK,
            Self::Mistral => catalog::MISTRAL,
            Self::XAi => catalog::XAI,
            Self::Ollama | Self::Local => &[],
        }
    }

    /// A local server's window is its own setting, and its names are the user's.
    fn is_local(self) -> bool {
        matches!(self, Self::Ollama | Self::Local)
    }
}

impl Model {
    /// The model with all that the catalog and the vendors' rules say about it.
    pub(in crate::provider) fn looked_up(mut self, server: Server) -> Self {
        let id = self.id.trim_start_matches("models/").to_ascii_lowercase();
        let name = Name::parse(if server.is_local() { "" } else { &id });
        let listed = server.own_models().iter().find(|row| row.name.eq_ignore_ascii_case(&id));
        let at_this_server = listed.or_else(|| relative(&name, server.own_models()));
        let at_its_maker = || relative(&name, makers_models(name.brand()));

        let mut facts =
            at_this_server.or_else(at_its_maker).map(Row::abilities).unwrap_or_default();
        facts.quirks.refuses_overflow = at_this_server.is_some();
        if let Some([usual, tiers @ ..]) = listed.map(|row| row.prices) {
            self.prices = Some(usual.prices);
            facts.price_tiers = tiers.into();
        }
        rules::apply(&mut facts, &name, server);
        Self { facts: facts.into(), ..self }
    }
}

/// For a gateway or a cloud, which serves a maker's models under the maker's names.
fn makers_models(brand: &str) -> &'static [Row] {
    match brand {
        "claude" => catalog::ANTHROPIC,
        "gpt" => catalog::OPENAI,
        "gemini" | "gemma" => catalog::GOOGLE,
        "grok" => catalog::XAI,
        "deepseek" => catalog::DEEPSEEK,
        _ if brand.ends_with("stral") => catalog::MISTRAL,
        _ => &[],
    }
}

/// The newest model of this family that is no newer than `name`. A new family of a large brand
/// takes after that brand's other models.
fn relative(name: &Name<'_>, rows: &'static [Row]) -> Option<&'static Row> {
    if name.family.is_empty() {
        return None;
    }
    let of_brand = rows.iter().filter(|row| row.name.contains(name.brand()));
    let candidates = of_brand.filter_map(|row| {
        let other = Name::parse(row.name);
        let is_family = other.family == name.family;
        let is_older = other.version.is_none_or(|version| name.is_at_least(version));
        let are_versioned = name.version.is_some() && other.version.is_some();
        let is_akin = are_versioned && name.has_uniform_brand() && other.has_uniform_brand();
        // Among a brand's models, the plainest name has the usual abilities.
        let plainness = usize::MAX - other.family.len();
        let rank = (is_family, other.version, plainness);
        (is_older && (is_family || is_akin)).then_some((rank, row))
    });
    candidates.max_by_key(|(rank, _)| *rank).map(|(_, row)| row)
}
