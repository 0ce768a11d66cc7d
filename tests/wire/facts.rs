//! What is known about models, and how a server's refusal corrects it.

use pi_agent::provider::{Budget, Cache, Fallback, Model, Prices, Temperature};

use crate::support::*;

fn model(provider: &str, name: &str) -> Model {
    Endpoint::named(provider, name).unwrap().model()
}

#[test]
fn a_newer_name_has_its_familys_abilities_and_no_price() {
    for (provider, newer, known) in [
        ("anthropic", "claude-sonnet-5-7", "claude-sonnet-5-6"),
        ("anthropic", "claude-opus-6-20270301", "claude-opus-5-6"),
        ("anthropic", "us.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
        ("openai", "gpt-6.4-sol", "gpt-6.2-sol"),
        ("openai", "gpt-4.1-2025-04-14", "gpt-4.1"),
        ("google", "gemini-3.9-flash", "gemini-3.8-flash"),
        ("deepseek", "deepseek-v5-pro", "deepseek-v4-pro"),
        ("openrouter", "anthropic/claude-sonnet-6", "anthropic/claude-sonnet-5.6"),
    ] {
        let (newer, mut known) = (model(provider, newer), model(provider, known));
        assert_eq!(newer.prices, None, "{}", newer.id);
        assert!(known.prices.is_some(), "{}", known.id);
        known.facts_mut().price_tiers.clear();
        assert_eq!(newer.facts, known.facts, "{}", newer.id);
    }
}

#[test]
fn a_new_family_takes_after_its_brand_and_an_older_or_local_name_after_nothing() {
    let new = model("anthropic", "claude-sonata-6");
    assert_eq!((new.facts.max_output, new.facts.temperature), (Some(128_000), Temperature::Never));
    for (provider, name) in [
        ("anthropic", "claude-3-5-haiku-20241022"),
        ("openai-compatible", "gpt-oss-20b"),
        ("openai-compatible", "qwen3"),
        ("ollama", "gemma-4-31b-it"),
        ("llama.cpp", "gpt-5.5"),
    ] {
        let model = model(provider, name);
        assert_eq!((model.facts.context_window, model.prices), (None, None), "{name}");
    }
}

#[test]
fn a_long_prompt_pays_its_tier_and_a_long_cache_its_price() {
    let dollars = |endpoint: &dyn Provider, usage| endpoint.model().cost(&usage).unwrap().total;
    let input = |input| Usage { input, ..Usage::default() };
    let haiku = Endpoint::anthropic("claude-haiku-5-5");
    assert_eq!(dollars(&haiku, input(100_000)), 0.01);
    assert_eq!(dollars(&haiku, input(200_000)), 0.1);

    let written = Usage { cache_write: 1_000_000, ..Usage::default() };
    let sonnet = Endpoint::anthropic("claude-sonnet-5-6");
    assert_eq!(dollars(&sonnet, written), 2.5);
    assert_eq!(dollars(&sonnet.cache(Cache::Long), written), 4.0);

    let flat = Prices { input: 0.2, output: 1.0, cache_read: 0.0, cache_write: 0.0 };
    let own = haiku.clone().prices(flat);
    assert_eq!(dollars(&own, input(200_000)), 0.04);
    let both = Fallback::new(own).or(haiku);
    assert_eq!([input(100_000), input(200_000)].map(|it| dollars(&both, it)), [0.02, 0.1]);
}

#[tokio::test]
async fn a_known_model_has_a_cost_and_fits_a_budget_in_dollars() {
    let server = Server::new([Format::Anthropic.says("ok")]);
    let budget = Budget::dollars(1.0);
    let claude = budget.wrap(Format::Anthropic.endpoint("claude-sonnet-5-6", &server));
    let outcome = Agent::builder(claude).build().unwrap().prompt("go").await.unwrap();
    let expected = (10.0 * 2.0 + 20.0 * 0.1 + 5.0 * 10.0) / 1e6;
    assert!((outcome.usage().cost.unwrap().total - expected).abs() < 1e-12);
    assert!((budget.spent() - expected).abs() < 1e-12);
}

#[tokio::test]
async fn the_lowest_level_takes_no_more_than_a_budget_has_reserved() {
    let server = Server::new([Format::Anthropic.says("ok")]);
    let claude = Budget::dollars(1.0).wrap(Format::Anthropic.endpoint("claude-opus-5-6", &server));
    let agent = Agent::builder(claude).thinking(Thinking::Off).max_tokens(500).build().unwrap();
    agent.prompt("go").await.unwrap();
    assert_eq!(server.last().json()["max_tokens"], 500);
}

#[tokio::test]
async fn each_model_gets_the_nearest_level_and_a_temperature_only_where_it_takes_one() {
    use Thinking::*;
    let effort = |effort: &str| json!({ "effort": effort });
    let kind = |kind: &str| json!({ "thinking": { "type": kind } });
    let chat = |effort: &str| json!({ "reasoning_effort": effort });
    for (provider, name, level, expected, has_temperature) in [
        ("openai", "gpt-5.5", Minimal, Some(effort("low")), false),
        ("openai", "gpt-5.5", Max, Some(effort("xhigh")), false),
        ("openai", "gpt-5.5", Off, Some(effort("none")), true),
        ("openai", "gpt-5.5", Default, None, false),
        ("openai", "gpt-5.1", Default, None, true),
        ("openai", "gpt-4.1", High, None, true),
        ("openai", "gpt-6.2-sol", Off, Some(effort("low")), false),
        ("openai-compatible", "gpt-5.6-sol", Max, Some(chat("xhigh")), false),
        ("anthropic", "claude-sonnet-5-6", Default, None, false),
        ("anthropic", "claude-sonnet-5-6", Off, Some(effort("low")), false),
        ("anthropic", "claude-sonnet-5-5", Off, Some(kind("between_tools")), false),
        ("anthropic", "claude-sonnet-5", Off, Some(kind("disabled")), false),
        ("anthropic", "claude-opus-4-7", Default, None, false),
        ("anthropic", "claude-opus-4-6", Default, None, true),
        ("google", "gemini-2.5-flash", Off, Some(json!({ "thinkingBudget": 0 })), true),
        ("google", "gemini-2.5-pro", Off, Some(json!({ "thinkingBudget": 1024 })), true),
        ("google", "gemini-4-neon", Max, Some(json!({ "thinkingLevel": "XHIGH" })), true),
        ("google", "gemma-4-31b-it", Medium, Some(json!({ "thinkingLevel": "HIGH" })), true),
        ("deepseek", "deepseek-flash", Off, Some(kind("disabled")), true),
        ("groq", "openai/gpt-oss-120b", Max, Some(chat("high")), true),
        ("mistral", "mistral-medium-latest", Low, Some(chat("high")), true),
        ("xai", "grok-4.6", Minimal, Some(chat("low")), true),
        ("ollama", "qwen3", XHigh, Some(chat("max")), true),
    ] {
        let body = Vendor::new(provider, name).sent(|it| it.thinking(level).temperature(0.5)).await;
        let text = body.to_string();
        match expected {
            Some(expected) => assert!(occurs(&expected, &body), "{body}"),
            None => assert!(!text.contains("effort") && !text.contains("thinking"), "{body}"),
        }
        assert_eq!(text.contains("temperature"), has_temperature, "{body}");
    }
}

#[tokio::test]
async fn an_output_limit_stays_under_the_models_cap() {
    let sonnet = Vendor::new("anthropic", "claude-sonnet-5-6");
    assert_eq!(sonnet.sent(|it| it).await["max_tokens"], 128_000);
    assert_eq!(sonnet.sent(|it| it.max_tokens(500_000)).await["max_tokens"], 128_000);

    let haiku = Vendor::new("anthropic", "claude-haiku-4-5");
    let body = haiku.sent(|it| it.max_tokens(60_000).thinking(Thinking::High)).await;
    assert_eq!(
        (&body["max_tokens"], &body["thinking"]["budget_tokens"]),
        (&json!(64_000), &json!(16_384))
    );
}

#[tokio::test]
async fn a_refusal_corrects_a_guess_once_for_every_clone() {
    use Format::*;
    let thinking = |it: AgentBuilder| it.thinking(Thinking::Minimal);
    let off = |it: AgentBuilder| it.thinking(Thinking::Off);
    let warm = |it: AgentBuilder| it.temperature(0.5);
    let long = |it: AgentBuilder| it.max_tokens(9000);
    let usual = |it: AgentBuilder| it;
    type Setup = fn(AgentBuilder) -> AgentBuilder;
    let cases: [(Format, Setup, &str, &str, Value); 11] = [
        (
            Chat,
            thinking,
            "invalid reasoning value: 'minimal' (must be \"low\", \"high\")",
            "/reasoning_effort",
            json!("low"),
        ),
        (
            Chat,
            thinking,
            "reasoning_effort minimal is not available",
            "/reasoning_effort",
            json!("low"),
        ),
        (
            Chat,
            off,
            "Unrecognized request argument supplied: reasoning_effort",
            "/reasoning_effort",
            Value::Null,
        ),
        (Chat, warm, "Unsupported parameter: 'temperature'", "/temperature", Value::Null),
        (
            Chat,
            long,
            "'max_tokens' is not supported. Use 'max_completion_tokens'.",
            "/max_completion_tokens",
            json!(9000),
        ),
        (
            Chat,
            long,
            "max_tokens is too large: 9000. It supports at most 4,096 completion tokens.",
            "/max_tokens",
            json!(4096),
        ),
        (
            Chat,
            long,
            "The maximum context length is 8192 tokens. You asked for 9001 (9000 in the completion).",
            "/max_tokens",
            json!(8192),
        ),
        (
            Anthropic,
            usual,
            "max_tokens: 32000 > 8192, which is the maximum allowed",
            "/max_tokens",
            json!(8192),
        ),
        (
            Anthropic,
            thinking,
            "\"thinking.type.enabled\" is not supported. Use \"adaptive\".",
            "/thinking/type",
            json!("adaptive"),
        ),
        (
            Responses,
            thinking,
            "Unsupported parameter: 'reasoning.effort' is not supported",
            "/reasoning",
            Value::Null,
        ),
        (
            Gemini,
            thinking,
            "Thinking budget is not supported for this model.",
            "/generationConfig/thinkingConfig/thinkingLevel",
            json!("MINIMAL"),
        ),
    ];
    for (format, setup, refusal, field, expected) in cases {
        let server = Server::new([Response::refusal(refusal), format.says("ok")]);
        let endpoint = format.endpoint("m", &server);
        for _ in 0..2 {
            let agent = setup(Agent::builder(endpoint.clone()).retry(RetryPolicy::never()));
            assert_eq!(agent.build().unwrap().prompt("go").await.expect(refusal).text(), "ok");
            let body = server.last().json();
            assert_eq!(body.pointer(field).unwrap_or(&Value::Null), &expected, "{refusal}");
        }
        assert_eq!(server.seen().len(), 3, "{refusal}");
    }
}

#[tokio::test]
async fn a_correction_that_did_not_help_is_not_kept_and_the_users_own_field_gets_none() {
    let server = Server::new([Response::refusal("Unsupported parameter: 'temperature'")]);
    let endpoint = Format::Chat.endpoint("m", &server);
    let ask = async |endpoint| {
        Agent::builder(endpoint).temperature(0.5).build()?.prompt("go").await.map_err(Error::from)
    };
    assert_eq!(ask(endpoint.clone()).await.unwrap_err().kind(), ErrorKind::Rejected);
    assert_eq!(server.seen().len(), 2);
    assert_eq!(endpoint.model().facts.temperature, Temperature::Always);

    ask(endpoint.body_field("temperature", 1)).await.unwrap_err();
    assert_eq!(server.seen().len(), 3);
}

#[tokio::test]
async fn an_overflow_teaches_the_window() {
    let refusal = "request (3140 tokens) exceeds the available context size (2048 tokens)";
    let endpoint = Format::Chat.endpoint("m", &Server::new([Response::refusal(refusal)]));
    Agent::builder(endpoint.clone()).build().unwrap().prompt("go").await.unwrap_err();
    assert_eq!(endpoint.model().facts.context_window, Some(2048));
}

#[test]
fn every_model_that_the_docs_name_is_in_the_catalog() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut files = vec![root.join("README.md"), root.join("src/lib.rs")];
    for folder in ["docs", "examples"] {
        files.extend(std::fs::read_dir(root.join(folder)).unwrap().map(|it| it.unwrap().path()));
    }
    let mut named = 0;
    for text in files.iter().filter_map(|file| std::fs::read_to_string(file).ok()) {
        for word in text.split(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c)) {
            let makers = [("claude-", "anthropic"), ("gpt-", "openai"), ("gemini-", "google")];
            if let Some((_, maker)) = makers.iter().find(|(brand, _)| word.starts_with(brand)) {
                assert!(model(maker, word.trim_end_matches('.')).prices.is_some(), "{word}");
                named += 1;
            }
        }
    }
    assert!(named > 0);
}
