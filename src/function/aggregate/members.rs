//! The members of a small [set](super::set), or of one page of a large one.
//!
//! They are saved as a sequence of values, each with its [`Member`], in no particular order.

use hashbrown::HashTable;
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::data::{Key, Row};
use crate::state::probing::{Entry, ProbingTable};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[repr(C, packed(4))]
pub struct Member {
    /// The number of copies in a retracting set, and else the marks of the calls that have seen the value. Never 0.
    pub seen: u64,
    pub arrival: u32,
}

#[derive(Default)]
pub struct Table {
    /// Numbers and times, in half the memory.
    short: ProbingTable<(Short, Member)>,
    long: HashTable<(Row, Member)>,
}

/// Twelve bytes: a value, zeros, and the value's length.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(4))]
struct Short(u64, u32);

impl Short {
    #[inline(always)]
    fn new(value: &[u8]) -> Option<Self> {
        let word = match *value {
            [mark, a, b, c, d, e, f, g, h] => {
                u128::from(mark) | u128::from(u64::from_le_bytes([a, b, c, d, e, f, g, h])) << 8
            }
            _ if value.len() < size_of::<Self>() => value.iter().rfold(0, |word, &byte| word << 8 | u128::from(byte)),
            _ => return None,
        };
        Some(Self(word as u64, (word >> 64) as u32 | (value.len() as u32) << 24))
    }

    /// Quicker than the value's own hash, which a table would have to compute again when it grows.
    #[inline(always)]
    fn hash(self) -> u32 {
        let product =
            u128::from(self.0 ^ 0x243f_6a88_85a3_08d3) * u128::from(u64::from(self.1) ^ 0x9e37_79b9_7f4a_7c15);
        let folded = product as u64 ^ (product >> 64) as u64;
        (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }

    #[inline]
    fn with_value<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let bytes = (u128::from(self.1) << 64 | u128::from(self.0)).to_le_bytes();
        read(&bytes[..(self.1 >> 24) as usize])
    }
}

impl Entry for (Short, Member) {
    const EMPTY: Self = (Short(0, 0), Member { seen: 0, arrival: 0 });

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.1.seen == 0
    }

    #[inline(always)]
    fn hash(&self) -> u32 {
        self.0.hash()
    }

    #[inline]
    fn most_in(places: usize) -> usize {
        places / 4 * 3
    }
}

impl Table {
    #[inline]
    pub fn len(&self) -> usize {
        self.short.len() + self.long.len()
    }

    pub fn size(&self) -> usize {
        let usual_length = self.long.iter().next().map_or(0, |(row, _)| row.len());
        self.short.bytes() + self.long.allocation_size() + usual_length * self.long.len()
    }

    #[inline(always)]
    pub fn prefetch(&self, value: Key<'_>) {
        if let Some(short) = Short::new(value.bytes) {
            self.short.prefetch(short.hash());
        }
    }

    /// How a value has been [seen](Member::seen), or 0 if it is no member.
    #[inline(always)]
    pub fn seen(&self, value: Key<'_>) -> u64 {
        match Short::new(value.bytes) {
            Some(short) => self.short.find(short.hash(), |(other, _)| *other == short).map_or(0, |found| found.1.seen),
            None => self.long.find(value.hash, |(other, _)| other.is(value.bytes)).map_or(0, |found| found.1.seen),
        }
    }

    /// Changes how a value has been [seen](Self::seen), which may add or remove it.
    #[inline(always)]
    pub fn update(&mut self, value: Key<'_>, before: u64, after: u64, arrivals: &mut u32) {
        if before == after {
            return;
        }
        if before == 0 {
            self.insert(value, Member { seen: after, arrival: *arrivals });
            *arrivals = arrivals.wrapping_add(1);
        } else {
            self.update_member(value, after);
        }
    }

    fn update_member(&mut self, value: Key<'_>, seen: u64) {
        if let Some(short) = Short::new(value.bytes) {
            let is_value = |(other, _): &(Short, Member)| *other == short;
            match seen {
                0 => self.short.remove(short.hash(), is_value),
                _ => self.short.find_mut(short.hash(), is_value).expect("it has been seen").1.seen = seen,
            }
        } else {
            let entry = self.long.find_entry(value.hash, |(other, _)| other.is(value.bytes));
            let mut entry = entry.ok().expect("it has been seen");
            match seen {
                0 => drop(entry.remove()),
                _ => entry.get_mut().1.seen = seen,
            }
        }
    }

    /// Adds a value that is not there.
    #[inline]
    pub fn insert(&mut self, value: Key<'_>, member: Member) {
        match Short::new(value.bytes) {
            Some(short) => self.short.insert((short, member)),
            None => self.insert_long(value.hash, (value.bytes.into(), member)),
        }
    }

    fn insert_long(&mut self, hash: u64, entry: (Row, Member)) {
        self.long.insert_unique(hash, entry, |(value, _)| Key::new(value).hash);
    }

    /// Takes out the members whose hashes are chosen.
    pub fn split_off(&mut self, is_chosen: impl Fn(u64) -> bool) -> Self {
        let half = || Self::with_capacity(self.short.len() / 2, self.long.len() / 2);
        let mut halves = [half(), half()];
        for &(short, member) in self.short.iter() {
            let hash = short.with_value(|value| Key::new(value).hash);
            halves[usize::from(is_chosen(hash))].short.insert((short, member));
        }
        for entry in self.long.drain() {
            let hash = Key::new(&entry.0).hash;
            halves[usize::from(is_chosen(hash))].insert_long(hash, entry);
        }
        let [kept, chosen] = halves;
        *self = kept;
        chosen
    }

    fn with_capacity(short: usize, long: usize) -> Self {
        Self { short: ProbingTable::with_capacity(short), long: HashTable::with_capacity(long) }
    }

    pub fn for_each(&self, mut visit: impl FnMut(&[u8], Member)) {
        self.short.iter().for_each(|&(short, member)| short.with_value(|value| visit(value, member)));
        self.long.iter().for_each(|(value, member)| visit(value, *member));
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut members = serializer.serialize_seq(Some(self.len()))?;
        for (short, member) in self.short.iter() {
            members.serialize_element(&(short.with_value(|value| Row::from(value)), member))?;
        }
        for member in &self.long {
            members.serialize_element(member)?;
        }
        members.end()
    }
}

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let members = Vec::<(&[u8], Member)>::deserialize(deserializer)?;
        let short = members.iter().filter(|(value, _)| value.len() < size_of::<Short>()).count();
        let mut table = Self::with_capacity(short, members.len() - short);
        members.into_iter().for_each(|(value, member)| table.insert(Key::new(value), member));
        Ok(table)
    }
}
