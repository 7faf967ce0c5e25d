//! The join that keeps both sides whole and revises its result as they change.

use arrow::datatypes::SchemaRef;
use hashbrown::HashMap;

use super::bag::{Bag, Bags};
use super::pairing::Pairing;
use super::probe::{Probe, Prober};
use super::verdicts::Verdicts;
use super::{Join, RIGHT};
use crate::data::{Batch, Keys, Rows};
use crate::error::Result;
use crate::operator::{Context, Operator};
use crate::state::{Lease, Slot, Store};

/// A join without time bounds. Its stores hold the left side, the right side and the verdicts of an unrepeatable condition.
///
/// Under a time to live each row expires by itself. The pairs that it was in are not taken back.
#[derive(Clone, Debug)]
pub struct RegularJoin {
    pub join: Join,
    /// Whether each side may retract rows.
    pub updating: [bool; 2],
}

impl RegularJoin {
    pub fn schema(&self) -> SchemaRef {
        self.join.schema()
    }

    pub fn build(&self) -> Box<dyn Operator> {
        Box::new(Joiner {
            pairing: Pairing::new(&self.join),
            updating: self.updating,
            sides: [(); 2].map(|()| Bags::with_dated_parts().with_appends()),
            verdicts: Verdicts::default(),
            needs_verdicts: self.updating.contains(&true) && !self.join.is_repeatable(),
            work: None,
        })
    }
}

struct Joiner {
    pairing: Pairing,
    updating: [bool; 2],
    sides: [Bags; 2],
    verdicts: Verdicts,
    needs_verdicts: bool,
    work: Option<Work>,
}

/// A batch that is stored, and is being joined.
struct Work {
    probe: Probe,
    /// The probers whose matches are to be noted, with where their rows are stored.
    counted: Vec<(usize, Slot, usize)>,
    /// The bags that lost a row, or have a page to split.
    untidy: Vec<Slot>,
    _leases: [Lease; 2],
}

impl Joiner {
    /// Applies a batch to its own side. The other side's rows stay the same throughout the batch.
    fn store(&mut self, side: usize, batch: Batch, context: &mut Context<'_>) -> Work {
        let join = &self.pairing.join;
        let (keys, rows) = (Keys::of(&batch, &join.keys[side]), self.pairing.encode(side, &batch));
        let can_match = join.can_match(side, &batch);
        let [own, other] = self.sides.get_disjoint_mut([side, 1 - side]).expect("the sides differ");
        // To a semi or anti join only the first copy of a right row matters.
        let is_set = side == RIGHT && !join.kind.shows_pairs();
        let only_appends = !self.updating[side] && !is_set;
        let is_read = !only_appends || join.kind.counts_matches(side);
        if is_read {
            own.prefetch(&keys);
        }
        let made_room = only_appends.then(|| make_room(own, &keys, &rows, &can_match, is_read));
        other.prefetch(&keys);
        let date = own.date();
        let mut probers = Vec::with_capacity(batch.num_rows());
        let (mut counted, mut untidy) = (Vec::new(), Vec::new());
        for (row, (key, bytes)) in keys.iter().zip(rows.iter()).enumerate() {
            if !can_match(row) && !join.kind.shows_alone(side, false) {
                continue;
            }
            let mut had_match = false;
            if batch.kind(row).is_retraction() {
                let retracted = own.find(key).and_then(|slot| Some((slot, own.get_mut(slot).retract(bytes)?)));
                let Some((slot, entry)) = retracted else {
                    context.count_unmatched(1);
                    continue;
                };
                had_match = entry.matches > 0;
                if entry.copies == 0 {
                    untidy.push(slot);
                } else if is_set {
                    continue;
                }
            } else if can_match(row) || self.updating[side] {
                let slot = made_room.as_ref().map_or_else(|| own.entry(key), |slots| slots[row]);
                let bag = &mut own.values_mut()[slot as usize];
                let offset = if self.updating[side] || is_set {
                    let entry = bag.add(bytes, date);
                    if is_set && entry.copies > 1 {
                        continue;
                    }
                    had_match = entry.matches > 0;
                    entry.offset
                } else {
                    bag.push(bytes, date)
                };
                if bag.has_untidy_page() {
                    untidy.push(slot);
                }
                if join.kind.counts_matches(side) && !had_match {
                    counted.push((probers.len(), slot, offset));
                }
            }
            let partner = other.find(key).filter(|_| can_match(row));
            if partner.is_some() || join.kind.counts_matches(side) {
                probers.push(Prober { row: row as u32, partner, had_match, matches: 0 });
            }
        }
        Work { probe: Probe::new(side, batch, probers, true), counted, untidy, _leases: [own.lease(), other.lease()] }
    }

    fn finish(&mut self, Work { probe, counted, mut untidy, .. }: Work) {
        let own = &mut self.sides[probe.side];
        for (prober, slot, offset) in counted {
            own.get_mut(slot).set_matches(offset, probe.probers[prober].matches);
        }
        untidy.sort_unstable();
        untidy.dedup();
        for slot in untidy {
            if !own.get_mut(slot).tidy() {
                own.remove(slot);
            }
        }
    }
}

/// Finds the bag of each row that can match, and grows each bag once. In loops this short, cache misses overlap.
/// Unless the bags are to be read, they may hold only their newest rows.
fn make_room(bags: &mut Bags, keys: &Keys, rows: &Rows, can_match: impl Fn(usize) -> bool, is_read: bool) -> Vec<Slot> {
    let slots = if is_read {
        keys.iter().enumerate().map(|(row, key)| if can_match(row) { bags.entry(key) } else { 0 }).collect()
    } else {
        bags.entries_to_append(keys, |row| can_match(row).then(|| Bag::size_of(rows.get(row), false)))
    };
    let mut sizes = HashMap::<Slot, usize>::with_capacity(slots.len());
    for (row, bytes) in rows.iter().enumerate().filter(|(row, _)| can_match(*row)) {
        *sizes.entry(slots[row]).or_default() += Bag::size_of(bytes, bags.date().is_some());
    }
    sizes.into_iter().for_each(|(slot, bytes)| bags.values_mut()[slot as usize].reserve(bytes));
    slots
}

impl Operator for Joiner {
    fn on_batch(&mut self, input: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        self.work = Some(self.store(input, batch, context));
        self.resume(context)
    }

    fn is_busy(&self) -> bool {
        self.work.is_some()
    }

    fn resume(&mut self, context: &mut Context<'_>) -> Result<()> {
        if let Some(Work { probe, .. }) = &mut self.work
            && !probe.is_done()
        {
            let verdicts = self.needs_verdicts.then_some(&mut self.verdicts);
            context.emit(probe.step(&self.pairing, &mut self.sides[1 - probe.side], verdicts, context.batch_rows)?);
        }
        if let Some(work) = self.work.take_if(|work| work.probe.is_done()) {
            context.count_unmatched(work.probe.orphaned_retractions());
            self.finish(work);
        }
        Ok(())
    }

    fn stores(&mut self) -> Vec<&mut dyn Store> {
        let [left, right] = &mut self.sides;
        vec![left, right, self.verdicts.store()]
    }
}
