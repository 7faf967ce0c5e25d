//! Values in order of arrival, any of which can be taken back.

use serde::{Deserialize, Serialize};

use super::value::Value;
use crate::state::ordered::Ordered;

/// Where the places start once values have had to go before the first. No group has that many.
const ROOM_IN_FRONT: u64 = 1 << 40;

/// As in Flink, a retraction takes the oldest copy of its value.
#[derive(Serialize, Deserialize)]
#[serde(bound = "V: Value")]
pub struct Arrivals<V> {
    values: Ordered<u64, V>,
    places: Ordered<(V, u64), ()>,
}

impl<V> Default for Arrivals<V> {
    fn default() -> Self {
        Self { values: Ordered::default(), places: Ordered::default() }
    }
}

impl<V: Value> Arrivals<V> {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &V> {
        self.values.iter().map(|(_, value)| value)
    }

    fn insert(&mut self, place: u64, value: V) {
        self.values.insert(place, value.clone());
        self.places.insert((value, place), ());
    }

    pub fn push_back(&mut self, value: V) {
        self.insert(self.values.last_key().map_or(0, |last| last + 1), value);
    }

    pub fn push_front(&mut self, value: V) {
        if self.values.first_key() == Some(&0) {
            let old = std::mem::take(self);
            (ROOM_IN_FRONT..).zip(old.iter()).for_each(|(place, value)| self.insert(place, value.clone()));
        }
        self.insert(self.values.first_key().map_or(ROOM_IN_FRONT, |first| first - 1), value);
    }

    pub fn remove(&mut self, value: V) {
        let mut copy = (value, 0);
        let oldest = self.places.range(&copy..).next().map(|(oldest, ())| oldest);
        if let Some(&(_, place)) = oldest.filter(|(value, _)| *value == copy.0) {
            copy.1 = place;
            self.values.remove(&place);
            self.places.remove(&copy);
        }
    }
}
