//! What the stores of one subtask share to keep state on disk.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;

use super::run::RunFile;
use super::{HashRange, Share};
use crate::error::Result;
use crate::spill::SpillFolder;

/// Small runs are appended to one file until it has this size, so that many windows need few files.
const SHARED_FILE_BYTES: u64 = 4 << 20;

pub struct Disk {
    pub(super) folder: SpillFolder,
    /// The hashes of the subtask's keys.
    pub(super) owned: HashRange,
    /// What the process may hold, of which each buffer and cache takes a share.
    pub(super) memory_limit: u64,
    /// It is called when a store that has said that it waits can go on.
    pub(super) waker: Waker,
    shared_file: Mutex<Option<(Arc<RunFile>, u64)>>,
    lookups: AtomicU64,
    keys_read: AtomicU64,
    bytes_read: AtomicU64,
}

impl Disk {
    pub fn new(folder: SpillFolder, share: &Share, memory_limit: u64, waker: Waker) -> Arc<Self> {
        Arc::new(Self {
            folder,
            owned: share.hashes(),
            memory_limit,
            waker,
            shared_file: Mutex::default(),
            lookups: AtomicU64::new(0),
            keys_read: AtomicU64::new(0),
            bytes_read: AtomicU64::new(0),
        })
    }

    /// How many keys were looked up in batches, and how many keys were read from disk.
    pub fn lookups_and_reads(&self) -> (u64, u64) {
        (self.lookups.load(Relaxed), self.keys_read.load(Relaxed))
    }

    /// The size of the values that lookups have read.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Relaxed)
    }

    pub(super) fn count_bytes_read(&self, bytes: u64) {
        self.bytes_read.fetch_add(bytes, Relaxed);
    }

    pub(super) fn count_lookups(&self, keys: usize) {
        self.lookups.fetch_add(keys as u64, Relaxed);
    }

    pub(super) fn count_reads(&self, keys: usize) {
        self.keys_read.fetch_add(keys as u64, Relaxed);
    }

    /// How much stored state is worked on at a time. It takes several times as much in memory.
    pub(super) fn part_bytes(&self) -> u64 {
        (self.memory_limit / 256).clamp(1, 16 << 20)
    }

    /// Writes a small run, and returns its place.
    pub(super) fn append(&self, run: &[u8]) -> Result<(Arc<RunFile>, Range<u64>)> {
        let mut shared = self.shared_file.lock().unwrap_or_else(PoisonError::into_inner);
        let (file, start) = match shared.take().filter(|(_, length)| *length < SHARED_FILE_BYTES) {
            Some(open) => open,
            None => (Arc::new(RunFile::Spilled(self.folder.create_file()?)), 0),
        };
        file.file().write_all_at(run, start).map_err(|cause| self.folder.failure(&cause))?;
        let end = start + run.len() as u64;
        *shared = Some((Arc::clone(&file), end));
        Ok((file, start..end))
    }
}
