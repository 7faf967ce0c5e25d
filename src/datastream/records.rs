//! Rust values on their way through a job.

use std::iter::{Chain, Repeat, Zip};
use std::sync::{Arc, LazyLock};
use std::vec;

use arrow::datatypes::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::Data;
use crate::data::Batch;
use crate::data::time::{self, Millis};

static NO_COLUMNS: LazyLock<SchemaRef> = LazyLock::new(|| Arc::new(Schema::empty()));

/// A record's event time, and the watermark that the records before it had made where it got that time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub time: Millis,
    pub watermark: Millis,
}

impl Stamp {
    /// That of a record without a timestamp.
    pub const NONE: Self = Self::at(time::START);

    pub const fn at(time: Millis) -> Self {
        Self { time, watermark: time::START }
    }

    #[inline]
    pub fn time(self) -> Option<Millis> {
        (self.time != time::START).then_some(self.time)
    }

    /// Those of a batch whose event time is in this column.
    pub fn of_column(batch: &Batch, column: usize) -> Vec<Self> {
        let times = time::millis(batch.column(column));
        match batch.watermarks() {
            Some(marks) => {
                times.values().iter().zip(marks).map(|(&time, &watermark)| Self { time, watermark }).collect()
            }
            None => times.values().iter().copied().map(Self::at).collect(),
        }
    }
}

/// The payload of a batch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Records<T> {
    pub values: Vec<T>,
    /// Empty if no record has a timestamp.
    pub stamps: Vec<Stamp>,
}

pub type Stamped<T> = Zip<vec::IntoIter<T>, Chain<vec::IntoIter<Stamp>, Repeat<Stamp>>>;

impl<T> Default for Records<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T> From<Vec<T>> for Records<T> {
    fn from(values: Vec<T>) -> Self {
        Self { values, stamps: Vec::new() }
    }
}

impl<T> IntoIterator for Records<T> {
    type Item = (T, Stamp);
    type IntoIter = Stamped<T>;

    fn into_iter(self) -> Stamped<T> {
        self.values.into_iter().zip(self.stamps.into_iter().chain(std::iter::repeat(Stamp::NONE)))
    }
}

impl<T: Data> Records<T> {
    /// Takes a batch's values. They are cloned only if another operator reads them too.
    pub fn of(mut batch: Batch) -> Self {
        let payload = batch.take_payload().and_then(|payload| payload.downcast().ok());
        let mut records: Self = Arc::unwrap_or_clone(payload.expect("a stream has one type"));
        // Only a source's batches have columns: the times, from which the runtime makes its watermarks.
        if !batch.columns().is_empty() {
            records.stamps = Stamp::of_column(&batch, 0);
        }
        records
    }

    pub fn view(batch: &Batch) -> &[T] {
        &batch.payload().and_then(|payload| payload.downcast_ref::<Self>()).expect("a stream has one type").values
    }

    pub fn into_batch(self) -> Batch {
        let rows = Batch::new(&NO_COLUMNS, Vec::new(), self.values.len()).expect("no columns fit any number of rows");
        rows.with_payload(Arc::new(self))
    }

    fn with_capacity(values: usize, stamps: usize) -> Self {
        Self { values: Vec::with_capacity(values), stamps: Vec::with_capacity(stamps) }
    }

    /// Hands the records over, and keeps room for as many again.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::with_capacity(self.values.len(), self.stamps.len()))
    }

    #[inline(always)]
    pub fn push(&mut self, value: T, stamp: Stamp) {
        if stamp.time != time::START || !self.stamps.is_empty() {
            if self.stamps.len() < self.values.len() {
                self.stamp_earlier_values();
            }
            self.stamps.push(stamp);
        }
        self.values.push(value);
    }

    #[cold]
    fn stamp_earlier_values(&mut self) {
        self.stamps.resize(self.values.len(), Stamp::NONE);
    }

    /// Gives each record to the share with its number.
    pub fn deal(self, owners: impl Iterator<Item = usize>, shares: usize) -> Vec<Self> {
        // Counting first would take another pass, and most shares are about even.
        let room = |items: usize| items.min(items.div_ceil(shares) * 5 / 4);
        let new = |_| Self::with_capacity(room(self.values.len()), room(self.stamps.len()));
        let mut shares: Vec<_> = (0..shares).map(new).collect();
        let owned = self.values.into_iter().zip(owners);
        if self.stamps.is_empty() {
            owned.for_each(|(value, owner)| shares[owner].values.push(value));
        } else {
            for ((value, owner), stamp) in owned.zip(self.stamps) {
                let share = &mut shares[owner];
                share.values.push(value);
                share.stamps.push(stamp);
            }
        }
        shares
    }
}
