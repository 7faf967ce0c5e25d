//! One group's distinct values.
//!
//! A small set is one hash table. A large one has a table in each of its [`Page`]s, and grows by linear hashing: the
//! pages split in turn, each by one more bit of its values' hashes. So the number of pages is all the directory there is.
//!
//! A small set is saved as its `arrivals`, its length and its members, as every set is in format versions 1 and 2. A
//! large one has [`PAGED`] in place of the length, which no set can have, and then its pages. The page of a value
//! follows from the number of pages and from XXH3, which is frozen, so it is the same in every process.

use hashbrown::HashTable;
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::data::{Key, Row};
use crate::error::{Result, bail};
use crate::state::{self, PAGE_BYTES, Page};

const PAGED: u64 = u64::MAX;

#[derive(Default)]
pub struct Set {
    form: Form,
    /// How many values have ever joined.
    arrivals: u32,
}

enum Form {
    Small(Table),
    Large(Box<Pages>),
}

impl Default for Form {
    fn default() -> Self {
        Self::Small(Table::default())
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[repr(C, packed(4))]
pub struct Member {
    /// The number of copies in a retracting set, and else the marks of the calls that have seen the value. Never 0.
    pub seen: u64,
    pub arrival: u32,
}

/// About how many bytes a member takes when it is saved.
fn saved_size(value: &[u8]) -> usize {
    value.len() + 7
}

impl Set {
    pub fn len(&self) -> usize {
        match &self.form {
            Form::Small(table) => table.len(),
            Form::Large(pages) => pages.members,
        }
    }

    /// Changes how a value has been [seen](Member::seen), and returns how it was before. 0 stands for no member.
    #[inline(always)]
    pub fn change(&mut self, value: Key<'_>, change: impl Fn(u64) -> u64) -> u64 {
        let (before, needs_arranging) = match &mut self.form {
            Form::Small(table) => {
                let before = table.change(value, change, &mut self.arrivals);
                // The new value stands for the others, so that a small set need not count its bytes.
                (before, before == 0 && table.len() * saved_size(value.bytes) > 2 * PAGE_BYTES)
            }
            Form::Large(pages) => pages.change(value, change, &mut self.arrivals),
        };
        if needs_arranging {
            self.arrange();
        }
        before
    }

    /// Gives the set as many pages as its size calls for.
    #[cold]
    fn arrange(&mut self) {
        let mut pages = match std::mem::take(&mut self.form) {
            Form::Small(table) => Box::new(Pages::of(table)),
            Form::Large(pages) => pages,
        };
        while pages.are_too_few() {
            pages.split();
        }
        while pages.are_too_many() {
            pages.join();
        }
        self.form = if pages.tables.is_empty() { Form::default() } else { Form::Large(pages) };
    }

    /// Whether a short value is there, as far as memory tells. It is called to draw the member into the cache.
    #[inline(always)]
    pub fn touch(&self, value: Key<'_>) -> bool {
        let table = match &self.form {
            Form::Small(table) => Some(table),
            Form::Large(pages) => pages.tables[pages.place_of(value.hash)].loaded(),
        };
        let (Some(table), Some(short)) = (table, Short::new(value.bytes)) else { return false };
        table.short.find(value.hash, |(other, _)| *other == short).is_some()
    }

    /// Visits the members in no particular order. This loads every page.
    pub fn for_each(&self, mut visit: impl FnMut(&[u8], Member)) {
        match &self.form {
            Form::Small(table) => table.for_each(visit),
            Form::Large(pages) => pages.tables.iter().for_each(|page| page.get().for_each(&mut visit)),
        }
    }

    /// About how much memory it holds.
    pub fn size(&self) -> usize {
        match &self.form {
            Form::Small(table) => table.size(),
            Form::Large(pages) => {
                let loaded: usize = pages.tables.iter().filter_map(Page::loaded).map(Table::size).sum();
                loaded + size_of_val(&pages.tables[..])
            }
        }
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        match &self.form {
            Form::Small(table) => state::save(&(self.arrivals, table), out),
            Form::Large(pages) => state::save(&(self.arrivals, PAGED, pages), out),
        }
    }

    /// Takes a set off the front of `bytes`. One that was saved whole, and so may be old, passes through `update`.
    pub fn load(bytes: &mut &[u8], update: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        let arrivals = state::load(bytes)?;
        let mut after_length = *bytes;
        if state::load::<u64>(&mut after_length)? == PAGED {
            *bytes = after_length;
            let pages: Box<Pages> = state::load(bytes)?;
            if pages.tables.is_empty() {
                bail!(State, "unreadable state: a set has no pages");
            }
            return Ok(Self { form: Form::Large(pages), arrivals });
        }
        let start = bytes.len();
        let mut set = Self { form: Form::Small(state::load(bytes)?), arrivals };
        if start - bytes.len() > 2 * PAGE_BYTES {
            set.arrange();
        }
        update(&mut set)?;
        Ok(set)
    }
}

#[derive(Serialize, Deserialize)]
struct Pages {
    members: usize,
    /// The sum of the members' [`saved_size`].
    bytes: usize,
    tables: Vec<Page<Table>>,
}

/// The bits of a hash that choose its page. The tables use the lowest bits and the highest seven.
#[inline]
fn page_bits(hash: u64) -> usize {
    (hash >> 24) as usize
}

impl Pages {
    fn of(table: Table) -> Self {
        let mut bytes = 0;
        table.for_each(|value, _| bytes += saved_size(value));
        Self { members: table.len(), bytes, tables: vec![Page::new(table)] }
    }

    /// A place past the last page belongs to a page that has not split yet.
    #[inline]
    fn place_of(&self, hash: u64) -> usize {
        let round = self.tables.len().next_power_of_two();
        let place = page_bits(hash) & (round - 1);
        std::hint::select_unpredictable(place < self.tables.len(), place, place.wrapping_sub(round / 2))
    }

    /// [`Set::change`]. It also returns whether the number of pages is wrong now.
    #[inline(always)]
    fn change(&mut self, value: Key<'_>, change: impl Fn(u64) -> u64, arrivals: &mut u32) -> (u64, bool) {
        let place = self.place_of(value.hash);
        let page = &mut self.tables[place];
        let before = page.get().seen(value);
        let after = change(before);
        // Most values are known, and their page need not be saved again.
        if after == before {
            return (before, false);
        }
        page.get_mut().change(value, |_| after, arrivals);
        if before == 0 {
            self.members += 1;
            self.bytes += saved_size(value.bytes);
        } else if after == 0 {
            self.members -= 1;
            self.bytes -= saved_size(value.bytes);
        }
        (before, self.are_too_few() || self.are_too_many())
    }

    #[inline]
    fn are_too_few(&self) -> bool {
        self.bytes > self.tables.len() * PAGE_BYTES && self.members > self.tables.len()
    }

    /// The gap to [`are_too_few`](Self::are_too_few) keeps a page from being split and joined over and over.
    #[inline]
    fn are_too_many(&self) -> bool {
        match self.tables.len() {
            0 => false,
            1 => self.members == 0,
            pages => self.bytes * 4 < pages * PAGE_BYTES,
        }
    }

    /// Adds a page, with half of the members of the page whose turn it is.
    fn split(&mut self) {
        let bit = 1 << self.tables.len().ilog2();
        let place = self.tables.len() - bit;
        let whole = std::mem::take(self.tables[place].get_mut());
        let mut halves = [(); 2].map(|()| Table {
            short: HashTable::with_capacity(whole.short.len() / 2),
            long: HashTable::with_capacity(whole.long.len() / 2),
        });
        whole.for_each(|value, member| {
            let value = Key::new(value);
            halves[usize::from(page_bits(value.hash) & bit != 0)].insert(value, member);
        });
        let [kept, moved] = halves;
        *self.tables[place].get_mut() = kept;
        self.tables.push(Page::new(moved));
    }

    /// Undoes the last split, or drops the only page, which is then empty.
    fn join(&mut self) {
        let last = self.tables.pop().expect("there are too many pages").into_inner();
        if let Some(level) = self.tables.len().checked_ilog2() {
            let place = self.tables.len() - (1 << level);
            let table = self.tables[place].get_mut();
            last.for_each(|value, member| table.insert(Key::new(value), member));
        }
    }
}

#[derive(Default)]
struct Table {
    /// Numbers and times, in half the memory.
    short: HashTable<(Short, Member)>,
    long: HashTable<(Row, Member)>,
}

/// Twelve bytes: a value, zeros, and the value's length.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(4))]
struct Short(u64, u32);

impl Short {
    #[inline]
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

    #[inline]
    fn with_value<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let bytes = (u128::from(self.1) << 64 | u128::from(self.0)).to_le_bytes();
        read(&bytes[..(self.1 >> 24) as usize])
    }
}

impl Table {
    #[inline]
    fn len(&self) -> usize {
        self.short.len() + self.long.len()
    }

