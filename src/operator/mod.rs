//! What happens to batches. Operators know neither the runtime nor SQL.

mod contract;
#[cfg(test)]
pub mod testing;

pub use contract::{Context, Event, Operator, Output};
