//! Rows end to end in one buffer: a small bag, or a page of a large one.
//!
//! A buffer is saved as its bytes, which are entries end to end. An entry is three 32-bit numbers and then its row. Under a
//! time to live, the row is followed by the 64-bit date of its latest copy, and the top bit of its length says so.

use hashbrown::HashTable;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use crate::cpu;
use crate::data::time::{self, Millis};
use crate::state::Dated;

/// The places of an entry's numbers.
const LENGTH: usize = 0;
const COPIES: usize = 4;
const MATCHES: usize = 8;
const HEADER: usize = 12;
const DATED: u32 = 1 << 31;
const DATE_BYTES: usize = size_of::<Millis>();

/// A buffer up to this many bytes is searched from end to end.
const SMALL: usize = if cfg!(test) { 100 } else { 1024 };

/// An entry keeps its offset until [`tidy`](Self::tidy).
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    /// Made when a large buffer is first searched, which never happens to append-only input.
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
    is_dated: bool,
}

impl Entry<'_> {
    pub fn size(&self) -> usize {
        Buffer::size_of(self.row, self.is_dated)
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
    let row = &rest[..(number(LENGTH) & !DATED) as usize];
    Entry { offset, row, copies: number(COPIES), matches: number(MATCHES), is_dated: number(LENGTH) & DATED != 0 }
}

impl Index {
    fn insert(&mut self, bytes: &[u8], offset: usize) {
        let hash = |offset: &usize| xxh3_64(entry_at(bytes, *offset).row);
        self.offsets.insert_unique(hash(&offset), offset, hash);
    }
}

impl Buffer {
    /// Its size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn get(&self, offset: usize) -> Entry<'_> {
        entry_at(&self.bytes, offset)
    }

    #[inline]
    pub fn prefetch(&self) {
        self.bytes.first().into_iter().for_each(cpu::prefetch);
    }

    /// All entries, those without copies too.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let at = |offset| (offset < self.bytes.len()).then(|| self.get(offset));
        std::iter::successors(at(0), move |entry| at(entry.end()))
    }

    /// Whether it ends where an entry does. One that is damaged may not.
    pub fn is_whole(&self) -> bool {
        let mut offset = 0;
        while let Some(length) = self.bytes.get(offset..).and_then(<[u8]>::first_chunk) {
            let length = u32::from_le_bytes(*length);
            offset += HEADER + (length & !DATED) as usize + usize::from(length & DATED != 0) * DATE_BYTES;
        }
        offset == self.bytes.len()
    }

    /// The room that a row takes.
    #[inline]
    pub fn size_of(row: &[u8], is_dated: bool) -> usize {
        HEADER + row.len() + usize::from(is_dated) * DATE_BYTES
    }

    /// Makes room for `more` bytes. If it must grow for that, it grows by `ahead`.
    #[inline]
    pub fn reserve(&mut self, more: usize, ahead: usize) {
        if more > self.bytes.capacity() - self.bytes.len() {
            self.bytes.reserve_exact(more.max(ahead));
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
    }

    /// Adds an entry of another buffer as it is.
    pub fn copy(&mut self, from: &Self, entry: &Entry<'_>) {
        self.bytes.extend_from_slice(&from.bytes[entry.offset..entry.end()]);
        self.index = None;
    }

    /// Adds a row without looking for an equal one, and returns its offset.
    #[inline]
    pub fn push(&mut self, row: &[u8], date: Option<Millis>) -> usize {
        let offset = self.bytes.len();
        let length = row.len() as u32 | if date.is_some() { DATED } else { 0 };
        self.bytes.reserve(Self::size_of(row, date.is_some()));
        self.bytes.extend_from_slice([length, 1, 0].map(u32::to_le_bytes).as_flattened());
        self.bytes.extend_from_slice(row);
        if let Some(date) = date {
            self.bytes.extend_from_slice(&date.to_le_bytes());
        }
        offset
    }

    /// Adds a copy of a row. Equal rows share their date, which is that of the latest.
    pub fn add(&mut self, row: &[u8], date: Option<Millis>) -> Entry<'_> {
        let Some(offset) = self.find(row) else {
            let offset = self.push(row, date);
            if let Some(index) = &mut self.index {
                index.insert(&self.bytes, offset);
            }
            return self.get(offset);
        };
        let entry = self.get(offset);
        let (copies, end) = (entry.copies, entry.end());
        if let Some(date) = date.filter(|_| entry.is_dated) {
            self.bytes[end - DATE_BYTES..end].copy_from_slice(&date.to_le_bytes());
        }
        if copies == 0 {
            self.set_matches(offset, 0);
            if let Some(index) = &mut self.index {
                index.dead_bytes -= end - offset;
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
        let entry = entry_at(&self.bytes, offset);
        if let (0, Some(index)) = (copies, &mut self.index) {
            index.dead_bytes += entry.size();
        }
        Some(entry)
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

    pub fn date_of(&self, entry: &Entry<'_>) -> Option<Millis> {
        let date = self.bytes[..entry.end()].last_chunk().filter(|_| entry.is_dated)?;
        Some(Millis::from_le_bytes(*date))
    }

    fn set(&mut self, at: usize, number: u32) {
        self.bytes[at..at + 4].copy_from_slice(&number.to_le_bytes());
    }

    fn find(&mut self, row: &[u8]) -> Option<usize> {
        if self.index.is_none() && self.bytes.len() > SMALL {
            let mut index = Index::default();
            for entry in self.entries() {
                index.insert(&self.bytes, entry.offset);
                index.dead_bytes += if entry.copies == 0 { entry.size() } else { 0 };
            }
            self.index = Some(Box::new(index));
        }
        match &self.index {
            Some(index) => index.offsets.find(xxh3_64(row), |&offset| self.get(offset).row == row).copied(),
            None => self.entries().find(|entry| entry.row == row).map(|entry| entry.offset),
        }
    }
}

impl Dated for Buffer {
    fn oldest(&self) -> Millis {
        self.entries().map(|entry| self.date_of(&entry).unwrap_or(time::START)).min().unwrap_or(time::START)
    }

    fn expire(&mut self, cutoff: Millis, undated: Millis) -> bool {
        let dated = || self.entries().map(|entry| (entry, self.date_of(&entry).unwrap_or(undated)));
        let live = || dated().filter(|(entry, date)| entry.copies > 0 && *date >= cutoff);
        let mut kept = Self::default();
        kept.bytes.reserve_exact(live().map(|(entry, _)| Self::size_of(entry.row, true)).sum());
        for (entry, date) in live() {
            let offset = kept.push(entry.row, Some(date));
            kept.set(offset + COPIES, entry.copies);
            kept.set_matches(offset, entry.matches);
        }
        *self = kept;
        !self.bytes.is_empty()
    }
}

impl Serialize for Buffer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.bytes)
    }
}

impl From<&[u8]> for Buffer {
    fn from(bytes: &[u8]) -> Self {
        Self { bytes: bytes.to_vec(), index: None }
    }
}

impl<'de> Deserialize<'de> for Buffer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(Self::from)
    }
}
