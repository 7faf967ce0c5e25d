//! COUNT(DISTINCT) in a long HOP. Merging the sets of all slices for each window would handle a value once for each
//! window that it is in. Here it is handled twice: when its slice joins a key's union, and when that leaves.
//!
//! A key's union is saved with the window that it is ready for. It then has exactly the key's values in the slices that
//! this window shares with the one before. For any other window it is made anew from the slices, so state that has no
//! unions, as in format versions 1 and 2, needs no other treatment.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::grid::{Grid, SliceId, WindowId};
use crate::data::Key;
use crate::function::aggregate::{Accumulators, Aggregates, Counts, Inputs, Step, Tally};
use crate::state::{KeyedStore, Slot, Slots, Store, WindowedStore};

/// A window of up to this many slices merges their sets, which needs no further state.
const FEW_SLICES: i64 = if cfg!(test) { 2 } else { 8 };

#[derive(Default, Serialize, Deserialize)]
struct Position {
    ready_for: Option<WindowId>,
    /// The latest slice in the union that has the key.
    last_slice: Option<SliceId>,
}

pub(super) struct SlidingCounts {
    grid: Grid,
    unions: KeyedStore<(Vec<Position>, Tally)>,
}

impl SlidingCounts {
    pub fn new(grid: Grid, aggregates: &Aggregates) -> Option<Self> {
        let slices = grid.slices_of(0);
        let tally = aggregates.tally().filter(|_| !grid.cumulative && slices.end - slices.start > FEW_SLICES)?;
        Some(Self { grid, unions: KeyedStore::new((Vec::new(), tally)) })
    }

    pub fn store(&mut self) -> &mut dyn Store {
        &mut self.unions
    }

    /// Notes that a row is about to join a slice just before a window fires. Returns the slot of the key's union, if
    /// that has the slice already.
    pub fn expect(&mut self, key: Key<'_>, slice: SliceId, window: WindowId) -> Option<Slot> {
        let slot = self.unions.find(key).filter(|_| slice < self.grid.slices_of(window - 1).end)?;
        self.unions.touch(slot);
        let position = &mut self.unions.values_mut().0[slot as usize];
        position.last_slice = position.last_slice.max(Some(slice));
        (position.ready_for == Some(window)).then_some(slot)
    }

    /// Takes steps in a slice. `unions` has what [`expect`](Self::expect) said of each row.
    pub fn apply(&mut self, slice: &mut Accumulators, inputs: &Inputs, steps: &[Step], unions: &[Option<Slot>]) {
        self.unions.values_mut().1.apply(slice, inputs, steps, |row| unions[row]);
    }

    /// The counts of some of a window's groups. Their unions are then made ready for the next window.
    pub fn advance(
        &mut self,
        window: WindowId,
        groups: &KeyedStore<Accumulators>,
        slots: &[Slot],
        slices: &mut WindowedStore<Accumulators>,
    ) -> Counts {
        let [previous, own, next] = [window - 1, window, window + 1].map(|window| self.grid.slices_of(window));
        let key = |slot: Slot| Key::new(groups.key(slot));
        self.unions.load(slots.iter().map(|&slot| key(slot)));
        let pairs: Vec<_> = slots.iter().map(|&slot| (slot, self.unions.entry(key(slot)))).collect();
        let all: Vec<_> = pairs.iter().map(|&(slot, union)| (key(slot), union)).collect();

        let values = self.unions.values_mut();
        let mut unready = all.clone();
        unready.retain(|&(_, union)| values.0[union as usize].ready_for != Some(window));
        unready.iter().for_each(|&(_, union)| values.reset(union));
        self.change(slices, own.start..previous.end, &unready, 1);
        self.change(slices, previous.end..own.end, &all, 1);
        let counts = self.unions.values().1.counts(&pairs);

        let mut staying = Vec::new();
        for (key, union) in all {
            let position = &mut self.unions.values_mut().0[union as usize];
            position.ready_for = Some(window + 1);
            if position.last_slice >= Some(next.start) { staying.push((key, union)) } else { self.unions.remove(union) }
        }
        self.change(slices, own.start..next.start, &staying, -1);
        counts
    }

    /// Adds a run of slices to some keys' unions, or takes it out if `weight` is -1.
    fn change(
        &mut self,
        slices: &mut WindowedStore<Accumulators>,
        run: Range<SliceId>,
        unions: &[(Key<'_>, Slot)],
        weight: i64,
    ) {
        if unions.is_empty() {
            return;
        }
        let (positions, tally) = self.unions.values_mut();
        for (number, slice) in slices.numbered_mut(run) {
            slice.load(unions.iter().map(|&(key, _)| key));
            for &(key, union) in unions {
                if let Some(slot) = slice.find(key) {
                    tally.change(slice.values(), slot, union, weight);
                    let last_slice = &mut positions[union as usize].last_slice;
                    *last_slice = (*last_slice).max(Some(number));
                }
            }
        }
    }
}
