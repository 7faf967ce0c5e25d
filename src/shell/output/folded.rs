//! The table that a changelog leaves. What does not fit in memory lies in sorted runs on disk.

use std::collections::{BTreeMap, btree_map};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use crate::data::{BATCH_BYTES, Batch, Rows, SortOrder, sort_keys};
use crate::error::Result;
use crate::spill::{Entry, SortedRuns, SpillFolder};

/// Roughly what a row takes in the tree besides its bytes.
const ROW_OVERHEAD: usize = 96;

/// An encoded row and its number of copies. That is negative if the row is on disk, or its retraction has overtaken it.
type Copies = (Box<[u8]>, i64);

/// Where a table is kept.
pub struct Room {
    pub memory_bytes: usize,
    pub spill: SpillFolder,
}

pub struct Folded {
    schema: SchemaRef,
    /// It ends with all columns, so only equal rows have equal keys.
    order: Vec<SortOrder>,
    /// The changes since the last spill, by sort key.
    rows: BTreeMap<Box<[u8]>, Copies>,
    bytes: usize,
    most_bytes: usize,
    /// A value is the number of copies, and then the row.
    spilled: SortedRuns,
    /// The sum of all copies, and that of the negative ones in memory.
    copies: i64,
    negative_copies: i64,
}

impl Folded {
    pub fn new(schema: &SchemaRef, order: &[SortOrder], room: Room) -> Self {
        let others = (0..schema.fields().len()).filter(|&column| order.iter().all(|item| item.column != column));
        let others = others.map(|column| SortOrder { column, descending: false, nulls_first: true });
        Self {
            schema: Arc::clone(schema),
            order: order.iter().copied().chain(others).collect(),
            rows: BTreeMap::new(),
            bytes: 0,
            most_bytes: room.memory_bytes,
            spilled: SortedRuns::new(room.spill, add_copies),
            copies: 0,
            negative_copies: 0,
        }
    }

    pub fn apply(&mut self, batch: &Batch) -> Result<()> {
        let keys = sort_keys(batch.columns(), batch.num_rows(), &self.order);
        let rows = Rows::encode(batch.columns(), batch.num_rows());
        for (at, (key, row)) in keys.iter().zip(rows.iter()).enumerate() {
            let size = ROW_OVERHEAD + key.len();
            let mut entry = match self.rows.entry(key.into()) {
                btree_map::Entry::Occupied(entry) => entry,
                btree_map::Entry::Vacant(entry) => {
                    self.bytes += size + row.len();
                    entry.insert_entry((row.into(), 0))
                }
            };
            let before = entry.get().1;
            let after = before + batch.kind(at).weight();
            self.copies += after - before;
            self.negative_copies += after.min(0) - before.min(0);
            entry.get_mut().1 = after;
            if after == 0 {
                self.bytes -= size + entry.remove().0.len();
            }
        }
        if self.bytes > self.most_bytes {
            self.spill()?;
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let advice = "To print the result's changes instead of its table, use --changelog, or \\changelog in the shell";
        self.spilled.add(entries(&self.rows)).map_err(|error| error.reworded(|cause| format!("{cause}. {advice}")))?;
        self.rows.clear();
        self.bytes = 0;
        self.negative_copies = 0;
        Ok(())
    }

    /// Once rows are on disk, a retraction that has overtaken its row makes this too low until the row comes.
    pub fn len(&self) -> u64 {
        let overtaking = if self.spilled.is_empty() { self.negative_copies } else { 0 };
        (self.copies - overtaking).max(0) as u64
    }

    /// The rows in order, at most so many at a time.
    pub fn batches(&self, size: usize) -> impl Iterator<Item = Result<Batch>> {
        let mut rows = self.spilled.merged(entries(&self.rows)).flat_map(|entry| {
            let copies = entry.as_ref().map_or(1, |entry| copies_and_row(entry).0.max(0));
            std::iter::repeat_n(entry, copies as usize)
        });
        std::iter::from_fn(move || self.next_batch(rows.by_ref().take(size)).transpose())
    }

    fn next_batch(&self, entries: impl Iterator<Item = Result<Entry>>) -> Result<Option<Batch>> {
        let mut rows = Rows::default();
        let mut bytes = 0;
        for entry in entries {
            let entry = entry?;
            let (_, row) = copies_and_row(&entry);
            rows.push(&[row]);
            bytes += row.len();
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        (!rows.is_empty()).then(|| Batch::decode(&self.schema, rows.iter())).transpose()
    }
}

fn entries(rows: &BTreeMap<Box<[u8]>, Copies>) -> impl Iterator<Item = Entry> {
    rows.iter().map(|(key, (row, copies))| Entry::new(key, [&copies.to_le_bytes(), row]))
}

fn copies_and_row(entry: &Entry) -> (i64, &[u8]) {
    let (copies, row) = entry.value().split_first_chunk().expect("a value has its copies");
    (i64::from_le_bytes(*copies), row)
}

fn add_copies(older: Entry, newer: Entry) -> Option<Entry> {
    let (older_copies, older_row) = copies_and_row(&older);
    let (newer_copies, newer_row) = copies_and_row(&newer);
    let copies = older_copies + newer_copies;
    // Rows that sort as equal may differ, as 0.0 and -0.0 do. A retracted one must not be shown.
    let row = if older_copies > 0 { older_row } else { newer_row };
    (copies != 0).then(|| Entry::new(older.key(), [&copies.to_le_bytes(), row]))
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;
    use rand::prelude::*;

    use super::*;
    use crate::data::{RowKind, testing, types};

    #[test]
    fn a_table_that_spills_is_the_same_as_one_in_memory() {
        let schema = types::schema([("k", DataType::Int32)]);
        let order = [SortOrder { column: 0, descending: true, nulls_first: false }];
        let parent = tempfile::tempdir().unwrap();
        for memory_bytes in [0, 1_000, usize::MAX] {
            let room = Room { memory_bytes, spill: SpillFolder::new(Some(parent.path())) };
            let mut table = Folded::new(&schema, &order, room);
            let mut rng = StdRng::seed_from_u64(1);
            let mut expected = Vec::new();
            for _ in 0..400 {
                let change = if expected.is_empty() || rng.random_bool(0.6) {
                    let row = vec![Some(rng.random_range(0..50))];
                    expected.push(row.clone());
                    (RowKind::Insert, row)
                } else {
                    (RowKind::Delete, expected.swap_remove(rng.random_range(0..expected.len())))
                };
                table.apply(&testing::batch(&schema, &[change])).unwrap();
                assert!(table.bytes <= memory_bytes);
            }
            expected.sort_by(|one, other| other.cmp(one));
            let rows = table.batches(7).flat_map(|batch| testing::changes(&batch.unwrap())).map(|(_, row)| row);
            assert_eq!(rows.collect::<Vec<_>>(), expected);
            assert_eq!(table.len(), expected.len() as u64);
        }
    }
}
