use std::cell::Cell;
use std::rc::Rc;

use futures::{StreamExt, stream};
use pi_agent::executor::{FanOut, ItemError};
use proptest::prelude::*;

use crate::support::*;

async fn nap(millis: u64) -> Result<u64, &'static str> {
    sleep(ms(millis)).await;
    match millis {
        13 => Err("unlucky"),
        66 => panic!("boom"),
        _ => Ok(millis),
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_item_idles_no_other_slot_in_either_order() {
    let naps = || [1000].into_iter().chain([10; 200]);
    let start = Instant::now();
    let finished: Vec<_> = fan_out(naps(), nap).limit(3).map(|(index, _)| index).collect().await;
    assert_eq!((start.elapsed(), finished[0]), (ms(1000), 1));
    let ordered: Vec<_> =
        fan_out(naps(), nap).limit(3).in_order().map(|(index, _)| index).collect().await;
    assert_eq!((start.elapsed(), ordered), (ms(2000), (0..201).collect()));
}

#[tokio::test(start_paused = true)]
async fn an_endless_input_is_read_no_further_than_the_backlog() {
    let taken = Rc::new(Cell::new(0));
    let input = stream::iter(0..).inspect(|_| taken.set(taken.get() + 1));
    let mut all =
        FanOut::new(input, |n| nap(if n == 0 { 9999 } else { 1 })).limit(4).in_order().backlog(100);
    assert_eq!(taken.get(), 0);
    assert_eq!(all.next().await, Some((0, Ok(9999))));
    assert!((101..=104).contains(&taken.get()), "{taken:?}");
}

#[tokio::test(start_paused = true)]
async fn each_item_has_its_own_error_and_progress_does_not_wait_for_order() {
    let (log, start) = (Log::default(), Instant::now());
    let seen = log.clone();
    let work = |millis| if millis == 0 { panic!("early") } else { nap(millis) };
    let all = fan_out([100, 13, 66, 0], work).in_order().on_progress(move |tally| {
        seen.push(format!("{:?} {}/{}", start.elapsed(), tally.failed, tally.finished));
    });
    let panicked = |text: &str| Err(ItemError::Panicked(text.into()));
    let expected =
        [Ok(100), Err(ItemError::Failed("unlucky")), panicked("boom"), panicked("early")];
    assert_eq!(all.map(|(_, result)| result).collect::<Vec<_>>().await, expected);
    assert_eq!(log.lines(), ["0ns 1/1", "13ms 2/2", "66ms 3/3", "100ms 3/4"]);
}

#[tokio::test(start_paused = true)]
async fn fail_fast_gives_the_cause_first_and_keeps_what_had_finished() {
    let start = Instant::now();
    let all: Vec<_> =
        fan_out([500, 1, 13, 500, 500], nap).limit(3).in_order().fail_fast().collect().await;
    let (cause, cancelled) = (Err(ItemError::Failed("unlucky")), Err(ItemError::Cancelled));
    assert_eq!(all, [(2, cause), (0, cancelled.clone()), (1, Ok(1)), (3, cancelled)]);
    assert_eq!(start.elapsed(), ms(13));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_wakes_it_while_it_waits_for_work_or_for_input() {
    for limit in [1, 2] {
        let (token, log) = (CancellationToken::new(), Log::default());
        let work = async |millis| {
            let _guard = log.on_drop("dropped".into());
            nap(millis).await
        };
        let all = FanOut::new(stream::iter([500]).chain(stream::pending()), work).limit(limit);
        let cancel = async {
            sleep(ms(10)).await;
            token.cancel();
        };
        let (all, ()) = tokio::join!(all.cancelled_by(&token).collect::<Vec<_>>(), cancel);
        assert_eq!((all, log.lines().len()), (vec![(0, Err(ItemError::Cancelled))], 1));
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn every_started_item_has_one_result_within_the_limit(
        naps in prop::collection::vec(0..20u64, 0..40),
        (limit, backlog) in (1..6usize, 1..8usize),
        (in_order, fail_fast) in any::<(bool, bool)>(),
    ) {
        let (running, started) = (Cell::new(0), Cell::new(0));
        let work = |millis| {
            running.set(running.get() + 1);
            started.set(started.get() + 1);
            assert!(running.get() <= limit);
            futures::FutureExt::inspect(nap(millis), |_| running.set(running.get() - 1))
        };
        let mut all = fan_out(naps.clone(), work).limit(limit).backlog(backlog);
        all = if in_order { all.in_order() } else { all };
        all = if fail_fast { all.fail_fast() } else { all };
        let mut results: Vec<_> = paused(all.collect());
        let stopped = fail_fast && naps.contains(&13);
        prop_assert!(!in_order || stopped || results.is_sorted_by_key(|(index, _)| *index));
        results.sort_by_key(|(index, _)| *index);
        prop_assert!(results.iter().map(|(index, _)| *index).eq(0..started.get()));
        prop_assert!(stopped || started.get() == naps.len());
        for (index, result) in results {
            match result {
                Ok(millis) => prop_assert_eq!(millis, naps[index]),
                Err(ItemError::Failed(_)) => prop_assert_eq!(naps[index], 13),
                Err(error) => prop_assert!(stopped && error == ItemError::Cancelled),
            }
        }
    }
}
