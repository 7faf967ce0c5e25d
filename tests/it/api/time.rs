//! Watermarks, timers and the interval join.

use rand::prelude::*;
use weir::datastream::*;

use super::{Event, env, ms, next, run, sorted, timed};

/// Sets a timer at each record's time, and deletes it if the time is negative.
#[derive(Clone)]
struct Alarms(TimeDomain);

impl KeyedProcessFunction<char, Event> for Alarms {
    type Out = (char, Millis, Option<Millis>);

    fn process(&mut self, (_, time): Event, context: &mut KeyedContext<char, Self::Out>) -> Fallible {
        let timer = match self.0 {
            TimeDomain::Event => Timer::event_time(time.abs()),
            TimeDomain::Processing => Timer::processing_time(context.processing_time() + time),
        };
        if time < 0 {
            context.delete_timer(timer)
        } else {
            context.set_timer(timer)
        }
        Ok(())
    }

    fn on_timer(&mut self, timer: Timer, context: &mut KeyedContext<char, Self::Out>) -> Fallible {
        assert!(
            timer.time
                <= if timer.domain == TimeDomain::Event { context.watermark() } else { context.processing_time() }
        );
        let fired = (context.key(), timer.time, context.timestamp());
        context.emit(fired);
        Ok(())
    }
}

#[test]
fn a_timer_fires_once_for_its_key_and_time_unless_it_is_deleted() {
    let events = timed(&env(1), 1_000, &[('a', 30), ('b', 20), ('a', 30), ('a', 10), ('b', 30), ('a', 25), ('a', -25)]);
    let fired = run(&events.key_by(|event| event.0).process(Alarms(TimeDomain::Event)));
    assert_eq!(fired, [('a', 10, Some(10)), ('b', 20, Some(20)), ('a', 30, Some(30)), ('b', 30, Some(30))]);
}

#[test]
fn a_processing_time_timer_fires_while_no_record_comes_and_is_dropped_at_the_end() {
    let env = env(2);
    let (sender, events) = env.channel(2);
    let fired = events.key_by(|event: &Event| event.0).process(Alarms(TimeDomain::Processing)).collect();
    let job = env.start("test").unwrap();
    [('a', 30), ('b', 3_600_000)].into_iter().for_each(|event| sender.blocking_send(event).unwrap());
    assert!(matches!(next(&fired, 1)[..], [('a', _, None)]));
    drop(sender);
    job.join().unwrap();
    assert_eq!(fired.take(), []);
}

#[test]
fn an_idle_input_does_not_hold_the_watermark_back() {
    for at_source in [true, false] {
        let env = env(2);
        let input = || {
            let (sender, receiver) = tokio::sync::mpsc::channel(2);
            let (source, strategy) = (
                Source::channel(receiver),
                WatermarkStrategy::monotonic(|event: &Event| event.1).with_idleness(ms(50)),
            );
            (
                sender,
                if at_source {
                    env.source(source.with_watermarks(strategy))
                } else {
                    env.source(source).assign_timestamps(strategy)
                },
            )
        };
        let ((sender, busy), (_silent_sender, silent)) = (input(), input());
        let fired = busy.union(&silent).key_by(|event| event.0).process(Alarms(TimeDomain::Event)).collect();
        let _job = env.start("test").unwrap();
        [('a', 10), ('a', 20)].into_iter().for_each(|event| sender.blocking_send(event).unwrap());
        assert_eq!(next(&fired, 1), [('a', 10, Some(10))]);
    }
}

#[test]
fn the_same_records_are_late_at_any_batch_size() {
    for batch_rows in [1, 2, 100] {
        let env = env(2).set("weir.batch-rows", batch_rows);
        let punctuated =
            WatermarkStrategy::custom(|event: &Event| event.1, |event, time| (event.0 == '!').then_some(time));
        let events =
            env.elements([('a', 50), ('b', 10), ('!', 20), ('c', 20), ('d', 21)]).assign_timestamps(punctuated);
        let late = events.process_with(|event, context| {
            context.extend(context.is_late().then_some(event.0));
            Ok(())
        });
        assert_eq!(run(&late), ['c']);
    }
}

#[test]
fn the_interval_join_finds_the_pairs_that_a_nested_loop_does() {
    let mut rng = StdRng::seed_from_u64(1);
    for round in 0..12 {
        let mut events =
            || Vec::from_iter((0..60).map(|n| (rng.random_range('a'..'d'), n * 2 + rng.random_range(0..5))));
        let (left, right, lower) = (events(), events(), round - 8);
        let between = lower..=lower + round % 6;
        let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (*a, *b)));
        let expected =
            pairs.filter(|(a, b)| a.0 == b.0 && between.contains(&(b.1 - a.1))).map(|(a, b)| (a, b, a.1.max(b.1)));

        let env = env(round as usize % 3 + 1).set("weir.batch-rows", round % 4 * 5 + 1);
        let [lefts, rights] = [&left, &right].map(|events| timed(&env, 5, events).key_by(|event| event.0));
        let joined = lefts.interval_join(&rights, between.clone(), |a, b| (*a, *b)).process_with(|(a, b), context| {
            assert!(!context.is_late());
            context.emit((a, b, context.timestamp().unwrap()));
            Ok(())
        });
        assert_eq!(sorted(run(&joined)), sorted(expected.collect()), "round {round}");
    }
}
