//! Record-wise steps, reductions, keyed state, async requests, and failures.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use weir::datastream::*;
use weir::{ErrorKind, JobStatus};

use super::{env, fails_with, ms, next, run, sorted, timed};

#[test]
fn records_need_no_serde_and_are_not_cloned_on_their_way() {
    static CLONES: AtomicUsize = AtomicUsize::new(0);
    struct Opaque(i64);
    impl Clone for Opaque {
        fn clone(&self) -> Self {
            CLONES.fetch_add(1, SeqCst);
            Self(self.0)
        }
    }
    let even = env(3).sequence(0..20_000).map(Opaque).filter(|record| record.0 % 2 == 0).rebalance();
    let twice =
        even.flat_map(|record| [Opaque(record.0), record]).key_by(|record| record.0).stream().map(|record| record.0);
    assert_eq!(sorted(run(&twice)), Vec::from_iter((0..20_000).map(|n| n / 2 * 2)));
    assert_eq!(CLONES.load(SeqCst), 0);
}

#[test]
fn min_changes_one_field_and_min_by_keeps_the_record() {
    let env = env(1);
    let keyed = env.elements([('a', 1, 5), ('a', 2, 3), ('a', 3, 9), ('a', 4, 3)]).key_by(|record| record.0);
    let results = [
        keyed.sum(|record| &mut record.2),
        keyed.min(|record| &mut record.2),
        keyed.max(|record| &mut record.2),
        keyed.min_by(|record| record.2),
        keyed.max_by(|record| record.2),
    ]
    .map(|stream| stream.collect());
    env.execute("test").unwrap();
    assert_eq!(
        results.map(|result| result.take()[3]),
        [('a', 1, 20), ('a', 1, 3), ('a', 1, 9), ('a', 2, 3), ('a', 3, 9)]
    );
}

#[test]
fn a_sum_keeps_the_first_records_other_fields_whether_or_not_the_next_has_them_too() {
    let records = env(1).elements([('a', 'x', 1), ('a', 'x', 2), ('a', 'y', 3), ('b', 'y', 4), ('a', 'x', 5)]);
    assert_eq!(
        run(&records.key_by(|record| record.0).sum(|record| &mut record.2)),
        [('a', 'x', 1), ('a', 'x', 3), ('a', 'x', 6), ('b', 'y', 4), ('a', 'x', 11)]
    );
}

#[test]
fn streams_are_united_and_connected() {
    let env = env(2);
    let numbers = env.sequence(1..3).union(&env.elements([7]));
    let texts =
        numbers.connect(&env.elements(["x"]).broadcast()).co_map(|number| number.to_string(), str::to_uppercase);
    assert_eq!(sorted(run(&texts)), ["1", "2", "7", "X", "X"]);
}

#[test]
fn a_function_is_opened_and_closed_in_each_subtask_and_has_side_outputs() {
    const ODD: OutputTag<i64> = OutputTag::new("odd");
    const UNREAD: OutputTag<()> = OutputTag::new("unread");
    #[derive(Clone)]
    struct Split(usize);
    impl ProcessFunction<i64> for Split {
        type Out = String;
        fn open(&mut self, context: &mut Context<String>) -> Fallible {
            let RuntimeContext { name, subtask, parallelism, .. } = context.runtime().clone();
            context.emit(format!("{name} {subtask} of {parallelism}"));
            Ok(())
        }
        fn process(&mut self, number: i64, context: &mut Context<String>) -> Fallible {
            self.0 += 1;
            context.output(&UNREAD, ());
            (number % 2 == 1).then(|| context.output(&ODD, number));
            Ok(())
        }
        fn close(&mut self, context: &mut Context<String>) -> Fallible {
            context.emit(format!("took {}", self.0));
            Ok(())
        }
    }
    let main = env(2).elements(0..6).process(Split(0)).name("split");
    let odd = main.side_output(&ODD).collect();
    assert_eq!(sorted(run(&main)), ["split 0 of 2", "split 1 of 2", "took 3", "took 3"]);
    assert_eq!(sorted(odd.take()), [1, 3, 5]);
}

#[derive(Clone)]
pub struct Mean;

impl AggregateFunction<i64> for Mean {
    type Accumulator = (i64, i64);
    type Out = i64;

