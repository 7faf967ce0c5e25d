//! A short sequence for each key, such as its timers or open windows.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Persist, StateValue};

/// A deque that holds its last item itself. Most keys have only one, which then costs no allocation or cache miss.
pub struct Queue<T> {
    /// There is one unless the queue is empty.
    last: Option<T>,
    earlier: VecDeque<T>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { last: None, earlier: VecDeque::new() }
    }
}

impl<T> Queue<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.earlier.len() + usize::from(self.last.is_some())
    }

    #[inline]
    pub fn last(&self) -> Option<&T> {
        self.last.as_ref()
    }

    #[inline]
    pub fn get(&self, position: usize) -> Option<&T> {
        if position == self.earlier.len() { self.last() } else { self.earlier.get(position) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.earlier.iter().chain(&self.last)
    }

    /// The position of the first item that does not come before some place.
    #[inline]
    pub fn partition_point(&self, comes_before: impl Fn(&T) -> bool) -> usize {
        match &self.last {
            Some(last) if comes_before(last) => self.len(),
            _ if self.earlier.is_empty() => 0,
            _ => self.earlier.partition_point(comes_before),
        }
    }

    #[inline]
    pub fn insert(&mut self, position: usize, item: T) {
        if position < self.len() {
            self.earlier.insert(position, item);
        } else if let Some(last) = self.last.replace(item) {
            self.earlier.push_back(last);
        }
    }

    #[inline]
    pub fn remove(&mut self, position: usize) -> Option<T> {
        if position == self.earlier.len() {
            std::mem::replace(&mut self.last, self.earlier.pop_back())
        } else {
            self.earlier.remove(position)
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
        let item = if position == self.earlier.len() { self.last.as_mut() } else { self.earlier.get_mut(position) };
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
        serializer.collect_seq(self.iter())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Queue<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut earlier = VecDeque::deserialize(deserializer)?;
        let last = earlier.pop_back();
        earlier.shrink_to_fit();
        Ok(Self { last, earlier })
    }
}
