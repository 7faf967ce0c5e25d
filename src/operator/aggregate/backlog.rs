//! Input that waits while the results are much larger than the batches.
//!
//! A group's result is emitted whole at each change. For a list that keeps growing, doing so at each batch takes
//! quadratic time. So after large results the batches are collected until they are large too, or for a time that
//! grows with the results' size. Nothing here is saved: a checkpoint waits until the backlog is empty.

use crate::data::time::Millis;
use crate::data::{Batch, value_bytes};
use crate::error::Result;

/// Results up to this size hold nothing back.
const SMALL_RESULTS: usize = if cfg!(test) { 32 << 10 } else { 256 << 10 };
/// How many bytes of results one byte of input pays for.
const RESULTS_PER_INPUT: usize = 4;
/// How many bytes of results a millisecond of waiting pays for.
const RESULTS_PER_MILLI: usize = 16 << 10;

#[derive(Default)]
pub struct Backlog {
    batches: Vec<Batch>,
    bytes: usize,
    /// The size of the last results, unless they were small.
    result_bytes: usize,
    /// The watermark under which the first batch came, and when that has waited long enough.
    first: Option<(Millis, Millis)>,
}

impl Backlog {
    pub fn note_results(&mut self, bytes: usize) {
        self.result_bytes = if bytes > SMALL_RESULTS { bytes } else { 0 };
    }

    /// Takes a batch, and returns all that have waited if it is their turn.
    pub fn add(&mut self, batch: Batch, watermark: Millis, now: Millis) -> Result<Option<Batch>> {
        if self.result_bytes == 0 {
            return Ok(Some(batch));
        }
        let rows = batch.num_rows();
        self.bytes += rows + batch.columns().iter().map(|column| value_bytes(column, 0..rows)).sum::<usize>();
        self.batches.push(batch);
        self.first.get_or_insert((watermark, now + (self.result_bytes / RESULTS_PER_MILLI) as Millis));
        if self.bytes * RESULTS_PER_INPUT < self.result_bytes { Ok(None) } else { self.take() }
    }

    /// All that has waited, as one batch.
    pub fn take(&mut self) -> Result<Option<Batch>> {
        let Self { batches, .. } = std::mem::take(self);
        (!batches.is_empty()).then(|| Batch::concat(&batches)).transpose()
    }

    pub fn watermark(&self) -> Option<Millis> {
        self.first.map(|(watermark, _)| watermark)
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.first.map(|(_, deadline)| deadline)
    }
}
