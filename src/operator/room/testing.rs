//! Rows so wide that a few of them fill a batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use arrow::datatypes::{DataType, SchemaRef};

use crate::data::{BATCH_BYTES, Batch, time, types};
use crate::operator::testing::Harness;

/// Like the harness's usual schema, with text as the value.
pub fn wide_schema() -> SchemaRef {
    types::schema([("key", DataType::Int64), ("time", types::timestamp(3)), ("value", DataType::Utf8)])
}

/// Rows of one key and time. Four wide ones fill a batch.
pub fn wide_rows(rows: usize, is_wide: bool) -> Batch {
    let text = "x".repeat(if is_wide { BATCH_BYTES / 4 } else { 1 });
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from(vec![1; rows])),
        time::from_ticks(vec![10_i64; rows].into(), &types::timestamp(3)).unwrap(),
        Arc::new(StringArray::from(vec![&*text; rows])),
    ];
    Batch::new(&wide_schema(), columns, rows).unwrap()
}

/// The output has this many rows with a wide value each, and no batch has more of them than fill it.
#[track_caller]
pub fn assert_cut_by_bytes(harness: &Harness, rows: usize) {
    let lengths = Vec::from_iter(harness.output.batches.iter().map(|(_, batch)| batch.num_rows()));
    assert_eq!(lengths.iter().sum::<usize>(), rows);
    assert_eq!(lengths.iter().max(), Some(&4));
}
