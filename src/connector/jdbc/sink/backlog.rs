//! The changes of a keyed table that wait for a checkpoint, and do not fit in memory.
//!
//! A checkpoint must hold only the last change of each key. If it held the two halves of an update apart, the row
//! would be deleted and inserted, and lose the columns that are not declared. So the changes are sorted by key.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::changes::Changes;
use crate::data::{BATCH_BYTES, Batch, RowKind, Rows};
use crate::error::Result;
use crate::spill::{Entry, SortedRuns, SpillFolder};

pub struct Backlog {
    columns: SchemaRef,
    key: Vec<usize>,
    /// A value is a byte that tells a retraction, and then the row.
    runs: SortedRuns,
}

impl Backlog {
    pub fn new(columns: &SchemaRef, key: &[usize], folder: &SpillFolder) -> Self {
        let runs = SortedRuns::new(folder.clone(), |_older, newer| Some(newer));
        Self { columns: Arc::clone(columns), key: key.to_vec(), runs }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.runs.bytes()
    }

    pub fn add(&mut self, Changes { rows, .. }: &Changes) -> Result<()> {
        let keys = Rows::encode_keys(&rows.select(&self.key), rows.num_rows());
        let values = Rows::encode(rows.columns(), rows.num_rows());
        let mut order: Vec<_> = (0..rows.num_rows()).collect();
        order.sort_unstable_by_key(|&row| keys.get(row));
        let entry = |row| Entry::new(keys.get(row), [&[rows.kind(row).is_retraction().into()], values.get(row)]);
        self.runs.add(order.into_iter().map(entry))
    }

    /// Gives the last change of each key, a batch at a time.
    pub fn drain(&mut self, mut take: impl FnMut(Changes) -> Result<()>) -> Result<()> {
        let mut entries = self.runs.merged(std::iter::empty()).peekable();
        let (mut rows, mut kinds) = (Rows::default(), Vec::new());
        let mut bytes = 0;
        while let Some(entry) = entries.next().transpose()? {
            let (&is_retraction, row) = entry.value().split_first().expect("a value has its kind");
            rows.push(&[row]);
            kinds.push(if is_retraction == 1 { RowKind::Delete } else { RowKind::UpdateAfter });
            bytes += row.len();
            if bytes >= BATCH_BYTES || entries.peek().is_none() {
                let batch = Batch::decode(&self.columns, std::mem::take(&mut rows).iter())?;
                take(Changes { rows: batch.with_kinds(std::mem::take(&mut kinds)), key: self.key.clone() })?;
                bytes = 0;
            }
        }
        drop(entries);
        self.runs.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use super::*;
    use crate::data::RowKind::{Delete, Insert, UpdateAfter, UpdateBefore};
    use crate::data::{testing, types};

    #[test]
    fn the_halves_of_an_update_meet_across_runs() {
        let schema = types::schema([("k", DataType::Int32), ("v", DataType::Int32)]);
        let row = |kind, key, value| (kind, vec![Some(key), Some(value)]);
        let parent = tempfile::tempdir().unwrap();
        let mut backlog = Backlog::new(&schema, &[0], &SpillFolder::new(Some(parent.path())));
        let first = [row(Insert, 3, 1), row(UpdateBefore, 2, 1), row(Insert, 1, 1)];
        let second = [row(UpdateAfter, 2, 2), row(Delete, 1, 1)];
        for changes in [&first[..], &second] {
            backlog.add(&Changes { rows: testing::batch(&schema, changes), key: vec![0] }).unwrap();
        }
        let mut written = Vec::new();
        backlog
            .drain(|changes| {
                written.extend(testing::changes(&changes.rows));
                Ok(())
            })
            .unwrap();
        assert_eq!(written, [row(Delete, 1, 1), row(UpdateAfter, 2, 2), row(UpdateAfter, 3, 1)]);
        assert!(backlog.is_empty());
    }
}
