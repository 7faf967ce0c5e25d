//! OVER windows: functions of each row and the rows before it in time.

mod call;
mod operator;
#[cfg(test)]
mod tests;

pub use call::OverCall;
pub use operator::{Frame, Over};
