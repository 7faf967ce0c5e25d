//! The stored savepoints of programs with every kind of state. `WEIR_WRITE_SAVEPOINT=DIR` writes them for a new format.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::executor::block_on;
use weir::Session;
use weir::datastream::*;

use super::recovery::{Numbers, durable, wait_for_records};
use super::transform::Mean;
use super::{ms, sorted};
use crate::support::{PATIENCE, Sandbox};

const FIRST: ValueState<i64> = ValueState::new("first").with_ttl(Duration::from_secs(1_000 * 365 * 86_400));
const SEEN: ListState<i64> = ListState::new("seen");
const BY_DIGIT: MapState<i64, String> = MapState::new("by digit");
const LIST: OperatorState<i64> = OperatorState::list("list");
const UNION: OperatorState<i64> = OperatorState::union("union");

#[derive(Clone)]
struct Keyed;

impl KeyedBroadcastProcessFunction<i64, i64, i64> for Keyed {
    type Out = i64;
    type State = i64;

    fn on_broadcast(&mut self, number: i64, total: &mut i64, _: &mut Context<i64>) -> Fallible {
        *total += number;
        Ok(())
    }

    fn process(&mut self, number: i64, _: &i64, context: &mut KeyedContext<i64, i64>) -> Fallible {
        if number < 3 {
            *context.state(&FIRST) = Some(number + 1);
            context.set_timer(Timer::event_time(1_000));
        }
        context.state(&SEEN).push(number);
        context.state(&BY_DIGIT).entry(number % 10).or_default().push('x');
        Ok(())
    }

    fn on_timer(&mut self, _: Timer, total: &i64, context: &mut KeyedContext<i64, i64>) -> Fallible {
        let (first, seen) = (context.state(&FIRST).unwrap(), context.state(&SEEN).iter().sum::<i64>());
        let marks = context.state(&BY_DIGIT).values().map(String::len).sum::<usize>();
        context.emit(total + first + seen + marks as i64);
        Ok(())
    }
}

#[derive(Clone)]
struct Unkeyed;

impl ProcessFunction<i64> for Unkeyed {
    type Out = i64;

    fn process(&mut self, number: i64, context: &mut Context<i64>) -> Fallible {
        context.operator_state(&LIST).push(number);
        context.operator_state(&UNION).push(2 * number);
        let sums = [&LIST, &UNION].map(|state| context.operator_state(state).iter().sum::<i64>());
        context.emit(sums[0] + sums[1]);
        Ok(())
    }
}

/// The results of each operator on the numbers below 200, of which those from `limit` on have yet to come.
fn describe(env: &Environment, limit: i64) -> [Collected<i64>; 7] {
    let numbers = Numbers::stream(env, limit..200).uid("numbers");
    let (keyed, add) = (numbers.key_by(|number| number % 3), |a, b| a + b);
    let sum = |_, _, all: Vec<i64>, context: &mut Context<i64>| {
        context.emit(all.iter().sum());
        Ok(())
    };
    let pairs = keyed.interval_join(&keyed, 150..=150, |a, b| a + b).uid("interval join");
    [
        keyed.process_with_broadcast(&numbers, Keyed).uid("keyed"),
        numbers.process(Unkeyed).uid("unkeyed"),
        keyed.window(Windows::sliding(ms(400), ms(200))).reduce(add).uid("sliding"),
        keyed.window(Windows::session(ms(5))).process(sum).uid("sessions"),
        keyed.count_window(60).reduce(add).uid("counted"),
        keyed.reduce(add).uid("reduce"),
        pairs.key_by(|_| ()).reduce(add).uid("sum of pairs"),
    ]
    .map(|results| results.collect())
}

fn write_if_asked<T>(env: Environment, describe: impl Fn(&Environment) -> T) {
    if let Some(folder) = std::env::var_os("WEIR_WRITE_SAVEPOINT") {
        let sandbox = Sandbox::new();
        let env = env.state_dir(sandbox.path("state")).checkpoint_interval(ms(30));
        let (_results, job) = (describe(&env), env.start("stored").unwrap());
        wait_for_records(&job, 100);
        block_on(job.savepoint(folder)).unwrap();
    }
}

#[test]
fn the_stored_savepoint_of_a_program_restores_whole() {
    write_if_asked(super::env(2), |env| describe(env, 100));
    let greatest = |env: Environment| {
        let results = describe(&env, 200);
        env.execute("stored").unwrap();
        results.map(|results| sorted(results.take()).pop().unwrap())
    };
    for (name, spills) in [("1-program", false), ("1-program", true), ("3-program", false), ("3-program", true)] {
        let (sandbox, stored) = (Sandbox::new(), format!("{}/tests/savepoint/{name}", env!("CARGO_MANIFEST_DIR")));
        let restored = super::spilling_if(spills, durable(&sandbox, 1).restore(stored));
        assert_eq!(greatest(restored), greatest(super::env(1)));
    }
}

/// Each transaction is its label, and all clones list those that they commit.
#[derive(Clone)]
struct Labels(&'static str, Arc<Mutex<Vec<String>>>);

impl SinkFunction<i64> for Labels {
    fn write(&mut self, _: &i64) -> Fallible {
        Ok(())
    }
}

impl TwoPhaseSink<i64> for Labels {
    type Transaction = String;

    fn prepare(&mut self) -> Fallible<Option<String>> {
        Ok(Some(self.0.to_owned()))
    }

    fn commit(&mut self, label: String) -> Fallible {
        self.1.lock().unwrap().push(label);
        Ok(())
    }

    fn abort_uncommitted(&mut self) -> Fallible {
        Ok(())
    }
}

/// Nothing here has a uid. Requests leave no state, as a checkpoint waits for them, but what follows is known by them.
fn describe_without_uids(env: &Environment, limit: i64, sink: Labels) -> [Collected<i64>; 2] {
    let numbers = Numbers::stream(env, limit..200);
    let answers = numbers.map_async(AsyncOptions::ordered(PATIENCE), async |number| Fallible::Ok(2 * number));
    numbers.two_phase_sink(sink);
    numbers.create_view(View::named("numbers").rowtime("ts")).unwrap();
    let means = env.query::<i64>("SELECT mean(f0) FROM numbers GROUP BY TUMBLE(ts, INTERVAL '1' SECOND)").unwrap();
    [answers.key_by(|_| ()).reduce(|a, b| a + b).collect(), means.collect()]
}

#[test]
fn the_stored_savepoint_of_requests_transactions_and_sql_restores_without_uids() {
    let with_mean = |parallelism| {
        let mut session = Session::new();
        session.register_aggregate("mean", Mean).unwrap();
        Environment::from(session).parallelism(parallelism)
    };
    write_if_asked(with_mean(2), |env| describe_without_uids(env, 100, Labels("stored", Arc::default())));
    let (sandbox, committed) = (Sandbox::new(), Arc::<Mutex<Vec<_>>>::default());
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/savepoint/1-program-more");
    let env = with_mean(1).state_dir(sandbox.path("state")).restore(stored);
    let results = describe_without_uids(&env, 200, Labels("new", Arc::clone(&committed)));
    env.execute("stored").unwrap();
    assert_eq!(results.map(|results| results.take().pop()), [Some(199 * 200), Some(99)]);
    assert_eq!(committed.lock().unwrap()[..3], ["stored", "stored", "new"]);
}
