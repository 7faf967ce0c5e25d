//! Windows over typed records, with any trigger and evictor.

mod assigner;
mod contents;
mod function;
mod panes;
mod stream;
mod trigger;

pub use assigner::{Window, WindowAssigner, Windows};
pub use function::WindowContext;
pub use stream::{EvictingStream, WindowedStream};
pub use trigger::{AtEnd, ContinuousTrigger, CountTrigger, Purging, Trigger, TriggerContext, TriggerResult};
