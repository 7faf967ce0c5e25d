//! A set of keys whose hashes are at hand.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::data::{Key, Row};

#[derive(Default)]
pub struct KeySet(HashTable<(u64, Row)>);

impl KeySet {
    /// Returns whether the key is new.
    #[inline]
    pub fn insert(&mut self, key: Key<'_>) -> bool {
        let entry = self.0.entry(key.hash, |(_, other)| other.is(key.bytes), |(hash, _)| *hash);
        let is_new = matches!(entry, Entry::Vacant(_));
        entry.or_insert_with(|| (key.hash, key.bytes.into()));
        is_new
    }

    #[inline]
    pub fn contains(&self, key: Key<'_>) -> bool {
        self.0.find(key.hash, |(_, other)| other.is(key.bytes)).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = Key<'_>> {
        self.0.iter().map(|(hash, bytes)| Key { bytes, hash: *hash })
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn bytes(&self) -> usize {
        self.0.allocation_size()
    }
}
