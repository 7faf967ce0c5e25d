//! A short sequence for each key, such as its timers or open windows.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Persist, StateValue};

/// A deque that holds its last item itself. Most keys have only one, which then costs no allocation or cache miss.
pub struct Queue<T> {
    /// There is one unless the queue is empty.
    last: Option<T>,
    /// It is apart so that more keys fit in the cache.
    #[expect(clippy::box_collection)]
    earlier: Option<Box<VecDeque<T>>>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { last: None, earlier: None }
    }
}

impl<T> Queue<T> {
    #[inline]
    fn last_position(&self) -> usize {
        self.earlier.as_ref().map_or(0, |earlier| earlier.len())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.last_position() + usize::from(self.last.is_some())
    }

    #[inline]
    pub fn last(&self) -> Option<&T> {
        self.last.as_ref()
    }

    #[inline]
    pub fn get(&self, position: usize) -> Option<&T> {
        if position == self.last_position() { self.last() } else { self.earlier.as_ref()?.get(position) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.earlier.iter().flat_map(|earlier| earlier.iter()).chain(&self.last)
    }

    /// The position of the first item that does not come before some place.
    #[inline]
    pub fn partition_point(&self, comes_before: impl Fn(&T) -> bool) -> usize {
        match &self.last {
            Some(last) if comes_before(last) => self.len(),
            _ => self.earlier.as_ref().map_or(0, |earlier| earlier.partition_point(comes_before)),
        }
    }

    #[inline]
    pub fn insert(&mut self, position: usize, item: T) {
        if self.last.is_none() { self.last = Some(item) } else { self.insert_among_others(position, item) }
    }

    fn insert_among_others(&mut self, position: usize, item: T) {
        let earlier = self.earlier.get_or_insert_default();
        if position <= earlier.len() {
            earlier.insert(position, item);
        } else {
            earlier.extend(self.last.replace(item));
        }
    }

    #[inline]
    pub fn remove(&mut self, position: usize) -> Option<T> {
        let Some(earlier) = &mut self.earlier else { return self.last.take_if(|_| position == 0) };
        if position == earlier.len() {
            std::mem::replace(&mut self.last, earlier.pop_back())
        } else {
            earlier.remove(position)
        }
    }
}

impl<T> Index<usize> for Queue<T> {
    type Output = T;

    #[inline]
    fn index(&self, position: usize) -> &T {
        self.get(position).expect("the position is in the queue")
    }
}

impl<T> IndexMut<usize> for Queue<T> {
    #[inline]
    fn index_mut(&mut self, position: usize) -> &mut T {
        let item = if position == self.last_position() {
            self.last.as_mut()
        } else {
            self.earlier.as_mut().and_then(|earlier| earlier.get_mut(position))
        };
        item.expect("the position is in the queue")
    }
}

impl<T: Persist> StateValue for Queue<T> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.last.is_none()
    }
}

impl<T: Serialize> Serialize for Queue<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut items = serializer.serialize_seq(Some(self.len()))?;
        self.iter().try_for_each(|item| items.serialize_element(item))?;
        items.end()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Queue<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut earlier = VecDeque::deserialize(deserializer)?;
        let last = earlier.pop_back();
        earlier.shrink_to_fit();
        Ok(Self { last, earlier: (!earlier.is_empty()).then(|| Box::new(earlier)) })
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::state::{encode, load};

    #[test]
    fn it_acts_and_is_saved_like_a_vector() {
        let (mut rng, mut queue, mut model) = (StdRng::seed_from_u64(1), Queue::default(), Vec::new());
        for _ in 0..2_000 {
            let (item, position) = (rng.random::<u8>(), rng.random_range(0..=model.len()));
            if rng.random_bool(0.3) {
                let place = queue.partition_point(|other| *other < item);
                assert_eq!(place, model.partition_point(|other| *other < item));
                queue.insert(place, item);
                model.insert(place, item);
            } else {
                assert_eq!(queue.get(position), model.get(position));
                assert_eq!(queue.remove(position), (position < model.len()).then(|| model.remove(position)));
            }
            let saved = encode(&queue);
            assert_eq!(saved, encode(&model));
            if rng.random() {
                queue = load(&mut &saved[..]).unwrap();
            }
        }
    }
}
