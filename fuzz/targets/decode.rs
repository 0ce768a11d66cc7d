//! Any bytes, as the reply of the provider that `FUZZ_PROVIDER` names, give no panic, the same
//! transcript whether or not events repeat their shape, and a valid next request.
#![no_main]

use pi_agent::futures::{StreamExt, stream};
use pi_agent::transport::{Bytes, HttpRequest, HttpResponse, Transport};
use pi_agent::*;

struct Canned(Vec<Bytes>);

#[async_trait]
impl Transport for Canned {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error> {
        // Not a panic, which the loop would catch.
        if serde_json::from_slice::<serde_json::Map<String, Value>>(&request.body().concat())
            .is_err_and(|e| !e.to_string().contains("recursion"))
        {
            std::process::abort();
        }
        Ok(HttpResponse::new(stream::iter(self.0.clone()).map(Ok).boxed()))
    }
}

async fn transcript(chunks: Vec<Bytes>) -> Vec<Value> {
    let provider = std::env::var("FUZZ_PROVIDER").expect("FUZZ_PROVIDER names a provider");
    let endpoint = Endpoint::named(&provider, "m")
        .unwrap()
        .base_url("http://127.0.0.1")
        .api_key("k")
        .transport(Canned(chunks));
    let agent = Agent::builder(endpoint).retry(RetryPolicy::never()).max_turns(2).build().unwrap();
    let outcome = agent.prompt("go").await.unwrap_or_else(|failed| failed.outcome);
    let replies = outcome.messages.iter().filter_map(Message::as_assistant);
    replies.map(|reply| json!([reply.content, reply.usage, reply.stop_reason])).collect()
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        // Spaces of a different length in each event defeat the decoders' shortcut, and mean nothing.
        let lines = stream.split_inclusive(|&byte| byte == b'\n').enumerate();
        let unalike = lines.map(|(number, line)| match line.strip_prefix(b"data: {\"") {
            Some(rest) => [b"data: {", " ".repeat(number).as_bytes(), b"\"", rest].concat().into(),
            _ => Bytes::copy_from_slice(line),
        });
        let whole = vec![Bytes::copy_from_slice(stream)];
        assert_eq!(transcript(unalike.collect()).await, transcript(whole).await);
    });
});
