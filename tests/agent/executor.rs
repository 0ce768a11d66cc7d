use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use pi_agent::executor::{Executor, Job, JobError};
use proptest::prelude::*;

use crate::support::*;

const FILES: [&str; 5] = ["a/x/1", "a/x/2", "a/y", "ab", "b/1"];
const KEYS: [&str; 9] = ["", "a", "a/x", "a/x/1", "a/x/2", "a/y", "ab", "b", "b/1"];

#[derive(Clone, Debug)]
struct Plan {
    mode: ExecutionMode,
    reads: Vec<&'static str>,
    writes: Vec<&'static str>,
    ms: u64,
}

fn covers(key: &str, other: &str) -> bool {
    key.is_empty() || format!("{other}/").starts_with(&format!("{key}/"))
}

impl Plan {
    fn conflicts(&self, other: &Self) -> bool {
        let hits = |writer: &Self, other: &Self| {
            let keys = || other.reads.iter().chain(&other.writes);
            writer.mode == ExecutionMode::Exclusive
                || writer.writes.iter().any(|a| keys().any(|b| covers(a, b) || covers(b, a)))
        };
        hits(self, other) || hits(other, self)
    }

    /// An exclusive job may touch everything without saying so.
    fn files(&self, keys: &[&str]) -> Vec<&'static str> {
        let touches = |file: &&str| {
            self.mode == ExecutionMode::Exclusive || keys.iter().any(|key| covers(key, file))
        };
        FILES.into_iter().filter(touches).collect()
    }

    /// Reads before and after its sleep and then writes, so that any overlap changes some result.
    async fn work(self, number: u64, disk: Arc<Mutex<BTreeMap<&'static str, u64>>>) -> u64 {
        let touched = self.files(&[self.reads.clone(), self.writes.clone()].concat());
        let read = |seed: u64| {
            let disk = disk.lock().unwrap();
            touched.iter().fold(seed, |sum, file| {
                sum.wrapping_mul(31).wrapping_add(*disk.get(file).unwrap_or(&1))
            })
        };
        let before = read(number);
        sleep(ms(self.ms)).await;
        let digest = read(before);
        disk.lock()
            .unwrap()
            .extend(self.files(&self.writes).into_iter().map(|file| (file, digest)));
        digest
    }
}

fn plans() -> impl Strategy<Value = Vec<Plan>> {
    let mode = prop_oneof![80 => Just(ExecutionMode::Parallel), 8 => Just(ExecutionMode::Exclusive), 1 => Just(ExecutionMode::Sequential)];
    let keys = |most| prop::collection::vec(prop::sample::select(&KEYS[..]), 0..=most);
    let plan = (mode, keys(2), keys(1), 1..50u64).prop_map(|(mode, reads, writes, ms)| Plan {
        mode,
        reads,
        writes,
        ms,
    });
    prop::collection::vec(plan, 0..20)
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn honest_jobs_give_the_results_of_running_in_order_and_none_starts_late(plans in plans(), limit in 1..8usize) {
        paused(async {
            let (in_order, mut expected) = (Arc::default(), Vec::new());
            for (number, plan) in (0..).zip(&plans) {
                expected.push(plan.clone().work(number, Arc::clone(&in_order)).await);
            }

            let (disk, zero) = (Arc::default(), Instant::now());
            let now = move || zero.elapsed().as_millis();
            let mut executor = Executor::new().limit(limit);
            executor.extend((0..).zip(&plans).map(|(number, plan)| {
                let work = plan.clone().work(number, Arc::clone(&disk));
                let job = Job::new(async move { (now(), work.await, now()) }).mode(plan.mode);
                plan.writes.iter().copied().fold(plan.reads.iter().copied().fold(job, Job::reads), Job::writes)
            }));
            let ran: Vec<_> = executor.in_order().await.into_iter().map(Result::unwrap).collect();
            assert_eq!(ran.iter().map(|job| job.1).collect::<Vec<_>>(), expected);
            assert_eq!(*disk.lock().unwrap(), *in_order.lock().unwrap());

            let sequential = plans.iter().any(|plan| plan.mode == ExecutionMode::Sequential);
            let running = |time| ran.iter().filter(|(start, _, end)| (*start..*end).contains(&time)).count();
            for (job, &(start, ..)) in ran.iter().enumerate() {
                let blockers = (0..job).filter(|&earlier| sequential || plans[earlier].conflicts(&plans[job]));
                let free = blockers.map(|earlier| ran[earlier].2).max().unwrap_or(0);
                assert!(start >= free && running(start) <= limit, "job {job} started too soon");
                assert!((free..start).all(|time| running(time) == limit), "job {job} started late");
            }
        });
    }
}

fn nap(millis: u64) -> Job<u64> {
    Job::new(async move {
        sleep(ms(millis)).await;
        millis
    })
}

#[tokio::test(start_paused = true)]
async fn results_come_as_jobs_finish_and_a_failure_frees_its_keys() {
    let mut jobs = Executor::new().with([
        nap(50).writes("k").timeout(ms(30)),
        Job::new(async { panic!("boom") }),
        nap(5).reads("x/../k"),
        nap(20),
    ]);
    let mut finished = Vec::new();
    while let Some(job) = jobs.next().await {
        finished.push(job);
    }
    assert_eq!(
        finished,
        [
            (1, Err(JobError::Panicked("boom".into()))),
            (3, Ok(20)),
            (0, Err(JobError::TimedOut(ms(30)))),
            (2, Ok(5))
        ]
    );
    assert_eq!(jobs.push(nap(1)), 4);
    assert_eq!(jobs.next().await, Some((4, Ok(1))));
}

#[tokio::test(start_paused = true)]
async fn cancelling_signals_waits_and_then_drops() {
    let parent = CancellationToken::new();
    let mut jobs = Executor::cancelled_by(&parent).limit(3).grace(ms(100));
    let listens = Job::cancellable(async |cancel: CancellationToken| {
        cancel.cancelled().await;
        0
    });
    jobs.extend([listens, nap(50), nap(500), nap(1)]);
    sleep(ms(10)).await;
    parent.cancel();
    assert_eq!(
        jobs.in_order().await,
        [Ok(0), Ok(50), Err(JobError::Cancelled), Err(JobError::Skipped)]
    );
}

#[tokio::test(start_paused = true)]
async fn dropping_the_executor_stops_its_jobs_and_starts_no_other() {
    let (log, mut jobs) = (Log::default(), Executor::new().limit(1));
    for name in ["first", "second"] {
        let log = log.clone();
        jobs.push(Job::new(async move {
            let _stopped = log.on_drop(format!("{name} stopped"));
            std::future::pending::<()>().await;
        }));
    }
    sleep(ms(1)).await;
    drop(jobs);
    sleep(ms(1)).await;
    assert_eq!(log.lines(), ["first stopped"]);
}

#[tokio::test(start_paused = true)]
async fn a_sequential_job_slows_only_its_own_batch() {
    let (start, mut jobs) =
        (Instant::now(), Executor::new().with([nap(10), nap(10).mode(ExecutionMode::Sequential)]));
    while jobs.next().await.is_some() {}
    jobs.with([nap(10), nap(10)]).in_order().await;
    assert_eq!(start.elapsed(), ms(30));
}
