//! One group's distinct values.
//!
//! A small set is one hash table. A large one has a table in each of its [`Page`]s, and grows by linear hashing: the
//! pages split in turn, each by one more bit of its values' hashes. So the number of pages is all the directory there is.
//!
//! A small set is saved as its `arrivals`, its length and its members, as every set is in format versions 1 and 2. A
//! large one has [`PAGED`] in place of the length, which no set can have, and then its pages. The page of a value
//! follows from the number of pages and from XXH3, which is frozen, so it is the same in every process.

use serde::{Deserialize, Serialize};

use super::members::{Member, Table};
use crate::data::Key;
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
                let before = table.seen(value);
                table.update(value, before, change(before), &mut self.arrivals);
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

    /// Starts to draw a value's place into the cache.
    #[inline(always)]
    pub fn prefetch(&self, value: Key<'_>) {
        let table = match &self.form {
            Form::Small(table) => Some(table),
            Form::Large(pages) => pages.tables[pages.place_of(value.hash)].loaded(),
        };
        if let Some(table) = table {
            table.prefetch(value);
        }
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
        page.get_mut().update(value, before, after, arrivals);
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
        let moved = self.tables[place].get_mut().split_off(|hash| page_bits(hash) & bit != 0);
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::prelude::*;

    use super::*;
    use crate::data::Row;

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
