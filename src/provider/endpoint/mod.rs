//! The provider for real servers: a codec, a URL, a key and a transport.

mod attempts;
mod body;
mod correction;
mod key;
mod portable;
mod reply;
mod send;
mod silence;
#[cfg(feature = "websocket")]
mod socket;
mod vendor;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

use super::codec::Dialect;
use super::model::{Host, Server};
use super::{
    Cache, DEFAULT_MAX_MESSAGE_BYTES, DeltaStream, Facts, Model, Prices, Provider, Request,
    ThinkingStyle,
};
use crate::error::{BoxError, Error};
use crate::secrets::Secrets;
use crate::sync::lock;
use crate::transport::Transport;
use attempts::Attempts;
pub(crate) use body::HistoryCache;
use key::Key;
pub use portable::Portable;
use vendor::Vendor;

/// OpenAI's key must not go to another server of its format.
const COMPATIBLE_KEY: &str = "OPENAI_COMPATIBLE_API_KEY";
const OWN_FIELDS: &str =
    "contents input instructions messages stream system systemInstruction tools";

/// How requests to OpenAI's Responses API travel. Every other format uses server-sent events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Connection {
    /// A WebSocket to OpenAI's own server if the `websocket` feature is on, and otherwise `Sse`.
    #[default]
    Auto,
    /// An HTTP request for each reply.
    Sse,
    /// One WebSocket for each conversation, which carries only the new items. It reconnects, and
    /// falls back to `Sse` for a while if that fails. Needs the `websocket` feature.
    WebSocket,
}

impl std::str::FromStr for Connection {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        serde_json::from_value(name.into())
            .map_err(|error| Error::config("not a kind of connection").with_cause(error))
    }
}

/// A model behind an HTTP API. Cheap to clone, and clones share their connections.
///
/// It knows the [facts](Facts) and prices of the vendors' models, and guesses those of a newer name
/// from its family. When a server's refusal contradicts a fact, the endpoint corrects it, asks again,
/// and remembers the correction for all its clones.
///
/// The setters cannot fail. A bad URL or a missing key is reported when the agent is built.
///
/// ```
/// use pi_agent::Endpoint;
///
/// let claude = Endpoint::anthropic("claude-sonnet-5-6");
/// let local = Endpoint::openai_compatible("http://localhost:8080/v1", "qwen3");
/// ```
#[derive(Clone)]
pub struct Endpoint(Arc<Mutex<Arc<Config>>>);

#[derive(Clone)]
struct Config {
    vendor: &'static Vendor,
    model: Model,
    base_url: String,
    key: Key,
    headers: HeaderMap,
    /// Those of the key, the headers and the URL.
    secrets: Secrets,
    body_fields: Map<String, Value>,
    dialect: Dialect,
    connection: Connection,
    has_own_prices: bool,
    idle_timeout: Duration,
    max_event_bytes: usize,
    transport: Option<Arc<dyn Transport>>,
    has_own_transport: bool,
    /// The first bad value that a setter was given.
    mistake: Option<Error>,
}

impl Endpoint {
    /// Anthropic's Messages API, with the key in `ANTHROPIC_API_KEY`.
    pub fn anthropic(model: impl AsRef<str>) -> Self {
        Self::of(vendor::ANTHROPIC, model)
    }

    /// OpenAI's Responses API, with the key in `OPENAI_API_KEY`.
    pub fn openai(model: impl AsRef<str>) -> Self {
        Self::of(vendor::OPENAI, model)
    }

    /// Google's Gemini API, with the key in `GEMINI_API_KEY`.
    pub fn google(model: impl AsRef<str>) -> Self {
        Self::of(vendor::GOOGLE, model)
    }

    /// Any server that speaks OpenAI's Chat Completions. `base_url` usually ends in `/v1`.
    ///
    /// It has no key until you give it one, so that one vendor's never reaches another.
    pub fn openai_compatible(base_url: impl AsRef<str>, model: impl AsRef<str>) -> Self {
        Self::of(vendor::OPENAI_COMPATIBLE, model).base_url(base_url).edit(|it| it.key = Key::None)
    }

