//! What can be done to any stream, record by record.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::plan::{Step, Width, Work};
use super::process::{BroadcastProcessFunction, Closure, Context, Plain, ProcessFunction, Role, Unkeyed};
use super::stream::Tap;
use super::{BoxError, Data, DataStream, Fallible, Function};
use crate::runtime::TimeUse;

/// A record of one of two [connected](DataStream::connect) streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Either<A, B> {
    /// From the first stream.
    Left(A),
    /// From the second stream.
    Right(B),
}

impl<T: Data> DataStream<T> {
    /// One record for each record. Each subtask has its own clone of the closure, as with all closures here.
    #[track_caller]
    pub fn map<U: Data>(&self, mut map: impl FnMut(T) -> U + Function) -> DataStream<U> {
        self.stateless("map", Width::Default, move |record, context| Ok(context.emit(map(record))))
    }

    /// The records for which the closure holds.
    #[track_caller]
    pub fn filter(&self, mut keep: impl FnMut(&T) -> bool + Function) -> Self {
        self.stateless("filter", Width::Default, move |record, context| {
            Ok(context.extend(Some(record).filter(&mut keep)))
        })
    }

    /// Any number of records for each record. An `Option` makes it a `filter_map`.
    #[track_caller]
    pub fn flat_map<I: IntoIterator<Item: Data>>(&self, mut map: impl FnMut(T) -> I + Function) -> DataStream<I::Item> {
        self.stateless("flat_map", Width::Default, move |record, context| Ok(context.extend(map(record))))
    }

    /// Like [`map`](Self::map). An error fails the job.
    #[track_caller]
    pub fn try_map<U: Data, E: Into<BoxError>>(
        &self,
        mut map: impl FnMut(T) -> Result<U, E> + Function,
    ) -> DataStream<U> {
        self.stateless("map", Width::Default, move |record, context| Ok(context.emit(map(record).map_err(E::into)?)))
    }

    /// Like [`filter`](Self::filter). An error fails the job.
    #[track_caller]
    pub fn try_filter<E: Into<BoxError>>(&self, mut keep: impl FnMut(&T) -> Result<bool, E> + Function) -> Self {
        self.stateless("filter", Width::Default, move |record, context| {
            Ok(context.extend(keep(&record).map_err(E::into)?.then_some(record)))
        })
    }

    /// Like [`flat_map`](Self::flat_map). An error fails the job.
    #[track_caller]
    pub fn try_flat_map<I: IntoIterator<Item: Data>, E: Into<BoxError>>(
        &self,
        mut map: impl FnMut(T) -> Result<I, E> + Function,
    ) -> DataStream<I::Item> {
        self.stateless("flat_map", Width::Default, move |record, context| {
            Ok(context.extend(map(record).map_err(E::into)?))
        })
    }

    /// Runs a function that has `open` and `close`, timestamps, side outputs and operator state.
    #[track_caller]
    pub fn process<F: ProcessFunction<T>>(&self, function: F) -> DataStream<F::Out> {
        self.then("process", Width::Default, unkeyed(Plain(function), Role::Stateful))
    }

    /// Like [`process`](Self::process), with a closure as the function.
    #[track_caller]
    pub fn process_with<U: Data>(
        &self,
        process: impl FnMut(T, &mut Context<U>) -> Fallible + Function,
    ) -> DataStream<U> {
        self.then("process", Width::Default, unkeyed(Plain(Closure(process, PhantomData)), Role::Stateful))
    }

    /// Runs a function on this stream, with state that it makes of a second stream which every subtask gets whole.
    ///
    /// As in Flink, there is no order between the two streams, and the watermark waits for both.
    #[track_caller]
    pub fn process_with_broadcast<B: Data, F: BroadcastProcessFunction<T, B>>(
        &self,
        broadcast: &DataStream<B>,
        function: F,
    ) -> DataStream<F::Out> {
        self.with_broadcast(broadcast, unkeyed(function, Role::Broadcast))
    }

    /// The records of two streams of different types as one stream, for a co-map or a co-process function.
    /// Each side keeps its partitioning.
    #[track_caller]
    pub fn connect<B: Data>(&self, other: &DataStream<B>) -> DataStream<Either<T, B>> {
        self.wrapped(Either::Left, Either::unwrap_left).union(&other.wrapped(Either::Right, Either::unwrap_right))
    }

    #[track_caller]
    pub(super) fn with_broadcast<B: Data, U: Data>(&self, broadcast: &DataStream<B>, work: Work) -> DataStream<U> {
        let mut links = self.links(0);
        if self.shares_job_with(broadcast) {
            links.extend(broadcast.broadcast().links(1));
        }
        DataStream::from_step(&self.env, Step::new("process", Width::Default, links, work))
    }

    #[track_caller]
    fn wrapped<U: Data>(&self, wrap: fn(T) -> U, part: fn(&U) -> &T) -> DataStream<U> {
        let mut taps = Vec::new();
        for tap in &self.taps {
            let local =
                Self { env: self.env.clone(), taps: vec![tap.clone()] }.routed(super::partition::Route::DEFAULT);
            let wrapped =
                local.stateless("connect", Width::OfInput, move |record, context| Ok(context.emit(wrap(record))));
            taps.push(Tap { route: tap.route.within(part), ..wrapped.taps[0] });
        }
        DataStream { env: self.env.clone(), taps }
    }

    #[track_caller]
    pub(super) fn stateless<U: Data>(
        &self,
        kind: &'static str,
        width: Width,
        process: impl FnMut(T, &mut Context<U>) -> Fallible + Function,
    ) -> DataStream<U> {
        self.then(kind, width, unkeyed(Plain(Closure(process, PhantomData)), Role::Stateless))
    }
}

fn unkeyed<T: Data, B: Data, F: BroadcastProcessFunction<T, B>>(function: F, role: Role) -> Work {
    Work::operator(TimeUse::None, move |blueprint| Unkeyed::new(function.clone(), role, blueprint))
}

impl<A: Data, B: Data> DataStream<Either<A, B>> {
    /// Maps the records of each side with a closure of its own.
    #[track_caller]
    pub fn co_map<U: Data>(
        &self,
        mut left: impl FnMut(A) -> U + Function,
        mut right: impl FnMut(B) -> U + Function,
    ) -> DataStream<U> {
        self.map(move |record| match record {
            Either::Left(record) => left(record),
            Either::Right(record) => right(record),
        })
    }
}

impl<A, B> Either<A, B> {
    fn unwrap_left(&self) -> &A {
        let Self::Left(record) = self else { unreachable!("each side has an edge of its own") };
        record
    }

    fn unwrap_right(&self) -> &B {
        let Self::Right(record) = self else { unreachable!("each side has an edge of its own") };
        record
    }
}
