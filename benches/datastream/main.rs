//! The jobs of `Jobs.java`, on weir. `compare.py` runs both.
//!
//! It takes a job, a number of records and a parallelism, and prints the seconds, the number of results and their checksum.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use weir::datastream::{
    AggregateFunction, Data, DataStream, Environment, Fallible, KeyedContext, KeyedProcessFunction, Millis, Next,
    SinkFunction, Source, SplitReader, SplitSource, Timer, ValueState, WatermarkStrategy, Windows,
};

#[path = "../../src/allocator.rs"]
mod allocator;

const WORDS: i64 = 10_000;
const WORDS_PER_LINE: i64 = 10;
const LINES: i64 = 4_096;
const USERS: i64 = 10_000;
const EVENTS_PER_MILLISECOND: i64 = 100;
const WINDOW: Duration = Duration::from_secs(10);
const TIMEOUT: Millis = 1_000;

static RESULTS: AtomicU64 = AtomicU64::new(0);
static CHECKSUM: AtomicU64 = AtomicU64::new(0);

/// Scatters a number over 31 bits.
fn mix(number: i64) -> i64 {
    let mixed = (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 33) as i64
}

#[derive(Clone)]
struct Event {
    user: i64,
    amount: i64,
    time: Millis,
}

fn event(number: i64) -> Event {
    Event { user: mix(number) % USERS, amount: number % 100, time: number / EVENTS_PER_MILLISECOND }
}

/// Each subtask has one split, which makes every `parallelism`th record.
#[derive(Clone)]
struct Generator<F> {
    make: F,
    next: i64,
    count: i64,
    parallelism: i64,
}

impl<T: Data, F: Fn(i64) -> T + Data> SplitSource for Generator<F> {
    type Reader = Self;

    fn splits(&self) -> Fallible<Vec<String>> {
        Ok((0..self.parallelism).map(|split| split.to_string()).collect())
    }

    fn open(&self, split: &str, position: Option<i64>) -> Fallible<Self> {
        Ok(Self { next: position.unwrap_or(split.parse()?), ..self.clone() })
    }
}

impl<T: Data, F: Fn(i64) -> T + Data> SplitReader for Generator<F> {
    type Item = T;
    type Position = i64;

    fn next(&mut self, _: &std::task::Waker) -> Fallible<Next<T>> {
        let number = self.next;
        self.next += self.parallelism;
        Ok((number < self.count).then(|| (self.make)(number)).into())
    }

    fn position(&self) -> i64 {
        self.next
    }
}

#[derive(Clone)]
struct Total;

impl AggregateFunction<Event> for Total {
    type Accumulator = (i64, i64);
    type Out = i64;

    fn add(&self, (count, sum): &mut (i64, i64), event: Event) {
        (*count, *sum) = (*count + 1, *sum + event.amount);
    }

    fn merge(&self, (count, sum): &mut (i64, i64), other: (i64, i64)) {
        (*count, *sum) = (*count + other.0, *sum + other.1);
    }

    fn result(&self, (count, sum): &(i64, i64)) -> i64 {
        count * sum
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Visit {
    amount: i64,
    deadline: Millis,
}

const VISIT: ValueState<Visit> = ValueState::new("visit");

/// Adds up a user's amounts, and emits the sum once the user has been quiet for a while. Most events move the timer.
#[derive(Clone)]
struct Visits;

impl KeyedProcessFunction<i64, Event> for Visits {
    type Out = i64;

    fn process(&mut self, event: Event, context: &mut KeyedContext<i64, i64>) -> Fallible {
        let visit = context.state(&VISIT).get_or_insert_default();
        let (earlier, deadline) = (visit.deadline, visit.deadline.max(event.time + TIMEOUT));
        *visit = Visit { amount: visit.amount + event.amount, deadline };
        if deadline != earlier {
            context.delete_timer(Timer::event_time(earlier));
            context.set_timer(Timer::event_time(deadline));
        }
        Ok(())
    }

    fn on_timer(&mut self, _: Timer, context: &mut KeyedContext<i64, i64>) -> Fallible {
        let visit = context.state(&VISIT).take();
        context.extend(visit.map(|visit| visit.amount));
        Ok(())
    }
}

#[derive(Clone)]
struct Tally<F> {
    value: F,
    results: u64,
    checksum: i64,
}

impl<T, F: Fn(&T) -> i64 + Data> SinkFunction<T> for Tally<F> {
    fn write(&mut self, record: &T) -> Fallible {
        (self.results, self.checksum) = (self.results + 1, self.checksum + (self.value)(record));
        Ok(())
    }

    fn close(&mut self) -> Fallible {
        RESULTS.fetch_add(self.results, Relaxed);
        CHECKSUM.fetch_add(self.checksum as u64, Relaxed);
        Ok(())
    }
}

fn tally<T: Data>(stream: &DataStream<T>, value: impl Fn(&T) -> i64 + Data) {
    stream.sink(Tally { value, results: 0, checksum: 0 });
}

fn count_words(env: &Environment, count: i64, parallelism: i64) {
    let word = |number| format!("word{}", mix(number) % WORDS);
    let line = |line| Vec::from_iter((0..WORDS_PER_LINE).map(|at| word(line * WORDS_PER_LINE + at))).join(" ");
    let lines: &[String] = Vec::from_iter((0..LINES).map(line)).leak();
    let make = move |number| lines[(number % LINES) as usize].as_str();
    let counts = env
        .source(Source::splits(Generator { make, next: 0, count: count / WORDS_PER_LINE, parallelism }))
        .flat_map(|line| line.split(' ').map(|word| (word.to_owned(), 1)))
        .key_by_ref(|(word, _)| word)
        .sum(|(_, count)| count);
    tally(&counts, |(_, count)| *count);
}

fn main() -> Fallible {
    let [job, count, parallelism] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("run `benches/run.py datastream`".into());
    };
    let (count, parallelism): (i64, i64) = (count.parse()?, parallelism.parse()?);
    let env = Environment::new().parallelism(parallelism as usize);
    let events = || {
        let source = Source::splits(Generator { make: event, next: 0, count, parallelism });
        env.source(source.with_watermarks(WatermarkStrategy::monotonic(|event: &Event| event.time)))
            .key_by(|event| event.user)
    };
    match job.as_str() {
        "words" => count_words(&env, count, parallelism),
        "window" => tally(&events().window(Windows::tumbling(WINDOW)).aggregate(Total), |total| *total),
        "timers" => tally(&events().process(Visits), |amount| *amount),
        other => return Err(format!("there is no job '{other}'").into()),
    }
    let began = Instant::now();
    env.execute(job)?;
    println!("{:.3} {} {}", began.elapsed().as_secs_f64(), RESULTS.load(Relaxed), CHECKSUM.load(Relaxed));
    Ok(())
}
