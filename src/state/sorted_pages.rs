//! The large form of [`Ordered`](super::ordered::Ordered) and [`Queue`](super::Queue): sorted entries in pages.
//!
//! It is a B-tree of two levels. The directory alone tells which page a key belongs in and how full each page is, so an
//! operation loads only the pages whose entries it needs, and changes no others.
//!
//! A small collection is saved as a sequence, which postcard begins with its length. A large one is saved as a length
//! that no sequence can have, and then its directory. So the two cannot be mistaken for each other.

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use serde::de::{DeserializeOwned, Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{PAGE_BYTES, Page, codec};

/// A page with fewer entries is not split. The directory copies a key of each page, and keys may be wide.
const FEWEST_TO_SPLIT: usize = if cfg!(test) { 3 } else { 16 };

/// Pages grow by their first size for each so many of them. The directory, which is always in memory and is saved
/// whole, then grows only with the square root of the collection.
const LEAVES_PER_GROWTH: usize = 1 << 10;

/// What can be kept in a page.
pub trait Stored: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Stored for T {}

#[derive(Serialize, Deserialize)]
#[serde(bound = "K: Stored, V: Stored")]
pub struct SortedPages<K, V> {
    /// None is empty.
    leaves: VecDeque<Leaf<K, V>>,
    /// One between each two leaves. The keys before it are lower, and those after it are not.
    fences: VecDeque<K>,
    len: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "K: Stored, V: Stored")]
struct Leaf<K, V> {
    entries: Page<VecDeque<(K, V)>>,
    len: usize,
    /// An estimate. It misses what is changed in place until the leaf is split.
    bytes: usize,
}

/// About the memory that an entry takes.
fn bytes_of<T: Serialize>(entry: &T) -> usize {
    size_of::<T>() + codec::size(entry)
}

impl<K: Ord + Stored, V: Stored> Leaf<K, V> {
    fn new(entries: VecDeque<(K, V)>) -> Self {
        Self { len: entries.len(), bytes: entries.iter().map(bytes_of).sum(), entries: Page::new(entries) }
    }

    fn position(&self, key: &K) -> Result<usize, usize> {
        let entries = self.entries.get();
        // Most keys come in ascending order.
        if entries.back().is_some_and(|(last, _)| last < key) {
            return Err(entries.len());
        }
        entries.binary_search_by(|(other, _)| other.cmp(key))
    }

    fn is_full(&self, page_bytes: usize) -> bool {
        self.bytes >= page_bytes && self.len >= FEWEST_TO_SPLIT
    }
}

impl<K, V> Default for SortedPages<K, V> {
    fn default() -> Self {
        Self { leaves: VecDeque::new(), fences: VecDeque::new(), len: 0 }
    }
}

impl<K: Ord + Clone + Stored, V: Stored> FromIterator<(K, V)> for SortedPages<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut pages = Self::default();
        entries.into_iter().for_each(|(key, value)| pages.insert(key, value));
        pages
    }
}