    fn add(&self, total: &mut (i64, i64), value: i64) {
        self.merge(total, (value, 1));
    }

    fn merge(&self, total: &mut (i64, i64), other: (i64, i64)) {
        *total = (total.0 + other.0, total.1 + other.1);
    }

    fn result(&self, total: &(i64, i64)) -> i64 {
        total.0 / total.1
    }
}

#[test]
fn each_key_has_its_own_state_of_each_kind() {
    const LAST: ValueState<i64> = ValueState::new("last");
    const ALL: ListState<i64> = ListState::new("all");
    const BY_SIZE: MapState<bool, i64> = MapState::new("by size");
    const SUM: ReducingState<i64> = ReducingState::new(ValueState::new("sum"), |a, b| a + b);
    const MEAN: AggregatingState<i64, Mean> = AggregatingState::new(ValueState::new("mean"), Mean);
    let seen = env(1).elements([2, 3, 10, 6]).key_by(|number| number % 2).process_with(|number, context| {
        context.state(&ALL).push(number);
        *context.state(&BY_SIZE).entry(number > 5).or_default() += 1;
        let (sum, mean) = (*context.reduce(&SUM, number), context.aggregate(&MEAN, number));
        let (last, all) = (context.state(&LAST).replace(number), context.peek(&ALL).clone());
        let record = (context.key(), last, all, context.peek(&BY_SIZE).get(&true).copied(), sum, mean);
        context.emit(record);
        Ok(())
    });
    let seen = run(&seen);
    assert_eq!(seen[1], (1, None, vec![3], None, 3, 3));
    assert_eq!(seen[3], (0, Some(10), vec![2, 10, 6], Some(2), 18, 6));
}

#[test]
fn state_is_gone_after_its_time_to_live() {
    const BRIEF: ValueState<()> = ValueState::new("brief").with_ttl(std::time::Duration::from_millis(50));
    const LASTING: ValueState<()> = ValueState::new("lasting").with_ttl(std::time::Duration::from_secs(3_600));
    let env = env(1);
    let (sender, stream) = env.channel(1);
    let seen = stream.key_by(|key: &u8| *key).process_with(|_, context| {
        let seen = [BRIEF, LASTING].map(|state| context.state(&state).replace(()).is_some());
        context.emit(seen);
        Ok(())
    });
    let (seen, _job) = (seen.collect(), env.start("test").unwrap());
    for expected in [[false, false], [false, true]] {
        sender.blocking_send(1).unwrap();
        assert_eq!(next(&seen, 1), [expected]);
        std::thread::sleep(ms(300));
    }
}

#[test]
fn async_requests_keep_their_order_and_their_capacity() {
    static OPEN: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);
    let request = async |number: i64| {
        MOST.fetch_max(OPEN.fetch_add(1, SeqCst) + 1, SeqCst);
        tokio::time::sleep(ms(20 - number as u64 % 4 * 5)).await;
        OPEN.fetch_sub(1, SeqCst);
        Fallible::Ok(number)
    };
    let results =
        env(1).elements(0..40).map_async(AsyncOptions::ordered(crate::support::PATIENCE).capacity(4), request);
    assert_eq!(run(&results), Vec::from_iter(0..40));
    assert!((2..=4).contains(&MOST.load(SeqCst)));
}

#[test]
fn unordered_results_overtake_but_watermarks_do_not() {
    let (env, release) = (env(1).set("weir.batch-rows", 1), Arc::new(tokio::sync::Notify::new()));
    let held = Arc::clone(&release);
    let results = timed(&env, 0, &[('a', 1), ('b', 100)]).map_async(
        AsyncOptions::unordered(crate::support::PATIENCE),
        move |event| {
            let held = Arc::clone(&held);
            async move {
                if event.0 == 'a' {
                    held.notified().await;
                }
                Fallible::Ok(event.0)
            }
        },
    );
    let lateness = results.process_with(|key, context| {
        context.emit((key, context.is_late()));
        Ok(())
    });
    let (lateness, job) = (lateness.collect(), env.start("test").unwrap());
    assert_eq!(next(&lateness, 1), [('b', false)]);
    release.notify_one();
    assert!(matches!(job.join(), Ok(JobStatus::Finished(_))));
    assert_eq!(lateness.take(), [('a', false)]);
}

