//! State across stops, savepoints, faults and changes of parallelism.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use futures::executor::block_on;
use weir::datastream::*;
use weir::{Error, ErrorKind, Job, JobStatus, Stop};

use super::{fails_with, ms, next, sorted, wait_until};
use crate::support::Sandbox;

pub(super) fn durable(sandbox: &Sandbox, parallelism: usize) -> Environment {
    super::env(parallelism).state_dir(sandbox.path("state")).checkpoint_interval(ms(30))
}

/// Three splits of the numbers below `end`, of which those from `limit` on have yet to come.
#[derive(Clone)]
pub(super) struct Numbers {
    limit: i64,
    end: i64,
    next: i64,
}

impl Numbers {
    pub(super) fn stream(env: &Environment, Range { start: limit, end }: Range<i64>) -> DataStream<i64> {
        let source = Source::splits(Self { limit, end, next: 0 });
        env.source(source.with_watermarks(WatermarkStrategy::monotonic(|number| *number)))
    }
}

impl SplitSource for Numbers {
    type Reader = Self;

    fn splits(&self) -> Fallible<Vec<String>> {
        Ok(["0", "1", "2"].map(String::from).into())
    }

    fn open(&self, split: &str, position: Option<i64>) -> Fallible<Self> {
        Ok(Self { next: position.unwrap_or(split.parse()?), ..self.clone() })
    }
}

impl SplitReader for Numbers {
    type Item = i64;
    type Position = i64;

    fn next(&mut self, _: &Waker) -> Fallible<Next<i64>> {
        Ok(match self.next {
            next if next >= self.end => Next::End,
            next if next >= self.limit => Next::Pending,
            next => Next::Record(std::mem::replace(&mut self.next, next + 3)),
        })
    }

    fn position(&self) -> i64 {
        self.next
    }
}

pub(super) fn wait_for_records(job: &Job, count: i64) {
    wait_until(|| {
        assert!(!job.status().is_over(), "{:?}", job.status());
        job.metrics()[0].records_out.iter().sum::<u64>() == count as u64
    });
}

/// Runs a job on the numbers below 300 in three legs, each at another parallelism, and returns all that it emits.
/// The second leg spills.
fn in_legs<T: Data>(describe: impl Fn(DataStream<i64>) -> DataStream<T>) -> Vec<T> {
    let (sandbox, mut records) = (Sandbox::new(), Vec::new());
    for (parallelism, limit) in [(2, 100), (3, 200), (1, 300)] {
        let env = super::spilling_if(parallelism == 3, durable(&sandbox, parallelism));
        let (collected, job) = (describe(Numbers::stream(&env, limit..300)).collect(), env.start("legs").unwrap());
        if limit < 300 {
            wait_for_records(&job, 100);
            job.stop(Stop::default());
        }
        job.join().unwrap();
        records.append(&mut collected.take());
    }
    records
}

#[test]
fn keyed_state_and_timers_rescale() {
    const SEEN: ListState<i64> = ListState::new("seen");
    const FIRST: ValueState<i64> = ValueState::new("first").with_ttl(std::time::Duration::from_secs(3_600));
    #[derive(Clone)]
    struct AtTheEnd;
    impl KeyedProcessFunction<i64, i64> for AtTheEnd {
        type Out = (Option<i64>, Vec<i64>);
        fn process(&mut self, number: i64, context: &mut KeyedContext<i64, Self::Out>) -> Fallible {
            context.state(&SEEN).push(number);
            // The second leg never asks for this state, and must still pass it on.
            if number < 30 {
                *context.state(&FIRST) = Some(number);
                context.set_timer(Timer::event_time(1_000));
            }
            Ok(())
        }
        fn on_timer(&mut self, _: Timer, context: &mut KeyedContext<i64, Self::Out>) -> Fallible {
            let record = (context.state(&FIRST).take(), sorted(std::mem::take(context.state(&SEEN))));
            context.emit(record);
            Ok(())
        }
    }
    let expected = (0..30).map(|key| (Some(key), Vec::from_iter((key..300).step_by(30))));
    assert_eq!(
        sorted(in_legs(|numbers| numbers.key_by(|number| number % 30).process(AtTheEnd))),
        Vec::from_iter(expected)
    );
}

