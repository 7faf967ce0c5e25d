//! Sorted collections for the state of one key, which is usually tiny and sometimes huge.
//!
//! A map is saved as two sequences of entries. The first has those of a small map, or gives way to the
//! [pages](super::sorted_pages) of a large one. The second is empty, except that format versions 1 and 2 have a large
//! map's entries there.

#[cfg(test)]
mod tests;

use std::ops::{Bound, RangeBounds};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::sorted_pages::{Either, PAGED, SequenceOr, SortedPages, Stored};
use crate::data::time::Millis;

/// Up to this size, a map is one vector.
const FEW: usize = if cfg!(test) { 4 } else { 32 };

/// A sorted map. Its entries are all in one of its two fields.
pub struct Ordered<K, V> {
    few: Vec<(K, V)>,
    many: Option<Box<SortedPages<K, V>>>,
}

impl<K, V> Default for Ordered<K, V> {
    fn default() -> Self {
        Self { few: Vec::new(), many: None }
    }
}

impl<K: Ord + Clone + Stored, V: Stored> Ordered<K, V> {
    pub fn len(&self) -> usize {
        self.many.as_ref().map_or(self.few.len(), |many| many.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn position(&self, key: &K) -> Result<usize, usize> {
        self.few.binary_search_by(|(other, _)| other.cmp(key))
    }

    /// Makes room in a small map for `more` entries, but for no more than `most` in all.
    pub fn reserve(&mut self, more: usize, most: usize) {
        if self.many.is_none() {
            self.few.reserve_exact(more.min(most.min(FEW).saturating_sub(self.few.len())));
        }
    }

    /// Adds an entry, or replaces the one with its key.
    pub fn insert(&mut self, key: K, value: V) {
        if self.few.len() >= FEW {
            self.many = Some(Box::new(std::mem::take(&mut self.few).into_iter().collect()));
        }
        if let Some(many) = &mut self.many {
            return many.insert(key, value);
        }
        if self.few.is_empty() {
            self.few.reserve_exact(1);
        }
        match self.position(&key) {
            Ok(index) => self.few[index].1 = value,
            Err(index) => self.few.insert(index, (key, value)),
        }
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        match self.position(key) {
            Ok(index) => Some(&self.few[index].1),
            Err(_) => self.many.as_ref()?.get(key),
        }
    }

    /// The next checkpoint writes the value's page again, so [`get`](Self::get) is better for reading.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        match self.position(key) {
            Ok(index) => Some(&mut self.few[index].1),
            Err(_) => self.many.as_mut()?.get_mut(key),
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        match self.position(key) {
            Ok(index) => Some(self.few.remove(index).1),
            Err(_) => self.shrink_many(|many| many.remove(key))?,
        }
    }

    /// Takes entries out of a large map, which is small again once it is empty.
    fn shrink_many<T>(&mut self, take: impl FnOnce(&mut SortedPages<K, V>) -> T) -> Option<T> {
        let taken = take(self.many.as_mut()?);
        self.many.take_if(|many| many.len() == 0);
        Some(taken)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.range(..)
    }

    pub fn first_key(&self) -> Option<&K> {
        self.few.first().or_else(|| self.many.as_ref()?.first()).map(|(key, _)| key)
    }

    pub fn last_key(&self) -> Option<&K> {
        self.few.last().or_else(|| self.many.as_ref()?.last()).map(|(key, _)| key)
    }

    pub fn pop_first(&mut self) -> Option<(K, V)> {
        if self.few.is_empty() { self.shrink_many(SortedPages::pop_first)? } else { Some(self.few.remove(0)) }
    }

    pub fn pop_last(&mut self) -> Option<(K, V)> {
        self.few.pop().or_else(|| self.shrink_many(SortedPages::pop_last)?)
    }

    /// The entries in a range, which must not end before it starts.
    #[inline]
    pub fn range(&self, range: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        let entries = match &self.many {
            None => Either::Small(self.few_in(range).iter()),
            Some(many) => Either::Large(many.range(range)),
        };
        entries.map(|(key, value)| (key, value))
    }

    fn few_in(&self, range: impl RangeBounds<K>) -> &[(K, V)] {
        let before = |key| self.position(key).unwrap_or_else(|index| index);
        let after = |key| self.position(key).map_or_else(|index| index, |index| index + 1);
        let start = match range.start_bound() {
            Bound::Included(key) => before(key),
            Bound::Excluded(key) => after(key),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(key) => after(key),
            Bound::Excluded(key) => before(key),
            Bound::Unbounded => self.few.len(),
        };
        &self.few[start..end]
    }

    /// Loads and changes every page. The values come in no particular order.
    pub fn retain(&mut self, mut keep: impl FnMut(&mut V) -> bool) {
        self.few.retain_mut(|(_, value)| keep(value));
        self.shrink_many(|many| many.retain(keep));
    }

    /// The next checkpoint writes the pages that this has reached again.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        let entries = match &mut self.many {
            None => Either::Small(self.few.iter_mut()),
            Some(many) => Either::Large(many.iter_mut()),
        };
        entries.map(|(key, value)| (&*key, value))
    }
}

impl<K: Ord + Clone + Stored, V: PartialEq + Stored> PartialEq for Ordered<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().eq(other.iter())
    }
}

impl<K: Stored, V: Stored> Serialize for Ordered<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let unpaged: &[(K, V)] = &[];
        match &self.many {
            None => (&self.few, unpaged).serialize(serializer),
            Some(many) => (PAGED, many, unpaged).serialize(serializer),
        }
    }
}

impl<'de, K: Ord + Clone + Stored, V: Stored> Deserialize<'de> for Ordered<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (entries, unpaged): (_, Vec<(K, V)>) = Deserialize::deserialize(deserializer)?;
        let mut map = match entries {
            SequenceOr::Sequence(few) => Self { few, many: None },
            SequenceOr::Pages(many) => Self { few: Vec::new(), many: Some(many) },
        };
        unpaged.into_iter().for_each(|(key, value)| map.insert(key, value));
        Ok(map)
    }
}

/// A time, and a number that keeps the values of that time in order of arrival.
pub type Moment = (Millis, u32);

/// Values in order of time.
pub type Timeline<V> = Ordered<Moment, V>;

impl<V: Stored> Timeline<V> {
    /// Adds a value after all others of its time.
    pub fn push(&mut self, time: Millis, value: V) -> Moment {
        let previous = match self.last_key() {
            Some(last) if last.0 > time => self.range(..=(time, u32::MAX)).next_back().map(|(moment, _)| moment),
            last => last,
        };
        let moment = (time, previous.filter(|previous| previous.0 == time).map_or(0, |previous| previous.1 + 1));
        self.insert(moment, value);
        moment
    }

    /// Takes the first value, unless it is later than `time`.
    pub fn pop_until(&mut self, time: Millis) -> Option<V> {
        if self.first_time()? <= time { self.pop_first().map(|(_, value)| value) } else { None }
    }

    pub fn first_time(&self) -> Option<Millis> {
        self.first_key().map(|moment| moment.0)
    }
}

/// Values in ascending order, each with its number of copies.
pub type Multiset<V> = Ordered<V, i64>;

impl<V: Ord + Clone + Stored> Multiset<V> {
    /// Adds copies, or takes back those that are there.
    pub fn add(&mut self, value: V, copies: i64) {
        match self.get_mut(&value) {
            Some(held) if *held > -copies => *held = held.saturating_add(copies),
            Some(_) => drop(self.remove(&value)),
            None if copies > 0 => self.insert(value, copies),
            None => {}
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(value, &copies)| self.add(value.clone(), copies));
    }
}