#[test]
fn a_request_is_retried_and_then_fails_the_job() {
    static ATTEMPTS: AtomicUsize = AtomicUsize::new(0);
    let flaky = async |_| Some(ATTEMPTS.fetch_add(1, SeqCst)).filter(|attempt| *attempt == 2).ok_or("not yet");
    let options = AsyncOptions::ordered(ms(20)).retries(2, ms(1));
    assert_eq!(run(&env(1).elements([()]).map_async(options, flaky)), [2]);

    let env = env(1);
    env.elements([()]).map_async(options, |()| std::future::pending::<Fallible>()).name("lookup");
    fails_with(&env, &["lookup: a request has had no answer for 20ms"]);
}

#[test]
fn an_error_or_panic_fails_the_job_with_the_name_of_its_operator() {
    let failing = |describe: fn(DataStream<i64>), parts: &[&str]| {
        let env = env(2);
        describe(env.sequence(0..100));
        fails_with(&env, parts);
    };
    failing(
        |numbers| drop(numbers.map(|number| 1 / (number - 7))),
        &["map at transform.rs:", "panicked: attempt to divide by zero"],
    );
    failing(|numbers| drop(numbers.try_map(i8::try_from).try_filter(|_| Err("no")).name("check")), &["check: no"]);
    failing(
        |numbers| drop(numbers.key_by::<u8>(|_| panic!("no key")).reduce(i64::max).name("most")),
        &["for most: panicked: no key"],
    );
    failing(|numbers| drop(numbers.for_each(|_| panic!("full")).name("out")), &["out: panicked: full"]);
    failing(
        |numbers| drop(numbers.partition_custom(|_, count| count).print()),
        &["it chose subtask 2, but there are 2"],
    );
    failing(
        |numbers| drop(numbers.window_all(Windows::tumbling(ms(5))).reduce(i64::max)),
        &["a record has no timestamp"],
    );

    let env = env(1);
    env.elements(["x"]).try_flat_map(|text| text.parse::<i32>().map(Some));
    assert_eq!(env.execute("test").err().map(|error| error.kind()), Some(ErrorKind::User));
}

#[test]
fn a_mistake_in_the_description_is_reported_at_the_start() {
    let mistaken = |describe: fn(&Environment), part: &str| {
        let env = env(2);
        describe(&env);
        fails_with(&env, &[part]);
    };
    mistaken(|_| (), "the job has no source");
    mistaken(|env| drop(env.clone().set("paralelism.default", 1)), "did you mean 'parallelism.default'");
    mistaken(|env| drop(env.elements([1]).parallelism(2)), "it cannot run in parallel");
    mistaken(|env| drop(env.elements([1]).forward().print()), "not 1 and 2");
    mistaken(|env| drop(env.elements([1]).rebalance().name("x")), "before its union, side output or partitioning");
    mistaken(|env| drop(env.elements([1]).uid("x").print().uid("x")), "another operator has the uid 'x'");
    mistaken(|env| drop(env.elements([1]).union(&Environment::new().elements([2]))), "two environments");
    mistaken(|env| drop(env.elements([1]).window_all(Windows::session(ms(0)))), "at least a millisecond");
    mistaken(|env| drop(env.clone().max_parallelism(1).sequence(0..1)), "'pipeline.max-parallelism' of 1");
}

#[test]
fn a_function_that_fills_its_output_within_a_batch_loses_no_state_to_a_spill() {
    const SEEN: ValueState<i64> = ValueState::new("seen");
    #[derive(Clone)]
    struct CountThrice;
    impl KeyedProcessFunction<i64, i64> for CountThrice {
        type Out = i64;

        fn process(&mut self, _: i64, context: &mut KeyedContext<i64, i64>) -> Fallible {
            let seen = context.state(&SEEN).get_or_insert(0);
            *seen += 1;
            let seen = *seen;
            (0..3).for_each(|_| context.emit(seen));
            Ok(())
        }
    }
    let env = super::spilling_if(true, env(1).set("weir.batch-rows", 4));
    let counts = run(&env.sequence(0..40).key_by(|number| number % 2).process(CountThrice));
    assert_eq!(sorted(counts), Vec::from_iter((1..=20).flat_map(|seen| [seen; 6])));
}