#[test]
fn windows_and_their_requests_rescale() {
    let sums = in_legs(|numbers| {
        let slowly = numbers.map_async(AsyncOptions::unordered(crate::support::PATIENCE), async |number| {
            tokio::time::sleep(ms(40)).await;
            Fallible::Ok(number)
        });
        slowly.key_by(|number| number % 7).window(Windows::tumbling(ms(70))).sum(|number| number)
    });
    let mut expected = BTreeMap::<_, i64>::new();
    (0..300).for_each(|number| *expected.entry((number % 7, number / 70)).or_default() += number);
    assert_eq!(sorted(sums), sorted(expected.into_values().collect()));
}

#[test]
fn the_state_of_a_window_function_rescales() {
    const OF_KEY: ValueState<usize> = State::new("records");
    let counts = in_legs(|numbers| {
        let windows = numbers.key_by(|number| number % 3).window(Windows::tumbling(ms(90))).trigger(CountTrigger(1));
        windows.process_with_state(|_, _, records, of_window: &mut usize, context| {
            *of_window += 1;
            let of_key = context.state(&OF_KEY).get_or_insert(0);
            *of_key += 1;
            let counts = (*of_key, *of_window == records.len());
            context.emit(counts);
            Ok(())
        })
    });
    assert_eq!(sorted(counts), Vec::from_iter((1..=100).flat_map(|count| [(count, true); 3])));
}

#[test]
fn operator_lists_are_dealt_out_and_union_lists_are_given_to_all() {
    const LIST: OperatorState<i64> = OperatorState::list("list");
    const UNION: OperatorState<usize> = OperatorState::union("union");
    #[derive(Clone)]
    struct Keep;
    impl ProcessFunction<i64> for Keep {
        type Out = (usize, Vec<usize>, Vec<i64>);
        fn open(&mut self, context: &mut Context<Self::Out>) -> Fallible {
            let RuntimeContext { subtask, parallelism, .. } = *context.runtime();
            let union = std::mem::replace(context.operator_state(&UNION), vec![subtask]);
            let restored = (parallelism, union, context.operator_state(&LIST).clone());
            context.emit(restored);
            Ok(())
        }
        fn process(&mut self, number: i64, context: &mut Context<Self::Out>) -> Fallible {
            context.operator_state(&LIST).push(number);
            Ok(())
        }
    }
    let restored = sorted(in_legs(|numbers| numbers.process(Keep)));
    let sizes = restored.iter().map(|(parallelism, union, list)| (*parallelism, union.len(), list.len()));
    assert_eq!(sorted(sizes.collect()), [(1, 3, 200), (2, 0, 0), (2, 0, 0), (3, 2, 33), (3, 2, 33), (3, 2, 34)]);
    assert_eq!((&restored[0].1, sorted(restored[0].2.clone())), (&vec![0, 1, 2], Vec::from_iter(0..200)));
}

#[test]
fn broadcast_state_rescales() {
    #[derive(Clone)]
    struct Total;
    impl KeyedBroadcastProcessFunction<i64, i64, i64> for Total {
        type Out = i64;
        type State = i64;
        fn on_broadcast(&mut self, number: i64, total: &mut i64, _: &mut Context<i64>) -> Fallible {
            *total += number;
            Ok(())
        }
        fn process(&mut self, _: i64, _: &i64, context: &mut KeyedContext<i64, i64>) -> Fallible {
            context.set_timer(Timer::event_time(1_000));
            Ok(())
        }
        fn on_timer(&mut self, _: Timer, total: &i64, context: &mut KeyedContext<i64, i64>) -> Fallible {
            context.emit(*total);
            Ok(())
        }
    }
    let totals = in_legs(|numbers| numbers.key_by(|number| number % 4).process_with_broadcast(&numbers, Total));
    assert_eq!(totals, [(0..300).sum::<i64>(); 4]);
}

#[test]
fn sql_and_typed_operators_share_their_checkpoints() {
    let sandbox = Sandbox::new();
    let sums = [(2, 100), (3, 300)].map(|(parallelism, limit)| {
        let env = durable(&sandbox, parallelism);
        Numbers::stream(&env, limit..300).create_view(View::named("numbers").rowtime("ts")).unwrap();
        let query = "SELECT SUM(f0) FROM numbers GROUP BY TUMBLE(ts, INTERVAL '1' SECOND), f0 % 5";
        let sums = env.query::<i64>(query).unwrap().key_by(|_| ()).sum(|sum| sum).collect();
        let job = env.start("both").unwrap();
        if limit < 300 {
            wait_for_records(&job, limit);
            job.stop(Stop::default());
        }
        job.join().unwrap();
        sums.take().into_iter().max()
    });
    assert_eq!(sums, [None, Some((0..300).sum())]);
}

