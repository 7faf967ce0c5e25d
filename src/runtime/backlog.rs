//! Tells whether a source is working through a backlog, or keeps up with its input.
//!
//! To be wrong one way costs throughput, and the other way a second of latency, so it needs good evidence: many rows in
//! large batches. A reader that keeps up with busy input may have rows at every poll, but only a few. A small batch or
//! a pause ends the backlog, unless the reader knows that much is left, as one does that waits for a block to be fetched.

use std::time::{Duration, Instant};

use super::JobSettings;
use crate::connector::Lag;
use crate::data::{BATCH_BYTES, Batch};

/// After a pause this long, nothing is gained by holding changes back.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Backlog {
    /// The rows that have come in large batches since the reader last kept up.
    rows: usize,
    /// With more than this, the source is behind.
    most_rows: usize,
    batch_rows: usize,
}

impl Backlog {
    pub fn new(settings: &JobSettings) -> Self {
        Self { rows: 0, most_rows: settings.backlog_rows, batch_rows: settings.batch_rows }
    }

    pub fn is_behind(&self) -> bool {
        self.rows > self.most_rows
    }

    /// `lags` are those of the reader's splits.
    pub fn note_batch(&mut self, batch: &Batch, lags: impl Iterator<Item = Lag>) {
        if batch.num_rows() >= self.batch_rows / 8 || batch.bytes() >= BATCH_BYTES / 8 {
            self.rows += batch.num_rows();
        } else if self.rows > 0 && !self.is_much(lags) {
            self.rows = 0;
        }
    }

    /// The reader has had nothing since `last_rows`.
    pub fn note_pause(&mut self, last_rows: Instant, lags: impl Iterator<Item = Lag>) {
        if self.rows > 0 && (last_rows.elapsed() > LONGEST_PAUSE || !self.is_much(lags)) {
            self.rows = 0;
        }
    }

    fn is_much(&self, mut lags: impl Iterator<Item = Lag>) -> bool {
        let (mut records, mut bytes) = (0, 0);
        lags.any(|lag| {
            records += lag.records.unwrap_or(0);
            bytes += lag.bytes.unwrap_or(0);
            records > self.most_rows as u64 || bytes > BATCH_BYTES as u64
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::datatypes::Schema;

    use super::*;

    fn read(backlog: &mut Backlog, rows: usize, left: u64) {
        backlog.note_batch(&Batch::new(&Arc::new(Schema::empty()), Vec::new(), rows).unwrap(), lags(left));
    }

    fn lags(left: u64) -> impl Iterator<Item = Lag> {
        [Lag { records: Some(left / 2), bytes: None }; 2].into_iter()
    }

    #[test]
    fn a_source_is_behind_only_while_it_gives_large_batches_or_has_much_left() {
        let mut backlog = Backlog { rows: 0, most_rows: 400, batch_rows: 100 };
        (0..1_000).for_each(|_| read(&mut backlog, 5, 1_000));
        assert!(!backlog.is_behind());

        let soon = Instant::now() + Duration::from_secs(3_600);
        let ends: [&dyn Fn(&mut Backlog); 3] =
            [&|backlog| read(backlog, 5, 300), &|backlog| backlog.note_pause(soon, lags(300)), &|backlog| {
                backlog.note_pause(Instant::now() - 2 * LONGEST_PAUSE, lags(500))
            }];
        for end in ends {
            (0..5).for_each(|_| read(&mut backlog, 100, 0));
            read(&mut backlog, 5, 500);
            backlog.note_pause(soon, lags(500));
            assert!(backlog.is_behind());
            end(&mut backlog);
            assert!(!backlog.is_behind());
        }
    }
}
