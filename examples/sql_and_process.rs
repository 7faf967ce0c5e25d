//! One job that goes from Rust to SQL and back: SQL averages readings by the minute with the help of a Rust function,
//! and a process function reports each sensor whose average jumps.

use serde::{Deserialize, Serialize};
use weir::Session;
use weir::datastream::{Environment, Millis, Source, ValueState, View, WatermarkStrategy};

#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    sensor: String,
    at: Millis,
    fahrenheit: f64,
}

#[derive(Clone, Deserialize)]
struct Average {
    sensor: String,
    minute: String,
    celsius: f64,
}

const PREVIOUS: ValueState<f64> = ValueState::new("previous");

const AVERAGES: &str = "
    SELECT sensor, DATE_FORMAT(window_start, 'HH:mm') AS `minute`, AVG(CELSIUS(fahrenheit)) AS celsius
    FROM TABLE(TUMBLE(TABLE readings, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
    GROUP BY sensor, window_start, window_end";

fn main() -> weir::Result<()> {
    let mut session = Session::new();
    session.register_scalar("celsius", |fahrenheit: f64| Ok((fahrenheit - 32.0) * 5.0 / 9.0))?;
    let env = Environment::from(session);

    let readings = [("oven", 0, 59.0), ("hall", 10, 68.0), ("oven", 30, 77.0), ("hall", 70, 69.8), ("oven", 80, 212.0)]
        .map(|(sensor, second, fahrenheit)| Reading { sensor: sensor.into(), at: second * 1_000, fahrenheit });
    let watermarks = WatermarkStrategy::monotonic(|reading: &Reading| reading.at);
    env.source(Source::elements(readings).with_watermarks(watermarks))
        .create_view(View::named("readings").rowtime("ts"))?;

    env.query::<Average>(AVERAGES)?
        .key_by_ref(|average| &average.sensor)
        .process_with(|Average { sensor, minute, celsius }, context| {
            if let Some(previous) = context.state(&PREVIOUS).replace(celsius)
                && celsius - previous > 10.0
            {
                context.emit(format!("{sensor} went from {previous:.0} to {celsius:.0} °C at {minute}"));
            }
            Ok(())
        })
        .for_each(|alert| println!("{alert}"));
    env.execute("jumps").map(drop)
}
