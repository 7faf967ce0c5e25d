//! The interval join.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::RangeInclusive;

use super::process::{KeyParts, Role};
use super::records::Stamp;
use super::{
    Data, DataStream, Either, Fallible, Function, KeyedContext, KeyedProcessFunction, KeyedStream, Millis, Persist,
    State, Timer,
};
use crate::error::error;
use crate::runtime::TimeUse;

impl<K: Persist, A: Data + Persist> KeyedStream<K, A> {
    /// Joins each record with the other stream's records of the same key whose timestamps are `between` so many
    /// milliseconds after its own, as in `-2_000..=1_000`. A result has the later timestamp. Late records are dropped.
    #[track_caller]
    pub fn interval_join<B: Data + Persist, U: Data>(
        &self,
        other: &KeyedStream<K, B>,
        between: RangeInclusive<Millis>,
        join: impl FnMut(&A, &B) -> U + Function,
    ) -> DataStream<U> {
        if between.is_empty() {
            self.stream.env.refuse(error!(Invalid, "the interval join's range {between:?} is empty"));
        }
        let (lower, upper) = between.into_inner();
        let function = IntervalJoin { lower, upper, join, results: PhantomData };
        self.connect(other).run("interval_join", TimeUse::DropsState, Role::Stateful, function)
    }
}

#[derive(Clone)]
struct IntervalJoin<F, U> {
    lower: Millis,
    upper: Millis,
    join: F,
    results: PhantomData<U>,
}

/// One side's records by their timestamp.
type Side<T> = State<BTreeMap<Millis, Vec<T>>>;

const fn sides<A, B>() -> (Side<A>, Side<B>) {
    (State::new("left"), State::new("right"))
}

/// Joins a record with the other side's records that are from `lower` to `upper` after it, and keeps it for later ones.
fn meet<K: Persist, T: Persist, O: Persist, U: Data>(
    record: T,
    (own, other): (Side<T>, Side<O>),
    (lower, upper): (Millis, Millis),
    mut join: impl FnMut(&T, &O) -> U,
    context: &mut KeyedContext<K, U>,
) {
    let time = context.event_time();
    let KeyParts { state: others, context: output, .. } = context.parts(&other);
    for (&other_time, others) in others.range(time.saturating_add(lower)..=time.saturating_add(upper)) {
        output.stamp = Stamp::at(time.max(other_time));
        output.extend(others.iter().map(|other| join(&record, other)));
    }
    context.state(&own).entry(time).or_default().push(record);
    context.set_timer(Timer::event_time(time.saturating_add(upper)));
}

/// Drops the records that nothing after `watermark` can match.
fn prune<T>(records: &mut BTreeMap<Millis, Vec<T>>, upper: Millis, watermark: Millis) {
    while records.first_key_value().is_some_and(|(time, _)| time.saturating_add(upper) <= watermark) {
        records.pop_first();
    }
}

impl<K: Persist, A: Persist, B: Persist, U: Data, F> KeyedProcessFunction<K, Either<A, B>> for IntervalJoin<F, U>
where
    F: FnMut(&A, &B) -> U + Function,
{
    type Out = U;

    fn process(&mut self, record: Either<A, B>, context: &mut KeyedContext<K, U>) -> Fallible {
        let ((left, right), Self { lower, upper, join, .. }) = (sides(), self);
        match record {
            _ if context.is_late() => context.late_records += 1,
            Either::Left(record) => meet(record, (left, right), (*lower, *upper), join, context),
            Either::Right(record) => {
                let bounds = (upper.saturating_neg(), lower.saturating_neg());
                meet(record, (right, left), bounds, |right, left| join(left, right), context);
            }
        }
        Ok(())
    }

    fn on_timer(&mut self, timer: Timer, context: &mut KeyedContext<K, U>) -> Fallible {
        let (left, right) = sides::<A, B>();
        prune(context.state(&left), self.upper, timer.time);
        prune(context.state(&right), self.lower.saturating_neg(), timer.time);
        Ok(())
    }
}
