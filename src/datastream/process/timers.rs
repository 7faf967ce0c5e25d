//! Any number of timers for each key, in both kinds of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::data::time::Millis;
use crate::datastream::queue::Queue;
use crate::datastream::{StateValue, Window};
use crate::error::Result;
use crate::state::{Slot, Slots};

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

/// By domain.
#[derive(Default)]
pub struct Timers([Agenda; 2]);

#[derive(Default)]
struct Agenda {
    /// Each slot's timers, in order.
    timers: Vec<Queue<(Millis, Window)>>,
    /// When to look at each slot, which is never after its first timer. Putting a timer off leaves it as it is.
    looks: Vec<Option<Millis>>,
    /// Holds outdated looks too.
    queue: BinaryHeap<Reverse<(Millis, Slot)>>,
}

impl Agenda {
    #[inline]
    fn schedule(&mut self, slot: Slot) {
        let (Some(&(first, _)), look) = (self.timers[slot as usize].get(0), &mut self.looks[slot as usize]) else {
            return;
        };
        if look.is_none_or(|look| first < look) {
            *look = Some(first);
            self.queue.push(Reverse((first, slot)));
        }
    }
}

impl Timers {
    #[inline]
    pub fn set(&mut self, slot: Slot, Timer { time, domain, window }: Timer) {
        let agenda = &mut self.0[domain as usize];
        let timers = &mut agenda.timers[slot as usize];
        let position = timers.partition_point(|&other| other < (time, window));
        if timers.get(position) != Some(&(time, window)) {
            timers.insert(position, (time, window));
            agenda.schedule(slot);
        }
    }

    #[inline]
    pub fn delete(&mut self, slot: Slot, Timer { time, domain, window }: Timer) {
        let timers = &mut self.0[domain as usize].timers[slot as usize];
        let position = timers.partition_point(|&other| other < (time, window));
        if timers.get(position) == Some(&(time, window)) {
            timers.remove(position);
        }
    }

    #[inline]
    pub fn is_empty(&self, slot: Slot) -> bool {
        self.0.iter().all(|agenda| agenda.timers[slot as usize].is_empty())
    }

    /// See [`Columns::prefetch`](crate::datastream::state::Columns::prefetch).
    pub fn prefetch(&self, slots: &[Slot]) {
        for agenda in self.0.iter().filter(|agenda| !agenda.queue.is_empty()) {
            std::hint::black_box(slots.iter().map(|&slot| agenda.timers[slot as usize].len()).sum::<usize>());
        }
    }

    /// A time before which no timer is due.
    pub fn next_look(&self, domain: TimeDomain) -> Option<Millis> {
        self.0[domain as usize].queue.peek().map(|Reverse((time, _))| *time)
    }

    /// The slot with the earliest timer at or before `progress`. [`pop`](Self::pop) must follow.
    pub fn next_due(&mut self, domain: TimeDomain, progress: Millis) -> Option<Slot> {
        while self.next_look(domain)? <= progress {
            let agenda = &mut self.0[domain as usize];
            let Reverse((time, slot)) = agenda.queue.pop()?;
            if agenda.looks[slot as usize].take_if(|look| *look == time).is_some() {
                if agenda.timers[slot as usize].get(0).is_some_and(|&(first, _)| first == time) {
                    return Some(slot);
                }
                agenda.schedule(slot);
            }
        }
        None
    }

    pub fn pop(&mut self, domain: TimeDomain, slot: Slot) -> Timer {
        let agenda = &mut self.0[domain as usize];
        let (time, window) = agenda.timers[slot as usize].remove(0).expect("the slot was due");
        agenda.schedule(slot);
        Timer { time, domain, window }
    }
}

impl Slots for Timers {
    fn grow(&mut self, slots: usize) {
        for agenda in &mut self.0 {
            agenda.timers.grow(slots);
            agenda.looks.resize(slots, None);
        }
    }

    fn reset(&mut self, slot: Slot) {
        self.0.iter_mut().for_each(|agenda| agenda.timers.reset(slot));
    }

    fn save(&self, slot: Slot, out: &mut Vec<u8>) {
        self.0.iter().for_each(|agenda| agenda.timers.save(slot, out));
    }

    fn size(&self, slot: Slot) -> usize {
        self.0.iter().map(|agenda| agenda.timers.size(slot)).sum()
    }

    fn load(&mut self, slot: Slot, bytes: &mut &[u8]) -> Result<()> {
        self.0.iter_mut().try_for_each(|agenda| agenda.timers.load(slot, bytes).map(|()| agenda.schedule(slot)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn timers_fire_once_and_in_order_whatever_was_set_and_deleted() {
        let (mut rng, mut timers, mut model) = (StdRng::seed_from_u64(1), Timers::default(), BTreeSet::new());
        timers.grow(5);
        for progress in 0..2_000 {
            for _ in 0..4 {
                let (time, slot) = (progress + rng.random_range(-2..20), rng.random_range(0..5));
                if rng.random() {
                    timers.set(slot, Timer::event_time(time));
                    model.insert((time, slot));
                } else {
                    timers.delete(slot, Timer::event_time(time));
                    model.remove(&(time, slot));
                }
            }
            while let Some(slot) = timers.next_due(TimeDomain::Event, progress) {
                assert_eq!(Some((timers.pop(TimeDomain::Event, slot).time, slot)), model.pop_first());
            }
            assert!(model.first().is_none_or(|&(time, _)| time > progress));
        }
    }
}