    /// Chooses the provider at run time, with its usual URL and key variable.
    ///
    /// The names are `anthropic`, `openai`, `google` and `openai-compatible`, which reads
    /// `OPENAI_COMPATIBLE_API_KEY` at a URL other than OpenAI's; and `openrouter`, `groq`, `deepseek`, `mistral`, `xai`, `ollama`, `llama.cpp`
    /// and `vllm`, which each read only a variable of their own.
    pub fn named(provider: impl AsRef<str>, model: impl AsRef<str>) -> Result<Self, Error> {
        Ok(Self::of(vendor::named(provider.as_ref())?, model))
    }

    fn of(vendor: &'static Vendor, model: impl AsRef<str>) -> Self {
        #[cfg(feature = "http")]
        let transport = Some(Arc::new(crate::transport::HttpTransport::new()) as _);
        #[cfg(not(feature = "http"))]
        let transport = None;
        let config = Config {
            vendor,
            model: Model::new(vendor.codec.api(), vendor.name, model.as_ref())
                .looked_up(vendor.server),
            base_url: String::new(),
            key: Key::from_env(vendor.key_variable),
            headers: HeaderMap::new(),
            secrets: Secrets::default(),
            body_fields: Map::new(),
            dialect: Dialect { cache: Cache::default(), server: vendor.server, host: Host::Other },
            connection: Connection::Auto,
            has_own_prices: false,
            idle_timeout: Duration::from_secs(300),
            max_event_bytes: DEFAULT_MAX_MESSAGE_BYTES,
            transport,
            has_own_transport: false,
            mistake: None,
        };
        Self::with(Arc::new(config)).base_url(vendor.base_url)
    }

    /// Sends requests to another server that speaks the same format.
    #[must_use]
    pub fn base_url(self, url: impl AsRef<str>) -> Self {
        self.edit(|it| {
            it.base_url = url.as_ref().trim().trim_end_matches('/').to_owned();
            it.dialect.host = Host::of(&it.base_url);
            if it.dialect.server == Server::Compatible && matches!(it.key, Key::Variable(..)) {
                let is_openai = it.dialect.host == Host::OpenAi;
                it.key =
                    Key::from_env(if is_openai { it.vendor.key_variable } else { COMPATIBLE_KEY });
            }
        })
    }

    /// Sets the key.
    #[must_use]
    pub fn api_key(self, key: impl Into<String>) -> Self {
        self.edit(|it| it.key = Key::fixed(key.into()))
    }

