//! Room for SQL, which is parsed and planned by recursion on whichever thread the caller has.

use std::future::poll_fn;
use std::pin::pin;

/// Enough for the deepest statement that the limits allow, in a debug build. Only the pages that are used take memory.
const STACK_BYTES: usize = 256 << 20;

/// Does some work on a large stack.
pub fn with_room<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, work)
}

/// Does each step of a future on a large stack.
pub async fn poll_with_room<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| with_room(|| work.as_mut().poll(context))).await
}
