//! A visit to all keys of a store that may be larger than memory.

use super::{KeyedStore, Lease, Parts, Slot, Slots};

/// Yields the slots of one part at a time. The store can spill once a part is used up and the operator has returned.
pub struct Walk {
    parts: Parts,
    slots: std::vec::IntoIter<Slot>,
    lease: Option<Lease>,
}

impl Walk {
    /// It begins with the first part in hand.
    pub fn new<S: Slots>(store: &mut KeyedStore<S>) -> Self {
        let mut walk = Self { parts: store.parts(), slots: Default::default(), lease: None };
        walk.refill(store);
        walk
    }

    /// Loads the next part, unless some of the last one is left.
    pub fn refill<S: Slots>(&mut self, store: &mut KeyedStore<S>) {
        if self.slots.len() == 0
            && let Some(part) = self.parts.next()
        {
            self.slots = store.load_part(part).into_iter();
            self.lease = (self.slots.len() > 0).then(|| store.lease());
        }
    }

    pub fn is_done(&self) -> bool {
        self.slots.len() == 0 && self.parts.is_done()
    }
}

impl Iterator for Walk {
    type Item = Slot;

    fn next(&mut self) -> Option<Slot> {
        if self.slots.len() <= 1 {
            self.lease = None;
        }
        self.slots.next()
    }
}
