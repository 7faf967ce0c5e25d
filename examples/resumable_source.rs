//! A source of your own, whose position is in the checkpoints. Kill the program at any moment and run it again:
//! in the end the folder `totals` has each running total exactly once.

use std::time::Duration;

use weir::datastream::{Connector, Encoder, Environment, Next, Source};

const READINGS: u64 = 2_000;

/// Stands for a slow device that can be read from any position.
fn read_meter(position: u64) -> Option<u64> {
    std::thread::sleep(Duration::from_millis(1));
    (position < READINGS).then_some(position + 1)
}

fn main() -> weir::Result<()> {
    let env =
        Environment::new().checkpoint_interval(Duration::from_millis(200)).buffer_timeout(Duration::from_millis(20));
    let mut has_begun = false;
    let meter = Source::resumable(0, move |position: &mut u64| {
        if !std::mem::replace(&mut has_begun, true) {
            println!("reading from position {position}");
        }
        Ok(Next::from(read_meter(*position).inspect(|_| *position += 1)))
    });
    let files = Connector::files("totals").roll_at(1 << 20, Duration::from_millis(100));
    env.source(meter)
        .uid("meter")
        .key_by(|_| ())
        .reduce(|total, reading| total + reading)
        .uid("total")
        .write_to(files, Encoder::text());
    env.execute("meter").map(drop)
}
