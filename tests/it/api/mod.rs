//! The library, as a program uses it.

pub mod connectors;
pub mod examples;
mod partitioning;
mod recovery;
mod savepoint;
mod sql;
mod time;
mod transform;
mod windows;

use std::time::{Duration, Instant};

use weir::datastream::{Collected, Data, DataStream, Environment, Millis, Source, WatermarkStrategy};

use crate::support::PATIENCE;

fn env(parallelism: usize) -> Environment {
    Environment::new().parallelism(parallelism)
}

/// Moves all state to disk after every batch, if `spills`.
fn spilling_if(spills: bool, env: Environment) -> Environment {
    if spills { env.set("weir.state-memory-limit", 0) } else { env }
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Runs a stream's job to its end, and returns its records as they came.
#[track_caller]
fn run<T: Data>(stream: &DataStream<T>) -> Vec<T> {
    stream.execute_and_collect("test").unwrap().blocking().collect::<Result<_, _>>().unwrap()
}

fn sorted<T: Ord>(mut records: Vec<T>) -> Vec<T> {
    records.sort();
    records
}

/// Checks that a job fails with a message that has all these parts.
#[track_caller]
fn fails_with(env: &Environment, parts: &[&str]) {
    let message = env.execute("test").err().expect("the job fails").to_string();
    parts.iter().for_each(|part| assert!(message.contains(part), "no {part:?} in: {message}"));
}

/// A key and a timestamp.
type Event = (char, Millis);

fn timed(env: &Environment, delay: u64, events: &[Event]) -> DataStream<Event> {
    let watermarks = WatermarkStrategy::bounded_out_of_orderness(ms(delay), |event: &Event| event.1);
    env.source(Source::elements(events.to_vec()).with_watermarks(watermarks))
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(ms(5));
    }
}

/// Waits for the next records of a running job, at least so many.
#[track_caller]
fn next<T>(collected: &Collected<T>, count: usize) -> Vec<T> {
    let mut records = Vec::new();
    wait_until(|| {
        records.append(&mut collected.take());
        records.len() >= count
    });
    records
}
