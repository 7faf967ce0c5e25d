//! A stream that is cut into windows, and the ways to make results of them.

use std::sync::Arc;
use std::time::Duration;

use super::contents::{Aggregated, Buffered, Contents, Evictor, Reduced};
use super::function::{Stateful, WindowFunction};
use super::panes::{Panes, Rules};
use super::{AtEnd, CountTrigger, Purging, Trigger, Window, WindowAssigner, WindowContext, Windows};
use crate::datastream::keyed::reductions;
use crate::datastream::process::Role;
use crate::datastream::{
    AggregateFunction, Context, Data, DataStream, Either, Fallible, Function, KeyedStream, Millis, OutputTag, Persist,
    TimeDomain, millis,
};
use crate::error::error;
use crate::runtime::TimeUse;

/// A keyed stream in windows, whose results come when the trigger `R` fires.
///
/// ```
/// use std::time::Duration;
/// use weir::datastream::*;
///
/// let env = Environment::new().parallelism(1);
/// let sales = env.elements([('a', 1_000, 5), ('a', 59_000, 7), ('a', 61_000, 1)]);
/// let totals = sales
///     .assign_timestamps(WatermarkStrategy::monotonic(|sale: &(char, Millis, u32)| sale.1))
///     .key_by(|sale| sale.0)
///     .window(Windows::tumbling(Duration::from_secs(60)))
///     .sum(|sale| &mut sale.2)
///     .collect();
/// env.execute("totals")?;
/// assert_eq!(totals.take(), [('a', 1_000, 12), ('a', 61_000, 1)]);
/// # Ok::<(), weir::Error>(())
/// ```
#[must_use]
pub struct WindowedStream<K, T, R = AtEnd> {
    keyed: KeyedStream<K, T>,
    rules: Rules<T, R>,
}

/// A [`WindowedStream`] that keeps all records, and removes some before each result.
#[must_use]
pub struct EvictingStream<K, T, R = AtEnd> {
    windowed: WindowedStream<K, T, R>,
    evictor: Evictor<T>,
}

impl<T: Data> DataStream<T> {
    /// Windows over all records, in one subtask.
    pub fn window_all(&self, windows: impl Into<WindowAssigner<T>>) -> WindowedStream<(), T> {
        self.unsplit().window(windows)
    }

    /// Windows of so many records each, in one subtask.
    pub fn count_window_all(&self, size: u64) -> WindowedStream<(), T, Purging<CountTrigger>> {
        self.unsplit().count_window(size)
    }
}

impl<K: Persist, T: Data> KeyedStream<K, T> {
    /// Windows for each key, as [`Windows`] or a [`WindowAssigner`] describes them.
    pub fn window(&self, windows: impl Into<WindowAssigner<T>>) -> WindowedStream<K, T> {
        let assigner = windows.into();
        assigner.windows.check().unwrap_or_else(|error| self.stream.env.refuse(error));
        WindowedStream {
            keyed: self.share(),
            rules: Rules { assigner, trigger: AtEnd, lateness: 0, late_records: None },
        }
    }

    /// Windows of so many records of a key. As in Flink, one that is not full when the input ends has no result.
    pub fn count_window(&self, size: u64) -> WindowedStream<K, T, Purging<CountTrigger>> {
        self.window(Windows::global()).trigger(Purging(self.every(size)))
    }

    /// After each `slide` records of a key, a window of its last `size`.
    pub fn sliding_count_window(&self, size: usize, slide: u64) -> EvictingStream<K, T, CountTrigger> {
        let keep_last = move |records: &mut Vec<_>, _| drop(records.drain(..records.len().saturating_sub(size)));
        self.window(Windows::global()).trigger(self.every(slide)).evictor(keep_last)
    }

    fn every(&self, records: u64) -> CountTrigger {
        if records == 0 {
            self.stream.env.refuse(error!(Invalid, "a count window's size and slide must be at least 1"));
        }
        CountTrigger(records)
    }
}

impl<K: Persist, T: Data, R: Trigger<T>> WindowedStream<K, T, R> {
    /// Fires the windows when this trigger says so, in place of at their end.
    pub fn trigger<Other: Trigger<T>>(self, trigger: Other) -> WindowedStream<K, T, Other> {
        let Rules { assigner, lateness, late_records, .. } = self.rules;
        WindowedStream { keyed: self.keyed, rules: Rules { assigner, trigger, lateness, late_records } }
    }

    /// Lets a closure remove records for good before each result. It has them in order of arrival, with their timestamps.
    pub fn evictor(
        self,
        evict: impl Fn(&mut Vec<(Millis, T)>, Window) + Send + Sync + 'static,
    ) -> EvictingStream<K, T, R> {
        EvictingStream { windowed: self, evictor: Arc::new(evict) }
    }

