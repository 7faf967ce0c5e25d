//! A set of keys whose hashes are at hand.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::data::{Key, Row};

#[derive(Default)]
pub struct KeySet {
    keys: HashTable<(u64, Row)>,
    key_bytes: usize,
}

impl KeySet {
    /// Returns whether the key is new.
    #[inline]
    pub fn insert(&mut self, key: Key<'_>) -> bool {
        match self.keys.entry(key.hash, |(_, other)| other.is(key.bytes), |(hash, _)| *hash) {
            Entry::Occupied(_) => false,
            Entry::Vacant(vacant) => {
                vacant.insert((key.hash, key.bytes.into()));
                self.key_bytes += key.bytes.len();
                true
            }
        }
    }

    #[inline]
    pub fn contains(&self, key: Key<'_>) -> bool {
        self.keys.find(key.hash, |(_, other)| other.is(key.bytes)).is_some()
    }

    /// Each key's hash and bytes.
    pub fn into_keys(self) -> impl Iterator<Item = (u64, Row)> {
        self.keys.into_iter()
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.key_bytes = 0;
    }

    pub fn bytes(&self) -> usize {
        self.keys.allocation_size() + self.key_bytes
    }
}
