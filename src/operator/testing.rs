//! Runs one operator without a runtime.

use arrow::datatypes::SchemaRef;
use rand::prelude::*;

use super::{Context, Operator, Output};
use crate::data::testing::{Change, Values, batch, changes};
use crate::data::time::{self, Millis};
use crate::data::{Batch, KeyGroups, RowKind};
use crate::error::Result;
use crate::state::Share;

/// Drives an operator as the runtime does, and collects what it emits.
pub struct Harness {
    build: Box<dyn Fn() -> Box<dyn Operator>>,
    operator: Box<dyn Operator>,
    /// Each store's snapshots since the last full one.
    saved: Vec<Vec<Vec<u8>>>,
    watermark: Millis,
    now: Millis,
    pub batch_rows: usize,
    pub output: Output,
}

impl Harness {
    pub fn new(build: impl Fn() -> Box<dyn Operator> + 'static) -> Self {
        let (operator, output) = (build(), Output::default());
        let mut harness = Self {
            build: Box::new(build),
            operator,
            saved: Vec::new(),
            watermark: time::START,
            now: 0,
            batch_rows: 4,
            output,
        };
        harness.call(|operator, context| operator.open(context)).unwrap();
        harness
    }

    fn call(&mut self, call: impl FnOnce(&mut dyn Operator, &mut Context<'_>) -> Result<()>) -> Result<()> {
        let mut context =
            Context { watermark: self.watermark, now: self.now, batch_rows: self.batch_rows, output: &mut self.output };
        call(&mut *self.operator, &mut context)?;
        while self.operator.is_busy() {
            self.operator.resume(&mut context)?;
        }
        Ok(())
    }

    pub fn push(&mut self, input: usize, batch: Batch) -> Result<()> {
        self.call(|operator, context| if batch.is_empty() { Ok(()) } else { operator.on_batch(input, batch, context) })
    }

    /// Raises the watermark, and returns the output's.
    pub fn watermark(&mut self, watermark: Millis) -> Millis {
        if watermark > self.watermark {
            self.watermark = watermark;
            self.call(|operator, context| operator.on_watermark(context)).unwrap();
        }
        self.operator.output_watermark(self.watermark)
    }

    pub fn set_clock(&mut self, now: Millis) {
        self.now = now;
        if self.operator.next_alarm().is_some_and(|alarm| alarm <= now) {
            self.call(|operator, context| operator.on_clock(context)).unwrap();
        }
    }

    /// Takes an incremental snapshot.
    pub fn checkpoint(&mut self) {
        let full = self.saved.is_empty();
        let stores = self.operator.stores();
        self.saved.resize(stores.len(), Vec::new());
        for (store, chunks) in stores.into_iter().zip(&mut self.saved) {
            store.begin_snapshot(full);
            while !store.continue_snapshot(64, chunks) {}
        }
    }

    /// Replaces the operator with a new one, restored from its snapshots.
    pub fn restart(&mut self) {
        self.checkpoint();
        self.operator = (self.build)();
        let share = Share::new(KeyGroups::default(), 0, 1);
        for (store, chunks) in self.operator.stores().into_iter().zip(std::mem::take(&mut self.saved)) {
            chunks.iter().for_each(|chunk| store.restore(chunk, &share).unwrap());
        }
        self.call(|operator, context| operator.open(context)).unwrap();
    }

    /// Sometimes takes a snapshot and sometimes restarts, neither of which may change the output.
    pub fn disturb(&mut self, rng: &mut StdRng) {
        match rng.random_range(0..8) {
            0 => self.restart(),
            1 | 2 => self.checkpoint(),
            _ => {}
        }
    }

    /// The number of keys in the operator's stores.
    pub fn state_entries(&mut self) -> usize {
        self.operator.stores().iter().map(|store| store.entries()).sum()
    }

    /// The size of a full snapshot of the operator's stores.
    pub fn state_bytes(&mut self) -> usize {
        self.saved.clear();
        self.checkpoint();
        self.saved.iter().flatten().map(Vec::len).sum()
    }

    /// All that was emitted so far.
    pub fn changes(&self) -> Vec<Change> {
        self.output.batches.iter().flat_map(|(_, batch)| changes(batch)).collect()
    }

    /// Ends the input, and returns all that was emitted.
    pub fn finish(&mut self) -> Vec<Change> {
        self.watermark(time::END);
        self.changes()
    }
}

/// A valid changelog of rows that `new_row` makes. It has only inserts unless `updating`.
pub fn random_changelog(
    rng: &mut StdRng,
    length: usize,
    updating: bool,
    mut new_row: impl FnMut(&mut StdRng) -> Values,
) -> Vec<Change> {
    let (mut log, mut table) = (Vec::new(), Vec::new());
    while log.len() < length {
        let kinds: &[RowKind] = match rng.random_range(0..5) {
            0 if updating && !table.is_empty() => &[RowKind::Delete],
            1 if updating && !table.is_empty() => &[RowKind::UpdateBefore, RowKind::UpdateAfter],
            _ => &[RowKind::Insert],
        };
        for &kind in kinds {
            let row =
                if kind.is_retraction() { table.swap_remove(rng.random_range(0..table.len())) } else { new_row(rng) };
            table.extend((!kind.is_retraction()).then(|| row.clone()));
            log.push((kind, row));
        }
    }
    log
}

/// Pairs each change with the watermark that the changes before it make: `delay` behind their latest time.
pub fn with_watermarks(changes: Vec<Change>, time_column: usize, delay: Millis) -> Vec<(Change, Millis)> {
    let mut watermark = time::START;
    let pair = |change: Change| {
        let next = change.1[time_column].map_or(watermark, |time| watermark.max(time - delay));
        (change, std::mem::replace(&mut watermark, next))
    };
    changes.into_iter().map(pair).collect()
}

/// Pushes changes with their watermarks in random batches, while the operator's watermark lags at random.
pub fn feed(harness: &mut Harness, schema: &SchemaRef, mut stream: &[(Change, Millis)], rng: &mut StdRng) {
    while let Some(rows) = stream.split_off(..rng.random_range(1..10).min(stream.len().max(1))) {
        let (changes, watermarks): (Vec<_>, Vec<_>) = rows.iter().cloned().unzip();
        let reached = watermarks[rng.random_range(0..rows.len())];
        harness.push(0, batch(schema, &changes).with_watermarks(watermarks)).unwrap();
        if rng.random_bool(0.6) {
            harness.watermark(reached);
        }
        harness.disturb(rng);
    }
}
