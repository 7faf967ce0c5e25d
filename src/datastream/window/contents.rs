//! What a window keeps of its records, and what it makes of that when it fires.

use std::sync::Arc;

use crate::data::time::Millis;
use crate::datastream::{AggregateFunction, Data, Function, Persist, Window};

/// A window that has no records keeps `None`.
pub trait Contents<T>: Function {
    type Kept: Persist;
    /// What the window's function is given.
    type Result;

    fn add(&mut self, kept: &mut Option<Self::Kept>, record: T, timestamp: Millis);
    fn merge(&mut self, earlier: Self::Kept, later: Self::Kept) -> Self::Kept;
    /// `is_last` says that `kept` is dropped afterwards, so that it need not be copied.
    fn result(&mut self, kept: &mut Option<Self::Kept>, window: Window, is_last: bool) -> Option<Self::Result>;
}

fn take_or_clone<T: Clone>(kept: &mut Option<T>, is_last: bool) -> Option<T> {
    if is_last { kept.take() } else { kept.clone() }
}

#[derive(Clone)]
pub struct Reduced<F>(pub F);

impl<T: Data + Persist, F: FnMut(T, T) -> T + Function> Contents<T> for Reduced<F> {
    type Kept = T;
    type Result = T;

    #[inline]
    fn add(&mut self, kept: &mut Option<T>, record: T, _timestamp: Millis) {
        crate::datastream::state::fold_into(kept, record, &mut self.0);
    }

    fn merge(&mut self, earlier: T, later: T) -> T {
        self.0(earlier, later)
    }

    fn result(&mut self, kept: &mut Option<T>, _: Window, is_last: bool) -> Option<T> {
        take_or_clone(kept, is_last)
    }
}

#[derive(Clone)]
pub struct Aggregated<A>(pub A);

impl<T, A: AggregateFunction<T>> Contents<T> for Aggregated<A> {
    type Kept = A::Accumulator;
    type Result = A::Out;

    #[inline]
    fn add(&mut self, kept: &mut Option<A::Accumulator>, record: T, _timestamp: Millis) {
        self.0.add(kept.get_or_insert_default(), record);
    }

    fn merge(&mut self, mut earlier: A::Accumulator, later: A::Accumulator) -> A::Accumulator {
        self.0.merge(&mut earlier, later);
        earlier
    }

    fn result(&mut self, kept: &mut Option<A::Accumulator>, _: Window, _: bool) -> Option<A::Out> {
        kept.as_ref().map(|accumulator| self.0.result(accumulator))
    }
}

pub type Evictor<T> = Arc<dyn Fn(&mut Vec<(Millis, T)>, Window) + Send + Sync>;

/// All records, with their timestamps.
#[derive(Clone)]
pub struct Buffered<T>(pub Option<Evictor<T>>);

impl<T: Data + Persist> Contents<T> for Buffered<T> {
    type Kept = Vec<(Millis, T)>;
    type Result = Vec<T>;

    #[inline]
    fn add(&mut self, kept: &mut Option<Self::Kept>, record: T, timestamp: Millis) {
        kept.get_or_insert_default().push((timestamp, record));
    }

    fn merge(&mut self, mut earlier: Self::Kept, mut later: Self::Kept) -> Self::Kept {
        earlier.append(&mut later);
        earlier
    }

    fn result(&mut self, kept: &mut Option<Self::Kept>, window: Window, is_last: bool) -> Option<Vec<T>> {
        if let (Some(evict), Some(records)) = (&self.0, &mut *kept) {
            evict(records, window);
        }
        kept.take_if(|records| records.is_empty());
        Some(take_or_clone(kept, is_last)?.into_iter().map(|(_, record)| record).collect())
    }
}