impl<K: Ord + Clone + Stored, V: Stored> SortedPages<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The leaf that a key belongs in.
    fn leaf_of(&self, key: &K) -> usize {
        if self.fences.back().is_none_or(|last| last <= key) {
            return self.fences.len();
        }
        self.fences.partition_point(|fence| fence <= key)
    }

    /// A key's leaf, and its position there.
    fn find(&self, key: &K) -> Option<(usize, usize)> {
        let leaf = self.leaf_of(key);
        Some((leaf, self.leaves.get(leaf)?.position(key).ok()?))
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        let (leaf, position) = self.find(key)?;
        Some(&self.leaves[leaf].entries.get()[position].1)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let (leaf, position) = self.find(key)?;
        Some(&mut self.leaves[leaf].entries.get_mut()[position].1)
    }

    pub fn first(&self) -> Option<&(K, V)> {
        self.leaves.front()?.entries.get().front()
    }

    pub fn last(&self) -> Option<&(K, V)> {
        self.leaves.back()?.entries.get().back()
    }

    /// Adds an entry, or replaces the one with its key.
    pub fn insert(&mut self, key: K, value: V) {
        let index = self.leaf_of(&key);
        let is_last = index == self.fences.len();
        let page_bytes = PAGE_BYTES * (1 + self.leaves.len() / LEAVES_PER_GROWTH);
        let Some(leaf) = self.leaves.get_mut(index) else {
            self.leaves.reserve_exact(1);
            self.leaves.push_back(Leaf::new([(key, value)].into()));
            self.len = 1;
            return;
        };
        let position = match leaf.position(&key) {
            Ok(position) => return leaf.entries.get_mut()[position].1 = value,
            Err(position) => position,
        };
        self.len += 1;
        let entry = (key, value);
        // Ascending keys leave full pages behind them, and not halves.
        if is_last && position == leaf.len && leaf.is_full(page_bytes) {
            let mut entries = VecDeque::with_capacity(leaf.len);
            entries.push_back(entry);
            return self.insert_leaf_after(index, entries);
        }
        leaf.len += 1;
        leaf.bytes += bytes_of(&entry);
        let is_overfull = leaf.is_full(page_bytes) && !(is_last && position + 1 == leaf.len);
        let entries = leaf.entries.get_mut();
        if entries.len() == entries.capacity() {
            entries.reserve_exact(entries.len() / 2 + 1);
        }
        entries.insert(position, entry);
        if is_overfull {
            self.split(index);
        }
    }

    fn split(&mut self, index: usize) {
        let mut lower = std::mem::take(self.leaves[index].entries.get_mut());
        let upper = lower.split_off(lower.len() / 2);
        lower.shrink_to_fit();
        self.leaves[index] = Leaf::new(lower);
        self.insert_leaf_after(index, upper);
    }

    fn insert_leaf_after(&mut self, index: usize, entries: VecDeque<(K, V)>) {
        self.fences.insert(index, entries[0].0.clone());
        self.leaves.insert(index + 1, Leaf::new(entries));
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (leaf, position) = self.find(key)?;
        self.take(leaf, |entries| entries.remove(position)).map(|(_, value)| value)
    }

    pub fn pop_first(&mut self) -> Option<(K, V)> {
        self.take(0, VecDeque::pop_front)
    }

    pub fn pop_last(&mut self) -> Option<(K, V)> {
        self.take(self.fences.len(), VecDeque::pop_back)
    }

    /// Takes one entry out of a leaf.
    fn take(&mut self, index: usize, pick: impl FnOnce(&mut VecDeque<(K, V)>) -> Option<(K, V)>) -> Option<(K, V)> {
        let leaf = self.leaves.get_mut(index)?;
        let entry = pick(leaf.entries.get_mut())?;
        leaf.bytes -= leaf.bytes / leaf.len;
        leaf.len -= 1;
        self.len -= 1;
        if leaf.bytes <= PAGE_BYTES / 2 {
            self.absorb(index);
        }
        Some(entry)
    }

    /// Drops a leaf that is empty, or joins it with a neighbour if both fit in half a page.
    fn absorb(&mut self, index: usize) {
        if self.leaves[index].len == 0 {
            self.leaves.remove(index);
            self.fences.remove(index.saturating_sub(1));
            return;
        }
        let mut pairs = index.saturating_sub(1)..self.fences.len().min(index + 1);
        let fits = |&lower: &usize| self.leaves[lower].bytes + self.leaves[lower + 1].bytes <= PAGE_BYTES / 2;
        let Some(index) = pairs.find(fits) else { return };
        self.fences.remove(index);
        let upper = self.leaves.remove(index + 1).expect("a fence has a leaf after it");
        let lower = &mut self.leaves[index];
        lower.len += upper.len;
        lower.bytes += upper.bytes;
        lower.entries.get_mut().extend(upper.entries.into_inner());
    }

    /// The entries in a range, which must not end before it starts. A page within it is loaded when it is reached.
    pub fn range<'a, R: RangeBounds<K>>(
        &'a self,
        range: R,
    ) -> impl DoubleEndedIterator<Item = &'a (K, V)> + use<'a, K, V, R> {
        let place = |key, is_after: bool| {
            let leaf = self.leaf_of(key);
            let position = self.leaves.get(leaf).map_or(Err(0), |leaf| leaf.position(key));
            (leaf, position.map_or_else(|position| position, |position| position + usize::from(is_after)))
        };
        let (first, start) = match range.start_bound() {
            Bound::Included(key) => place(key, false),
            Bound::Excluded(key) => place(key, true),
            Bound::Unbounded => (0, 0),
        };
        let (last, end) = match range.end_bound() {
            Bound::Included(key) => place(key, true),
            Bound::Excluded(key) => place(key, false),
            Bound::Unbounded => (self.fences.len(), self.leaves.back().map_or(0, |leaf| leaf.len)),
        };
        (first..self.leaves.len().min(last + 1)).flat_map(move |index| {
            let leaf = &self.leaves[index];
            let start = if index == first { start } else { 0 };
            let end = if index == last { end } else { leaf.len };
            leaf.entries.get().range(start..end)
        })
    }

    /// A page counts as changed once it is reached.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut (K, V)> {
        self.leaves.iter_mut().flat_map(|leaf| leaf.entries.get_mut())
    }

    /// Loads and changes every page.
    pub fn retain(&mut self, mut keep: impl FnMut(&mut V) -> bool) {
        for index in (0..self.leaves.len()).rev() {
            let leaf = &mut self.leaves[index];
            let entries = leaf.entries.get_mut();
            entries.retain_mut(|(_, value)| keep(value));
            self.len -= leaf.len - entries.len();
            leaf.bytes = leaf.bytes * entries.len() / leaf.len;
            leaf.len = entries.len();
            if leaf.len == 0 {
                self.absorb(index);
            }
        }
        for index in (0..self.leaves.len()).rev() {
            self.absorb(index);
        }
    }
}

