//! The rows that one side of a join holds for one key.

use hashbrown::HashTable;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use crate::state::KeyedStore;

/// One side of a join.
pub type Bags = KeyedStore<Vec<Bag>>;

/// An entry is these three numbers and then its row.
const LENGTH: usize = 0;
const COPIES: usize = 4;
const MATCHES: usize = 8;
const HEADER: usize = 12;

/// A bag up to this many bytes is searched from end to end.
const SMALL: usize = if cfg!(test) { 100 } else { 1024 };

/// Rows end to end in one buffer. An entry keeps its offset until [`tidy`](Self::tidy).
#[derive(Default)]
pub struct Bag {
    bytes: Vec<u8>,
    /// Made when a large bag is first searched, which never happens to append-only input.
    index: Option<Box<Index>>,
}

#[derive(Default)]
struct Index {
    offsets: HashTable<usize>,
    /// The size of the entries that have no copies left.
    dead_bytes: usize,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub offset: usize,
    pub row: &'a [u8],
    pub copies: u32,
    /// How many rows of the other side the row matches, in joins that count them.
    pub matches: u32,
}

impl Entry<'_> {
    fn size(&self) -> usize {
        HEADER + self.row.len()
    }

    /// The offset of the next entry.
    pub fn end(&self) -> usize {
        self.offset + self.size()
    }
}

#[inline]
fn entry_at(bytes: &[u8], offset: usize) -> Entry<'_> {
    let (header, rest) = bytes[offset..].split_first_chunk::<HEADER>().expect("an entry is whole");
    let number = |field: usize| u32::from_le_bytes(header.as_chunks().0[field / 4]);
    Entry { offset, row: &rest[..number(LENGTH) as usize], copies: number(COPIES), matches: number(MATCHES) }
}

impl Index {
    fn insert(&mut self, bytes: &[u8], offset: usize) {
        let hash = |offset: &usize| xxh3_64(entry_at(bytes, *offset).row);
        self.offsets.insert_unique(hash(&offset), offset, hash);
    }
}

impl Bag {
    #[inline]
    pub fn get(&self, offset: usize) -> Entry<'_> {
        entry_at(&self.bytes, offset)
    }

    /// The entries from an offset on, those without copies too.
    pub fn entries(&self, offset: usize) -> impl Iterator<Item = Entry<'_>> {
        let at = |offset| (offset < self.bytes.len()).then(|| self.get(offset));
        std::iter::successors(at(offset), move |entry| at(entry.end()))
    }

    /// The room that a row takes.
    #[inline]
    pub fn size_of(row: &[u8]) -> usize {
        HEADER + row.len()
    }

    /// Makes room for a batch's rows. Doubling would leave a third of a large state unused.
    #[inline]
    pub fn reserve(&mut self, more: usize) {
        if more > self.bytes.capacity() - self.bytes.len() {
            self.bytes.reserve_exact(more.max(self.bytes.len() / 2));
        }
    }

    /// Adds a row without looking for an equal one, and returns its offset.
    #[inline]
    pub fn push(&mut self, row: &[u8]) -> usize {
        let offset = self.bytes.len();
        self.bytes.reserve(HEADER + row.len());
        self.bytes.extend_from_slice([row.len() as u32, 1, 0].map(u32::to_le_bytes).as_flattened());
        self.bytes.extend_from_slice(row);
        offset
    }

    /// Adds a copy of a row.
    pub fn add(&mut self, row: &[u8]) -> Entry<'_> {
        let Some(offset) = self.find(row) else {
            let offset = self.push(row);
            if let Some(index) = &mut self.index {
                index.insert(&self.bytes, offset);
            }
            return self.get(offset);
        };
        let copies = self.get(offset).copies;
        if copies == 0 {
            self.set_matches(offset, 0);
            if let Some(index) = &mut self.index {
                index.dead_bytes -= HEADER + row.len();
            }
        }
        self.set(offset + COPIES, copies + 1);
        self.get(offset)
    }

    /// Takes away a copy of a row, if there is one.
    pub fn retract(&mut self, row: &[u8]) -> Option<Entry<'_>> {
        let offset = self.find(row)?;
        let copies = self.get(offset).copies.checked_sub(1)?;
        self.set(offset + COPIES, copies);
        if let (0, Some(index)) = (copies, &mut self.index) {
            index.dead_bytes += HEADER + row.len();
        }
        Some(self.get(offset))
    }

    pub fn set_matches(&mut self, offset: usize, matches: u32) {
        self.set(offset + MATCHES, matches);
    }

    /// Drops the entries without copies once that is worth its cost. Returns whether any row is left.
    pub fn tidy(&mut self) -> bool {
        if self.index.as_ref().is_none_or(|index| index.dead_bytes * 2 > self.bytes.len()) {
            let (mut offset, mut live) = (0, 0);
            while offset < self.bytes.len() {
                let entry = self.get(offset);
                let (end, is_live) = (entry.end(), entry.copies > 0);
                if is_live {
                    self.bytes.copy_within(offset..end, live);
                    live += end - offset;
                }
                offset = end;
            }
            self.bytes.truncate(live);
            self.bytes.shrink_to(SMALL.max(live * 2));
            self.index = None;
        }
        !self.bytes.is_empty()
    }

    fn set(&mut self, at: usize, number: u32) {
        self.bytes[at..at + 4].copy_from_slice(&number.to_le_bytes());
    }

    fn find(&mut self, row: &[u8]) -> Option<usize> {
        if self.index.is_none() && self.bytes.len() > SMALL {
            let mut index = Index::default();
            for entry in self.entries(0) {
                index.insert(&self.bytes, entry.offset);
                index.dead_bytes += if entry.copies == 0 { entry.size() } else { 0 };
            }
            self.index = Some(Box::new(index));
        }
        match &self.index {
            Some(index) => index.offsets.find(xxh3_64(row), |&offset| self.get(offset).row == row).copied(),
            None => self.entries(0).find(|entry| entry.row == row).map(|entry| entry.offset),
        }
    }
}

impl Serialize for Bag {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.bytes)
    }
}

impl<'de> Deserialize<'de> for Bag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self { bytes: bytes.to_vec(), index: None })
    }
}