#[test]
fn a_savepoint_of_a_running_job_is_matched_by_uid_and_never_dropped_in_silence() {
    let sandbox = Sandbox::new();
    let sum = |numbers: DataStream<i64>| numbers.key_by(|_| ()).reduce(|a, b| a + b);
    let env = durable(&sandbox, 2);
    let (sums, job) = (sum(Numbers::stream(&env, 10..20)).uid("sum").collect(), env.start("first").unwrap());
    next(&sums, 10);
    let savepoint = block_on(job.savepoint(sandbox.path("savepoints"))).unwrap();
    assert!(matches!(job.status(), JobStatus::Running));
    job.cancel();
    assert!(matches!(job.join(), Ok(JobStatus::Cancelled)));

    let env = durable(&sandbox, 1).restore(&savepoint);
    sum(Numbers::stream(&env, 20..20)).uid("other");
    fails_with(&env, &["nothing takes over the state of reduce at recovery.rs"]);

    let env = durable(&sandbox, 1).restore(&savepoint);
    Numbers::stream(&env, 20..20).map(|number| (number, number)).key_by(|_| ()).sum(|pair| &mut pair.0).uid("sum");
    fails_with(&env, &["the state 'reduced' holds another type than"]);

    let env = durable(&sandbox, 3).restore(&savepoint);
    let sums = sum(Numbers::stream(&env, 20..20).filter(|number| *number == 19)).uid("sum").collect();
    env.execute("edited").unwrap();
    assert_eq!(sums.take(), [45 + 19]);
}

#[derive(Clone, Default)]
struct Ledger {
    held: Vec<i64>,
    books: Arc<Mutex<Books>>,
}

#[derive(Default)]
struct Books {
    transactions: u64,
    hidden: BTreeMap<u64, Vec<i64>>,
    visible: Vec<i64>,
    has_failed_to_commit: bool,
}

fn passing_fault() -> BoxError {
    Error::new(ErrorKind::Transient, "the line is down").into()
}

impl SinkFunction<i64> for Ledger {
    fn write(&mut self, number: &i64) -> Fallible {
        self.held.push(*number);
        Ok(())
    }
}

impl TwoPhaseSink<i64> for Ledger {
    type Transaction = u64;

    fn prepare(&mut self) -> Fallible<Option<u64>> {
        let books = &mut *self.books.lock().unwrap();
        books.transactions += 1;
        books.hidden.insert(books.transactions, std::mem::take(&mut self.held));
        Ok(Some(books.transactions))
    }

    fn commit(&mut self, transaction: u64) -> Fallible {
        let books = &mut *self.books.lock().unwrap();
        if !books.visible.is_empty() && !std::mem::replace(&mut books.has_failed_to_commit, true) {
            return Err(passing_fault());
        }
        books.visible.extend(books.hidden.remove(&transaction).unwrap_or_default());
        Ok(())
    }

    fn abort_uncommitted(&mut self) -> Fallible {
        self.books.lock().unwrap().hidden.clear();
        Ok(())
    }
}

#[test]
fn a_two_phase_sink_has_each_record_once_after_passing_faults() {
    let (sandbox, ledger, has_failed) = (Sandbox::new(), Ledger::default(), Arc::new(AtomicBool::new(false)));
    let env = durable(&sandbox, 2).buffer_timeout(ms(2));
    let slowly = env.elements((0..200).inspect(|_| std::thread::sleep(ms(1))));
    let flaky =
        move |number| if number == 150 && !has_failed.swap(true, SeqCst) { Err(passing_fault()) } else { Ok(number) };
    slowly.try_map(flaky).two_phase_sink(ledger.clone());
    env.execute("ledger").unwrap();
    let books = ledger.books.lock().unwrap();
    assert_eq!((sorted(books.visible.clone()), books.has_failed_to_commit), (Vec::from_iter(0..200), true));

    let env = durable(&sandbox, 1).disable_restarts();
    env.elements([1]).try_map(|_| Err::<(), _>(passing_fault()));
    fails_with(&env, &["the line is down"]);
}
