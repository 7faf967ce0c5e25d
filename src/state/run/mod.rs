//! A run: some of a store's entries, sorted by the hash of their keys, in bytes that never change.
//!
//! ```text
//! run       = partition... timer-block... directory directory-length
//! partition = (block | value)... index filter
//! block     = record...
//! ```
//!
//! - A [record](Record) is a key with its value and timers, a fragment to append to a value, the mark that a key was
//!   removed, or a page of a large value. The records of one key come from the newest to the oldest.
//!   Pages lie apart from their records, so that finding a key or scanning keys reads none.
//! - A block has about 4 KiB of records. Looking up a key reads one.
//! - A partition's index has the first position in each of its blocks, and its [filter](filter) rules out nearly all keys
//!   that it does not hold. Both are read on first use, and kept only while there is room for them.
//! - A timer block has the times and hashes of keys with a timer, in order of time.
//! - The directory says where the partitions and the timer blocks are. It is all that opening a run reads, and takes
//!   about a ten-thousandth of the run's size in memory.
//!
//! Keys are sorted by key group first, so a subtask can use its range of another's run without reading the rest.
//!
//! No damage passes for data. Each piece ends with the XXH3 of its bytes, which is checked at every read. The seed
//! is made of the run's random id and the piece's offset, so a piece that is whole but in the wrong place fails too. The
//! id is in the directory, and the checksum of that is in the manifest. All offsets count from the start of the run, so
//! it can lie anywhere in a file.

mod file;
mod filter;
mod output;
mod partition;
mod record;
mod scan;
mod writer;

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::file::RunFile;
use self::partition::Partition;
pub(super) use self::record::{Position, Record, Stamps, Value, encoded_records};
pub(super) use self::scan::Scan;
pub(super) use self::writer::RunWriter;
use super::checkpoint::Kept;
use super::{HashRange, codec};
use crate::data::time::Millis;
use crate::error::{Error, Result};

const CHECKSUM_BYTES: usize = size_of::<u64>();
/// The directory's length and, before it, its checksum.
const FOOTER_BYTES: u64 = 12;

/// Where a piece is in its run. The length includes the checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Extent {
    offset: u64,
    length: u64,
}

impl Extent {
    fn end(self) -> u64 {
        self.offset + self.length
    }
}

#[derive(Serialize, Deserialize)]
struct Directory {
    id: u64,
    summary: Summary,
    partitions: Vec<Partition>,
    /// By [`Clock`](super::Clock).
    timers: [Vec<TimerBlock>; 2],
}

/// What a run means for the size of its store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Summary {
    /// The keys that its writer owned.
    pub range: HashRange,
    /// How many more keys the store has with this run than without it.
    pub added_keys: i64,
    /// The bytes that it makes useless: those of earlier versions in older runs, and its own marks of removal.
    pub outdated_bytes: u64,
    /// The bytes of the entries that can expire, and when the first and the last of those were written.
    pub dated_bytes: u64,
    pub dates: Option<(Millis, Millis)>,
}

impl Summary {
    pub fn new(range: HashRange) -> Self {
        Self { range, added_keys: 0, outdated_bytes: 0, dated_bytes: 0, dates: None }
    }

    pub fn count_dated(&mut self, stamps: &Stamps, bytes: u64) {
        if let Some(date) = stamps.written.filter(|_| !stamps.has_timer()) {
            let (first, last) = self.dates.unwrap_or((date, date));
            self.dates = Some((first.min(date), last.max(date)));
            self.dated_bytes += bytes;
        }
    }
}

/// A timer's time, and the order of its key.
pub(super) type Timer = (Millis, u64);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct TimerBlock {
    pub first: Millis,
    pub last: Millis,
    extent: Extent,
}

pub struct Run {
    file: Arc<RunFile>,
    /// Its place in the file.
    bytes: Range<u64>,
    has_own_file: bool,
    directory: Directory,
    /// That of the directory.
    checksum: u64,
    /// What all runs of the process may take for their indexes and filters.
    cache_limit: u64,
    /// Where checkpoints have it.
    pub(super) kept: Mutex<Option<Kept>>,
}

impl Run {
    /// Opens a run that fills its file.
    pub(super) fn open(file: RunFile, length: u64, memory_limit: u64) -> Result<Self> {
        Self::open_at(Arc::new(file), 0..length, true, memory_limit)
    }

