//! Windows, triggers, evictors and lateness.

use std::collections::BTreeMap;

use rand::prelude::*;
use weir::datastream::*;

use super::transform::Mean;
use super::{Event, env, fails_with, ms, next, run, sorted, timed};

const LATE: OutputTag<Event> = OutputTag::new("late");

/// A key, a window's start and end, and its records' times in order.
type Listed = (char, Millis, Millis, Vec<Millis>);

fn list(key: char, window: Window, events: Vec<Event>, context: &mut Context<Listed>) -> Fallible {
    assert_eq!(context.timestamp(), Some(window.last()));
    context.emit((key, window.start, window.end, sorted(events.iter().map(|event| event.1).collect())));
    Ok(())
}

fn times(listed: Vec<Listed>) -> Vec<Vec<Millis>> {
    listed.into_iter().map(|(.., times)| times).collect()
}

/// What windows and late records come of the events, if each is handled alone and the watermark follows each.
/// `own` gives a time's windows.
fn model(
    events: &[Event],
    delay: Millis,
    merges: bool,
    own: impl Fn(Millis) -> Vec<(Millis, Millis)>,
) -> (Vec<Listed>, Vec<Event>) {
    let (mut open, mut fired, mut late) = (BTreeMap::<_, Vec<Millis>>::new(), Vec::new(), Vec::new());
    let mut watermark = Millis::MIN;
    for &(key, time) in events {
        let (windows, mut is_taken) = (own(time), false);
        for &(mut start, mut end) in &windows {
            let mut held = vec![time];
            let touches =
                |&(other, from, to): &(char, Millis, Millis)| merges && other == key && from <= end && start <= to;
            for (window, times) in open.extract_if(.., |window, _| touches(window)).collect::<Vec<_>>() {
                (start, end) = (start.min(window.1), end.max(window.2));
                held.extend(times);
            }
            if end - 1 > watermark {
                open.entry((key, start, end)).or_default().extend(held);
                is_taken = true;
            }
        }
        late.extend((!is_taken && !windows.is_empty()).then_some((key, time)));
        watermark = watermark.max(time - delay - 1);
        fired.extend(open.extract_if(.., |window, _| window.2 - 1 <= watermark));
    }
    let listed = fired.into_iter().chain(open).map(|((key, start, end), times)| (key, start, end, sorted(times)));
    (sorted(listed.collect()), sorted(late))
}

#[test]
fn time_windows_agree_with_a_naive_model_at_any_batch_size_and_parallelism() {
    let (mut rng, mut late_records) = (StdRng::seed_from_u64(2), 0);
    for round in 0..36 {
        let events = Vec::from_iter((-20..80).map(|n| (rng.random_range('a'..'d'), n * 2 + rng.random_range(-14..4))));
        let [size, slide, offset, delay] = [3..14, 2..9, 0..5, 0..8].map(|range| rng.random_range(range));
        let slide = if round % 3 == 0 { size } else { slide };
        let (windows, expected) = if round % 3 == 2 {
            (
                Windows::session(ms(size)),
                model(&events, delay as Millis, true, |time| vec![(time, time + size as Millis)]),
            )
        } else {
            let own = |time: Millis| {
                let starts = (time - size as Millis + 1..=time)
                    .filter(|start| (start - offset as Millis) % slide as Millis == 0);
                starts.map(|start| (start, start + size as Millis)).collect()
            };
            (Windows::sliding(ms(size), ms(slide)).offset(ms(offset)), model(&events, delay as Millis, false, own))
        };
        let env = env(round / 3 % 3 + 1).set("weir.batch-rows", [1, 7, 1_000, 1_000][round % 4]);
        let env = super::spilling_if(round % 5 < 2, env);
        let listed =
            timed(&env, delay, &events).key_by(|event| event.0).window(windows).side_output_late(&LATE).process(list);
        let late = listed.side_output(&LATE).collect();
        late_records += expected.1.len();
        assert_eq!((sorted(run(&listed)), sorted(late.take())), expected, "round {round}: {windows:?}");
    }
    assert!(late_records > 100);
}