    /// Asks for the key before every request and every retry, for tokens that expire.
    #[must_use]
    pub fn api_key_with<F>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        self.edit(|it| it.key = Key::Fetched(Arc::new(move || Box::pin(fetch())), Arc::default()))
    }

    /// Adds a header to every request, or replaces one of ours. Its value is treated as a secret.
    #[must_use]
    pub fn header(self, name: &str, value: impl AsRef<str>) -> Self {
        self.edit(|it| match (HeaderName::try_from(name), HeaderValue::try_from(value.as_ref())) {
            (Ok(name), Ok(mut value)) => {
                value.set_sensitive(true);
                it.headers.insert(name, value);
            }
            _ => it.refuse(format!("the header {name:?} has a character that HTTP does not allow")),
        })
    }

    /// Adds a top-level field to every request body, or replaces one of our options. An object is
    /// merged into ours, and null removes a field.
    #[must_use]
    pub fn body_field(self, name: &str, value: impl Into<Value>) -> Self {
        self.edit(|it| {
            if OWN_FIELDS.split(' ').any(|own| own == name) {
                it.refuse(format!("the body field `{name}` is the agent's own, and cannot be set"));
            }
            it.body_fields.insert(name.to_owned(), value.into());
        })
    }

    /// Sets what tokens cost, for a prompt of any size, in place of the catalog's prices.
    #[must_use]
    pub fn prices(self, prices: Prices) -> Self {
        self.edit(|it| {
            it.model.prices = Some(prices);
            it.model.facts_mut().price_tiers.clear();
            it.has_own_prices = true;
        })
    }

    /// Changes what is known about the model.
    ///
    /// ```
    /// use pi_agent::{Endpoint, Thinking};
    ///
    /// let model = Endpoint::openai_compatible("http://localhost:8080/v1", "qwen3").facts(|facts| {
    ///     facts.max_output = Some(8192);
    ///     facts.thinking_levels = vec![Thinking::Off, Thinking::High];
    /// });
    /// ```
    #[must_use]
    pub fn facts(self, change: impl FnOnce(&mut Facts)) -> Self {
        self.edit(|it| change(it.model.facts_mut()))
    }

    /// Sets the model's context window, in tokens.
    #[must_use]
    pub fn context_window(self, tokens: u64) -> Self {
        self.facts(|facts| facts.context_window = Some(tokens))
    }

    /// Sets how long the server should cache the prompt. [`Cache::Short`] by default.
    #[must_use]
    pub fn cache(self, cache: Cache) -> Self {
        self.edit(|it| {
            it.dialect.cache = cache;
            if it.dialect.server == Server::Anthropic && !it.has_own_prices {
                // The catalog has only the price of the short cache.
                let factor = if cache == Cache::Long { 2.0 } else { 1.25 };
                let reprice = |prices: &mut Prices| prices.cache_write = prices.input * factor;
                if let Some(prices) = &mut it.model.prices {
                    reprice(prices);
                }
                for tier in &mut it.model.facts_mut().price_tiers {
                    reprice(&mut tier.prices);
                }
            }
        })
    }

    /// Sets how a Claude or Gemini model is asked to think, where its name does not tell.
    #[must_use]
    pub fn thinking_style(self, style: ThinkingStyle) -> Self {
        self.facts(|facts| facts.thinking_style = style)
    }

    /// Chooses between a WebSocket and server-sent events.
    #[must_use]
    pub fn connection(self, connection: Connection) -> Self {
        self.edit(|it| it.connection = connection)
    }

    /// Replaces images with a line of text, for a model that takes none.
    #[must_use]
    pub fn text_only(self) -> Self {
        self.facts(|facts| facts.images = false)
    }

    /// Sets how long the server may be silent, before its headers or between chunks. 300 seconds
    /// by default. A slow reply as a whole is never cut.
    #[must_use]
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        self.edit(|it| it.idle_timeout = timeout)
    }

    /// Sets the size of the largest server-sent event. 32 MiB by default.
    #[must_use]
    pub fn max_event_bytes(self, limit: usize) -> Self {
        self.edit(|it| it.max_event_bytes = limit)
    }

    /// Sends requests through `transport`.
    #[must_use]
    pub fn transport(self, transport: impl Transport) -> Self {
        self.edit(|it| {
            (it.transport, it.has_own_transport) = (Some(Arc::new(transport) as _), true)
        })
    }

    /// The result is an endpoint of its own, so that clones of `self` do not change.
    fn edit(self, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = self.config();
        drop(self);
        let changed = Arc::make_mut(&mut config);
        change(changed);
        changed.secrets = changed.find_secrets();
        Self::with(config)
    }

    fn with(config: Arc<Config>) -> Self {
        Self(Arc::new(Mutex::new(config)))
    }

    fn config(&self) -> Arc<Config> {
        lock(&self.0).clone()
    }

    /// Keeps corrected facts, for this endpoint and its clones.
    fn remember(&self, corrected: Arc<Config>) {
        *lock(&self.0) = corrected;
    }
}

impl Config {
    fn with_facts(&self, change: impl FnOnce(&mut Facts)) -> Arc<Self> {
        let mut changed = self.clone();
        change(changed.model.facts_mut());
        Arc::new(changed)
    }

    fn find_secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.consider("url", &self.base_url);
        secrets.consider("api key", self.key.fixed_text().unwrap_or_default());
        for (name, value) in &self.headers {
            secrets.consider(name.as_str(), value.to_str().unwrap_or_default());
        }
        secrets
    }

    fn refuse(&mut self, message: String) {
        self.mistake.get_or_insert(Error::config(message));
    }
}

impl Provider for Endpoint {
    fn stream(&self, request: Request) -> DeltaStream {
        Attempts::new(self, request).boxed()
    }

    fn model(&self) -> Model {
        self.config().model.clone()
    }

    fn check(&self) -> Result<(), Error> {
        self.config().ready().map(drop)
    }

    fn portable(&self) -> Option<Portable> {
        self.config().portable()
    }

    fn secrets(&self) -> Secrets {
        let config = self.config();
        let mut secrets = config.secrets.clone();
        secrets.merge(&config.key.fetched());
        secrets
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("model", &self.model().id).finish_non_exhaustive()
    }
}
