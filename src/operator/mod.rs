//! What happens to batches. Operators know neither the runtime nor SQL.

pub mod aggregate;
mod contract;
pub mod over;
#[cfg(test)]
pub mod testing;
mod timed;
pub mod window;

pub use contract::{Context, Event, Operator, Output};
