//! COUNT(DISTINCT) over the union of several [`Accumulators`], which come and go one at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};

use super::accumulators::{Accumulators, Inputs};
use super::distinct::Sets;
use super::fold::Step;
use crate::error::Result;
use crate::state::{Slot, Slots};

/// A call that only counts the values of its set.
#[derive(Clone, Copy)]
pub(super) struct Counter {
    pub call: usize,
    pub set: usize,
    /// The call's place among those that share the set.
    pub bit: usize,
}

/// For each slot and counting call, the values of the union, each with the number of parts that have it.
pub struct Tally {
    counters: Vec<(Counter, Sets)>,
}

/// The results of the counting calls, by call and slot.
#[derive(Default)]
pub struct Counts(Vec<(usize, Vec<i64>)>);

impl Tally {
    pub(super) fn new(counters: impl Iterator<Item = Counter>) -> Option<Self> {
        let counters = Vec::from_iter(counters.map(|counter| (counter, Sets::new(true, Vec::new()))));
        (!counters.is_empty()).then_some(Self { counters })
    }

    /// Adds a slot of a part to the union, or takes it out if `weight` is -1.
    pub fn change(&mut self, part: &Accumulators, from: Slot, into: Slot, weight: i64) {
        for (counter, union) in &mut self.counters {
            part.sets(counter.set).for_each_of(from, counter.bit, |value| union.count(into, value, weight));
        }
    }

    /// Takes steps in a part. `slot_here` gives the slot whose union has a row's slot of that part already, if any does.
    pub fn apply(
        &mut self,
        part: &mut Accumulators,
        inputs: &Inputs,
        steps: &[Step],
        slot_here: impl Fn(usize) -> Option<Slot>,
    ) {
        let taken = part.apply_and_list(inputs, steps);
        for (counter, union) in &mut self.counters {
            for step in &taken[counter.call] {
                let row = step.row as usize;
                if let Some(slot) = slot_here(row) {
                    union.count(slot, inputs.set_values(counter.set).get(row), step.weight.into());
                }
            }
        }
    }

    /// The counts of each pair's second slot, under the first.
    pub fn counts(&self, pairs: &[(Slot, Slot)]) -> Counts {
        let slots = pairs.iter().map(|&(slot, _)| slot as usize + 1).max().unwrap_or(0);
        let column = |(counter, union): &(Counter, Sets)| {
            let mut counts = vec![0; slots];
            pairs.iter().for_each(|&(slot, own)| counts[slot as usize] = union.get(own).len() as i64);
            (counter.call, counts)
        };
        Counts(self.counters.iter().map(column).collect())
    }
}

impl Counts {
    /// Puts the counts of these slots among the results of all calls.
    pub fn fill_in(&self, results: &mut [ArrayRef], slots: &[Slot]) {
        for (call, counts) in &self.0 {
            results[*call] = Arc::new(Int64Array::from_iter_values(slots.iter().map(|&slot| counts[slot as usize])));
        }
    }
}

impl Slots for Tally {
    fn grow(&mut self, slots: usize) {
        self.counters.iter_mut().for_each(|(_, union)| union.grow(slots));
    }

    fn clear(&mut self) {
        self.counters.iter_mut().for_each(|(_, union)| union.clear());
    }

    fn reset(&mut self, slot: Slot) {
        self.counters.iter_mut().for_each(|(_, union)| union.reset(slot));
    }

    fn save(&self, slot: Slot, out: &mut Vec<u8>) {
        self.counters.iter().for_each(|(_, union)| union.save(slot, out));
    }

    fn size(&self, slot: Slot) -> usize {
        self.counters.iter().map(|(_, union)| union.size(slot)).sum()
    }

    fn load(&mut self, slot: Slot, bytes: &mut &[u8]) -> Result<()> {
        self.counters.iter_mut().try_for_each(|(_, union)| union.load(slot, bytes))
    }
}
