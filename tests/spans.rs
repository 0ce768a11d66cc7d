//! Tracing spans. Alone in its process, because tracing caches whether anyone is listening.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use pi_agent::testing::{Reply, ScriptedProvider};
use pi_agent::{Agent, AgentBuilder, Error, ErrorKind, ToolError, Usage, Value, json, tool_fn};
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::set_default;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::{Registry, field};

type Fields = BTreeMap<String, String>;
/// A span, or without an id an event.
type Traced = (Option<Id>, Fields);

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Traced>>>);

fn note(fields: &mut Fields, values: impl field::RecordFields) {
    values.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
        fields.insert(field.name().into(), format!("{value:?}").trim_matches('"').into());
    });
}

impl Layer<Registry> for Collector {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, cx: Context<'_, Registry>) {
        let parent = cx.span(id).unwrap().parent().map_or("", |parent| parent.name());
        let mut fields = Fields::from([("parent".into(), parent.into())]);
        note(&mut fields, attributes);
        self.0.lock().unwrap().push((Some(id.clone()), fields));
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, Registry>) {
        let mut spans = self.0.lock().unwrap();
        note(&mut spans.iter_mut().rfind(|span| span.0.as_ref() == Some(id)).unwrap().1, values);
    }

    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, Registry>) {
        let mut fields = Fields::new();
        note(&mut fields, event);
        self.0.lock().unwrap().push((None, fields));
    }
}

async fn trace(configure: fn(AgentBuilder) -> AgentBuilder) -> Vec<Fields> {
    let collector = Collector::default();
    let _listening = set_default(Registry::default().with(collector.clone()));
    let usage = Usage { input: 10, cache_read: 5, output: 2, ..Usage::default() };
    let model = ScriptedProvider::new([
        Reply::call("fetch", json!({ "query": "PRIVATE-1" })).usage(usage),
        Reply::error(Error::new(ErrorKind::Unavailable, "PRIVATE-error")),
        Reply::text("PRIVATE-2").usage(usage),
    ]);
    let fetch =
        tool_fn("fetch", "", |_: Value, _| async { Err::<(), _>(ToolError::new("PRIVATE-3")) });
    let agent = configure(Agent::builder(model.named("m1")).system("PRIVATE-4").tool(fetch))
        .build()
        .unwrap();
    agent.open("c1").await.unwrap().prompt("PRIVATE-5").await.unwrap();
    collector.0.lock().unwrap().drain(..).map(|span| span.1).collect()
}

#[tokio::test(start_paused = true)]
async fn spans_follow_the_conventions_and_hold_content_only_on_request() {
    let spans = trace(|agent| agent).await;
    let expected = [
        "parent=,gen_ai.operation.name=invoke_agent,gen_ai.conversation.id=c1,gen_ai.usage.input_tokens=30",
        "parent=invoke_agent,otel.name=chat m1,gen_ai.request.model=m1,gen_ai.usage.cache_read.input_tokens=5",
        "parent=invoke_agent,gen_ai.tool.name=fetch,gen_ai.tool.call.id=call_1,error.type=ToolError",
        "parent=invoke_agent,gen_ai.operation.name=chat,gen_ai.response.finish_reasons=[\"stop\"]",
        "error.type=Unavailable,attempt=1",
    ];
    assert_eq!(spans.len(), expected.len());
    for (span, expected) in spans.iter().zip(expected) {
        for (name, value) in expected.split(',').filter_map(|pair| pair.split_once('=')) {
            assert_eq!(span.get(name).map(String::as_str), Some(value), "{name} in {span:?}");
        }
    }
    assert!(!format!("{spans:?}").contains("PRIVATE"));

    let with_content = format!("{:?}", trace(AgentBuilder::trace_content).await);
    assert!((1..=5).all(|number| with_content.contains(&format!("PRIVATE-{number}"))));
}
