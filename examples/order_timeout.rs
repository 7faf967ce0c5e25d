//! Reports each order as paid, or as timed out if no payment comes within 15 minutes of event time.

use std::time::Duration;

use weir::datastream::{
    Either, Environment, Fallible, KeyedContext, KeyedProcessFunction, Millis, OutputTag, Source, Timer, ValueState,
    WatermarkStrategy,
};

const MINUTE: Millis = 60_000;
const PATIENCE: Millis = 15 * MINUTE;

#[derive(Clone, Copy)]
struct Event {
    order: u32,
    at: Millis,
}

const PLACED_AT: ValueState<Millis> = ValueState::new("placed at");
const PAID_AT: ValueState<Millis> = ValueState::new("paid at");
const TIMED_OUT: OutputTag<u32> = OutputTag::new("timed out");

/// The two streams have no order between them, so a payment can come before its order.
#[derive(Clone)]
struct AwaitPayment;

impl KeyedProcessFunction<u32, Either<Event, Event>> for AwaitPayment {
    type Out = u32;

    fn process(&mut self, event: Either<Event, Event>, context: &mut KeyedContext<u32, u32>) -> Fallible {
        let (state, Event { order, at }) = match event {
            Either::Left(placed) => (PLACED_AT, placed),
            Either::Right(paid) => (PAID_AT, paid),
        };
        *context.state(&state) = Some(at);
        context.set_timer(Timer::event_time(at + PATIENCE));
        if let (Some(placed), Some(paid)) = (*context.state(&PLACED_AT), *context.state(&PAID_AT))
            && paid <= placed + PATIENCE
        {
            context.emit(order);
            for (state, at) in [(PLACED_AT, placed), (PAID_AT, paid)] {
                context.state(&state).take();
                context.delete_timer(Timer::event_time(at + PATIENCE));
            }
        }
        Ok(())
    }

    fn on_timer(&mut self, _timer: Timer, context: &mut KeyedContext<u32, u32>) -> Fallible {
        context.state(&PAID_AT).take();
        if context.state(&PLACED_AT).take().is_some() {
            context.output(&TIMED_OUT, context.key());
        }
        Ok(())
    }
}

fn main() -> weir::Result<()> {
    let env = Environment::new();
    let events = |minutes: &[(u32, Millis)]| {
        let events: Vec<_> = minutes.iter().map(|&(order, minute)| Event { order, at: minute * MINUTE }).collect();
        let watermarks = WatermarkStrategy::bounded_out_of_orderness(Duration::from_secs(5), |event: &Event| event.at);
        env.source(Source::elements(events).with_watermarks(watermarks)).key_by(|event| event.order)
    };
    let orders = events(&[(1, 0), (2, 1), (3, 2), (4, 30)]);
    let payments = events(&[(1, 10), (3, 20), (4, 31)]);

    let paid = orders.connect(&payments).process(AwaitPayment).uid("await payment");
    paid.print_with("paid").parallelism(1);
    paid.side_output(&TIMED_OUT).print_with("timed out").parallelism(1);
    env.execute("order timeout").map(drop)
}
