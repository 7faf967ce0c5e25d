//! Finds the slots of keys, one by one or a batch at a time.

use super::{FRAGMENT, KeyedStore, Slot, Slots};
use crate::cpu;
use crate::data::{Key, Keys};
use crate::state::probing::Entry;

/// A table of this size is in the core's cache, with its keys.
const CACHED_TABLE_BYTES: usize = 128 << 10;
/// How many rows lie between two steps of a lookup in a batch, which is enough for a cache miss to be served.
const LOOK_AHEAD: usize = 12;

/// What the table has for a key. With the low half of its hash at hand, growing and most misses read no key.
#[derive(Clone, Copy)]
pub(super) struct Indexed {
    pub hash: u32,
    pub slot: Slot,
}

impl Entry for Indexed {
    /// No slot has the highest number.
    const EMPTY: Self = Self { hash: u32::MAX, slot: Slot::MAX };

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.slot == Slot::MAX
    }

    #[inline(always)]
    fn hash(&self) -> u32 {
        self.hash
    }

    /// In the cache, a branch that goes the wrong way costs more than the room.
    #[inline]
    fn most_in(places: usize) -> usize {
        if places * size_of::<Self>() <= CACHED_TABLE_BYTES { places / 4 } else { places / 8 * 5 }
    }
}

impl<S: Slots> KeyedStore<S> {
    /// A key's slot, for reading.
    #[inline(always)]
    pub fn find(&mut self, key: Key<'_>) -> Option<Slot> {
        match self.find_in_memory(key) {
            found if !self.is_spilled => found,
            Some(slot) if self.flags[slot as usize] & FRAGMENT == 0 => Some(slot),
            _ => self.find_on_disk(key),
        }
    }

    #[inline(always)]
    pub(super) fn find_in_memory(&self, key: Key<'_>) -> Option<Slot> {
        // With the keys' comparison in it, the closure would be too large to be inlined.
        let slot = self.candidate(key.hash)?;
        if self.keys[slot as usize].is(key.bytes) { Some(slot) } else { self.find_past_collision(key) }
    }

    /// The slot that nearly certainly holds the key with this hash, if any does.
    #[inline(always)]
    fn candidate(&self, hash: u64) -> Option<Slot> {
        self.table.find(hash as u32, |entry| entry.hash == hash as u32).map(|entry| entry.slot)
    }

    #[cold]
    fn find_past_collision(&self, key: Key<'_>) -> Option<Slot> {
        self.table.find(key.hash as u32, |entry| self.key(entry.slot) == key.bytes).map(|entry| entry.slot)
    }

    /// A key's slot, for writing. A new key gets an empty one.
    #[inline(always)]
    pub fn entry(&mut self, key: Key<'_>) -> Slot {
        let slot = self.find(key).unwrap_or_else(|| {
            self.unflushed.added_keys += 1;
            self.insert(key)
        });
        self.touch(slot);
        slot
    }

    /// [`entry`](Self::entry) for each row of a batch.
    pub fn entries_for(&mut self, keys: &Keys) -> Vec<Slot> {
        match keys.only_key() {
            Some(key) => vec![self.entries(1, |_| key)[0]; keys.len()],
            None => self.entries(keys.len(), |row| keys.get(row)),
        }
    }

    /// [`entry`](Self::entry) for the keys of this many rows.
    pub fn entries<'a>(&mut self, rows: usize, key_of: impl Fn(usize) -> Key<'a>) -> Vec<Slot> {
        self.look_up_each(
            rows,
            key_of,
            #[inline(always)]
            |store, key| store.entry(key),
        )
    }

    /// [`find`](Self::find) for the keys of this many rows.
    pub fn find_each<'a>(&mut self, rows: usize, key_of: impl Fn(usize) -> Key<'a>) -> Vec<Option<Slot>> {
        self.look_up_each(
            rows,
            key_of,
            #[inline(always)]
            |store, key| store.find(key),
        )
    }

    /// In a large store each lookup would miss the cache up to three times in a row: in the table, at the key, and at
    /// a long key's bytes. So the loop asks for each of these for a later row, and the misses overlap.
    ///
    /// `look_up` must be inlined. A call passes the key through memory, and reading it back stalls the processor.
    #[inline]
    fn look_up_each<'a, T: Copy + Default>(
        &mut self,
        rows: usize,
        key_of: impl Fn(usize) -> Key<'a>,
        look_up: impl Fn(&mut Self, Key<'a>) -> T,
    ) -> Vec<T> {
        self.load((0..rows).map(&key_of));
        let looks_ahead = self.table.bytes() > CACHED_TABLE_BYTES && !self.keys.is_empty();
        let mut likely_slots = vec![0; if looks_ahead { rows } else { 0 }];
        let mut found = vec![T::default(); rows];
        for (row, found) in found.iter_mut().enumerate() {
            if row + 3 * LOOK_AHEAD < likely_slots.len() {
                self.table.prefetch(key_of(row + 3 * LOOK_AHEAD).hash as u32);
                let likely = self.candidate(key_of(row + 2 * LOOK_AHEAD).hash).unwrap_or(0) as usize;
                likely_slots[row + 2 * LOOK_AHEAD] = likely;
                cpu::prefetch(&self.keys[likely]);
                cpu::prefetch(&self.flags[likely]);
                self.keys[likely_slots[row + LOOK_AHEAD]].prefetch();
            }
            *found = look_up(self, key_of(row));
        }
        found
    }

    /// Gets ready for lookups of these keys. It reads them from disk, or else draws their places into the core's cache.
    pub fn prefetch(&mut self, keys: &Keys) {
        self.prefetch_table(keys);
        self.load(keys.iter());
    }

    pub(super) fn prefetch_table(&self, keys: &Keys) {
        if self.table.bytes() > CACHED_TABLE_BYTES {
            keys.iter().for_each(|key| self.table.prefetch(key.hash as u32));
        }
    }
}
