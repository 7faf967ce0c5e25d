//! GROUP BY without a window.

mod backlog;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{concat, take, take_arrays};
use arrow::datatypes::{DataType, SchemaRef};
use serde::{Deserialize, Serialize};

use self::backlog::Backlog;
use super::input::{check_kinds, named_columns};
use super::{Context, InFlight, Operator};
use crate::data::time::{self, Millis};
use crate::data::{Batch, Key, Keys, RowKind, Rows, canonical, types, value_bytes};
use crate::error::Result;
use crate::function::aggregate::{Accumulators, AggregateCall, Aggregates, Step};
use crate::state::{KeyedStore, Slot, Store};

/// Emits the keys and then the aggregates, as a changelog with at most one change per key and batch.
///
/// With no calls this is DISTINCT. With no keys it has one row once its input has ended, so it must
/// run as one subtask, and its state must not expire.
#[derive(Clone, Debug)]
pub struct GroupAggregate {
    pub input: SchemaRef,
    pub keys: Vec<usize>,
    pub calls: Vec<AggregateCall>,
    /// Whether the input may take rows back.
    pub updating: bool,
}

impl GroupAggregate {
    pub fn schema(&self) -> SchemaRef {
        types::schema(grouped_columns(&self.input, &self.keys, &self.calls))
    }

    pub fn build(&self) -> Box<dyn Operator> {
        let aggregates = Aggregates::new(&self.calls, self.updating);
        let groups = KeyedStore::new((Vec::new(), aggregates.accumulators()));
        Box::new(Grouping {
            spec: self.clone(),
            schema: self.schema(),
            aggregates,
            groups,
            backlog: Backlog::default(),
        })
    }
}

/// The names and types of the keys and then the calls.
pub(super) fn grouped_columns(input: &SchemaRef, keys: &[usize], calls: &[AggregateCall]) -> Vec<(String, DataType)> {
    let calls = calls.iter().map(|call| (call.name.clone(), call.data_type()));
    named_columns(input, keys.iter().copied()).chain(calls).collect()
}

#[derive(Default, Serialize, Deserialize)]
struct Group {
    rows: i64,
    /// Whether the output has a row for the group.
    shown: bool,
    /// Whether the batch in hand has reached the group.
    #[serde(skip)]
    reached: bool,
}

struct Grouping {
    spec: GroupAggregate,
    schema: SchemaRef,
    aggregates: Aggregates,
    groups: KeyedStore<(Vec<Group>, Accumulators)>,
    backlog: Backlog,
}

impl Grouping {
    /// Without keys, emits the aggregates of no rows unless there is a row already.
    fn show_empty(&mut self, context: &mut Context<'_>) -> Result<()> {
        if self.spec.keys.is_empty() && self.groups.find(Key::new(&[])).is_none() {
            let slot = self.groups.entry(Key::new(&[]));
            let (groups, accumulators) = self.groups.values_mut();
            groups[slot as usize].shown = true;
            context.emit(Batch::new(&self.schema, accumulators.read(&[slot])?, 1)?);
        }
        Ok(())
    }

    fn clear_backlog(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.backlog.take()?.map_or(Ok(()), |batch| self.aggregate(&batch, context))
    }