#[test]
fn custom_windows_and_gaps_agree_with_a_naive_model() {
    let (mut rng, mut late_records) = (StdRng::seed_from_u64(3), 0);
    // None, one or two windows, in no order of their ends.
    let irregular = |time: Millis| {
        let spans = [13, 4].map(|size| (time - time.rem_euclid(size), time - time.rem_euclid(size) + size));
        spans[..time.rem_euclid(3) as usize].to_vec()
    };
    let gap = |time: Millis| 1 + time.rem_euclid(5) * 4;
    for round in 0..24 {
        let events = Vec::from_iter((-20..80).map(|n| (rng.random_range('a'..'d'), n * 2 + rng.random_range(-14..4))));
        let delay = rng.random_range(0..8);
        let (assigner, expected) = if round % 2 == 0 {
            let assign = move |_: &Event, time| irregular(time).into_iter().map(|(start, end)| Window { start, end });
            (WindowAssigner::new(assign), model(&events, delay, false, irregular))
        } else {
            let sessions = WindowAssigner::session(move |event: &Event| ms(gap(event.1) as u64));
            (sessions, model(&events, delay, true, |time| vec![(time, time + gap(time))]))
        };
        let env = env(round / 8 + 1).set("weir.batch-rows", [1, 7, 1_000][round % 3]);
        let windows = timed(&env, delay as u64, &events).key_by(|event| event.0).window(assigner);
        let listed = windows.side_output_late(&LATE).process(list);
        let late = listed.side_output(&LATE).collect();
        late_records += expected.1.len();
        assert_eq!((sorted(run(&listed)), sorted(late.take())), expected, "round {round}");
    }
    assert!(late_records > 50);
}

#[test]
fn custom_windows_go_by_the_clock_if_asked() {
    let sessions = WindowAssigner::session(|&hours: &u64| ms(hours * 3_600_000)).in_processing_time();
    assert_eq!(run(&env(1).elements([1, 2]).window_all(sessions).sum(|hours| hours)), [3]);
}

#[test]
fn windows_that_are_empty_or_too_many_are_refused() {
    let cases = [
        (WindowAssigner::session(|_| ms(0)), "at least a millisecond, but one is from 7 to 7"),
        (WindowAssigner::new(|_, _| std::iter::repeat(Window::GLOBAL)), "more windows than the limit of 1000000"),
        (Windows::sliding(ms(1_000_001), ms(1)).into(), "more windows than the limit of 1000000"),
    ];
    for (assigner, message) in cases {
        let env = env(1);
        timed(&env, 0, &[('a', 7)]).key_by(|event| event.0).window(assigner).process(list).collect();
        fails_with(&env, &[message]);
    }
}

#[test]
fn a_windows_state_outlasts_purges_and_late_firings_and_ends_with_it() {
    let env = env(1).set("weir.batch-rows", 1);
    let (sender, events) = env.channel(8);
    let totals = events
        .assign_timestamps(WatermarkStrategy::monotonic(|event: &Event| event.1))
        .key_by(|event| event.0)
        .window(Windows::tumbling(ms(10)))
        .allowed_lateness(ms(5))
        .trigger(Purging(AtEnd))
        .reduce_with_state(
            |a, b| (a.0, a.1 + b.1),
            |key, _, (_, sum), total: &mut Millis, context| {
                *total += sum;
                context.emit((key, *total));
                Ok(())
            },
        )
        .collect();
    let job = env.start("test").unwrap();
    for event in [('a', 1), ('a', 2), ('a', 12), ('a', 4), ('b', 5), ('c', 30)] {
        sender.blocking_send(event).unwrap();
    }
    assert_eq!(next(&totals, 4), [('a', 3), ('a', 7), ('b', 5), ('a', 12)]);
    let keys = || job.snapshot().operators.iter().flat_map(|step| &step.subtasks).map(|of| of.state_entries).max();
    super::wait_until(|| keys() == Some(1));
}

#[test]
fn sessions_have_their_keys_state_but_none_of_their_own() {
    const MEANS: ListState<i64> = State::new("means");
    let sessions = |env: &Environment| {
        let events = timed(env, 0, &[('a', 0), ('a', 4), ('a', 70)]);
        events.map(|event| event.1).window_all(Windows::session(ms(10)))
    };
    let so_far = sessions(&env(1)).aggregate_with_state(Mean, |(), _, mean, (): &mut (), context| {
        context.state(&MEANS).push(mean);
        let means = context.peek(&MEANS).clone();
        context.emit(means);
        Ok(())
    });
    assert_eq!(run(&so_far), [vec![2], vec![2, 70]]);

    let env = env(1);
    let evicting = sessions(&env).evictor(|_, _| {});
    evicting.process_with_state::<u8, ()>(|(), _, _, _, _| Ok(())).collect();
    fails_with(&env, &["windows that merge have no state of their own"]);
}

#[test]
fn a_window_fires_again_within_its_allowed_lateness_and_later_records_are_counted() {
    let env = env(1).set("weir.batch-rows", 1);
    let events = timed(&env, 0, &[('a', 1), ('a', 12), ('a', 2), ('b', 3), ('a', 16), ('a', 4)]);
    let listed = events
        .key_by(|event| event.0)
        .window(Windows::tumbling(ms(10)))
        .allowed_lateness(ms(5))
        .process(list)
        .collect();
    let metrics = env.execute("test").unwrap().metrics();
    assert_eq!(times(listed.take()), [vec![1], vec![1, 2], vec![3], vec![12, 16]]);
    assert_eq!(metrics[1].late_records, [1]);
}

