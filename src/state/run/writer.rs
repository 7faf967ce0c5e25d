//! Writes a run: its records in order, and then its timers in order.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::output::Output;
use super::partition::{IndexEntry, Partition};
use super::{CHECKSUM_BYTES, Directory, Extent, Position, Run, Summary, Timer, TimerBlock, filter, seal};
use crate::error::Result;
use crate::state::{Disk, codec};

/// In tests a small run has several of each piece.
const BLOCK_BYTES: usize = if cfg!(test) { 100 } else { 3_500 };
const PARTITION_BLOCKS: usize = if cfg!(test) { 3 } else { 256 };
const BLOCK_TIMERS: usize = if cfg!(test) { 3 } else { 1_024 };

/// If the disk fails it goes on, and writes nothing. [`check`](Self::check) and [`finish`](Self::finish) tell.
pub struct RunWriter {
    disk: Arc<Disk>,
    output: Output,
    directory: Directory,
    /// The records of the open block, with the positions of the first and the last.
    block: Vec<u8>,
    block_range: (Position, Position),
    /// What the open partition holds.
    index: Vec<IndexEntry>,
    fingerprints: Vec<u64>,
    /// The open block of timers, and its clock.
    timers: Vec<Timer>,
    clock: usize,
}

impl RunWriter {
    pub fn new(disk: &Arc<Disk>) -> Self {
        let summary = Summary::new(disk.owned);
        Self {
            disk: Arc::clone(disk),
            output: Output::new(disk),
            directory: Directory { id: rand::random(), summary, partitions: Vec::new(), timers: Default::default() },
            block: Vec::new(),
            block_range: (Position::of_key(0), Position::of_key(0)),
            index: Vec::new(),
            fingerprints: Vec::new(),
            timers: Vec::new(),
            clock: 0,
        }
    }

    pub fn summary(&mut self) -> &mut Summary {
        &mut self.directory.summary
    }

    /// How many bytes it has been given.
    pub fn length(&self) -> u64 {
        self.output.length() + self.block.len() as u64
    }

    /// Whether writing more may have to wait for the disk. If so, the disk's waker is called when that changes.
    pub fn is_backlogged(&self) -> bool {
        self.output.is_backlogged()
    }

    pub fn check(&self) -> Result<()> {
        self.output.check()
    }

    /// Adds an encoded record. It must not come before the last one.
    #[inline]
    pub fn push(&mut self, position: Position, encoded: &[u8]) {
        debug_assert!(position >= self.block_range.1);
        if self.block.len() >= BLOCK_BYTES && position != self.block_range.1 {
            self.close_block();
        }
        if self.block.is_empty() {
            self.block_range.0 = position;
        }
        self.block_range.1 = position;
        self.block.extend_from_slice(encoded);
        self.fingerprints.push(filter::fingerprint(position));
    }

    /// Writes a value that lies apart from its record, or any other piece. It may be called at any time.
    pub fn write_piece(&mut self, content: &[u8]) -> Extent {
        let offset = self.output.length();
        self.output.write(content);
        self.output.write(&seal(self.directory.id, offset, content));
        Extent { offset, length: (content.len() + CHECKSUM_BYTES) as u64 }
    }

    /// Adds a timer. It must not come before the last one of its clock.
    pub fn push_timer(&mut self, clock: usize, timer: Timer) {
        if self.timers.len() == BLOCK_TIMERS || clock != self.clock {
            self.close_timer_block();
        }
        self.clock = clock;
        self.timers.push(timer);
    }

    /// There is no run without a record.
    pub fn finish(mut self) -> Result<Option<Run>> {
        self.close_block();
        self.close_partition();
        if self.directory.partitions.is_empty() {
            return Ok(None);
        }
        self.close_timer_block();
        let directory = codec::encode(&self.directory);
        self.output.write(&directory);
        self.output.write(&xxh3_64_with_seed(&directory, 0).to_le_bytes());
        self.output.write(&u32::try_from(directory.len()).expect("a run is under 40 TB").to_le_bytes());
        let (file, bytes, has_own_file) = self.output.finish()?;
        Run::open_at(file, bytes, has_own_file, self.disk.memory_limit).map(Some)
    }

    fn close_block(&mut self) {
        if self.block.is_empty() {
            return;
        }
        let mut block = std::mem::take(&mut self.block);
        let extent = self.write_piece(&block);
        self.index.push((self.block_range.0, extent));
        block.clear();
        self.block = block;
        if self.index.len() == PARTITION_BLOCKS {
            self.close_partition();
        }
    }

    fn close_partition(&mut self) {
        let Some(&(first, _)) = self.index.first() else { return };
        let index = self.write_piece(&codec::encode(&self.index));
        let filter = self.write_piece(&filter::build(&self.fingerprints));
        self.directory.partitions.push(Partition::new(first, index, filter));
        self.index.clear();
        self.fingerprints.clear();
    }

    fn close_timer_block(&mut self) {
        let (Some(&(first, _)), Some(&(last, _))) = (self.timers.first(), self.timers.last()) else { return };
        let extent = self.write_piece(&codec::encode(&self.timers));
        self.directory.timers[self.clock].push(TimerBlock { first, last, extent });
        self.timers.clear();
    }
}
