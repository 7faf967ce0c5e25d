//! One timer for each key and clock.
//!
//! The timers of the keys in memory are in a heap. Each run lists those of its keys in order of time, in blocks. When the
//! next block is due, its keys are loaded, which puts their timers in the heap, and the block is passed for good. So
//! these keys count as changed: if they are evicted before they fire, a new run lists them again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{CHANGED, KeyedStore, Slot, Slots, grown};
use crate::data::Key;
use crate::data::time::Millis;

/// After this many blocks of timers, firing pauses so that the store can spill.
const BLOCKS_PER_PAUSE: usize = if cfg!(test) { 2 } else { 8 };

/// Which of a key's two timers is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The time that drives the operator, which is mostly the watermark.
    Main,
    /// The wall clock, in an operator that goes by both.
    Wall,
}

#[derive(Default)]
pub(super) struct Timers {
    /// Empty until a timer is set.
    by_slot: Vec<Option<Millis>>,
    /// Holds outdated timers too; `by_slot` tells which count.
    heap: BinaryHeap<Reverse<(Millis, Slot)>>,
    /// No key that is only on disk is due before this.
    on_disk: Option<Millis>,
    /// How many blocks were loaded since the last pause.
    loaded_blocks: usize,
}

impl Timers {
    #[inline]
    pub fn get(&self, slot: Slot) -> Option<Millis> {
        self.by_slot.get(slot as usize).copied().flatten()
    }

    /// Sets a timer, unless it is set for an earlier time.
    #[inline]
    pub fn set(&mut self, slot: Slot, time: Millis) {
        let timer = grown(&mut self.by_slot, slot, None);
        if timer.is_none_or(|earlier| time < earlier) {
            *timer = Some(time);
            self.heap.push(Reverse((time, slot)));
        }
    }

    #[inline]
    pub fn cancel(&mut self, slot: Slot) {
        if let Some(timer) = self.by_slot.get_mut(slot as usize) {
            *timer = None;
        }
    }

    #[inline]
    fn next_in_memory(&self) -> Option<Millis> {
        self.heap.peek().map(|Reverse((time, _))| *time)
    }

    #[inline]
    pub fn next(&self) -> Option<Millis> {
        self.next_in_memory().into_iter().chain(self.on_disk).min()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.by_slot[..]) + size_of_val(self.heap.as_slice())
    }
}

impl<S: Slots> KeyedStore<S> {
    /// Makes an announced slot due at `time`, unless it is due earlier.
    #[inline]
    pub fn wake_at(&mut self, slot: Slot, time: Millis) {
        self.timers[Clock::Main as usize].set(slot, time);
    }

    /// Makes an announced slot due when [its value says](Slots::due), unless it is due earlier.
    pub fn schedule(&mut self, slot: Slot) {
        for (timers, time) in self.timers.iter_mut().zip(self.values.due(slot)) {
            time.into_iter().for_each(|time| timers.set(slot, time));
        }
    }

    /// A time before which no timer is due.
    #[inline]
    pub fn next_due(&self) -> Option<Millis> {
        self.next_due_on(Clock::Main)
    }

    #[inline]
    pub fn next_due_on(&self, clock: Clock) -> Option<Millis> {
        self.timers[clock as usize].next()
    }

    /// Whether a timer may be set for `time` or earlier.
    pub fn is_due(&self, time: Millis) -> bool {
        self.next_due().is_some_and(|due| due <= time)
    }

    /// Clears the earliest timer at or before `time`, and announces its slot.
    ///
    /// Now and then it returns `None` although more is due, so that the operator returns and the store can spill.
    /// [`is_due`](Self::is_due) tells whether the operator is still busy.
    #[inline]
    pub fn pop_due(&mut self, time: Millis) -> Option<Slot> {
        self.pop_due_on(Clock::Main, time).map(|(_, slot)| slot)
    }

    /// [`pop_due`](Self::pop_due), with the time for which the timer was set.
    pub fn pop_due_on(&mut self, clock: Clock, time: Millis) -> Option<(Millis, Slot)> {
        loop {
            let timers = &mut self.timers[clock as usize];
            let next = timers.next().filter(|&next| next <= time)?;
            if timers.next_in_memory() != Some(next) {
                timers.loaded_blocks = (timers.loaded_blocks + 1) % (BLOCKS_PER_PAUSE + 1);
                if timers.loaded_blocks == 0 {
                    return None;
                }
                self.load_timers(clock);
                continue;
            }
            let Reverse((due, slot)) = timers.heap.pop()?;
            if timers.get(slot) == Some(due) {
                self.touch(slot);
                self.timers[clock as usize].cancel(slot);
                return Some((due, slot));
            }
        }
    }

    #[cold]
    fn load_timers(&mut self, clock: Clock) {
        let keys = self.runs().borrow_mut().take_timers(clock as usize).unwrap_or_else(|error| error.raise());
        let keys = || keys.iter().map(|key| Key::new(key));
        self.load(keys());
        for key in keys() {
            let has_timer = |&slot: &Slot| self.timers[clock as usize].get(slot).is_some();
            if let Some(slot) = self.find_in_memory(key).filter(has_timer) {
                self.flags[slot as usize] |= CHANGED;
            }
        }
        self.note_timers_on_disk();
    }

    /// To be called when the runs have changed, or the store has spilled.
    pub(super) fn note_timers_on_disk(&mut self) {
        for (clock, timers) in self.timers.iter_mut().enumerate() {
            let runs = self.runs.as_ref().filter(|_| self.is_spilled);
            timers.on_disk = runs.and_then(|runs| runs.borrow().next_timer(clock));
        }
    }
}