    fn aggregate(&mut self, batch: &Batch, context: &mut Context<'_>) -> Result<()> {
        let slots = self.groups.entries_for(&Keys::of(batch, &self.spec.keys));
        let (groups, accumulators) = self.groups.values_mut();

        let mut steps = Vec::with_capacity(slots.len());
        let (mut reached, mut first_rows) = (Vec::<Slot>::new(), Vec::new());
        for (row, slot) in slots.into_iter().enumerate() {
            let (group, weight) = (&mut groups[slot as usize], batch.kind(row).weight());
            if !std::mem::replace(&mut group.reached, true) {
                reached.push(slot);
                first_rows.push(row as u32);
            }
            // A row cannot be taken from an empty group, as happens after the group has expired.
            if group.rows + weight >= 0 {
                group.rows += weight;
                steps.push(Step::change(row, slot, weight));
            } else {
                context.count_unmatched(1);
            }
        }

        let before = accumulators.read(&reached)?;
        accumulators
            .apply(&self.aggregates.inputs(&batch.select(self.aggregates.columns()), batch.num_rows())?, &steps);
        let after = accumulators.read(&reached)?;
        let collections = after.iter().filter(|column| !column.data_type().is_primitive());
        self.backlog.note_results(collections.map(|column| value_bytes(column, 0..column.len())).sum());
        let changed = differences(&before, &after, reached.len())?;

        // A version is a row of `before` followed by `after`.
        let (mut kinds, mut key_rows, mut versions) = (Vec::new(), Vec::new(), Vec::new());

        for (index, &slot) in reached.iter().enumerate() {
            let group = &mut self.groups.values_mut().0[slot as usize];
            let shown = group.rows > 0;
            let changes: &[RowKind] = match (group.shown, shown) {
                (false, true) => &[RowKind::Insert],
                (true, false) => &[RowKind::Delete],
                (true, true) if changed.value(index) => &[RowKind::UpdateBefore, RowKind::UpdateAfter],
                _ => &[],
            };
            for &kind in changes {
                kinds.push(kind);
                key_rows.push(first_rows[index]);
                versions.push((if kind.is_retraction() { index } else { reached.len() + index }) as u32);
            }
            (group.shown, group.reached) = (shown, false);
            if !shown {
                self.groups.remove(slot);
            }
        }

        // A group is shown with the same key whichever of its rows came first.
        let keys = take_arrays(&batch.select(&self.spec.keys), &UInt32Array::from(key_rows), None)?;
        let mut columns: Vec<_> = keys.iter().map(canonical).collect();
        let versions = UInt32Array::from(versions);
        for (before, after) in before.iter().zip(&after) {
            columns.push(take(&concat(&[before, after])?, &versions, None)?);
        }
        context.emit(Batch::new(&self.schema, columns, kinds.len())?.with_kinds(kinds));
        Ok(())
    }
}

impl Operator for Grouping {
    fn on_batch(&mut self, _input: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        check_kinds(&batch, self.spec.updating)?;
        let due = self.backlog.add(batch, context.watermark, context.now)?;
        due.map_or(Ok(()), |batch| self.aggregate(&batch, context))
    }

    fn on_watermark(&mut self, context: &mut Context<'_>) -> Result<()> {
        if context.watermark == time::END {
            self.clear_backlog(context)?;
            self.show_empty(context)?;
        }
        Ok(())
    }

    fn output_watermark(&self, input: Millis) -> Millis {
        self.backlog.watermark().unwrap_or(input)
    }

    fn poll(&mut self, _context: &mut Context<'_>) -> Result<InFlight> {
        Ok(if self.backlog.deadline().is_some() { InFlight::Some } else { InFlight::Nothing })
    }

    fn next_alarm(&self) -> Option<Millis> {
        self.backlog.deadline()
    }

    fn on_clock(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.clear_backlog(context)
    }

    fn stores(&mut self) -> Vec<&mut dyn Store> {
        vec![&mut self.groups]
    }
}

/// The rows in which any column differs.
fn differences(before: &[ArrayRef], after: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
    before.iter().zip(after).try_fold(BooleanBuffer::new_unset(rows), |changed, (before, after)| {
        let differs = if before.data_type().is_nested() {
            let [before, after] = [before, after].map(|column| Rows::encode(std::slice::from_ref(column), rows));
            before.iter().zip(after.iter()).map(|(before, after)| before != after).collect()
        } else {
            distinct(before, after)?.into_parts().0
        };
        Ok(&changed | &differs)
    })
}

#[cfg(test)]
pub(super) mod tests;