    /// Keeps each event-time window for this long after its end. Each record that then comes fires it again.
    pub fn allowed_lateness(mut self, lateness: Duration) -> Self {
        self.rules.lateness = millis(lateness);
        self
    }

    /// Sends the records that are too late for all of their windows to a side output, in place of dropping them.
    pub fn side_output_late(mut self, tag: &OutputTag<T>) -> Self {
        self.rules.late_records = Some(*tag);
        self
    }

    /// One result for each window, which keeps only an accumulator.
    #[track_caller]
    pub fn aggregate<A: AggregateFunction<T, Out: Data>>(&self, aggregate: A) -> DataStream<A::Out> {
        self.aggregate_then(aggregate, |_, _, result, context| Ok(context.emit(result)))
    }

    /// Like [`aggregate`](Self::aggregate), with a closure that is given the key, the window and the result, and emits.
    #[track_caller]
    pub fn aggregate_then<A: AggregateFunction<T>, U: Data>(
        &self,
        aggregate: A,
        then: impl FnMut(K, Window, A::Out, &mut Context<U>) -> Fallible + Function,
    ) -> DataStream<U> {
        self.run("window aggregate", Aggregated(aggregate), then)
    }

    /// Like [`aggregate_then`](Self::aggregate_then), with the state of [`process_with_state`](Self::process_with_state).
    #[track_caller]
    pub fn aggregate_with_state<A: AggregateFunction<T>, S: Persist + Default, U: Data>(
        &self,
        aggregate: A,
        then: impl FnMut(K, Window, A::Out, &mut S, &mut WindowContext<K, U>) -> Fallible + Function,
    ) -> DataStream<U> {
        self.run("window aggregate", Aggregated(aggregate), self.stateful::<S, _>(then))
    }

    fn stateful<S, F>(&self, function: F) -> Stateful<F, S> {
        if self.rules.assigner.windows.merges() && size_of::<S>() > 0 {
            let advice = "make its type (), and use the context's state";
            self.keyed.stream.env.refuse(error!(Invalid, "windows that merge have no state of their own; {advice}"));
        }
        Stateful::new(function)
    }

    #[track_caller]
    fn run<C: Contents<T>, U: Data>(
        &self,
        kind: &'static str,
        contents: C,
        function: impl WindowFunction<K, C::Result, U>,
    ) -> DataStream<U> {
        let windows = self.rules.assigner.windows;
        let waits = windows.domain == TimeDomain::Event && !windows.is_global();
        let time_use = if waits { TimeUse::Emits } else { TimeUse::None };
        self.keyed.run(kind, time_use, Role::Window, Panes::new(self.rules.clone(), contents, function))
    }
}

impl<K: Persist, T: Data + Persist, R: Trigger<T>> WindowedStream<K, T, R> {
    /// One record for each window, which folds its records as they come.
    #[track_caller]
    pub fn reduce(&self, reduce: impl FnMut(T, T) -> T + Function) -> DataStream<T> {
        self.reduce_then(reduce, |_, _, result, context| Ok(context.emit(result)))
    }

    /// Like [`reduce`](Self::reduce), with a closure that is given the key, the window and the result, and emits.
    #[track_caller]
    pub fn reduce_then<U: Data>(
        &self,
        reduce: impl FnMut(T, T) -> T + Function,
        then: impl FnMut(K, Window, T, &mut Context<U>) -> Fallible + Function,
    ) -> DataStream<U> {
        self.run("window reduce", Reduced(reduce), then)
    }

    /// Like [`reduce_then`](Self::reduce_then), with the state of [`process_with_state`](Self::process_with_state).
    #[track_caller]
    pub fn reduce_with_state<S: Persist + Default, U: Data>(
        &self,
        reduce: impl FnMut(T, T) -> T + Function,
        then: impl FnMut(K, Window, T, &mut S, &mut WindowContext<K, U>) -> Fallible + Function,
    ) -> DataStream<U> {
        self.run("window reduce", Reduced(reduce), self.stateful::<S, _>(then))
    }

    reductions!();

    /// Keeps all of a window's records, and gives them to a closure with the key and the window.
    #[track_caller]
    pub fn process<U: Data>(
        &self,
        process: impl FnMut(K, Window, Vec<T>, &mut Context<U>) -> Fallible + Function,
    ) -> DataStream<U> {
        self.run("window process", Buffered(None), process)
    }

