//! Passes a snapshot on for writing, no faster than it is written.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

use bytes::Bytes;

use crate::state::CHUNK_BYTES;
use crate::state::checkpoint::{Chunk, DATA_FILE_BYTES};

/// More than a file takes, as nothing is written until one is full.
const MOST_UNWRITTEN_BYTES: usize = DATA_FILE_BYTES * 3 / 2;

/// One subtask's chunks that are not yet written.
pub struct Handover(Arc<Backlog>);

struct Backlog {
    bytes: AtomicUsize,
    waker: Waker,
}

/// Counts in its backlog until it is dropped.
struct Unwritten(Vec<u8>, Arc<Backlog>);

impl Handover {
    pub fn new(waker: Waker) -> Self {
        Self(Arc::new(Backlog { bytes: AtomicUsize::new(0), waker }))
    }

    /// If it is, the waker is called once it is not.
    pub fn is_full(&self) -> bool {
        self.0.bytes.load(Relaxed) > MOST_UNWRITTEN_BYTES
    }

    /// Joins small chunks of one store, as each takes a line in the manifest and a request to restore.
    pub fn wrap(&self, mut chunks: Vec<Vec<u8>>) -> impl Iterator<Item = Chunk> {
        chunks.dedup_by(|next, earlier| {
            let joins = earlier.len() + next.len() <= CHUNK_BYTES;
            earlier.extend_from_slice(if joins { next } else { &[] });
            joins
        });
        chunks.into_iter().filter(|chunk| !chunk.is_empty()).map(|chunk| {
            self.0.bytes.fetch_add(chunk.len(), Relaxed);
            Bytes::from_owner(Unwritten(chunk, Arc::clone(&self.0))).into()
        })
    }
}

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        if self.1.bytes.fetch_sub(self.0.len(), Relaxed) > MOST_UNWRITTEN_BYTES {
            self.1.waker.wake_by_ref();
        }
    }
}
