//! Batches of small integers, for tests that compare an operator with a naive model.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};

use super::{Batch, RowKind};

/// A row whose columns are all numbers or times.
pub type Values = Vec<Option<i64>>;
/// A row and what it does.
pub type Change = (RowKind, Values);

/// A batch of these changes. Times are in their column's unit.
pub fn batch(schema: &SchemaRef, changes: &[Change]) -> Batch {
    let columns = schema.fields().iter().enumerate().map(|(index, field)| {
        let values: ArrayRef = Arc::new(changes.iter().map(|(_, row)| row[index]).collect::<Int64Array>());
        cast(&values, field.data_type()).unwrap()
    });
    let batch = Batch::new(schema, columns.collect(), changes.len()).unwrap();
    batch.with_kinds(changes.iter().map(|(kind, _)| *kind).collect())
}

/// The changes in a batch.
pub fn changes(batch: &Batch) -> Vec<Change> {
    let columns: Vec<_> = batch.columns().iter().map(|column| cast(column, &DataType::Int64).unwrap()).collect();
    let mut columns: Vec<_> = columns.iter().map(|column| column.as_primitive::<Int64Type>().iter()).collect();
    (0..batch.num_rows()).map(|row| (batch.kind(row), columns.iter_mut().flat_map(Iterator::next).collect())).collect()
}

/// The table that a changelog leaves, sorted. Panics if it retracts a row that is not there.
pub fn fold(changes: &[Change]) -> Vec<Values> {
    let mut table = BTreeMap::<&Values, i64>::new();
    for (kind, row) in changes {
        let copies = table.entry(row).or_default();
        *copies += kind.weight();
        assert!(*copies >= 0, "{row:?} is retracted but was never emitted");
    }
    table.into_iter().flat_map(|(row, copies)| std::iter::repeat_n(row.clone(), copies as usize)).collect()
}
