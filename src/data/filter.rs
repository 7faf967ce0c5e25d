//! Keeps the rows of some columns that a mask selects.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, StringArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::{FilterBuilder, FilterPredicate};
use arrow::datatypes::Int32Type;

use crate::error::Result;

pub fn filter_columns(columns: &[ArrayRef], mask: &BooleanArray) -> Result<Vec<ArrayRef>> {
    let builder = FilterBuilder::new(mask);
    let is_reused = columns.len() > 1 || columns.iter().any(|column| column.data_type().is_nested());
    let filter = if is_reused { builder.optimize() } else { builder }.build();
    let dropped = (mask.null_count() == 0 && 2 * filter.count() >= mask.len()).then(|| !mask.values());
    let filter_column = |column: &ArrayRef| match (column.as_string_opt(), &dropped) {
        (Some(strings), Some(dropped)) if are_empty(strings, dropped) => with_same_bytes(strings, &filter),
        _ => Ok(filter.filter(column)?),
    };
    columns.iter().map(filter_column).collect()
}

fn are_empty(strings: &StringArray, rows: &BooleanBuffer) -> bool {
    rows.set_indices().all(|row| strings.value_length(row) == 0)
}

/// Drops rows that have no bytes, so that those of the others need not be copied. That is the rule in a stream of several
/// kinds of event, where the rows of the other kinds are NULL.
fn with_same_bytes(strings: &StringArray, filter: &FilterPredicate) -> Result<ArrayRef> {
    let offsets = strings.offsets();
    let ends = filter.filter(&Int32Array::new(offsets.inner().slice(1, strings.len()), strings.nulls().cloned()))?;
    let kept = OffsetBuffer::new([&offsets[..1], ends.as_primitive::<Int32Type>().values()].concat().into());
    // SAFETY: each offset is one of a valid array with these bytes, and `ends` has one offset fewer.
    Ok(Arc::new(unsafe { StringArray::new_unchecked(kept, strings.values().clone(), ends.nulls().cloned()) }))
}

#[cfg(test)]
mod tests {
    use arrow::compute::filter;

    use super::*;

    #[test]
    fn every_mask_gives_what_arrow_gives() {
        let values = [Some("cut"), None, Some("é"), Some(""), None, Some("ab"), None];
        let strings: ArrayRef = Arc::new(StringArray::from(values.to_vec()).slice(1, 6));
        for bits in 0..1 << strings.len() {
            let mask = BooleanArray::from(BooleanBuffer::collect_bool(strings.len(), |row| bits >> row & 1 == 1));
            let kept = filter_columns(std::slice::from_ref(&strings), &mask).unwrap();
            kept[0].to_data().validate_full().unwrap();
            assert_eq!(kept, [filter(&strings, &mask).unwrap()]);
        }
    }
}
