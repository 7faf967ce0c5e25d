//! A stream that is partitioned by a key, which gives its operators state and timers.

use std::marker::PhantomData;
use std::sync::Arc;

use super::partition::{KeyWriter, Route};
use super::plan::{Width, Work};
use super::process::{
    Closure, Keyed, KeyedBroadcastProcessFunction, KeyedContext, KeyedProcessFunction, Plain, Role, Rolling,
};
use super::state::fold_into;
use super::{Data, DataStream, Either, Fallible, Function, Persist};
use crate::runtime::TimeUse;
use crate::state::save_key;

/// A stream whose records with the same key go to the same subtask, in the order in which each sender had them.
///
/// Two keys are the same if serde makes the same bytes of them. Only a keyed stream has keyed state:
///
/// ```compile_fail,E0599
/// use weir::datastream::{Context, Environment, ValueState};
///
/// const SEEN: ValueState<bool> = ValueState::new("seen");
/// Environment::new().sequence(0..9).process_with(|_, context: &mut Context<i64>| {
///     context.state(&SEEN);
///     Ok(())
/// });
/// ```
#[derive(Clone)]
pub struct KeyedStream<K, T> {
    pub(super) stream: DataStream<T>,
    write_key: KeyWriter<T>,
    width: Width,
    key: PhantomData<fn() -> K>,
}

impl<T: Data> DataStream<T> {
    /// Partitions the stream by a key. The closure is called twice for a record, and must give the same key.
    pub fn key_by<K: Persist>(&self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> KeyedStream<K, T> {
        self.keyed(move |record, out| save_key(&key(record), out))
    }

    /// Like [`key_by`](Self::key_by), for a key that the record holds and that is costly to clone, such as a `String`.
    pub fn key_by_ref<K: Persist>(&self, key: impl Fn(&T) -> &K + Send + Sync + 'static) -> KeyedStream<K, T> {
        self.keyed(move |record, out| save_key(key(record), out))
    }

    /// All records under one key, in one subtask.
    pub(super) fn unsplit(&self) -> KeyedStream<(), T> {
        KeyedStream { width: Width::Single, ..self.key_by(|_| ()) }
    }

    fn keyed<K>(&self, write_key: impl Fn(&T, &mut Vec<u8>) + Send + Sync + 'static) -> KeyedStream<K, T> {
        let write_key: KeyWriter<T> = Arc::new(write_key);
        let stream = self.routed(Route::Key(Arc::clone(&write_key)));
        KeyedStream { stream, write_key, width: Width::Default, key: PhantomData }
    }
}

/// Implements the reductions that have a name, given `reduce`. With a bound on `T`, `reduce_field` must be given too.
macro_rules! reductions {
    () => {
        #[track_caller]
        fn reduce_field<N>(
            &self,
            field: impl Fn(&mut T) -> &mut N + Function,
            fold: impl Fn(&mut N, &N) + Function,
        ) -> DataStream<T> {
            self.reduce(move |mut kept, mut next| {
                fold(field(&mut kept), field(&mut next));
                kept
            })
        }

        reductions!(where);
    };
    (where $($bound:tt)*) => {
        /// Adds up one field, as in `sum(|order| &mut order.amount)`. The other fields equal the first record's.
        #[track_caller]
        pub fn sum<N: std::ops::AddAssign + Clone>(&self, field: impl Fn(&mut T) -> &mut N + Function) -> DataStream<T>
        where $($bound)*
        {
            self.reduce_field(field, |total: &mut N, next: &N| *total += next.clone())
        }

        /// Keeps the lowest value of one field. The other fields equal the first record's.
        #[track_caller]
        pub fn min<N: PartialOrd + Clone>(&self, field: impl Fn(&mut T) -> &mut N + Function) -> DataStream<T>
        where $($bound)*
        {
            self.reduce_field(field, |kept: &mut N, next: &N| if *next < *kept { kept.clone_from(next) })
        }

        /// Keeps the highest value of one field. The other fields equal the first record's.
        #[track_caller]
        pub fn max<N: PartialOrd + Clone>(&self, field: impl Fn(&mut T) -> &mut N + Function) -> DataStream<T>
        where $($bound)*
        {
            self.reduce_field(field, |kept: &mut N, next: &N| if *next > *kept { kept.clone_from(next) })
        }

        /// Keeps the whole record with the lowest value, and of equal ones the first.
        #[track_caller]
        pub fn min_by<N: PartialOrd>(&self, value: impl Fn(&T) -> N + Function) -> DataStream<T> {
            self.reduce(move |kept, next| if value(&next) < value(&kept) { next } else { kept })
        }

        /// Keeps the whole record with the highest value, and of equal ones the first.
        #[track_caller]
        pub fn max_by<N: PartialOrd>(&self, value: impl Fn(&T) -> N + Function) -> DataStream<T> {
            self.reduce(move |kept, next| if value(&next) > value(&kept) { next } else { kept })
        }
    };
}
pub(super) use reductions;

impl<K: Persist, T: Data + Persist> KeyedStream<K, T> {
    /// Folds each record into its key's result so far, and emits the new result.
    #[track_caller]
    pub fn reduce(&self, mut reduce: impl FnMut(T, T) -> T + Function) -> DataStream<T> {
        self.roll(move |kept, next| fold_into(kept, next, &mut reduce).clone())
    }

