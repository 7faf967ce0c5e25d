//! DISTINCT: the sets that keep a value's later copies from the calls behind them.

use hashbrown::{Equivalent, HashMap};
use serde::{Deserialize, Serialize};

use super::fold::Step;
use crate::data::{Row, Rows};
use crate::error::Result;
use crate::state::{self, Slot, Slots};

/// A bit for each of the calls that share a set.
pub type Marks = u32;

/// A set of values for each slot.
pub struct Sets {
    sets: Vec<Set>,
    retracting: bool,
}

#[derive(Default)]
struct Set {
    members: HashMap<Row, Member>,
    /// How many values have ever joined.
    arrivals: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Member {
    /// The number of copies in a retracting set, and else the [`Marks`] of the calls that have seen the value.
    seen: u64,
    arrival: u32,
}

/// The steps that passed a set, each with the calls that must take it.
#[derive(Default)]
pub struct Admitted(Vec<(Step, Marks)>);

impl Admitted {
    #[inline]
    fn push(&mut self, step: Step, marks: Marks) {
        if marks != 0 {
            self.0.push((step, marks));
        }
    }

    pub fn steps_of(&self, bit: usize) -> Vec<Step> {
        self.0.iter().filter(|(_, marks)| marks >> bit & 1 == 1).map(|(step, _)| *step).collect()
    }
}

impl Set {
    /// Records a value, and returns the calls to which it is new.
    #[inline]
    fn add(&mut self, value: &[u8], seen: u64, retracting: bool) -> Marks {
        let before = match self.members.get_mut(&Probe(value)) {
            Some(member) => {
                let after = if retracting { member.seen + seen } else { member.seen | seen };
                std::mem::replace(&mut member.seen, after)
            }
            None => {
                self.members.insert(value.into(), Member { seen, arrival: self.arrivals });
                self.arrivals = self.arrivals.wrapping_add(1);
                0
            }
        };
        if retracting { all_if(before == 0) } else { (seen & !before) as Marks }
    }

    /// Takes back one copy of a value, and returns the calls that lose it.
    fn remove(&mut self, value: &[u8]) -> Marks {
        let Some(member) = self.members.get_mut(value) else { return 0 };
        member.seen -= 1;
        all_if(member.seen == 0 && self.members.remove(value).is_some())
    }
}

/// A value to look up. It hashes as a [`Row`] does.
#[derive(Hash)]
struct Probe<'a>(&'a [u8]);

impl Equivalent<Row> for Probe<'_> {
    #[inline(always)]
    fn equivalent(&self, row: &Row) -> bool {
        row.is(self.0)
    }
}

fn all_if(condition: bool) -> Marks {
    if condition { Marks::MAX } else { 0 }
}

impl Sets {
    pub fn new(retracting: bool) -> Self {
        Self { sets: Vec::new(), retracting }
    }

    /// Takes steps over rows with these values, which the marked calls want.
    pub fn admit(&mut self, values: &Rows, wanted: &[Marks], steps: &[Step]) -> Admitted {
        let mut admitted = Admitted::default();
        for &step in steps {
            let (set, row) = (&mut self.sets[step.slot as usize], step.row as usize);
            let marks = match step.weight {
                0 => Marks::MAX,
                _ if wanted[row] == 0 => 0,
                1 => set.add(values.get(row), if self.retracting { 1 } else { wanted[row].into() }, self.retracting),
                _ => set.remove(values.get(row)),
            };
            admitted.push(step, marks);
        }
        admitted
    }

    /// Adds a set of `other` to one here. Each value that is new to a call becomes a row of `values`, and a step.
    pub fn merge(
        &mut self,
        other: &Self,
        from: Slot,
        into: Slot,
        in_order: bool,
        values: &mut Rows,
        admitted: &mut Admitted,
    ) {
        let add = |(value, member): (&Row, &Member)| {
            let marks = self.sets[into as usize].add(value, member.seen, self.retracting);
            if marks != 0 {
                admitted.push(Step::add(values.len(), into), marks);
                values.push(&[value]);
            }
        };
        let members = other.sets[from as usize].members.iter();
        if in_order {
            let mut members = Vec::from_iter(members);
            members.sort_unstable_by_key(|(_, member)| member.arrival);
            members.into_iter().for_each(add);
        } else {
            members.for_each(add);
        }
    }

    /// Moves a slot's set into slot 0 of the result.
    pub fn take(&mut self, slot: Slot) -> Self {
        Self { sets: vec![std::mem::take(&mut self.sets[slot as usize])], retracting: self.retracting }
    }
}

impl Slots for Sets {
    fn grow(&mut self, slots: usize) {
        self.sets.resize_with(slots, Set::default);
    }

    fn reset(&mut self, slot: Slot) {
        self.sets[slot as usize] = Set::default();
    }

    fn save(&self, slot: Slot, out: &mut Vec<u8>) {
        let set = &self.sets[slot as usize];
        state::save(&(set.arrivals, set.members.len()), out);
        set.members.iter().for_each(|member| state::save(&member, out));
    }

    fn load(&mut self, slot: Slot, bytes: &mut &[u8]) -> Result<()> {
        let (arrivals, length): (u32, usize) = state::load(bytes)?;
        let members = (0..length).map(|_| state::load::<(Row, Member)>(bytes)).collect::<Result<_>>()?;
        self.sets[slot as usize] = Set { members, arrivals };
        Ok(())
    }
}
