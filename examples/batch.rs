//! Takes 10,000 documents to typed results, under a rate limit and a budget.
//!
//!     cargo run --example batch                     # a scripted model
//!     cargo run --example batch -- PROVIDER MODEL   # a real one, on the first 20

use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use pi_agent::executor::ItemError;
use pi_agent::provider::{Budget, RateLimit};
use pi_agent::testing::{Reply, ScriptedProvider};
use pi_agent::{
    Agent, BoxError, CancellationToken, Endpoint, Error, ErrorKind, Provider, Usage, fan_out, json,
};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Invoice {
    total_cents: u64,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (model, count, per_minute): (Arc<dyn Provider>, _, _) =
        match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
            [] => (Arc::new(scripted()), 10_000, 300_000),
            [provider, model] => (Arc::new(Endpoint::named(provider, model)?), 20, 50),
            _ => return Err("usage: batch [PROVIDER MODEL]".into()),
        };
    let budget = Budget::tokens(2_000_000);
    let model = budget.wrap(RateLimit::new().requests_per_minute(per_minute).wrap(model));
    let agent =
        Agent::builder(model).system("Extract the invoice's total.").max_tokens(200).build()?;

    // Lazy: a document exists only while it is worked on.
    let documents =
        (0..count).map(|n| format!("Invoice {n}. Amount due: {}.{:02}", n % 900, n % 100));
    let bar = ProgressBar::new(count)
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {eta}")?);
    let (shown, spent) = (bar.clone(), CancellationToken::new());
    let mut invoices =
        fan_out(documents, |document| agent.prompt_as::<Invoice>(document).into_future())
            .limit(64)
            .cancelled_by(&spent)
            .on_progress(move |tally| shown.set_position(tally.finished as u64));

    let (mut read, mut cents) = (0, 0);
    while let Some((index, result)) = invoices.next().await {
        match result {
            Ok(invoice) => (read, cents) = (read + 1, cents + invoice.total_cents),
            Err(error) => {
                bar.suspend(|| eprintln!("document {index}: {error}"));
                if matches!(error, ItemError::Failed(run) if run.kind() == ErrorKind::BudgetSpent) {
                    spent.cancel();
                }
            }
        }
    }
    bar.finish_and_clear();
    println!(
        "Read {read} of {count} invoices, worth {cents} cents, for {} tokens.",
        budget.spent()
    );
    Ok(())
}

/// Reads the amount, and refuses one document in 2,500.
fn scripted() -> ScriptedProvider {
    ScriptedProvider::from_fn(|request| {
        let document = request.messages()[0].text();
        let amount = document.rsplit(' ').next().unwrap_or_default().replace('.', "");
        if ["1234.", "3734.", "6234.", "8734."].iter().any(|number| document.contains(number)) {
            return Reply::error(Error::new(ErrorKind::Refused, "the scan is unreadable"));
        }
        Reply::call("final_answer", json!({ "total_cents": amount.parse::<u64>().ok() }))
            .usage(Usage { input: 120, output: 15, ..Usage::default() })
            .latency(Duration::from_millis(10))
    })
}
