//! How functions name their state. A name is all that it takes: state is made when it is first used.

mod columns;
mod lists;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::Deref;
use std::time::Duration;

pub use columns::Columns;
pub use lists::Lists;

use super::{AggregateFunction, Millis, Persist, millis};

/// What a [`State`] can hold for a key. An empty value is not stored.
pub trait StateValue: Persist + Default {
    /// Whether it is as good as the default.
    fn is_empty(&self) -> bool;
}

impl<T: Persist> StateValue for Option<T> {
    fn is_empty(&self) -> bool {
        self.is_none()
    }
}

macro_rules! collections {
    ($($collection:ident<$($parameter:ident $(: $($bound:ident)*)?),*>;)*) => {$(
        impl<$($parameter: Persist $($(+ $bound)*)?),*> StateValue for $collection<$($parameter),*> {
            fn is_empty(&self) -> bool {
                self.is_empty()
            }
        }
    )*};
}

collections! {
    Vec<T>;
    VecDeque<T>;
    BTreeMap<K: Ord, V>;
    HashMap<K: Eq Hash, V>;
}

/// Names a value that an operator keeps for each key. Declare it as a constant, and reach it with
/// [`KeyedContext::state`](super::KeyedContext::state).
///
/// Checkpoints hold it under its name in [postcard](https://docs.rs/postcard)'s format, which has no field names.
/// To change its type, give it a new name too.
pub struct State<S> {
    name: &'static str,
    time_to_live: Option<Millis>,
    value: PhantomData<fn() -> S>,
}

/// One value for each key.
pub type ValueState<T> = State<Option<T>>;
/// A list for each key.
pub type ListState<T> = State<Vec<T>>;
/// A map for each key.
pub type MapState<K, V> = State<HashMap<K, V>>;

impl<S> State<S> {
    /// The name must be unique within the operator.
    pub const fn new(name: &'static str) -> Self {
        Self { name, time_to_live: None, value: PhantomData }
    }

    /// Empties a key's value, all of it at once, when it has not been used for this long on the clock.
    pub const fn with_ttl(self, time_to_live: Duration) -> Self {
        Self { time_to_live: Some(millis(time_to_live)), ..self }
    }
}

/// A [`ValueState`] that [`KeyedContext::reduce`](super::KeyedContext::reduce) folds values into.
pub struct ReducingState<T> {
    state: ValueState<T>,
    pub(super) reduce: fn(T, T) -> T,
}

impl<T> ReducingState<T> {
    /// `reduce` takes the result so far and the next value.
    pub const fn new(state: ValueState<T>, reduce: fn(T, T) -> T) -> Self {
        Self { state, reduce }
    }
}

impl<T> Deref for ReducingState<T> {
    type Target = ValueState<T>;

    fn deref(&self) -> &ValueState<T> {
        &self.state
    }
}

/// A [`ValueState`] with an accumulator, which [`KeyedContext::aggregate`](super::KeyedContext::aggregate) adds values to.
pub struct AggregatingState<T, A: AggregateFunction<T>> {
    state: ValueState<A::Accumulator>,
    pub(super) function: A,
}

impl<T, A: AggregateFunction<T>> AggregatingState<T, A> {
    /// The state holds the function's accumulator.
    pub const fn new(state: ValueState<A::Accumulator>, function: A) -> Self {
        Self { state, function }
    }
}

impl<T, A: AggregateFunction<T>> Deref for AggregatingState<T, A> {
    type Target = ValueState<A::Accumulator>;

    fn deref(&self) -> &Self::Target {
        &self.state
    }
}

/// Names a list that each subtask of an operator keeps, whatever the keys. Declare it as a constant, and reach it with
/// [`Context::operator_state`](super::Context::operator_state). Every checkpoint holds all of it.
pub struct OperatorState<T> {
    name: &'static str,
    is_union: bool,
    items: PhantomData<fn() -> T>,
}

impl<T> OperatorState<T> {
    /// A list whose items are dealt out among the subtasks when the parallelism changes.
    pub const fn list(name: &'static str) -> Self {
        Self { name, is_union: false, items: PhantomData }
    }

    /// A list that has the items of all subtasks after each restore. Each should keep only those that it needs.
    pub const fn union(name: &'static str) -> Self {
        Self { name, is_union: true, items: PhantomData }
    }
}

/// The value of all these bytes.
fn decode<T: Persist>(name: &str, mut bytes: &[u8]) -> T {
    crate::state::load(&mut bytes).ok().filter(|_| bytes.is_empty()).unwrap_or_else(|| wrong_type::<T>(name))
}

#[cold]
fn wrong_type<T>(name: &str) -> ! {
    let wanted = std::any::type_name::<T>();
    crate::error::error!(State, "the state '{name}' holds another type than {wanted}").raise()
}

/// Folds a value into the result so far, if there is one.
#[inline]
pub fn fold_into<T>(kept: &mut Option<T>, value: T, reduce: impl FnOnce(T, T) -> T) -> &T {
    let reduced = match kept.take() {
        Some(so_far) => reduce(so_far, value),
        None => value,
    };
    kept.insert(reduced)
}