#[test]
fn sessions_merge_their_reductions_and_aggregates() {
    let env = env(2);
    let sessions = timed(&env, 100, &[('a', 0), ('b', 20), ('c', 10), ('d', 70)])
        .map(|event| event.1)
        .window_all(Windows::session(ms(10)));
    let means = sessions.aggregate_then(Mean, |(), window, mean, context| {
        context.emit((window.start, window.end, mean));
        Ok(())
    });
    let means = means.collect();
    assert_eq!(sorted(run(&sessions.sum(|time| time))), [30, 70]);
    assert_eq!(sorted(means.take()), [(0, 30, 10), (70, 80, 70)]);
}

#[test]
fn count_windows_tumble_and_slide() {
    let env = env(1);
    let numbers = env.elements(1..=7);
    let pairs = numbers.key_by(|number| number % 2).count_window(2).sum(|number| number).collect();
    let triples = numbers.count_window_all(3).aggregate(Mean).collect();
    assert_eq!(run(&numbers.key_by(|_| ()).sliding_count_window(3, 2).sum(|number| number)), [3, 9, 15]);
    assert_eq!((pairs.take(), triples.take()), (vec![4, 6, 12], vec![2, 5]));
}

#[test]
fn triggers_fire_early_and_purge() {
    /// Fires 3 ms after a window's latest record.
    #[derive(Clone)]
    struct Lull;
    impl Trigger<Event> for Lull {
        type State = Millis;
        fn on_record(&self, event: &Event, due: &mut Millis, context: &mut TriggerContext) -> TriggerResult {
            context.delete_timer(Timer::event_time(std::mem::replace(due, event.1 + 3)));
            context.set_timer(Timer::event_time(*due));
            TriggerResult::Continue
        }
        fn on_timer(&self, timer: Timer, due: &mut Millis, _: &mut TriggerContext) -> TriggerResult {
            if timer == Timer::event_time(*due) { TriggerResult::Fire } else { TriggerResult::Continue }
        }
    }
    let env = env(1).set("weir.batch-rows", 1);
    let keyed =
        timed(&env, 0, &[('a', 1), ('a', 2), ('b', 11), ('a', 12), ('b', 22), ('a', 23)]).key_by(|event| event.0);
    let windows = || keyed.window(Windows::tumbling(ms(30)));
    let continuous = windows()
        .trigger(ContinuousTrigger(TimeDomain::Event, ms(10)))
        .process(list)
        .filter(|listed| listed.0 == 'a')
        .collect();
    let lulls = run(&windows().trigger(Purging(Lull)).process(list).filter(|listed| listed.0 == 'a'));
    assert_eq!(times(continuous.take()), [vec![1, 2], vec![1, 2, 12], vec![1, 2, 12, 23]]);
    assert_eq!(times(lulls), [vec![1, 2], vec![12], vec![23]]);
}

#[test]
fn an_evictor_removes_records_before_the_result() {
    let events = timed(&env(1), 0, &[('a', 1), ('a', 6), ('a', 9), ('a', 11)]).key_by(|event| event.0);
    let last_half = events
        .window(Windows::tumbling(ms(10)))
        .evictor(|records, window| records.retain(|(time, _)| *time >= window.end - 5));
    assert_eq!(times(run(&last_half.process(list))), [[6, 9]]);
}

#[test]
fn processing_time_windows_fire_by_the_clock_and_when_the_input_ends() {
    let env = env(1);
    let (sender, numbers) = env.channel(1);
    let [brief, long] = [20, u64::from(u32::MAX) * 100]
        .map(|size| numbers.window_all(Windows::tumbling(ms(size)).in_processing_time()).reduce(i64::max).collect());
    let job = env.start("test").unwrap();
    sender.blocking_send(5).unwrap();
    assert_eq!((next(&brief, 1), long.take()), (vec![5], vec![]));
    drop(sender);
    job.join().unwrap();
    assert_eq!(long.take(), [5]);
}

#[test]
fn two_streams_are_joined_and_grouped_by_window() {
    let env = env(2);
    let sides = [&[('a', 1), ('a', 2), ('b', 3)][..], &[('a', 5), ('a', 15)]]
        .map(|events| timed(&env, 0, events).key_by(|event| event.0));
    let windows = sides[0].connect(&sides[1]).window(Windows::tumbling(ms(10)));
    let groups = windows.co_group(|key, window, left, right, context| {
        context.emit((key, window.start, left.len(), right.len()));
        Ok(())
    });
    let groups = groups.collect();
    assert_eq!(sorted(run(&windows.join(|left, right| (left.1, right.1)))), [(1, 5), (2, 5)]);
    assert_eq!(sorted(groups.take()), [('a', 0, 2, 1), ('a', 10, 0, 1), ('b', 0, 1, 0)]);
}
