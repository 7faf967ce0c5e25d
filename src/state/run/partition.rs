//! Finds the block that may hold a position, by a partition's filter and index.
//!
//! Both stay in memory once they are read, while all runs of the process together are within their share of the memory
//! limit. Past that, a lookup does without the filter and reads the index again. That is slower, but needs no memory.

use std::borrow::Cow;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::{Extent, Position, Run, filter};
use crate::error::Result;

static CACHED_BYTES: AtomicU64 = AtomicU64::new(0);

/// A block, after the position of its first record.
pub type IndexEntry = (Position, Extent);

#[derive(Serialize, Deserialize)]
pub struct Partition {
    pub first: Position,
    index: Extent,
    pub filter: Extent,
    #[serde(skip)]
    cached_index: OnceLock<Cached<IndexEntry>>,
    #[serde(skip)]
    cached_filter: OnceLock<Cached<u8>>,
}

impl Partition {
    pub fn new(first: Position, index: Extent, filter: Extent) -> Self {
        Self { first, index, filter, cached_index: OnceLock::new(), cached_filter: OnceLock::new() }
    }
}

/// It counts in [`CACHED_BYTES`] until it is dropped.
struct Cached<T>(Box<[T]>);

impl<T> Cached<T> {
    fn new(items: Box<[T]>) -> Self {
        CACHED_BYTES.fetch_add(size_of_val(&*items) as u64, Relaxed);
        Self(items)
    }
}

impl<T> Drop for Cached<T> {
    fn drop(&mut self) {
        CACHED_BYTES.fetch_sub(size_of_val(&*self.0) as u64, Relaxed);
    }
}

impl Run {
    /// The block that may hold each of the sorted positions, with the index of the position.
    pub(super) fn blocks_for(&self, positions: &[Position]) -> Result<Vec<(Extent, usize)>> {
        let (partitions, mut blocks) = (&self.directory.partitions, Vec::new());
        let mut next = positions.partition_point(|position| partitions.first().is_none_or(|all| *position < all.first));
        while next < positions.len() {
            let following = partitions.partition_point(|partition| partition.first <= positions[next]);
            let is_before_following =
                |position: &&Position| partitions.get(following).is_none_or(|following| **position < following.first);
            let own = next..next + positions[next..].iter().take_while(is_before_following).count();
            next = own.end;

            let partition = &partitions[following - 1];
            let filter = self.filter_of(partition)?;
            let mut passed =
                own.filter(|&at| filter.is_none_or(|bits| filter::may_hold(bits, positions[at]))).peekable();
            if passed.peek().is_some() {
                let index = self.cached_index_of(partition)?;
                let block = |position| index[index.partition_point(|(first, _)| *first <= position) - 1].1;
                blocks.extend(passed.map(|at| (block(positions[at]), at)));
            }
        }
        Ok(blocks)
    }

    pub(super) fn index_of(&self, partition: &Partition) -> Result<Vec<IndexEntry>> {
        self.load(partition.index)
    }

    fn cached_index_of<'a>(&self, partition: &'a Partition) -> Result<Cow<'a, [IndexEntry]>> {
        if let Some(Cached(index)) = partition.cached_index.get() {
            return Ok(Cow::Borrowed(index));
        }
        let index = self.index_of(partition)?;
        Ok(if self.may_cache() {
            Cow::Borrowed(&partition.cached_index.get_or_init(|| Cached::new(index.into())).0)
        } else {
            Cow::Owned(index)
        })
    }

    fn filter_of<'a>(&self, partition: &'a Partition) -> Result<Option<&'a [u8]>> {
        if partition.cached_filter.get().is_none() && self.may_cache() {
            let bits = self.read(partition.filter, &mut Vec::new())?.into();
            partition.cached_filter.get_or_init(|| Cached::new(bits));
        }
        Ok(partition.cached_filter.get().map(|Cached(bits)| &**bits))
    }

    /// Large runs leave some room. The small ones are newer and more, and most lookups pass through them in vain.
    fn may_cache(&self) -> bool {
        let is_large = self.length() > 2 * self.cache_limit;
        CACHED_BYTES.load(Relaxed) < if is_large { self.cache_limit / 4 * 3 } else { self.cache_limit }
    }
}
