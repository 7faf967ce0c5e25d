//! Lets a split that wakes wait until the job's idle splits have been looked at.
//!
//! Input tends to resume on many splits at once. If the first to be read moved the watermark, the rows
//! of the others, which are still thought idle, would be late.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Instant;

/// What the readers of one job know about each other's idle splits.
#[derive(Clone, Default)]
pub struct RollCall(Arc<Mutex<Roll>>);

#[derive(Default)]
struct Roll {
    latest_call: Option<Instant>,
    entries: Vec<Entry>,
}

struct Entry {
    waker: Waker,
    /// When the reader's idle splits were last known to have no rows, if it has any.
    idle_as_of: Option<Instant>,
}

impl Entry {
    fn has_answered(&self, call: Instant) -> bool {
        self.idle_as_of.is_none_or(|checked| checked >= call)
    }
}

impl RollCall {
    /// Adds a reader, which is woken when it is asked and when it is answered.
    pub fn attend(&self, waker: Waker) -> Attendee {
        let mut roll = self.lock();
        roll.entries.push(Entry { waker, idle_as_of: None });
        Attendee { roll_call: self.clone(), index: roll.entries.len() - 1 }
    }

    fn lock(&self) -> MutexGuard<'_, Roll> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One reader's part in the roll call.
pub struct Attendee {
    roll_call: RollCall,
    index: usize,
}

impl Attendee {
    /// Has all idle splits looked at anew.
    pub fn call(&self) -> Instant {
        let (mut roll, call) = (self.roll_call.lock(), Instant::now());
        roll.latest_call = Some(call);
        roll.entries.iter().filter(|entry| !entry.has_answered(call)).for_each(|entry| entry.waker.wake_by_ref());
        call
    }

    pub fn is_answered(&self, call: Instant) -> bool {
        self.roll_call.lock().entries.iter().all(|entry| entry.has_answered(call))
    }

    /// The call that this reader has yet to answer.
    pub fn open_call(&self) -> Option<Instant> {
        let roll = self.roll_call.lock();
        roll.latest_call.filter(|&call| !roll.entries[self.index].has_answered(call))
    }

    /// Says when this reader's idle splits were last known to have no rows, or that it has none.
    pub fn answer(&self, idle_as_of: Option<Instant>) {
        let was_asked = self.open_call().is_some();
        let mut roll = self.roll_call.lock();
        roll.entries[self.index].idle_as_of = idle_as_of;
        roll.entries.iter().filter(|_| was_asked).for_each(|entry| entry.waker.wake_by_ref());
    }
}

impl Drop for Attendee {
    fn drop(&mut self) {
        self.answer(None);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_call_waits_only_for_readers_with_idle_splits() {
        let roll_call = RollCall::default();
        let [waking, busy, idle, leaving] = [(); 4].map(|()| roll_call.attend(Waker::noop().clone()));
        for attendee in [&idle, &leaving] {
            attendee.answer(Instant::now().checked_sub(Duration::from_millis(1)));
        }
        let call = waking.call();
        assert_eq!((busy.open_call(), idle.open_call()), (None, Some(call)));
        idle.answer(Some(call));
        assert!(!waking.is_answered(call));
        drop(leaving);
        assert!(waking.is_answered(call));
    }
}