impl<V: Stored> SortedPages<isize, V> {
    /// [`get`](Self::get) with no search within the page, for keys that have no gaps between them.
    #[inline]
    pub fn get_consecutive(&self, key: isize) -> Option<&V> {
        let entries = self.leaves.get(self.leaf_of(&key))?.entries.get();
        entries.get(usize::try_from(key - entries.front()?.0).ok()?).map(|(_, value)| value)
    }
}

/// The length that is saved before pages.
pub const PAGED: u64 = u64::MAX;

/// A saved sequence, or the pages in its place.
pub enum SequenceOr<T, P> {
    Sequence(Vec<T>),
    Pages(P),
}

impl<'de, T: Deserialize<'de>, P: Deserialize<'de>> Deserialize<'de> for SequenceOr<T, P> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A tuple has no length of its own in postcard, so its first field is the sequence's.
        deserializer.deserialize_tuple(usize::MAX, SequenceVisitor(PhantomData))
    }
}

struct SequenceVisitor<T, P>(PhantomData<(T, P)>);

impl<'de, T: Deserialize<'de>, P: Deserialize<'de>> Visitor<'de> for SequenceVisitor<T, P> {
    type Value = SequenceOr<T, P>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a sequence or pages")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let missing = || A::Error::custom("a collection is cut off");
        let length: u64 = fields.next_element()?.ok_or_else(missing)?;
        if length == PAGED {
            return fields.next_element()?.map(SequenceOr::Pages).ok_or_else(missing);
        }
        // The length may be damaged.
        let mut items = Vec::with_capacity(length.min(1024) as usize);
        for _ in 0..length {
            items.push(fields.next_element()?.ok_or_else(missing)?);
        }
        Ok(SequenceOr::Sequence(items))
    }
}

/// An iterator over a collection in its small form or its large one.
pub enum Either<S, L> {
    Small(S),
    Large(L),
}

impl<S: Iterator, L: Iterator<Item = S::Item>> Iterator for Either<S, L> {
    type Item = S::Item;

    #[inline]
    fn next(&mut self) -> Option<S::Item> {
        match self {
            Self::Small(items) => items.next(),
            Self::Large(items) => items.next(),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        match self {
            Self::Small(items) => items.size_hint(),
            Self::Large(items) => items.size_hint(),
        }
    }
}

impl<S: DoubleEndedIterator, L: DoubleEndedIterator<Item = S::Item>> DoubleEndedIterator for Either<S, L> {
    #[inline]
    fn next_back(&mut self) -> Option<S::Item> {
        match self {
            Self::Small(items) => items.next_back(),
            Self::Large(items) => items.next_back(),
        }
    }
}
