//! Rows of an inner join that stay in the batches in which they came.
//!
//! Storing a row takes a hundred times as long as looking at its key's hash. On a backlog, a row with a time limit has
//! mostly expired after the other side has sent a few batches. So its batch is only searched by each of those, and a row
//! is stored when a key like its own is asked for, or when the searches have cost as much as storing would have.
//!
//! Nothing here is saved. To the runtime these rows are deferred changes, so they are stored before each snapshot.

use std::collections::VecDeque;

use arrow::array::UInt32Array;

use crate::data::time::Millis;
use crate::data::{Batch, Key, Keys};
use crate::error::Result;

/// Further batches are stored at once.
const MOST_BYTES: usize = 64 << 20;
/// Only the join's watermark waits for these rows, and no result does. So they may wait long while the backlog lasts.
const LONGEST_WAIT: Millis = 10_000;
/// A batch is stored after this many searches, which have cost about as much as storing it.
const MOST_SEARCHES: u32 = if cfg!(test) { 3 } else { 64 };

/// Some bits of a key's hash.
type Tag = u16;

/// The tag of a row that has been handed over.
const TAKEN: Tag = 0;

fn tag_of(key: Key<'_>) -> Tag {
    (key.hash as Tag).max(TAKEN + 1)
}

#[derive(Default)]
pub struct Unindexed {
    batches: VecDeque<Held>,
    bytes: usize,
    /// The clock's time when it was last empty.
    since: Millis,
}

struct Held {
    batch: Batch,
    tags: Vec<Tag>,
    /// That of its latest row.
    expiry: Millis,
    searches: u32,
}

impl Held {
    /// Hands over the rows whose tags are wanted.
    fn take(&mut self, is_wanted: impl Fn(Tag) -> bool) -> Result<Option<Batch>> {
        let mut rows = Vec::new();
        for (row, tag) in (0..).zip(&mut self.tags) {
            if is_wanted(*tag) {
                *tag = TAKEN;
                rows.push(row);
            }
        }
        Ok(match rows.len() {
            0 => None,
            all if all == self.tags.len() => Some(self.batch.clone()),
            _ => Some(self.batch.take(&UInt32Array::from(rows))?),
        })
    }
}

impl Unindexed {
    pub fn has_room(&self) -> bool {
        self.bytes < MOST_BYTES
    }

    /// When its rows are to be stored, if it has any.
    pub fn due(&self, is_behind: bool) -> Option<Millis> {
        (!self.batches.is_empty()).then_some(self.since + if is_behind { LONGEST_WAIT } else { 0 })
    }

    pub fn add(&mut self, batch: Batch, keys: &Keys, expiry: Millis, now: Millis) {
        if self.batches.is_empty() {
            self.since = now;
        }
        self.bytes += batch.bytes();
        self.batches.push_back(Held { batch, tags: keys.iter().map(tag_of).collect(), expiry, searches: 0 });
    }

    /// Hands over all rows with these keys, and perhaps others.
    pub fn take_like(&mut self, keys: &Keys) -> Result<Vec<Batch>> {
        let mut taken = Vec::new();
        while self.batches.front().is_some_and(|held| held.searches >= MOST_SEARCHES) {
            taken.extend(self.take_oldest()?);
        }
        if self.batches.is_empty() {
            return Ok(taken);
        }
        let mut is_wanted = vec![false; 1 << Tag::BITS];
        keys.iter().for_each(|key| is_wanted[usize::from(tag_of(key))] = true);
        for held in &mut self.batches {
            held.searches += 1;
            taken.extend(held.take(|tag| is_wanted[usize::from(tag)])?);
        }
        Ok(taken)
    }

    /// Hands over what is left of the oldest batch.
    pub fn take_oldest(&mut self) -> Result<Option<Batch>> {
        let Some(mut held) = self.batches.pop_front() else { return Ok(None) };
        self.bytes -= held.batch.bytes();
        held.take(|tag| tag != TAKEN)
    }

    /// Drops the batches whose rows have all expired, and returns whether there were any.
    pub fn drop_expired(&mut self, watermark: Millis) -> bool {
        let before = self.batches.len();
        self.batches.retain(|held| {
            self.bytes -= if held.expiry <= watermark { held.batch.bytes() } else { 0 };
            held.expiry > watermark
        });
        self.batches.len() < before
    }
}
