//! The executor without an agent: a small build whose steps say what they read and write.
//!
//!     cargo run --example executor

use std::time::{Duration, Instant};

use pi_agent::ExecutionMode;
use pi_agent::executor::{Executor, Job};

#[tokio::main]
async fn main() {
    let start = Instant::now();
    let step = |name: &'static str, millis| {
        Job::new(async move {
            let began = start.elapsed().as_millis();
            tokio::time::sleep(Duration::from_millis(millis)).await;
            format!("{name:<10} {began:>4} to {:>4} ms", start.elapsed().as_millis())
        })
    };

    // Written in an order that would be right one by one. The executor overlaps what it can.
    let mut build = Executor::new().limit(4);
    build.extend([
        step("generate", 100).writes("src/generated.rs"),
        step("compile", 300).reads("src").writes("target/app"),
        step("lint", 200).reads("src"),
        step("docs", 250).reads("docs").writes("target/site"),
        step("links", 9000).reads("target/site").timeout(Duration::from_millis(100)),
        step("publish", 100).mode(ExecutionMode::Exclusive),
    ]);

    while let Some((number, result)) = build.next().await {
        match result {
            Ok(line) => println!("job {number}: {line}"),
            Err(error) => println!("job {number} {error}"),
        }
    }
}
