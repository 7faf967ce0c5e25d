//! A queue for the state of one key, which is usually short and sometimes huge.

use std::collections::VecDeque;
use std::ops::{Index, Range};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::sorted_pages::{Either, PAGED, SequenceOr, SortedPages, Stored};

/// A queue with more items than this is kept in pages.
const FEW: usize = if cfg!(test) { 4 } else { 512 };

/// Items in order of arrival. A short queue is saved like a `VecDeque`.
pub struct Queue<T>(Form<T>);

enum Form<T> {
    Few(VecDeque<T>),
    Many(Box<Numbered<T>>),
}

/// Items by consecutive numbers.
#[derive(Serialize, Deserialize)]
#[serde(bound = "T: Stored")]
struct Numbered<T> {
    items: SortedPages<isize, T>,
    first: isize,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self(Form::Few(VecDeque::new()))
    }
}

impl<T: Stored> From<VecDeque<T>> for Queue<T> {
    fn from(items: VecDeque<T>) -> Self {
        if items.len() <= FEW {
            return Self(Form::Few(items));
        }
        Self(Form::Many(Box::new(Numbered { items: (0..).zip(items).collect(), first: 0 })))
    }
}

impl<T: Stored> Queue<T> {
    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Few(items) => items.len(),
            Form::Many(many) => many.items.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        match &self.0 {
            Form::Few(items) => items.get(index),
            Form::Many(many) => many.items.get_consecutive(many.first + index as isize),
        }
    }

    #[inline]
    pub fn front(&self) -> Option<&T> {
        match &self.0 {
            Form::Few(items) => items.front(),
            Form::Many(many) => many.items.first().map(|(_, item)| item),
        }
    }

    pub fn range(&self, range: Range<usize>) -> impl Iterator<Item = &T> {
        match &self.0 {
            Form::Few(items) => Either::Small(items.range(range)),
            Form::Many(many) => {
                let numbers = many.first + range.start as isize..many.first + range.end as isize;
                Either::Large(many.items.range(numbers).map(|(_, item)| item))
            }
        }
    }

    #[inline]
    pub fn push_back(&mut self, item: T) {
        match &mut self.0 {
            Form::Few(items) => {
                items.push_back(item);
                if items.len() > FEW {
                    *self = std::mem::take(items).into();
                }
            }
            Form::Many(many) => many.items.insert(many.first + many.items.len() as isize, item),
        }
    }

    /// Adds the items of another queue at the back. Only those of the shorter one move.
    pub fn append(&mut self, mut later: Self) {
        if let Form::Many(many) = &mut later.0
            && many.items.len() > self.len()
        {
            many.first -= self.len() as isize;
            let earlier = std::iter::from_fn(|| self.pop_front());
            (many.first..).zip(earlier).for_each(|(number, item)| many.items.insert(number, item));
            *self = later;
        } else {
            self.extend(std::iter::from_fn(|| later.pop_front()));
        }
    }

    #[inline]
    pub fn pop_front(&mut self) -> Option<T> {
        match &mut self.0 {
            Form::Few(items) => items.pop_front(),
            Form::Many(many) => {
                let (_, item) = many.items.pop_first()?;
                many.first += 1;
                if many.items.len() == 0 {
                    *self = Self::default();
                }
                Some(item)
            }
        }
    }
}

impl<T: Stored> Extend<T> for Queue<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push_back(item));
    }
}

impl<T: Stored> Index<usize> for Queue<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect("the index is within the queue")
    }
}

impl<T: Stored> Serialize for Queue<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Form::Few(items) => items.serialize(serializer),
            Form::Many(many) => (PAGED, many).serialize(serializer),
        }
    }
}

impl<'de, T: Stored> Deserialize<'de> for Queue<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match SequenceOr::deserialize(deserializer)? {
            SequenceOr::Sequence(items) => VecDeque::<T>::from(items).into(),
            SequenceOr::Pages(many) => Self(Form::Many(many)),
        })
    }
}