    fn size(&self) -> usize {
        let usual_length = self.long.iter().next().map_or(0, |(row, _)| row.len());
        self.short.allocation_size() + self.long.allocation_size() + usual_length * self.long.len()
    }

    #[inline(always)]
    fn seen(&self, value: Key<'_>) -> u64 {
        match Short::new(value.bytes) {
            Some(short) => self.short.find(value.hash, |(other, _)| *other == short).map_or(0, |found| found.1.seen),
            None => self.long.find(value.hash, |(other, _)| other.is(value.bytes)).map_or(0, |found| found.1.seen),
        }
    }

    /// [`Set::change`].
    #[inline(always)]
    fn change(&mut self, value: Key<'_>, change: impl Fn(u64) -> u64, arrivals: &mut u32) -> u64 {
        let before = match Short::new(value.bytes) {
            Some(short) => change_member(&mut self.short, value.hash, |other| *other == short, &change),
            None => change_member(&mut self.long, value.hash, |other| other.is(value.bytes), &change),
        };
        if before == 0 && change(0) != 0 {
            self.insert(value, Member { seen: change(0), arrival: *arrivals });
            *arrivals = arrivals.wrapping_add(1);
        }
        before
    }

    /// Adds a value that is not there.
    #[inline]
    fn insert(&mut self, value: Key<'_>, member: Member) {
        let hash = |value: &[u8]| Key::new(value).hash;
        if let Some(short) = Short::new(value.bytes) {
            self.short.insert_unique(value.hash, (short, member), |(short, _)| short.with_value(hash));
        } else {
            self.long.insert_unique(value.hash, (value.bytes.into(), member), |(row, _)| hash(row));
        }
    }