    pub(super) fn open_at(
        file: Arc<RunFile>,
        bytes: Range<u64>,
        has_own_file: bool,
        memory_limit: u64,
    ) -> Result<Self> {
        let mut buffer = Vec::new();
        let footer_start = bytes.end.saturating_sub(FOOTER_BYTES).max(bytes.start);
        file.read(footer_start..footer_start + FOOTER_BYTES, &mut buffer)?;
        let (checksum, length): ([u8; 8], [u8; 4]) = codec::load(&mut &buffer[..])?;
        let checksum = u64::from_le_bytes(checksum);
        let start = footer_start.saturating_sub(u32::from_le_bytes(length).into()).max(bytes.start);
        file.read(start..footer_start, &mut buffer)?;
        if xxh3_64_with_seed(&buffer, 0) != checksum {
            return Err(file.damage_at(start));
        }
        let directory = codec::load(&mut &buffer[..])?;
        Ok(Self {
            file,
            bytes,
            has_own_file,
            directory,
            checksum,
            cache_limit: memory_limit / 4,
            kept: Mutex::default(),
        })
    }

    pub(super) fn length(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    pub(super) fn checksum(&self) -> u64 {
        self.checksum
    }

    pub(super) fn summary(&self) -> &Summary {
        &self.directory.summary
    }

    /// The file of a large run, which holds nothing else.
    pub(super) fn own_file(&self) -> Option<&Path> {
        self.has_own_file.then(|| self.file.path())
    }

    /// All bytes of a small run.
    pub(super) fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.read(self.bytes.clone(), &mut bytes)?;
        Ok(bytes)
    }

    /// Calls `visit` with each record at one of the sorted positions, and with the index of that position.
    ///
    /// All blocks are requested before any is read, so that the disk fetches them together.
    pub(super) fn read_at(
        &self,
        positions: &[Position],
        mut visit: impl FnMut(usize, Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let wanted = self.blocks_for(positions)?;
        let by_block = || wanted.chunk_by(|a, b| a.0 == b.0);
        if wanted.len() > 1 {
            by_block().for_each(|same| self.file.request(self.in_file(same[0].0)));
        }
        let mut buffer = Vec::new();
        for same in by_block() {
            let block = self.read(same[0].0, &mut buffer)?;
            for &(_, index) in same {
                Record::all_at(block, positions[index]).try_for_each(|record| visit(index, record?))?;
            }
        }
        Ok(())
    }

    /// The bytes of a record's value. One that lies apart is read into `buffer`.
    pub(super) fn value<'a>(&self, value: Value<'a>, buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        match value {
            Value::Removed => Ok(None),
            Value::Inline(bytes) => Ok(Some(bytes)),
            Value::Apart(extent) => self.read(extent, buffer).map(Some),
        }
    }

    pub(super) fn timer_blocks(&self, clock: usize) -> &[TimerBlock] {
        &self.directory.timers[clock]
    }

    pub(super) fn read_timers(&self, block: &TimerBlock) -> Result<Vec<Timer>> {
        self.load(block.extent)
    }

    /// Reads and checks every piece.
    pub(super) fn verify(&self) -> Result<()> {
        let (mut scan, mut buffer) = (Scan::new(self, HashRange::ALL)?, Vec::new());
        while scan.position().is_some() {
            self.value(scan.record()?.value, &mut buffer)?;
            scan.advance()?;
        }
        self.directory
            .partitions
            .iter()
            .try_for_each(|partition| self.read(partition.filter, &mut buffer).map(drop))?;
        self.directory.timers.iter().flatten().try_for_each(|block| self.read_timers(block).map(drop))
    }

    fn in_file(&self, extent: Extent) -> Range<u64> {
        self.bytes.start + extent.offset..self.bytes.start + extent.end()
    }

    fn load<T: serde::de::DeserializeOwned>(&self, extent: Extent) -> Result<T> {
        codec::load(&mut self.read(extent, &mut Vec::new())?)
    }

    fn read<'a>(&self, extent: Extent, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        self.file.read(self.in_file(extent), buffer)?;
        self.unseal(extent, buffer)
    }

    /// Checks a piece, and returns it without its checksum.
    fn unseal<'a>(&self, extent: Extent, piece: &'a [u8]) -> Result<&'a [u8]> {
        match piece.split_last_chunk() {
            Some((content, checksum)) if seal(self.directory.id, extent.offset, content) == *checksum => Ok(content),
            _ => Err(self.damage_at(extent)),
        }
    }

    /// A spilled file and the checkpoint's may be one file with two names.
    fn damage_at(&self, extent: Extent) -> Error {
        let error = self.file.damage_at(self.in_file(extent).start);
        match (&*self.file, &*self.kept.lock().unwrap_or_else(std::sync::PoisonError::into_inner)) {
            (RunFile::Spilled(_), Some(kept)) => {
                error.reworded(|message| format!("{message}. The checkpoint has this block in {}", kept.segment.file))
            }
            _ => error,
        }
    }
}

fn seal(run_id: u64, offset: u64, content: &[u8]) -> [u8; CHECKSUM_BYTES] {
    xxh3_64_with_seed(content, run_id ^ offset).to_le_bytes()
}
