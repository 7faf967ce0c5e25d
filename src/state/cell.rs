//! State that has no key.

use std::ops::{Deref, DerefMut};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Share, Store, record};
use crate::error::Result;

/// One small value per subtask, saved whole in every snapshot.
///
/// A restoring subtask is given the values of the earlier subtasks whose key groups it takes over,
/// oldest first, and `merge` folds each into its own.
pub struct Cell<T> {
    value: T,
    merge: fn(&mut T, T),
    snapshot: Option<Vec<u8>>,
}

impl<T> Cell<T> {
    pub fn new(value: T, merge: fn(&mut T, T)) -> Self {
        Self { value, merge, snapshot: None }
    }
}

impl<T> Deref for Cell<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Cell<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Serialize + DeserializeOwned> Store for Cell<T> {
    fn begin_snapshot(&mut self, _full: bool) {
        record::save(&self.value, self.snapshot.insert(Vec::new()));
    }

    fn continue_snapshot(&mut self, _budget: usize, chunks: &mut Vec<Vec<u8>>) -> bool {
        chunks.extend(self.snapshot.take());
        true
    }

    fn restore(&mut self, mut chunk: &[u8], _share: &Share) -> Result<()> {
        (self.merge)(&mut self.value, record::load(&mut chunk)?);
        Ok(())
    }

    fn entries(&self) -> usize {
        0
    }
}
