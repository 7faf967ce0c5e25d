//! The table that a changelog leaves.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use crate::data::{Batch, Rows, SortOrder, sort_keys};
use crate::error::Result;
use crate::runtime::Holding;

/// An encoded row and its number of copies. A retraction that overtakes its row makes that negative.
type Copies = (Box<[u8]>, i64);

pub struct Folded {
    schema: SchemaRef,
    /// It ends with all columns, so only equal rows have equal keys.
    order: Vec<SortOrder>,
    /// By sort key.
    rows: BTreeMap<Box<[u8]>, Copies>,
    len: u64,
    bytes: usize,
    memory_limit: Option<u64>,
    holding: Holding,
}

impl Folded {
    pub fn new(schema: &SchemaRef, order: &[SortOrder], memory_limit: Option<u64>) -> Self {
        let others = (0..schema.fields().len()).filter(|&column| order.iter().all(|item| item.column != column));
        let others = others.map(|column| SortOrder { column, descending: false, nulls_first: true });
        Self {
            schema: Arc::clone(schema),
            order: order.iter().copied().chain(others).collect(),
            rows: BTreeMap::new(),
            len: 0,
            bytes: 0,
            memory_limit,
            holding: Holding::default(),
        }
    }

    pub fn apply(&mut self, batch: &Batch) -> Result<()> {
        let keys = sort_keys(batch.columns(), batch.num_rows(), &self.order);
        let rows = Rows::encode(batch.columns(), batch.num_rows());
        for (at, (key, row)) in keys.iter().zip(rows.iter()).enumerate() {
            let size = size_of::<(Box<[u8]>, Copies)>() + key.len();
            let mut entry = match self.rows.entry(key.into()) {
                Entry::Occupied(entry) => entry,
                Entry::Vacant(entry) => {
                    self.bytes += size + row.len();
                    entry.insert_entry((row.into(), 0))
                }
            };
            let before = entry.get().1;
            let after = before + batch.kind(at).weight();
            self.len = self.len.saturating_add_signed(after.max(0) - before.max(0));
            entry.get_mut().1 = after;
            if after == 0 {
                self.bytes -= size + entry.remove().0.len();
            }
        }
        let advice = "To print its changes instead, use --changelog, or \\changelog in the shell";
        let explain =
            |cause: &str| format!("out of memory: {cause}. The result's table has {} rows. {advice}", self.len);
        self.holding.resize(self.bytes as u64, self.memory_limit).map_err(|error| error.reworded(explain))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// The rows in order, so many at a time.
    pub fn batches(&self, size: usize) -> impl Iterator<Item = Result<Batch>> {
        let mut rows = self.rows.values().flat_map(|(row, copies)| (0..*copies).map(move |_| &**row));
        std::iter::from_fn(move || {
            let some: Vec<_> = rows.by_ref().take(size).collect();
            (!some.is_empty()).then(|| Batch::decode(&self.schema, some.into_iter()))
        })
    }
}
