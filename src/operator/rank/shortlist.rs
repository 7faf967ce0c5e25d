//! Drops rows that have no chance in a Top-N, before they are sent to it.
//!
//! Where rows are only appended and none expires, a row that enough others of its key have beaten stays beaten. Those
//! others were passed on before it, so the Top-N would reject it too. Forgetting them only lets more rows pass, and so
//! nothing here is saved.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;
use hashbrown::HashTable;

use super::{RankFunction, TopN};
use crate::data::{Batch, Key, Keys, Row, SortOrder, sort_keys, sort_prefixes};
use crate::error::Result;
use crate::operator::{Context, Operator};

/// It judges its own worth after this many rows, and must have dropped half of them.
const TRIAL_ROWS: usize = if cfg!(test) { 50 } else { 1 << 16 };
/// If it has not, or has outgrown its memory, it passes this many rows unseen and starts anew.
const RESTING_ROWS: usize = 32 * TRIAL_ROWS;
const MOST_BYTES: usize = 4 << 20;

/// Passes on at least those rows that can change the Top-N's output. It may run anywhere before it.
#[derive(Clone, Debug)]
pub struct Shortlist(pub TopN);

impl Shortlist {
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.input)
    }

    pub fn build(&self) -> Box<dyn Operator> {
        Box::new(Selector::new(self.0.clone(), 0))
    }
}

/// The sort keys of one key's best rows.
struct Best {
    key: Row,
    hash: u64,
    /// Each with its prefix. They are sorted out whenever there are twice as many as needed.
    rows: Vec<(Row, u64)>,
    /// The last that had a chance then, and its prefix.
    last: Option<Row>,
    last_prefix: u64,
}

impl Best {
    /// Returns whether a row has a chance, and remembers it if it may raise the bar.
    fn admit(&mut self, spec: &TopN, sort_key: &[u8], prefix: u64, bytes: &mut usize) -> bool {
        match self.last.as_deref().map(|last| sort_key.cmp(last)) {
            Some(Ordering::Greater) => return false,
            Some(Ordering::Equal) => return !spec.later_loses_ties(),
            Some(Ordering::Less) | None => {}
        }
        let size = |sort_key: &[u8]| size_of::<(Row, u64)>() + sort_key.len();
        self.rows.push((sort_key.into(), prefix));
        *bytes += size(sort_key);
        if self.rows.len() as u64 >= spec.to.saturating_mul(2) {
            *bytes -= self.rows.iter().map(|(sort_key, _)| size(sort_key)).sum::<usize>();
            self.sort_out(spec);
            *bytes += self.rows.iter().map(|(sort_key, _)| size(sort_key)).sum::<usize>();
        }
        true
    }

    fn sort_out(&mut self, spec: &TopN) {
        self.rows.sort();
        if spec.function == RankFunction::DenseRank {
            self.rows.dedup();
        }
        self.rows.truncate(spec.to as usize);
        if let Some((last, prefix)) = self.rows.last().filter(|_| self.rows.len() as u64 == spec.to) {
            self.last = Some(last.clone());
            self.last_prefix = *prefix;
        }
    }
}

struct Selector {
    spec: TopN,
    /// Positions in `best`.
    table: HashTable<u32>,
    best: Vec<Best>,
    bytes: usize,
    /// The rows of the trial in hand.
    seen: usize,
    passed: usize,
    /// How many more rows pass unseen.
    resting: usize,
}

impl Selector {
    fn new(spec: TopN, resting: usize) -> Self {
        Self { spec, table: HashTable::new(), best: Vec::new(), bytes: 0, seen: 0, passed: 0, resting }
    }

    #[inline]
    fn position_of(&mut self, key: Key<'_>) -> u32 {
        match self.table.find(key.hash, |&position| self.best[position as usize].key.is(key.bytes)) {
            Some(&position) => position,
            None => self.add(key),
        }
    }

    fn add(&mut self, key: Key<'_>) -> u32 {
        let position = self.best.len() as u32;
        self.best.push(Best {
            key: key.bytes.into(),
            hash: key.hash,
            rows: Vec::new(),
            last: None,
            last_prefix: u64::MAX,
        });
        self.bytes += size_of::<Best>() + key.bytes.len();
        self.table.insert_unique(key.hash, position, |&position| self.best[position as usize].hash);
        position
    }

    /// The rows that their prefixes alone do not rule out, and the positions of their keys.
    fn candidates(&mut self, batch: &Batch, prefixes: &[u64]) -> (Vec<u32>, Vec<u32>) {
        let (mut rows, mut positions) = (Vec::new(), Vec::new());
        if self.spec.keys.is_empty() {
            let position = self.position_of(Key::new(&[]));
            let last_prefix = self.best[position as usize].last_prefix;
            rows.extend((0..).zip(prefixes).filter(|(_, prefix)| **prefix <= last_prefix).map(|(row, _)| row));
            positions.resize(rows.len(), position);
            return (rows, positions);
        }
        for ((row, key), &prefix) in (0..).zip(Keys::of(batch, &self.spec.keys).iter()).zip(prefixes) {
            let position = self.position_of(key);
            if prefix <= self.best[position as usize].last_prefix {
                rows.push(row);
                positions.push(position);
            }
        }
        (rows, positions)
    }

    fn select(&mut self, batch: &Batch) -> Result<Vec<u32>> {
        let first = self.spec.order[0];
        let prefixes = sort_prefixes(batch.column(first.column), first);
        let (rows, positions) = self.candidates(batch, &prefixes);

        let mut columns = batch.select(&Vec::from_iter(self.spec.order.iter().map(|item| item.column)));
        if rows.len() < batch.num_rows() {
            columns = take_arrays(&columns, &UInt32Array::from(rows.clone()), None)?;
        }
        let order: Vec<_> = (0..).zip(&self.spec.order).map(|(column, item)| SortOrder { column, ..*item }).collect();
        let mut selected = Vec::new();
        for ((&row, position), sort_key) in
            rows.iter().zip(positions).zip(sort_keys(&columns, rows.len(), &order).iter())
        {
            if self.best[position as usize].admit(&self.spec, sort_key, prefixes[row as usize], &mut self.bytes) {
                selected.push(row);
            }
        }
        Ok(selected)
    }

    fn judge_trial(&mut self) {
        let is_over = self.seen >= TRIAL_ROWS.max((self.spec.to as usize).saturating_mul(16));
        if self.bytes > MOST_BYTES || (is_over && self.passed * 2 > self.seen) {
            *self = Self::new(self.spec.clone(), RESTING_ROWS);
        } else if is_over {
            self.seen = 0;
            self.passed = 0;
        }
    }
}

impl Operator for Selector {
    fn on_batch(&mut self, _input: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        if self.resting > 0 {
            self.resting = self.resting.saturating_sub(batch.num_rows());
            context.emit(batch);
            return Ok(());
        }
        let selected = self.select(&batch)?;
        self.seen += batch.num_rows();
        self.passed += selected.len();
        self.judge_trial();
        context.emit(if selected.len() == batch.num_rows() { batch } else { batch.take(&selected.into())? });
        Ok(())
    }
}
