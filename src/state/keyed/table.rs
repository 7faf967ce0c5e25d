//! Finds a key's slot by its hash.
//!
//! This is linear probing over words that hold half of a hash and a slot. Unlike a general hash table, it can say where
//! a hash will be sought before it is, so the cache misses of a batch overlap. A lookup touches one cache line, where a
//! table with separate control bytes touches two. It grows without reading any key.
//!
//! Each word lies at or after the home of its hash, with no empty word between them. A removal keeps that true by moving
//! later words back, so no tombstones pile up in a table whose keys come and go.

use super::Slot;
use crate::cpu;

/// No slot has the highest number, so no word in use looks like this.
const EMPTY: u64 = u64::MAX;
const FEWEST_WORDS: usize = 8;
/// A table of this many words is in the core's cache anyway, and is kept emptier so that more lookups hit at once.
const CACHED_WORDS: usize = 1 << 14;

#[derive(Default)]
pub struct Table {
    /// None, or a power of two of them, some of which are empty.
    words: Vec<u64>,
    len: usize,
}

#[inline]
fn word(hash: u64, slot: Slot) -> u64 {
    hash << 32 | u64::from(slot)
}

impl Table {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    pub fn is_cached(&self) -> bool {
        self.words.len() <= CACHED_WORDS
    }

    /// Where a word is first sought. The order of the homes is that of the hashes, so growing writes nearly in sequence.
    #[inline]
    fn home(&self, word: u64) -> usize {
        (((word >> 32) * self.words.len() as u64) >> 32) as usize
    }

    #[inline]
    fn next(&self, place: usize) -> usize {
        (place + 1) & (self.words.len() - 1)
    }

    /// Starts to draw the place of a hash into the cache.
    #[inline]
    pub fn prefetch(&self, hash: u64) {
        if let Some(word) = self.words.get(self.home(word(hash, 0))) {
            cpu::prefetch(word);
        }
    }

    /// The first slot that may have this hash and that `is_key` accepts.
    #[inline(always)]
    pub fn find(&self, hash: u64, mut is_key: impl FnMut(Slot) -> bool) -> Option<Slot> {
        let mut place = self.home(word(hash, 0));
        loop {
            let word = *self.words.get(place).filter(|&&word| word != EMPTY)?;
            if (word >> 32) as u32 == hash as u32 && is_key(word as Slot) {
                return Some(word as Slot);
            }
            place = self.next(place);
        }
    }

    /// Adds a slot that is not there.
    #[inline]
    pub fn insert(&mut self, hash: u64, slot: Slot) {
        let most_eighths = if self.is_cached() { 3 } else { 5 };
        if self.len >= self.words.len() / 8 * most_eighths {
            self.grow();
        }
        self.put(word(hash, slot));
        self.len += 1;
    }

    #[inline]
    fn put(&mut self, word: u64) {
        let mut place = self.home(word);
        while self.words[place] != EMPTY {
            place = self.next(place);
        }
        self.words[place] = word;
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![EMPTY; (2 * self.words.len()).max(FEWEST_WORDS)];
        let words = std::mem::replace(&mut self.words, larger);
        words.into_iter().filter(|&word| word != EMPTY).for_each(|word| self.put(word));
    }

    /// Removes a slot that is there.
    pub fn remove(&mut self, hash: u64, slot: Slot) {
        let mut gap = self.home(word(hash, slot));
        while self.words[gap] != word(hash, slot) {
            assert_ne!(self.words[gap], EMPTY, "the slot is in use");
            gap = self.next(gap);
        }
        let mask = self.words.len() - 1;
        let mut place = self.next(gap);
        while self.words[place] != EMPTY {
            let from_home = place.wrapping_sub(self.home(self.words[place])) & mask;
            let from_gap = place.wrapping_sub(gap) & mask;
            if from_gap <= from_home {
                self.words[gap] = self.words[place];
                gap = place;
            }
            place = self.next(place);
        }
        self.words[gap] = EMPTY;
        self.len -= 1;
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn slots_are_found_while_others_with_the_same_home_come_and_go() {
        let mut rng = StdRng::seed_from_u64(1);
        // Many are equal, and many have their home in the last word, so that their run wraps around.
        let hashes: Vec<u64> =
            (0..200).map(|_| [u64::MAX, 0, rng.random(), rng.random()][rng.random_range(0..4)]).collect();
        let (mut table, mut present) = (Table::default(), vec![false; hashes.len()]);
        for _ in 0..2_000 {
            let slot = rng.random_range(0..hashes.len());
            present[slot] ^= true;
            if present[slot] {
                table.insert(hashes[slot], slot as Slot)
            } else {
                table.remove(hashes[slot], slot as Slot)
            }
            let found = (0..).zip(&hashes).map(|(slot, &hash)| table.find(hash, |other| other == slot).is_some());
            assert!(found.eq(present.iter().copied()));
        }
        assert_eq!(table.len(), present.iter().filter(|&&present| present).count());
    }
}
