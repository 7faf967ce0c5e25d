//! The rows that wait to be written. Of each key's changes only the last matters.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::datatypes::SchemaRef;
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use crate::data::{Batch, RowKind, Rows};
use crate::error::Result;

/// Rows that may be written in any order. Checkpoints hold them with their own columns, as the table's may change.
#[derive(Clone, Serialize, Deserialize)]
pub struct Changes {
    /// With a key, there is one row for each, and a retraction deletes it.
    pub rows: Batch,
    pub key: Vec<usize>,
}

impl Changes {
    pub fn of_kind(&self, is_wanted: impl Fn(RowKind) -> bool) -> Result<Batch> {
        self.rows.filter(&(0..self.rows.num_rows()).map(|row| Some(is_wanted(self.rows.kind(row)))).collect())
    }
}

/// Changes in the order in which they came.
pub struct Buffer {
    columns: SchemaRef,
    key: Vec<usize>,
    batches: Vec<Batch>,
    pub rows: usize,
    pub bytes: usize,
}

impl Buffer {
    pub fn new(columns: &SchemaRef, key: &[usize]) -> Self {
        Self { columns: Arc::clone(columns), key: key.to_vec(), batches: Vec::new(), rows: 0, bytes: 0 }
    }

    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        let rows = Batch::new(&self.columns, batch.columns().to_vec(), batch.num_rows())?;
        self.rows += rows.num_rows();
        self.bytes += rows.bytes();
        self.batches.push(batch.kinds().map_or(rows.clone(), |kinds| rows.with_kinds(kinds.to_vec())));
        Ok(())
    }

    /// Takes the last change of each key.
    pub fn take(&mut self) -> Result<Option<Changes>> {
        self.take_settled(self.rows)
    }

    /// Like [`take`](Self::take), but leaves a retraction that may be the first half of an update, and all that follows.
    ///
    /// That is one which no change of its key follows, unless it is among the first `settled` rows. What follows stays
    /// with it, as a row may need a unique value that the deleted one gives up.
    pub fn take_settled(&mut self, settled: usize) -> Result<Option<Changes>> {
        if self.rows == 0 {
            return Ok(None);
        }
        let mut rows = Batch::concat(&std::mem::take(&mut self.batches))?;
        self.rows = 0;
        self.bytes = 0;
        if !self.key.is_empty() {
            let keys = Rows::encode_keys(&rows.select(&self.key), rows.num_rows());
            let is_retraction = |row| rows.kind(row).is_retraction();
            let mut is_written = last_of_each(&keys, keys.len());
            if let Some(end) = (settled..keys.len()).find(|&row| is_written[row] && is_retraction(row)) {
                self.push(&rows.slice(end, keys.len() - end))?;
                // A row is written though a later one will replace it, or a busy key would never be. A delete is not.
                let is_last_taken = last_of_each(&keys, end).into_iter().enumerate();
                is_written =
                    is_last_taken.map(|(row, is_last)| is_last && (is_written[row] || !is_retraction(row))).collect();
            }
            rows = rows.slice(0, is_written.len()).filter(&BooleanArray::from(is_written))?;
        }
        Ok((!rows.is_empty()).then(|| Changes { rows, key: self.key.clone() }))
    }
}

/// Tells for each of the first `count` keys whether it does not come again among them.
fn last_of_each(keys: &Rows, count: usize) -> Vec<bool> {
    let mut seen = HashSet::with_capacity(count);
    let mut is_last: Vec<_> = (0..count).rev().map(|row| seen.insert(keys.get(row))).collect();
    is_last.reverse();
    is_last
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use super::*;
    use crate::data::RowKind::{Delete, Insert, UpdateAfter, UpdateBefore};
    use crate::data::{testing, types};
    use crate::format::testing::from_json;
    use crate::state::{self, testing::stored};

    #[test]
    fn each_key_keeps_its_last_change_and_a_retraction_waits_until_it_is_settled() {
        let schema = types::schema([("k", DataType::Int32), ("v", DataType::Int32)]);
        let row = |kind, key, value| (kind, vec![Some(key), Some(value)]);
        let mut buffer = Buffer::new(&schema, &[0]);
        let mut take = |more: &[_], settled| {
            buffer.push(&testing::batch(&schema, more)).unwrap();
            buffer.take_settled(settled).unwrap().map(|taken| testing::changes(&taken.rows)).unwrap_or_default()
        };
        let updates = [row(Insert, 1, 1), row(Delete, 1, 1), row(Insert, 1, 2), row(Delete, 2, 1), row(Insert, 3, 1)];
        assert_eq!(take(&updates, 0), [row(Insert, 1, 2)]);
        assert_eq!(take(&[row(UpdateBefore, 3, 1)], 0), []);
        assert_eq!(take(&[row(Insert, 2, 2)], 0), [row(Insert, 3, 1)]);
        assert_eq!(take(&[row(Delete, 4, 1), row(Delete, 5, 1)], 2), [row(UpdateBefore, 3, 1), row(Insert, 2, 2)]);
        // The delete of 4 is settled, but its key has come back.
        assert_eq!(take(&[row(UpdateAfter, 4, 2)], 1), []);
        assert_eq!(take(&[], 1), [row(Delete, 5, 1), row(UpdateAfter, 4, 2)]);
    }

    #[test]
    fn the_stored_output_is_read() {
        let columns = types::schema([
            ("id", DataType::Int64),
            ("name", DataType::Utf8),
            ("price", DataType::Decimal128(20, 2)),
            ("paid", types::timestamp_ltz(3)),
            ("tags", types::array(DataType::Utf8)),
        ]);
        let json = r#"{"id": 1, "name": "é", "price": 2.5, "paid": "2026-03-01 10:00:00Z", "tags": ["a", null]}
            {"id": 2} {"id": 3} {"id": 4}"#;
        let rows = from_json(&columns, json).with_kinds(vec![Insert, UpdateBefore, UpdateAfter, Delete]);
        let changes = Changes { rows, key: vec![0] };
        let parts = stored("jdbc-output", || [("changes".into(), state::encode(&changes))].into());
        let Changes { rows, key } = state::load(&mut &parts["changes"][..]).unwrap();
        assert_eq!((rows.records(), rows.kinds(), key), (changes.rows.records(), changes.rows.kinds(), changes.key));
    }
}
