//! Fallback, rate limit and budget.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use pi_agent::provider::{Budget, Fallback, Prices, RateLimit};
use pi_agent::testing::{Reply, ScriptedProvider};
use tokio::time::Instant;

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

fn prices(dollars: f64) -> Prices {
    Prices { input: dollars, output: dollars, cache_read: 0.0, cache_write: 0.0 }
}

fn using(input: u64, output: u64) -> Reply {
    Reply::text("ok").usage(Usage { input, output, ..Usage::default() })
}

fn failing(kind: ErrorKind) -> Reply {
    Reply::error(Error::new(kind, "no"))
}

fn agent(provider: impl Provider) -> Agent {
    Agent::builder(provider).build().unwrap()
}

fn authors(outcome: &Outcome) -> Vec<&str> {
    outcome.messages.iter().filter_map(Message::as_assistant).map(|reply| &*reply.model).collect()
}

/// A model that notes the second of each request.
fn clocked(
    answer: impl Fn(usize) -> Reply + Send + Sync + 'static,
) -> (ScriptedProvider, impl Fn() -> Vec<u64>) {
    let (times, zero) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
    let seen = times.clone();
    let model = ScriptedProvider::from_fn(move |_| {
        let mut times = times.lock().unwrap();
        times.push(zero.elapsed().as_secs());
        answer(times.len())
    });
    (model, move || seen.lock().unwrap().clone())
}

