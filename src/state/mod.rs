//! The stores in which operators keep state.
//!
//! Operators only read and write entries. The stores take snapshots, restore them at another
//! parallelism, expire entries and count them.

mod cell;
pub mod checkpoint;
mod keyed;
mod log;
mod memo;
pub mod ordered;
mod page;
mod queue;
mod record;
mod sorted_pages;
#[cfg(test)]
pub mod testing;
mod windowed;

use std::ops::Range;

pub use cell::Cell;
pub use keyed::{Dated, KeyedStore, Slot, Slots};
pub use log::CHUNK_BYTES;
pub use memo::Memo;
#[cfg(test)]
pub use page::testing::Shelf;
pub use page::{PAGE_BYTES, Page};
pub use queue::Queue;
pub use record::{encode, load, load_sized, save, save_key, save_sized, size};
pub use windowed::WindowedStore;

use crate::data::KeyGroups;
use crate::data::time::Millis;
use crate::error::Result;

/// What the runtime needs from every store.
pub trait Store {
    /// Fixes the contents of a snapshot: everything if `full`, else what changed since the last one.
    ///
    /// The operator may go on at once. An entry that it changes is written out first.
    fn begin_snapshot(&mut self, full: bool);

    /// Writes about `budget` more bytes of the snapshot, and hands over all that is written so far.
    /// Returns whether the snapshot is complete.
    fn continue_snapshot(&mut self, budget: usize, chunks: &mut Vec<Vec<u8>>) -> bool;

    /// How many bytes of the snapshots so far no later one has outdated. A store that always saves all has none.
    fn current_bytes(&self) -> u64 {
        0
    }

    /// Applies one chunk of a snapshot. Chunks come in the order in which they were written.
    fn restore(&mut self, chunk: &[u8], share: &Share) -> Result<()>;

    /// Whether it is restored from every earlier subtask's snapshot, and not only from those that had its keys.
    fn reads_all_subtasks(&self) -> bool {
        false
    }

    /// Drops what was last written before `cutoff` and waits for no timer, and dates later writes `now`.
    fn expire(&mut self, _now: Millis, _cutoff: Millis) {}

    /// The keys held, if they are those of a stream's rows.
    fn keys(&self) -> Vec<&[u8]> {
        Vec::new()
    }

    /// The number of keys held.
    fn entries(&self) -> usize;

    /// An estimate of the memory held, from a few entries. It takes long if one of those is very large.
    fn bytes(&self) -> u64;
}

/// The key groups that a subtask takes from one earlier subtask's snapshot.
#[derive(Clone, Debug)]
pub struct Share {
    pub key_groups: KeyGroups,
    pub owned: Range<usize>,
}

impl Share {
    pub fn new(key_groups: KeyGroups, subtask: usize, parallelism: usize) -> Self {
        Self { key_groups, owned: key_groups.owned_by(subtask, parallelism) }
    }

    /// The groups in both shares.
    pub fn common(&self, other: &Self) -> Self {
        Self { owned: self.owned.start.max(other.owned.start)..self.owned.end.min(other.owned.end), ..*self }
    }

    fn holds(&self, key: crate::data::Key<'_>) -> bool {
        self.owned.contains(&self.key_groups.group_of(key))
    }
}
