//! Takes the bytes of a run to disk.
//!
//! A small run is appended to a file that it shares with others. A large one gets a file of its own, and a thread that
//! writes it past the page cache. Filling that cache costs more CPU than making the run, and most is never read again.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use super::RunFile;
use crate::disk::{self, BLOCK};
use crate::error::{Error, Result};
use crate::state::Disk;

/// A run is small if it does not fill one chunk.
const CHUNK_BYTES: usize = if cfg!(test) { BLOCK } else { 1 << 20 };
const QUEUED_CHUNKS: usize = 6;

pub struct Output {
    disk: Arc<Disk>,
    chunk: Chunk,
    length: u64,
    writing: Option<Writing>,
    status: Arc<Status>,
}

#[derive(Default)]
struct Status {
    queued_chunks: AtomicUsize,
    failure: OnceLock<Error>,
}

/// Dropping it waits for the thread, so that no file outlives its job.
struct Writing {
    file: Arc<RunFile>,
    chunks: Option<mpsc::SyncSender<Chunk>>,
    thread: Option<JoinHandle<()>>,
}

/// Bytes that begin at a block's boundary in memory, as writing past the page cache demands.
struct Chunk {
    buffer: Vec<u8>,
    padding: usize,
}

impl Chunk {
    fn new() -> Self {
        let mut buffer = Vec::<u8>::with_capacity(CHUNK_BYTES + BLOCK);
        let padding = buffer.as_ptr().align_offset(BLOCK);
        buffer.resize(padding, 0);
        Self { buffer, padding }
    }

    fn bytes(&self) -> &[u8] {
        &self.buffer[self.padding..]
    }
}

impl Output {
    pub fn new(disk: &Arc<Disk>) -> Self {
        let nothing = Chunk { buffer: Vec::new(), padding: 0 };
        Self { disk: Arc::clone(disk), chunk: nothing, length: 0, writing: None, status: Arc::default() }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn is_backlogged(&self) -> bool {
        self.status.queued_chunks.load(Relaxed) >= QUEUED_CHUNKS
    }

    pub fn check(&self) -> Result<()> {
        self.status.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn write(&mut self, mut bytes: &[u8]) {
        self.length += bytes.len() as u64;
        while let Some(filling) = bytes.split_off(..CHUNK_BYTES - self.chunk.bytes().len()) {
            self.chunk.buffer.extend_from_slice(filling);
            self.send_chunk();
        }
        self.chunk.buffer.extend_from_slice(bytes);
    }

    /// Returns the run's file, its place there, and whether the file is its own.
    pub fn finish(mut self) -> Result<(Arc<RunFile>, Range<u64>, bool)> {
        self.check()?;
        let Some(file) = self.writing.as_ref().map(|writing| Arc::clone(&writing.file)) else {
            return self.disk.append(self.chunk.bytes()).map(|(file, bytes)| (file, bytes, false));
        };
        self.send_chunk();
        self.writing = None;
        self.check().map(|()| (file, 0..self.length, true))
    }

    fn send_chunk(&mut self) {
        let chunk = std::mem::replace(&mut self.chunk, Chunk::new());
        if self.writing.is_none() && self.check().is_ok() {
            self.writing = self.start_writing().map_err(|failure| self.status.failure.set(failure)).ok();
        }
        if let Some(chunks) = self.writing.as_ref().and_then(|writing| writing.chunks.as_ref()) {
            self.status.queued_chunks.fetch_add(1, Relaxed);
            chunks.send(chunk).expect("the thread takes all chunks");
        }
    }

    fn start_writing(&self) -> Result<Writing> {
        let file = Arc::new(RunFile::Spilled(self.disk.folder.create_file()?));
        let (chunks, queue) = mpsc::sync_channel::<Chunk>(QUEUED_CHUNKS);
        let (target, disk, status) = (Arc::clone(&file), Arc::clone(&self.disk), Arc::clone(&self.status));
        let write_all = move || {
            let (direct, mut offset) = (disk::open_direct(target.path()), 0);
            for chunk in queue {
                if status.failure.get().is_none()
                    && let Err(cause) = write_chunk(&target, direct.as_ref(), chunk.bytes(), offset)
                {
                    status.failure.set(disk.folder.failure(&cause)).ok();
                }
                offset += chunk.bytes().len() as u64;
                if status.queued_chunks.fetch_sub(1, Relaxed) >= QUEUED_CHUNKS {
                    disk.waker.wake_by_ref();
                }
            }
        };
        let thread = thread::Builder::new().name("weir-spill".into()).spawn(write_all);
        let thread = thread.map_err(|cause| self.disk.folder.failure(&cause))?;
        Ok(Writing { file, chunks: Some(chunks), thread: Some(thread) })
    }
}

/// The first chunk grew where it was, and the last has any length. Some file systems take no direct writes at all.
fn write_chunk(file: &RunFile, direct: Option<&std::fs::File>, bytes: &[u8], offset: u64) -> io::Result<()> {
    let is_aligned = bytes.len() == CHUNK_BYTES && bytes.as_ptr().align_offset(BLOCK) == 0;
    match direct.filter(|_| is_aligned).map(|direct| direct.write_all_at(bytes, offset)) {
        Some(Ok(())) => Ok(()),
        _ => file.file().write_all_at(bytes, offset),
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        self.chunks = None;
        self.thread.take().map(JoinHandle::join);
    }
}