#[tokio::test(start_paused = true)]
async fn a_model_that_is_down_is_passed_over_at_once_and_for_a_while() {
    let first = ScriptedProvider::new([Reply::text("half").cut(), "back".into()]).named("first");
    let second =
        ScriptedProvider::from_fn(|_| using(1_000_000, 0)).named("second").prices(prices(2.0));
    let (fallback, start) = (Fallback::new(first).or(second), Instant::now());
    let outcome = agent(fallback.clone()).prompt("go").await.unwrap();
    assert_eq!((authors(&outcome), start.elapsed()), (vec!["first", "second"], Duration::ZERO));
    assert_eq!(
        (outcome.reply().unwrap().usage.cost.unwrap().total, outcome.usage().cost),
        (2.0, None)
    );

    assert_eq!(authors(&agent(fallback.clone()).prompt("go").await.unwrap()), ["second"]);
    tokio::time::sleep(30 * SECOND).await;
    assert_eq!(authors(&agent(fallback).prompt("go").await.unwrap()), ["first"]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_does_not_fall_back_and_a_round_of_outages_is_retried() {
    use ErrorKind::*;
    let chain = |first: Vec<Reply>, second| {
        agent(
            Fallback::new(ScriptedProvider::new(first).named("a"))
                .or(ScriptedProvider::new([second]).named("b")),
        )
    };
    let failed = chain(vec![failing(Rejected)], "unused".into()).prompt("go").await.unwrap_err();
    assert_eq!((failed.kind(), authors(&failed.outcome)), (Rejected, vec!["a"]));
    let outcome = chain(vec![failing(Unavailable), "ok".into()], failing(OutOfCredit))
        .prompt("go")
        .await
        .unwrap();
    assert_eq!(authors(&outcome), ["a", "b", "a"]);
}

#[tokio::test(start_paused = true)]
async fn falling_back_to_another_format_in_mid_conversation_sends_a_valid_request() {
    for (from, to) in FORMATS.into_iter().flat_map(|from| FORMATS.map(|to| (from, to))) {
        let old = Server::new([
            Response::ok([sse(&from.events(&["Reading"], &["a", "b"]))]),
            Response::failure(503, ""),
        ]);
        let new = Server::new([to.says("ok")]);
        agent(Fallback::new(from.endpoint("old", &old)).or(to.endpoint("new", &new)))
            .prompt("go")
            .await
            .unwrap();
        assert_eq!(crate::rules::check(to, &new.last().json()).len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn requests_of_all_agents_keep_to_the_limit_in_any_minute_and_retries_count() {
    let (model, times) =
        clocked(|number| if number == 1 { failing(ErrorKind::Unavailable) } else { "ok".into() });
    let limit = RateLimit::new().requests_per_minute(3);
    join_all(
        (0..6).map(|_| async { agent(limit.wrap(model.clone())).prompt("go").await.unwrap() }),
    )
    .await;
    assert_eq!(times(), [0, 0, 0, 60, 60, 60, 120]);
}

#[tokio::test(start_paused = true)]
async fn reserved_tokens_are_settled_against_real_usage() {
    for (used, expected) in [(10, [0, 5, 10]), (500, [0, 60, 120]), (5000, [0, 60, 120])] {
        let (model, times) = clocked(move |_| using(used, 0).latency(5 * SECOND));
        let limited = RateLimit::new().tokens_per_minute(1000).wrap(model);
        let agent = Agent::builder(limited).max_tokens(600).build().unwrap();
        join_all((0..3).map(|_| async { agent.prompt("go").await.unwrap() })).await;
        assert_eq!(times(), expected, "using {used}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_429_pauses_every_user_and_a_very_long_pause_fails_them() {
    for (seconds, expected) in [(20, vec![0, 20]), (3600, vec![0])] {
        let slow_down =
            Error::new(ErrorKind::RateLimited, "slow down").with_retry_after(seconds * SECOND);
        let (model, times) =
            clocked(
                move |number| {
                    if number == 1 { Reply::error(slow_down.clone()) } else { "ok".into() }
                },
            );
        let limit = RateLimit::new();
        let ask = || {
            Agent::builder(limit.wrap(model.clone()))
                .retry(RetryPolicy::never())
                .build()
                .unwrap()
                .prompt("go")
        };
        ask().await.unwrap_err();
        assert_eq!((ask().await.is_ok(), times()), (seconds == 20, expected));
    }
}

#[tokio::test(start_paused = true)]
async fn two_hundred_runs_at_once_use_up_a_budget_and_never_overshoot_it() {
    for (budget, limit, unit) in
        [(Budget::tokens(50_000), 50_000.0, 1.0), (Budget::dollars(0.5), 0.5, 1e-5)]
    {
        // Each reply is as long as it is allowed to be, up to 700 tokens.
        let model = ScriptedProvider::from_fn(|request| {
            using(20, request.options.max_tokens.unwrap().min(700).into()).latency(SECOND)
        });
        let agent = agent(budget.wrap(model.prices(prices(10.0))));
        let results = join_all((0..200).map(|_| async { agent.prompt("go").await })).await;
        let used: u64 =
            results.iter().flatten().map(|outcome| outcome.usage().total_tokens()).sum();
        assert!(
            (0.99 * limit..=limit).contains(&budget.spent())
                && (used as f64 * unit - budget.spent()).abs() < 1e-9,
            "{budget:?}"
        );
        assert!(results.iter().all(|result| {
            result.as_ref().err().is_none_or(|failed| failed.kind() == ErrorKind::BudgetSpent)
        }));
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_budget_cannot_know_it_charges_in_full() {
    let prompt = "go".len() as f64 + 32.0;
    for (reply, expected) in [
        (failing(ErrorKind::Unavailable), 0.0),
        (Reply::text("four"), prompt + 4.0),
        (Reply::text("half").cut(), prompt + 100.0),
        (using(7, 1).cut(), 107.0),
        (Reply::text("dropped").latency(9 * SECOND), prompt + 100.0),
    ] {
        let budget = Budget::tokens(1000);
        let agent = Agent::builder(budget.wrap(ScriptedProvider::new([reply])))
            .max_tokens(100)
            .retry(RetryPolicy::never());
        let _ = tokio::time::timeout(SECOND, agent.build().unwrap().prompt("go")).await;
        assert_eq!(budget.spent(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_around_a_fallback_reserves_for_each_attempt() {
    let second = ScriptedProvider::new(["too dear"]);
    let budget = Budget::tokens(200);
    let chain = budget
        .wrap(Fallback::new(ScriptedProvider::new([Reply::text("half").cut()])).or(second.clone()));
    let failed =
        Agent::builder(chain).max_tokens(100).build().unwrap().prompt("go").await.unwrap_err();
    assert_eq!((failed.kind(), second.requests().len()), (ErrorKind::BudgetSpent, 0));
}

#[test]
fn a_budget_in_dollars_needs_every_price() {
    let free = || ScriptedProvider::new([""; 0]);
    for wrapped in [
        Budget::dollars(1.0).wrap(free()),
        Budget::dollars(1.0).wrap(Fallback::new(free().prices(prices(1.0))).or(free())),
    ] {
        assert_has(Agent::builder(wrapped).build().unwrap_err(), "needs prices");
    }
    assert_has(
        Agent::builder(Budget::dollars(f64::NAN).wrap(free())).build().unwrap_err(),
        "zero or more",
    );
    assert_has(
        Agent::builder(RateLimit::new().requests_per_minute(0).wrap(free())).build().unwrap_err(),
        "at least 1",
    );
}

#[tokio::test(start_paused = true)]
async fn a_stand_ins_own_trouble_does_not_keep_a_run_from_the_preferred_model() {
    let an_hour = Error::new(ErrorKind::RateLimited, "no").with_retry_after(3600 * SECOND);
    for (trouble, expected) in [
        (failing(ErrorKind::Auth), &["a", "b", "b", "a"][..]),
        (failing(ErrorKind::ContextOverflow), &["a", "b", "b", "a"]),
        (Reply::error(an_hour), &["a", "b", "a"]),
    ] {
        let first =
            ScriptedProvider::new([failing(ErrorKind::Unavailable), "ok".into()]).named("a");
        let second = ScriptedProvider::from_fn(move |_| trouble.clone()).named("b");
        let start = Instant::now();
        let outcome = agent(Fallback::new(first).or(second)).prompt("go").await.unwrap();
        assert_eq!(authors(&outcome), expected);
        assert!((SECOND / 2..2 * SECOND).contains(&start.elapsed()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_429_that_a_fallback_answers_does_not_pause_the_limit_around_it() {
    let an_hour = Error::new(ErrorKind::RateLimited, "no").with_retry_after(3600 * SECOND);
    let chain = Fallback::new(ScriptedProvider::new([Reply::error(an_hour)]))
        .or(ScriptedProvider::new(["ok"]));
    assert_eq!(agent(RateLimit::new().wrap(chain)).prompt("go").await.unwrap().text(), "ok");
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_is_in_a_chain_twice_counts_once() {
    let budget = Budget::tokens(10_000);
    let twice = agent(budget.wrap(budget.wrap(ScriptedProvider::new([using(3, 4)]))));
    tokio::time::timeout(SECOND, twice.prompt("go")).await.unwrap().unwrap();
    assert_eq!(budget.spent(), 7.0);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_a_rate_limit_still_holds_back_costs_nothing() {
    let (budget, limit) = (Budget::tokens(100_000), RateLimit::new().requests_per_minute(1));
    let agent = agent(budget.wrap(Fallback::new(limit.wrap(ScriptedProvider::new([using(3, 4)])))));
    agent.prompt("go").await.unwrap();
    tokio::time::timeout(SECOND, agent.prompt("go")).await.unwrap_err();
    assert_eq!(budget.spent(), 7.0);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_the_server_accepted_is_charged_even_if_nothing_came_of_it() {
    for format in FORMATS {
        for (response, expected) in [
            (Response::ok([""]).then(Step::Reset), 134.0),
            (Response::ok([r#"{"not":"a stream"}"#]), 134.0),
            (Response::failure(503, ""), 0.0),
        ] {
            let budget = Budget::tokens(1000);
            let model = budget.wrap(format.endpoint("m", &Server::new([response])));
            let agent = Agent::builder(model).max_tokens(100).retry(RetryPolicy::never());
            let failed = agent.build().unwrap().prompt("go").await.unwrap_err();
            assert_eq!(budget.spent(), expected, "{format:?}: {failed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_field_cannot_raise_the_output_limit_past_what_a_budget_reserved() {
    for (asked, expected) in [(32_000, 8192), (-1, 8192), (50, 50)] {
        let server = Server::new([Format::Anthropic.says("ok")]);
        let endpoint = Format::Anthropic.endpoint("m", &server).body_field("max_tokens", asked);
        agent(Budget::tokens(10_000).wrap(endpoint)).prompt("go").await.unwrap();
        assert_eq!(server.last().json()["max_tokens"], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_nobody_polls_holds_up_no_other() {
    let model = || ScriptedProvider::from_fn(|_| using(10, 10).latency(Duration::from_secs(1)));
    let limited = RateLimit::new().requests_per_minute(2).wrap(model());
    // It has room for one reservation at a time.
    let budgeted = Budget::tokens(9000).wrap(model());
    for agent in [agent(limited), agent(budgeted)] {
        let work = async {
            let mut results = fan_out(0..4, |_| agent.prompt("item").into_future());
            while let Some((_, result)) = results.next().await {
                result.unwrap();
                agent.prompt("one more").await.unwrap();
            }
        };
        tokio::time::timeout(Duration::from_secs(3600), work).await.expect("a deadlock");
    }
}
