//! Aggregates that users write, for windows, keyed state and SQL alike.

use super::{Fallible, Function, Persist};

/// Folds records into an accumulator, one at a time.
pub trait AggregateFunction<In>: Function {
    /// What is kept in place of the records. It starts as the default.
    type Accumulator: Persist + Default;
    /// The result.
    type Out;

    /// Adds a record.
    fn add(&self, accumulator: &mut Self::Accumulator, record: In);

    /// Adds the records of another accumulator, as when two sessions become one.
    fn merge(&self, accumulator: &mut Self::Accumulator, other: Self::Accumulator);

    /// The result so far.
    fn result(&self, accumulator: &Self::Accumulator) -> Self::Out;

    /// Takes back a record that was added. Only SQL asks for it, and only on an input that is updated.
    fn retract(&self, _accumulator: &mut Self::Accumulator, _record: In) -> Fallible {
        Err("its input is updated, and it does not implement `retract`".into())
    }
}
