//! A hash table of small entries, with linear probing.
//!
//! Unlike a general hash table, it can say where a hash will be sought before it is, so the cache misses of a batch
//! overlap. And a lookup touches one cache line, where a table with separate control bytes touches two.
//!
//! Each entry lies at or after the home of its hash, with no empty place between them. A removal keeps that true by
//! moving later entries back, so no tombstones pile up in a table whose entries come and go.

use crate::cpu;

const FEWEST_PLACES: usize = 4;
/// An odd number near 2^32 over the golden ratio, whose multiples spread evenly.
const STRIDE: u64 = 0x9e37_79b9;

pub trait Entry: Copy {
    /// What an empty place holds.
    const EMPTY: Self;

    fn is_empty(&self) -> bool;

    fn hash(&self) -> u32;

    /// How many entries a table of this many places may have, which must leave one empty. With fewer, lookups are quicker.
    fn most_in(places: usize) -> usize;
}

pub struct ProbingTable<E> {
    /// None, or a power of two of them.
    places: Box<[E]>,
    len: usize,
}

impl<E> Default for ProbingTable<E> {
    fn default() -> Self {
        Self { places: Box::default(), len: 0 }
    }
}

impl<E: Entry> ProbingTable<E> {
    pub fn with_capacity(entries: usize) -> Self {
        let mut places = 0;
        while E::most_in(places) < entries {
            places = FEWEST_PLACES.max(2 * places);
        }
        Self { places: vec![E::EMPTY; places].into(), len: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.places)
    }

    /// Where a hash is first sought. The homes are in the order of the hashes, so growing writes nearly in sequence.
    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.places.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn next(&self, place: usize) -> usize {
        (place + 1) & (self.places.len() - 1)
    }

    /// Starts to draw the place of a hash into the cache.
    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        let home = self.home(hash);
        if let Some(entry) = self.places.get(home) {
            cpu::prefetch(entry);
            cpu::prefetch(&self.places[self.next(self.next(home))]);
        }
    }

    #[inline(always)]
    fn place_of(&self, hash: u32, is_sought: impl Fn(&E) -> bool) -> Option<usize> {
        let mut place = self.home(hash);
        loop {
            let entry = self.places.get(place).filter(|entry| !entry.is_empty())?;
            if is_sought(entry) {
                return Some(place);
            }
            place = self.next(place);
        }
    }

    /// The first entry that `is_sought` accepts. It is shown those with this hash, and may be shown others.
    #[inline(always)]
    pub fn find(&self, hash: u32, is_sought: impl Fn(&E) -> bool) -> Option<&E> {
        self.place_of(hash, is_sought).map(|place| &self.places[place])
    }

    /// [`find`](Self::find), for a change that leaves the entry's hash as it is, and does not make it empty.
    #[inline(always)]
    pub fn find_mut(&mut self, hash: u32, is_sought: impl Fn(&E) -> bool) -> Option<&mut E> {
        self.place_of(hash, is_sought).map(|place| &mut self.places[place])
    }

    /// Adds an entry that is not there.
    #[inline]
    pub fn insert(&mut self, entry: E) {
        if self.len >= E::most_in(self.places.len()) {
            self.grow();
        }
        self.put(entry);
    }

    #[inline(always)]
    fn put(&mut self, entry: E) {
        let mut place = self.home(entry.hash());
        while !self.places[place].is_empty() {
            place = self.next(place);
        }
        self.places[place] = entry;
        self.len += 1;
    }

    #[cold]
    fn grow(&mut self) {
        let smaller = std::mem::replace(self, Self::with_capacity(self.len + 1));
        for entry in smaller.places.iter().filter(|entry| !entry.is_empty()) {
            self.put(*entry);
        }
    }

    /// Removes an entry that is there.
    pub fn remove(&mut self, hash: u32, is_sought: impl Fn(&E) -> bool) {
        let mut gap = self.place_of(hash, is_sought).expect("the entry is there");
        let mask = self.places.len() - 1;
        let mut place = self.next(gap);
        while !self.places[place].is_empty() {
            let from_home = place.wrapping_sub(self.home(self.places[place].hash())) & mask;
            let from_gap = place.wrapping_sub(gap) & mask;
            if from_gap <= from_home {
                self.places[gap] = self.places[place];
                gap = place;
            }
            place = self.next(place);
        }
        self.places[gap] = E::EMPTY;
        self.len -= 1;
    }

    /// The entries, scattered. In the order of their homes they would pile up in any table that they were added to.
    pub fn iter(&self) -> impl Iterator<Item = &E> {
        let places = self.places.len();
        let stride = ((STRIDE * places as u64) >> 32) as usize | 1;
        let scattered = (0..places).map(move |step| &self.places[step.wrapping_mul(stride) & (places - 1)]);
        scattered.filter(|entry| !entry.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::prelude::*;

    use super::*;

    /// A hash and a number.
    impl Entry for Option<(u32, usize)> {
        const EMPTY: Self = None;

        fn is_empty(&self) -> bool {
            self.is_none()
        }

        fn hash(&self) -> u32 {
            self.unwrap().0
        }

        fn most_in(places: usize) -> usize {
            places / 4 * 3
        }
    }

    #[test]
    fn entries_are_found_while_others_with_the_same_home_come_and_go() {
        let mut rng = StdRng::seed_from_u64(1);
        // Many hashes are equal, and many have their home in the last place, so that their run wraps around.
        let mut hash = || [u32::MAX, 0, rng.random(), rng.random()][rng.random_range(0..4)];
        let entries: Vec<_> = (0..100).map(|number| Some((hash(), number))).collect();
        let (mut table, mut model) = (ProbingTable::default(), BTreeSet::new());
        for _ in 0..1_000 {
            let entry = *entries.choose(&mut rng).unwrap();
            if model.remove(&entry) {
                table.remove(entry.hash(), |other| *other == entry);
            } else {
                model.insert(entry);
                table.insert(entry);
            }
            let found = entries.iter().filter_map(|entry| table.find(entry.hash(), |other| other == entry));
            assert_eq!(BTreeSet::from_iter(found.copied()), model);
            assert_eq!(BTreeSet::from_iter(table.iter().copied()), model);
            assert_eq!((table.len(), table.iter().count()), (model.len(), model.len()));
        }
    }
}
