//! Sorted collections for the state of one key, which is usually tiny and sometimes huge.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use serde::{Deserialize, Serialize};

use crate::data::time::Millis;

/// Up to this size, moving entries in a vector is cheaper than keeping a tree.
const FEW: usize = if cfg!(test) { 4 } else { 32 };

/// A sorted map. One of its two fields is always empty.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Ordered<K: Ord, V> {
    few: Vec<(K, V)>,
    many: BTreeMap<K, V>,
}

impl<K: Ord, V> Default for Ordered<K, V> {
    fn default() -> Self {
        Self { few: Vec::new(), many: BTreeMap::new() }
    }
}

impl<K: Ord, V> Ordered<K, V> {
    pub fn len(&self) -> usize {
        self.few.len() + self.many.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn position(&self, key: &K) -> Result<usize, usize> {
        self.few.binary_search_by(|(other, _)| other.cmp(key))
    }

    /// Adds an entry, or replaces the one with its key.
    pub fn insert(&mut self, key: K, value: V) {
        if self.few.len() >= FEW {
            self.many = std::mem::take(&mut self.few).into_iter().collect();
        }
        if !self.many.is_empty() {
            self.many.insert(key, value);
            return;
        }
        if self.few.is_empty() {
            self.few.reserve_exact(1);
        }
        match self.position(&key) {
            Ok(index) => self.few[index].1 = value,
            Err(index) => self.few.insert(index, (key, value)),
        }
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        match self.position(key) {
            Ok(index) => Some(&mut self.few[index].1),
            Err(_) => self.many.get_mut(key),
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        match self.position(key) {
            Ok(index) => Some(self.few.remove(index).1),
            Err(_) => self.many.remove(key),
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.few.iter().map(|(key, value)| (key, value)).chain(&self.many)
    }

    pub fn first_key(&self) -> Option<&K> {
        self.few.first().map(|(key, _)| key).or_else(|| self.many.keys().next())
    }

    pub fn last_key(&self) -> Option<&K> {
        self.few.last().map(|(key, _)| key).or_else(|| self.many.keys().next_back())
    }

    pub fn pop_first(&mut self) -> Option<(K, V)> {
        if self.few.is_empty() { self.many.pop_first() } else { Some(self.few.remove(0)) }
    }

    pub fn pop_last(&mut self) -> Option<(K, V)> {
        self.few.pop().or_else(|| self.many.pop_last())
    }

    /// The entries in a range, which must not end before it starts.
    pub fn range(&self, range: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &V)> {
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
        self.few[start..end].iter().map(|(key, value)| (key, value)).chain(self.many.range(range))
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut V) -> bool) {
        self.few.retain_mut(|(_, value)| keep(value));
        self.many.retain(|_, value| keep(value));
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.few.iter_mut().map(|(key, value)| (&*key, value)).chain(&mut self.many)
    }
}

/// A time, and a number that keeps the values of that time in order of arrival.
pub type Moment = (Millis, u32);

/// Values in order of time.
pub type Timeline<V> = Ordered<Moment, V>;

impl<V> Timeline<V> {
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

impl<V: Ord> Multiset<V> {
    /// Adds copies, or takes back those that are there.
    pub fn add(&mut self, value: V, copies: i64) {
        match self.get_mut(&value) {
            Some(held) if *held > -copies => *held = held.saturating_add(copies),
            Some(_) => drop(self.remove(&value)),
            None if copies > 0 => self.insert(value, copies),
            None => {}
        }
    }

    pub fn add_all(&mut self, other: &Self)
    where
        V: Clone,
    {
        other.iter().for_each(|(value, &copies)| self.add(value.clone(), copies));
    }
}