    reductions!(where T: PartialEq);

    /// A record that differs from its key's result only in the field becomes that result, which saves a clone.
    #[track_caller]
    fn reduce_field<N: Clone>(
        &self,
        field: impl Fn(&mut T) -> &mut N + Function,
        fold: impl Fn(&mut N, &N) + Function,
    ) -> DataStream<T>
    where
        T: PartialEq,
    {
        self.roll(move |kept, mut next| {
            let Some(kept) = kept else { return kept.insert(next).clone() };
            fold(field(kept), field(&mut next));
            field(&mut next).clone_from(field(kept));
            if next == *kept { next } else { kept.clone() }
        })
    }

    #[track_caller]
    fn roll(&self, step: impl FnMut(&mut Option<T>, T) -> T + Function) -> DataStream<T> {
        let write_key = Arc::clone(&self.write_key);
        let work = Work::operator(TimeUse::None, move |_| Rolling::new(step.clone(), Arc::clone(&write_key)));
        self.stream.then("reduce", self.width, work)
    }
}

impl<K: Persist, T: Data> KeyedStream<K, T> {
    /// Runs a function that has keyed state and timers.
    #[track_caller]
    pub fn process<F: KeyedProcessFunction<K, T>>(&self, function: F) -> DataStream<F::Out> {
        self.run("process", TimeUse::DropsState, Role::Stateful, function)
    }

    /// Like [`process`](Self::process), with a closure as a function that has no use for timers.
    #[track_caller]
    pub fn process_with<U: Data>(
        &self,
        process: impl FnMut(T, &mut KeyedContext<K, U>) -> Fallible + Function,
    ) -> DataStream<U> {
        self.run("process", TimeUse::None, Role::Stateful, Closure(process, PhantomData))
    }

    /// The keyed form of [`DataStream::process_with_broadcast`].
    #[track_caller]
    pub fn process_with_broadcast<B: Data, F: KeyedBroadcastProcessFunction<K, T, B>>(
        &self,
        broadcast: &DataStream<B>,
        function: F,
    ) -> DataStream<F::Out> {
        self.stream.with_broadcast(broadcast, self.work(TimeUse::DropsState, Role::Broadcast, function))
    }

    /// The records of two streams with the same type of key as one stream, whose operators share state between them.
    #[track_caller]
    pub fn connect<B: Data>(&self, other: &KeyedStream<K, B>) -> KeyedStream<K, Either<T, B>> {
        let (left, right) = (Arc::clone(&self.write_key), Arc::clone(&other.write_key));
        self.stream.connect(&other.stream).keyed(move |record, out| match record {
            Either::Left(record) => left.write(record, out),
            Either::Right(record) => right.write(record, out),
        })
    }

    /// The stream without its key's type. Its next operator still gets the records by key.
    pub fn stream(&self) -> &DataStream<T> {
        &self.stream
    }

    #[track_caller]
    pub(super) fn run<F: KeyedProcessFunction<K, T>>(
        &self,
        kind: &'static str,
        time_use: TimeUse,
        role: Role,
        function: F,
    ) -> DataStream<F::Out> {
        self.stream.then(kind, self.width, self.work(time_use, role, Plain(function)))
    }

    fn work<B: Data>(
        &self,
        time_use: TimeUse,
        role: Role,
        function: impl KeyedBroadcastProcessFunction<K, T, B>,
    ) -> Work {
        let write_key = Arc::clone(&self.write_key);
        Work::operator(time_use, move |blueprint| Keyed::new(function.clone(), Arc::clone(&write_key), role, blueprint))
    }

    pub(super) fn share(&self) -> Self {
        Self { stream: self.stream.clone(), write_key: Arc::clone(&self.write_key), ..*self }
    }
}
