//! Any number of timers for each key, in both kinds of time. The store wakes the key for the first of each kind.

use crate::data::time::Millis;
use crate::datastream::queue::Queue;
use crate::datastream::{StateValue, Window};
use crate::error::Result;
use crate::state::{Clock, Slot, Slots};

/// Which time is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeDomain {
    /// The records' timestamps, whose progress is the watermark.
    Event,
    /// The clock.
    Processing,
}

/// A time at which a function wants to be called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    /// When it is due.
    pub time: Millis,
    /// In which time.
    pub domain: TimeDomain,
    pub(in crate::datastream) window: Window,
}

impl Timer {
    /// A timer that is due when the watermark reaches this time.
    pub const fn event_time(time: Millis) -> Self {
        Self { time, domain: TimeDomain::Event, window: Window::GLOBAL }
    }

    /// A timer that is due when the clock has passed this time.
    pub const fn processing_time(time: Millis) -> Self {
        Self { time, domain: TimeDomain::Processing, window: Window::GLOBAL }
    }
}

#[derive(Default)]
pub struct Timers {
    /// By domain, each slot's timers in order.
    queues: [Vec<Queue<(Millis, Window)>>; 2],
    /// Whether a timer of each domain has ever been there.
    is_used: [bool; 2],
    /// Whether a key has got a new first timer, which its store has yet to hear of. Putting one off needs no word.
    pub has_news: bool,
    /// By domain, the time of a first timer that the key in hand has lost. Its store will wake the key by then anyway.
    deleted: [Option<Millis>; 2],
}

impl TimeDomain {
    pub(super) fn clock(self) -> Clock {
        match self {
            Self::Event => Clock::Main,
            Self::Processing => Clock::Wall,
        }
    }
}

impl Timers {
    #[inline(always)]
    pub fn set(&mut self, slot: Slot, Timer { time, domain, window }: Timer) {
        let timers = &mut self.queues[domain as usize][slot as usize];
        let position = timers.partition_point(|&other| other < (time, window));
        if timers.get(position) != Some(&(time, window)) {
            timers.insert(position, (time, window));
            self.is_used[domain as usize] = true;
            self.has_news |= position == 0 && self.deleted[domain as usize].is_none_or(|deleted| time < deleted);
        }
    }

    #[inline(always)]
    pub fn delete(&mut self, slot: Slot, Timer { time, domain, window }: Timer) {
        let timers = &mut self.queues[domain as usize][slot as usize];
        let position = timers.partition_point(|&other| other < (time, window));
        if timers.get(position) == Some(&(time, window)) {
            timers.remove(position);
            if position == 0 {
                self.deleted[domain as usize] = Some(time);
            }
        }
    }

    /// Ends the turn of the key in hand, and says whether its store must hear of its timers.
    #[inline]
    pub fn take_news(&mut self) -> bool {
        self.deleted = [None; 2];
        std::mem::take(&mut self.has_news)
    }

    #[inline]
    pub fn is_empty(&self, slot: Slot) -> bool {
        self.queues.iter().all(|queues| queues[slot as usize].is_empty())
    }

    /// See [`Columns::prefetch`](crate::datastream::state::Columns::prefetch).
    pub fn prefetch(&self, slots: &[Slot]) {
        for (queues, _) in self.queues.iter().zip(self.is_used).filter(|(_, is_used)| *is_used) {
            std::hint::black_box(slots.iter().map(|&slot| queues[slot as usize].len()).sum::<usize>());
        }
    }

    /// Takes the first timer, if it is set for this time. It may have been deleted since the key was scheduled.
    pub fn pop_at(&mut self, domain: TimeDomain, slot: Slot, time: Millis) -> Option<Timer> {
        let timers = &mut self.queues[domain as usize][slot as usize];
        timers.get(0).filter(|(first, _)| *first == time)?;
        timers.remove(0).map(|(time, window)| Timer { time, domain, window })
    }
}

impl Slots for Timers {
    fn grow(&mut self, slots: usize) {
        self.queues.iter_mut().for_each(|queues| queues.grow(slots));
    }

    fn clear(&mut self) {
        self.queues = Default::default();
    }

    fn reset(&mut self, slot: Slot) {
        self.queues.iter_mut().for_each(|queues| queues.reset(slot));
    }

    fn save(&self, slot: Slot, out: &mut Vec<u8>) {
        self.queues.iter().for_each(|queues| queues.save(slot, out));
    }

    fn size(&self, slot: Slot) -> usize {
        self.queues.iter().map(|queues| queues.size(slot)).sum()
    }

    fn load(&mut self, slot: Slot, bytes: &mut &[u8]) -> Result<()> {
        self.queues.iter_mut().try_for_each(|queues| queues.load(slot, bytes))
    }

    #[inline]
    fn due(&self, slot: Slot) -> [Option<Millis>; 2] {
        self.queues.each_ref().map(|queues| queues[slot as usize].get(0).map(|(time, _)| *time))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::prelude::*;

    use super::*;
    use crate::data::Key;
    use crate::state::{KeyedStore, Store, testing};

    #[test]
    fn timers_fire_once_and_in_order_whatever_was_set_deleted_and_spilled() {
        let (mut rng, mut store, mut model) =
            (StdRng::seed_from_u64(1), KeyedStore::<Timers>::default(), BTreeSet::new());
        store.attach(&testing::disk(0, 1));
        for progress in 0..2_000 {
            for _ in 0..4 {
                let key = rng.random_range(0..5);
                let slot = store.entry(Key::new(&[key]));
                for _ in 0..rng.random_range(1..4) {
                    let time = progress + rng.random_range(-2..20);
                    if rng.random() {
                        store.values_mut().set(slot, Timer::event_time(time));
                        model.insert((time, key));
                    } else {
                        let first = model.iter().find(|(_, other)| *other == key).filter(|_| rng.random());
                        let time = first.map_or(time, |(first, _)| *first);
                        store.values_mut().delete(slot, Timer::event_time(time));
                        model.remove(&(time, key));
                    }
                }
                if store.values_mut().take_news() {
                    store.schedule(slot);
                }
            }
            if rng.random_bool(0.1) {
                testing::spill(&mut store);
            }
            while store.is_due(progress) {
                let Some((time, slot)) = store.pop_due_on(Clock::Main, progress) else { continue };
                if store.values_mut().pop_at(TimeDomain::Event, slot, time).is_some() {
                    assert_eq!(model.first().map(|(first, _)| *first), Some(time));
                    assert!(model.remove(&(time, store.key(slot)[0])));
                }
                store.schedule(slot);
            }
            assert!(model.first().is_none_or(|&(time, _)| time > progress));
        }
    }
}
