//! Process functions, and the operators that run them. All other record-wise steps are built on these.

mod context;
mod function;
mod keyed;
mod keyed_context;
mod rolling;
mod timers;
mod unkeyed;

pub use context::{Context, OutputTag, RuntimeContext, SidePort};
pub use function::{
    BroadcastProcessFunction, Closure, KeyedBroadcastProcessFunction, KeyedProcessFunction, Plain, ProcessFunction,
};
pub use keyed::Keyed;
pub use keyed_context::{KeyParts, KeyedContext};
pub use rolling::Rolling;
pub use timers::{TimeDomain, Timer, Timers};
pub use unkeyed::Unkeyed;

/// What an operator must do for its function, besides calling it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Stateless,
    Stateful,
    /// It has a second input, and saves the broadcast state too.
    Broadcast,
    /// Its processing-time timers fire when the input ends, where others are dropped.
    Window,
}