    /// Like [`process`](Self::process), with two kinds of state.
    ///
    /// The `S` is the window's own. It starts as the default, and lasts from one firing to the next, purged or not,
    /// until the window and its allowed lateness are over. Windows that merge can have only `()`.
    /// [`WindowContext::state`] is the key's, which all of its windows share.
    ///
    /// ```
    /// use std::time::Duration;
    /// use weir::datastream::*;
    ///
    /// const OF_KEY: ValueState<u32> = State::new("firings");
    /// let env = Environment::new().parallelism(1);
    /// let firings = env
    ///     .elements([1, 2, 1_001])
    ///     .assign_timestamps(WatermarkStrategy::monotonic(|time: &Millis| *time))
    ///     .window_all(Windows::tumbling(Duration::from_secs(1)))
    ///     .trigger(CountTrigger(1))
    ///     .process_with_state(|(), _, _, of_window: &mut u32, context| {
    ///         let of_key = context.state(&OF_KEY).get_or_insert(0);
    ///         (*of_window, *of_key) = (*of_window + 1, *of_key + 1);
    ///         let counts = (*of_window, *of_key);
    ///         Ok(context.emit(counts))
    ///     })
    ///     .collect();
    /// env.execute("firings")?;
    /// assert_eq!(firings.take(), [(1, 1), (2, 2), (1, 3)]);
    /// # Ok::<(), weir::Error>(())
    /// ```
    #[track_caller]
    pub fn process_with_state<S: Persist + Default, U: Data>(
        &self,
        process: impl FnMut(K, Window, Vec<T>, &mut S, &mut WindowContext<K, U>) -> Fallible + Function,
    ) -> DataStream<U> {
        self.run("window process", Buffered(None), self.stateful::<S, _>(process))
    }
}

impl<K: Persist, A: Data + Persist, B: Data + Persist, R: Trigger<Either<A, B>>> WindowedStream<K, Either<A, B>, R> {
    /// Gives a closure the records that each of two [connected](KeyedStream::connect) streams has for a key in a window.
    /// One side may have none.
    #[track_caller]
    pub fn co_group<U: Data>(
        &self,
        mut group: impl FnMut(K, Window, Vec<A>, Vec<B>, &mut Context<U>) -> Fallible + Function,
    ) -> DataStream<U> {
        self.process(move |key, window, records, context| {
            let (mut left, mut right) = (Vec::new(), Vec::new());
            for record in records {
                match record {
                    Either::Left(record) => left.push(record),
                    Either::Right(record) => right.push(record),
                }
            }
            group(key, window, left, right, context)
        })
    }

    /// One record for each pair that two [connected](KeyedStream::connect) streams have for a key in a window.
    #[track_caller]
    pub fn join<U: Data>(&self, mut join: impl FnMut(&A, &B) -> U + Function) -> DataStream<U> {
        self.co_group(move |_, _, left, right, context| {
            left.iter().for_each(|left| context.extend(right.iter().map(|right| join(left, right))));
            Ok(())
        })
    }
}

impl<K: Persist, T: Data + Persist, R: Trigger<T>> EvictingStream<K, T, R> {
    /// See [`WindowedStream::process`].
    #[track_caller]
    pub fn process<U: Data>(
        &self,
        process: impl FnMut(K, Window, Vec<T>, &mut Context<U>) -> Fallible + Function,
    ) -> DataStream<U> {
        self.windowed.run("window process", Buffered(Some(Arc::clone(&self.evictor))), process)
    }

    /// See [`WindowedStream::process_with_state`].
    #[track_caller]
    pub fn process_with_state<S: Persist + Default, U: Data>(
        &self,
        process: impl FnMut(K, Window, Vec<T>, &mut S, &mut WindowContext<K, U>) -> Fallible + Function,
    ) -> DataStream<U> {
        let function = self.windowed.stateful::<S, _>(process);
        self.windowed.run("window process", Buffered(Some(Arc::clone(&self.evictor))), function)
    }

    /// Folds the records that are left, each time that the window fires.
    #[track_caller]
    pub fn reduce(&self, mut reduce: impl FnMut(T, T) -> T + Function) -> DataStream<T> {
        self.process(move |_, _, records, context| Ok(context.extend(records.into_iter().reduce(&mut reduce))))
    }

    reductions!();

    /// Aggregates the records that are left, each time that the window fires.
    #[track_caller]
    pub fn aggregate<A: AggregateFunction<T, Out: Data>>(&self, aggregate: A) -> DataStream<A::Out> {
        self.process(move |_, _, records, context| {
            let mut accumulator = A::Accumulator::default();
            records.into_iter().for_each(|record| aggregate.add(&mut accumulator, record));
            Ok(context.emit(aggregate.result(&accumulator)))
        })
    }
}