    fn for_each(&self, mut visit: impl FnMut(&[u8], Member)) {
        self.short.iter().for_each(|&(short, member)| short.with_value(|value| visit(value, member)));
        self.long.iter().for_each(|(value, member)| visit(value, *member));
    }
}

/// Changes or removes a member, and returns how it had been seen, or 0 if there is none.
#[inline(always)]
fn change_member<V>(
    table: &mut HashTable<(V, Member)>,
    hash: u64,
    is_value: impl Fn(&V) -> bool,
    change: impl Fn(u64) -> u64,
) -> u64 {
    let Ok(mut entry) = table.find_entry(hash, |(value, _)| is_value(value)) else { return 0 };
    let before = entry.get().1.seen;
    match change(before) {
        0 => drop(entry.remove()),
        after => entry.get_mut().1.seen = after,
    }
    before
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut members = serializer.serialize_seq(Some(self.len()))?;
        for (short, member) in &self.short {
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
        let mut table =
            Self { short: HashTable::with_capacity(short), long: HashTable::with_capacity(members.len() - short) };
        members.into_iter().for_each(|(value, member)| table.insert(Key::new(value), member));
        Ok(table)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::prelude::*;

    use super::*;

    fn members(set: &Set) -> BTreeMap<Vec<u8>, u64> {
        let mut members = BTreeMap::new();
        set.for_each(|value, member| assert!(members.insert(value.to_vec(), member.seen).is_none()));
        members
    }

    fn pages(set: &Set) -> usize {
        if let Form::Large(pages) = &set.form { pages.tables.len() } else { 0 }
    }

    #[test]
    fn a_set_keeps_its_members_while_its_pages_split_and_join() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut set = Set::default();
        let mut model = BTreeMap::new();
        for chance_to_add in [0.9, 0.0, 0.5, 0.0] {
            for _ in 0..8_000 {
                let number: usize = rng.random_range(0..400);
                let value = number.to_string().repeat(1 + number % 7).into_bytes();
                let adds = rng.random_bool(chance_to_add);
                let change = |seen: u64| if adds { (seen + 1).min(2) } else { seen.saturating_sub(1) };
                let before = model.remove(&value).unwrap_or(0);
                assert_eq!(set.change(Key::new(&value), change), before);
                if change(before) > 0 {
                    model.insert(value, change(before));
                }
                if rng.random_bool(0.002) {
                    let mut saved = Vec::new();
                    set.save(&mut saved);
                    set = Set::load(&mut &saved[..], |_| Ok(())).unwrap();
                }
            }
            assert_eq!(members(&set), model);
            assert_eq!(set.len(), model.len());
            assert!(if model.is_empty() { pages(&set) == 0 } else { pages(&set) > 20 });
        }
    }

    #[test]
    fn a_large_set_that_was_saved_whole_gets_pages() {
        let whole = (0..100_u32).map(|number| (Row::from(&number.to_le_bytes()[..]), 3_u64, number));
        let saved = state::encode(&(100_u32, Vec::from_iter(whole)));
        let mut set = Set::load(&mut &saved[..], |_| Ok(())).unwrap();
        assert_eq!((set.len(), pages(&set)), (100, 9));
        assert!((0..100_u32).all(|number| set.change(Key::new(&number.to_le_bytes()), |seen| seen) == 3));
    }

    #[test]
    fn the_page_of_a_value_is_fixed() {
        let pages = Pages { members: 0, bytes: 0, tables: (0..5).map(|_| Page::default()).collect() };
        assert_eq!([0, 1, 2, 3, 4, 5, 6, 7, 12].map(|bits| pages.place_of(bits << 24)), [0, 1, 2, 3, 4, 1, 2, 3, 4]);
    }
}
