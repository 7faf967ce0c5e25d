//! Puts a column together from those that the branches of a CASE or a COALESCE have given.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::interleave;
use arrow::datatypes::ArrowNativeType;

use super::scope::Scope;
use crate::error::Result;

pub struct Choice {
    /// The rows that have no value yet.
    pub open: BooleanBuffer,
    branches: Vec<Branch>,
}

struct Branch {
    /// One value, one for each wanted row, or one for each row.
    values: ArrayRef,
    wanted: BooleanBuffer,
    /// Those of the wanted rows that keep their value.
    taken: BooleanBuffer,
}

impl Branch {
    /// Visits each taken row with its place in `values`. It may visit other wanted rows, which a later branch takes.
    #[inline]
    fn for_each_row(&self, mut visit: impl FnMut(usize, usize)) {
        match self.values.len() {
            1 => self.taken.set_indices().for_each(|row| visit(row, 0)),
            length if length == self.taken.len() => self.taken.set_indices().for_each(|row| visit(row, row)),
            _ => self.wanted.set_indices().enumerate().for_each(|(at, row)| visit(row, at)),
        }
    }
}

impl Choice {
    pub fn new(rows: usize) -> Self {
        Self { open: BooleanBuffer::new_set(rows), branches: Vec::new() }
    }

    /// Gives the taken rows their values, of those computed for the wanted rows. Says whether all are settled.
    pub fn settle(&mut self, values: ArrayRef, wanted: &BooleanBuffer, taken: &BooleanBuffer) -> bool {
        self.branches.push(Branch { values, wanted: wanted.clone(), taken: taken.clone() });
        self.open = &self.open ^ taken;
        self.open.count_set_bits() == 0
    }

    pub fn finish(self) -> Result<ArrayRef> {
        if let [only] = &self.branches[..] {
            return Ok(Arc::clone(&only.values));
        }
        match self.branches.first().and_then(|branch| branch.values.data_type().primitive_width()) {
            Some(4) => self.overwrite::<i32>(),
            Some(8) => self.overwrite::<i64>(),
            _ => self.pick(),
        }
    }

    /// For values of any type.
    fn pick(&self) -> Result<ArrayRef> {
        let mut picks = vec![(0, 0); self.open.len()];
        for (index, branch) in self.branches.iter().enumerate() {
            branch.for_each_row(|row, at| picks[row] = (index, at));
        }
        Ok(interleave(&self.branches.iter().map(|branch| branch.values.as_ref()).collect::<Vec<_>>(), &picks)?)
    }

    /// For values as wide as `T`. One branch mostly has most rows, so its column is copied whole, and the others are
    /// written over that.
    fn overwrite<T: ArrowNativeType>(&self) -> Result<ArrayRef> {
        let rows = self.open.len();
        let is_sparse = |branch: &Branch| ![1, rows].contains(&branch.values.len());
        // A sparse branch may write to rows that it does not take, so the branch that takes them must come later.
        let base = (self.branches.iter().enumerate())
            .take_while(|(_, branch)| !is_sparse(branch) || branch.wanted == branch.taken)
            .filter(|(_, branch)| branch.values.len() == rows)
            .max_by_key(|(_, branch)| branch.taken.count_set_bits())
            .map(|(index, _)| index);
        let data: Vec<_> = self.branches.iter().map(|branch| branch.values.to_data()).collect();
        let mut chosen = base.map_or_else(|| vec![T::default(); rows], |base| data[base].buffer(0)[..rows].to_vec());
        let mut valid = BooleanBuffer::new_unset(rows);
        for (index, branch) in self.branches.iter().enumerate() {
            if Some(index) != base {
                let values = data[index].buffer::<T>(0);
                branch.for_each_row(|row, at| chosen[row] = values[at]);
            }
            valid = match branch.values.nulls() {
                Some(nulls) => &valid | &(&Scope::spread(nulls.inner(), &branch.wanted) & &branch.taken),
                None => &valid | &branch.taken,
            };
        }
        let column = ArrayData::builder(data[0].data_type().clone()).len(rows).add_buffer(Buffer::from_vec(chosen));
        Ok(make_array(column.nulls(Some(NullBuffer::new(valid))).build()?))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn overwriting_gives_what_picking_gives() {
        const ROWS: usize = 70;
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let mut choice = Choice::new(ROWS);
            for is_last in [false, false, false, true] {
                let share = if is_last { 1.0 } else { random.random() };
                let taken = &choice.open & &BooleanBuffer::collect_bool(ROWS, |_| random.random_bool(share));
                // A COALESCE wants all open rows, and a CASE only those that it takes.
                let wanted = if random.random() { choice.open.clone() } else { taken.clone() };
                let length = *[1, wanted.count_set_bits(), ROWS].choose(&mut random).unwrap();
                let values = (0..=length).map(|_| random.random_bool(0.8).then(|| random.random::<i64>()));
                choice.settle(Arc::new(Int64Array::from_iter(values).slice(1, length)), &wanted, &taken);
            }
            assert_eq!(&choice.overwrite::<i64>().unwrap(), &choice.pick().unwrap());
        }
    }
}
