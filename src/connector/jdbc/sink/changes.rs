//! The rows that wait to be written. Of each key's changes only the last matters.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::datatypes::SchemaRef;
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use crate::data::{Batch, RowKind, Rows};
use crate::error::Result;

/// Fewer rows are not worth compacting before they are taken.
const FIRST_COMPACTION: usize = 1 << 16;

/// Rows that may be written in any order. Checkpoints hold them with their own columns, as the table's may change.
#[derive(Serialize, Deserialize)]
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

pub struct Buffer {
    columns: SchemaRef,
    key: Vec<usize>,
    batches: Vec<Batch>,
    pub rows: usize,
    pub bytes: usize,
    next_compaction: usize,
}

impl Buffer {
    pub fn new(columns: &SchemaRef, key: &[usize]) -> Self {
        Self {
            columns: Arc::clone(columns),
            key: key.to_vec(),
            batches: Vec::new(),
            rows: 0,
            bytes: 0,
            next_compaction: FIRST_COMPACTION,
        }
    }

    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        let rows = Batch::new(&self.columns, batch.columns().to_vec(), batch.num_rows())?;
        self.add(batch.kinds().map_or(rows.clone(), |kinds| rows.with_kinds(kinds.to_vec())))?;
        if !self.key.is_empty()
            && self.rows >= self.next_compaction
            && let Some(compacted) = self.take()?
        {
            self.add(compacted.rows)?;
            self.next_compaction = FIRST_COMPACTION.max(4 * self.rows);
        }
        Ok(())
    }

    fn add(&mut self, batch: Batch) -> Result<()> {
        self.rows += batch.num_rows();
        self.bytes +=
            batch.columns().iter().map(|column| column.to_data().get_slice_memory_size()).sum::<Result<usize, _>>()?;
        self.batches.push(batch);
        Ok(())
    }

    pub fn take(&mut self) -> Result<Option<Changes>> {
        if self.rows == 0 {
            return Ok(None);
        }
        let mut rows = Batch::concat(&std::mem::take(&mut self.batches))?;
        (self.rows, self.bytes) = (0, 0);
        if !self.key.is_empty() {
            let keys = Rows::encode(&rows.select(&self.key), rows.num_rows());
            let mut seen = HashSet::with_capacity(keys.len());
            let mut is_last: Vec<_> = (0..keys.len()).rev().map(|row| seen.insert(keys.get(row))).collect();
            is_last.reverse();
            rows = rows.filter(&BooleanArray::from(is_last))?;
        }
        Ok(Some(Changes { rows, key: self.key.clone() }))
    }

    /// Like [`take`](Self::take), but the first half of an update stays until the next call, when it is a delete.
    pub fn take_whole_updates(&mut self) -> Result<Option<Changes>> {
        let Some(changes) = self.take()? else { return Ok(None) };
        let halves = changes.of_kind(|kind| kind == RowKind::UpdateBefore)?;
        let deletes = vec![RowKind::Delete; halves.num_rows()];
        self.add(halves.with_kinds(deletes))?;
        Ok(Some(Changes { rows: changes.of_kind(|kind| kind != RowKind::UpdateBefore)?, ..changes }))
    }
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
    fn each_key_keeps_its_last_change_and_half_an_update_waits_once() {
        let schema = types::schema([("k", DataType::Int32), ("v", DataType::Int32)]);
        let row = |kind, key, value| (kind, vec![Some(key), Some(value)]);
        let mut buffer = Buffer::new(&schema, &[0]);
        let changes = [
            row(Insert, 1, 1),
            row(UpdateBefore, 1, 1),
            row(Delete, 2, 1),
            row(UpdateAfter, 1, 2),
            row(UpdateBefore, 3, 1),
        ];
        buffer.push(&testing::batch(&schema, &changes)).unwrap();
        let mut take = || buffer.take_whole_updates().unwrap().map(|taken| testing::changes(&taken.rows));
        assert_eq!(take().unwrap(), [row(Delete, 2, 1), row(UpdateAfter, 1, 2)]);
        assert_eq!([take(), take()], [Some(vec![row(Delete, 3, 1)]), None]);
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
