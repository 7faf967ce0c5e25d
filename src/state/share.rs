//! Which keys belong to a subtask, or to a part of its state.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::data::{Key, KeyGroups};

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

    pub fn hashes(&self) -> HashRange {
        let first_prefix = |group: usize| ((group as u64) << PREFIX_BITS).div_ceil(self.key_groups.0 as u64) as u32;
        HashRange { start: first_prefix(self.owned.start), end: first_prefix(self.owned.end) }
    }
}

/// How many bits of a hash decide its key group.
const PREFIX_BITS: u32 = 24;

/// What keys are sorted by on disk: the hash, turned so that the bits of the key group come first.
#[inline]
pub(super) fn order_of(key: Key<'_>) -> u64 {
    key.hash.rotate_left(8)
}

/// The keys whose [order](order_of) begins with one of these prefixes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HashRange {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl HashRange {
    pub const ALL: Self = Self { start: 0, end: 1 << PREFIX_BITS };

    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    pub fn common(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    pub(super) fn width(self) -> u64 {
        self.end.saturating_sub(self.start).into()
    }

    #[inline]
    pub(super) fn contains(self, order: u64) -> bool {
        (self.start..self.end).contains(&((order >> (64 - PREFIX_BITS)) as u32))
    }

    /// The lowest order in a range that is not empty.
    pub(super) fn first_order(self) -> u64 {
        u64::from(self.start) << (64 - PREFIX_BITS)
    }

    /// The highest order in a range that is not empty.
    pub(super) fn last_order(self) -> u64 {
        u64::from(self.end - 1) << (64 - PREFIX_BITS) | u64::MAX >> PREFIX_BITS
    }
}

/// Ranges that together hold all keys of some state, each of which fits in memory.
#[derive(Clone, Debug)]
pub struct Parts {
    left: HashRange,
    width: u32,
}

impl Parts {
    /// For state that is all in memory.
    pub(super) const ONE: Self = Self { left: HashRange::ALL, width: HashRange::ALL.end };

    pub(super) fn of(owned: HashRange, bytes: u64, part_bytes: u64) -> Self {
        Self { left: owned, width: owned.width().div_ceil(bytes.div_ceil(part_bytes).max(1)) as u32 }
    }

    /// Parts that are small enough for both states.
    #[must_use]
    pub fn finer(self, other: Self) -> Self {
        if other.width < self.width { other } else { self }
    }

    pub fn is_done(&self) -> bool {
        self.left.is_empty()
    }
}

impl Iterator for Parts {
    type Item = HashRange;

    fn next(&mut self) -> Option<HashRange> {
        let part = self.left.common(HashRange { start: 0, end: self.left.start + self.width });
        self.left.start = part.end;
        Some(part).filter(|part| !part.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_in_one_part_of_the_subtask_that_owns_its_group() {
        for (groups, parallelism) in [(1024, 3), (7, 7), (1000, 6), (32_768, 5), (1, 1)] {
            for number in 0..3_000_u32 {
                let bytes = number.to_le_bytes();
                let key = Key::new(&bytes);
                for subtask in 0..parallelism {
                    let share = Share::new(KeyGroups(groups), subtask, parallelism);
                    let parts = Parts::of(share.hashes(), 100, 15).filter(|part| part.contains(order_of(key)));
                    assert_eq!(parts.count(), usize::from(share.owned.contains(&share.key_groups.group_of(key))));
                }
            }
        }
    }
}
