//! What happens to batches. Operators know neither the runtime nor SQL.

pub mod aggregate;
mod contract;
pub mod join;
pub mod limit;
mod open_windows;
mod ordered;
pub mod over;
pub mod rank;
pub mod sort;
#[cfg(test)]
pub mod testing;
mod timed;
pub mod unnest;
pub mod window;

pub use contract::{Context, Event, Operator, Output};
