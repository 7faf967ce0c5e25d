//! Grows each bag once for all the rows that a batch appends to it.

use super::{Bag, Bags};
use crate::data::{Keys, Rows};
use crate::state::Slot;

/// By slot, the bytes that a bag is about to gain. All are 0 between batches.
#[derive(Default)]
pub struct Growth(Vec<u32>);

impl Growth {
    /// Finds the bag of each row that is to be stored. Unless the bags are to be read, they may hold only their newest rows.
    pub fn plan(
        &mut self,
        bags: &mut Bags,
        keys: &Keys,
        rows: &Rows,
        is_stored: impl Fn(usize) -> bool,
        is_read: bool,
    ) -> Vec<Slot> {
        let slots = if is_read {
            bags.prefetch(keys);
            keys.iter().enumerate().map(|(row, key)| if is_stored(row) { bags.entry(key) } else { 0 }).collect()
        } else {
            bags.entries_to_append(keys, |row| is_stored(row).then(|| Bag::size_of(rows.get(row), false)))
        };
        // Both sides share it. If it shrank for the smaller, each batch of the larger would fill it anew.
        self.0.resize(self.0.len().max(bags.values().len()), 0);
        let is_dated = bags.date().is_some();
        for (row, bytes) in rows.iter().enumerate().filter(|(row, _)| is_stored(*row)) {
            let planned = &mut self.0[slots[row] as usize];
            *planned = planned.saturating_add(Bag::size_of(bytes, is_dated) as u32);
        }
        slots
    }

    /// An announced bag, with room for all that is planned for it.
    #[inline]
    pub fn grown<'a>(&mut self, bags: &'a mut Bags, slot: Slot) -> &'a mut Bag {
        let bag = &mut bags.values_mut()[slot as usize];
        if let Some(planned @ 1..) = self.0.get_mut(slot as usize) {
            bag.reserve(std::mem::take(planned) as usize);
        }
        bag
    }
}
