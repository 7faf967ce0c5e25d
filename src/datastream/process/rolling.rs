//! Runs a reduction on a keyed stream, where each record makes way for its key's result so far.

use super::Timers;
use crate::data::Batch;
use crate::datastream::guard::guard;
use crate::datastream::partition::KeyWriter;
use crate::datastream::records::Records;
use crate::datastream::state::{Columns, Lists, ValueState};
use crate::datastream::{Data, Persist};
use crate::error::Result;
use crate::operator::{self, Operator, Subtask};
use crate::state::{KeyedStore, Store};

/// Checkpoints hold its state in the stores of a keyed process function, though it uses no lists or timers.
pub struct Rolling<T, F> {
    /// Folds a record into its key's result, and returns that.
    step: F,
    write_key: KeyWriter<T>,
    lists: Lists,
    store: KeyedStore<(Columns, Timers)>,
}

impl<T, F> Rolling<T, F> {
    pub fn new(step: F, write_key: KeyWriter<T>) -> Self {
        Self { step, write_key, lists: Lists::default(), store: KeyedStore::new(Default::default()) }
    }
}

impl<T: Data + Persist, F: FnMut(&mut Option<T>, T) -> T> Operator for Rolling<T, F> {
    fn attach(&mut self, subtask: Subtask) {
        self.lists.attach(&subtask);
    }

    fn open(&mut self, _job: &mut operator::Context<'_>) -> Result<()> {
        self.lists.settle();
        Ok(())
    }

    fn on_batch(&mut self, _input: usize, batch: Batch, job: &mut operator::Context<'_>) -> Result<()> {
        let Records { values, stamps } = Records::of(batch);
        let values = guard(|| {
            let slots = self.store.entries_for(&self.write_key.keys(&values));
            let results = self.store.values_mut().0.all(&ValueState::new("reduced"));
            let step = |(record, &slot)| (self.step)(&mut results[slot as usize], record);
            Ok(values.into_iter().zip(&slots).map(step).collect())
        })?;
        job.emit(Records { values, stamps }.into_batch());
        Ok(())
    }

    fn stores(&mut self) -> Vec<&mut dyn Store> {
        vec![&mut self.lists, &mut self.store]
    }
}
