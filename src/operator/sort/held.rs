//! Rows that wait for their time in the batches in which they came.
//!
//! On a backlog a row waits only for a moment. Sorting the positions of all that are due together, and copying each value
//! once, is several times faster than a way through the sorted state.

use std::collections::VecDeque;

use arrow::array::Array;
use arrow::buffer::ScalarBuffer;
use arrow::compute::interleave;

use crate::data::time::Millis;
use crate::data::{Batch, Rows};
use crate::error::Result;
use crate::operator::room::Room;

/// A batch with what decides the order of its rows.
pub struct Arrived {
    pub batch: Batch,
    pub times: ScalarBuffer<Millis>,
    pub keys: Rows,
    /// How many rows have arrived before it.
    pub arrivals: u64,
}

struct Waiting {
    arrived: Arrived,
    row_bytes: Vec<usize>,
    /// The rows that are not due yet, in order of time.
    rows: VecDeque<u32>,
}

impl Waiting {
    fn take_until(&mut self, time: Millis) -> impl Iterator<Item = u32> {
        let due = self.rows.partition_point(|&row| self.arrived.times[row as usize] <= time);
        self.rows.drain(..due)
    }
}

#[derive(Default)]
pub struct Held {
    batches: Vec<Waiting>,
    pub bytes: usize,
    /// The rows that are being emitted, in order, each as its time and the positions of its batch and itself.
    due: VecDeque<(Millis, u32, u32)>,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn add(&mut self, arrived: Arrived) {
        let mut rows = Vec::from_iter(0..arrived.times.len() as u32);
        rows.sort_by_key(|&row| arrived.times[row as usize]);
        self.bytes += arrived.batch.bytes();
        self.batches.push(Waiting { row_bytes: arrived.batch.row_bytes(), arrived, rows: rows.into() });
    }

    /// Hands over the rows up to a time, batch by batch. No rows may be due.
    pub fn take_until(&mut self, time: Millis, mut take: impl FnMut(&Arrived, &[u32]) -> Result<()>) -> Result<()> {
        for waiting in &mut self.batches {
            let rows = Vec::from_iter(waiting.take_until(time));
            if !rows.is_empty() {
                take(&waiting.arrived, &rows)?;
            }
        }
        self.drop_used_batches();
        Ok(())
    }

    /// The next batch's worth of the rows up to a time, in order, and the time of the last of them.
    pub fn next_until(&mut self, time: Millis, mut room: Room) -> Result<Option<(Batch, Millis)>> {
        if self.due.is_empty() {
            self.sort_due(time);
        }
        let (mut places, mut last_time) = (Vec::new(), None);
        while room.is_left()
            && let Some((time, batch, row)) = self.due.pop_front()
        {
            room.take(self.batches[batch as usize].row_bytes[row as usize]);
            places.push((batch as usize, row as usize));
            last_time = Some(time);
        }
        let Some(last_time) = last_time else { return Ok(None) };
        let schema = self.batches[0].arrived.batch.records().schema_ref();
        let column = |column: usize| {
            let parts = self.batches.iter().map(|waiting| waiting.arrived.batch.column(column).as_ref());
            interleave(&parts.collect::<Vec<&dyn Array>>(), &places)
        };
        let columns = (0..schema.fields().len()).map(column).collect::<Result<_, _>>()?;
        let batch = Batch::new(schema, columns, places.len())?;
        if self.due.is_empty() {
            self.drop_used_batches();
        }
        Ok(Some((batch, last_time)))
    }

    /// Whether [`next_until`](Self::next_until) has more to give.
    pub fn is_emitting(&self) -> bool {
        !self.due.is_empty()
    }

    /// Both sorts are stable, which keeps rows that tie in order of arrival.
    fn sort_due(&mut self, time: Millis) {
        let mut due = Vec::new();
        for (batch, waiting) in (0..).zip(&mut self.batches) {
            let times = waiting.arrived.times.clone();
            due.extend(waiting.take_until(time).map(|row| (times[row as usize], batch, row)));
        }
        due.sort_by_key(|&(time, ..)| time);
        let key = |&(_, batch, row): &(Millis, u32, u32)| self.batches[batch as usize].arrived.keys.get(row as usize);
        due.chunk_by_mut(|a, b| a.0 == b.0).for_each(|peers| peers.sort_by_key(key));
        self.due = due.into();
    }

    fn drop_used_batches(&mut self) {
        self.batches.retain(|waiting| {
            self.bytes -= if waiting.rows.is_empty() { waiting.arrived.batch.bytes() } else { 0 };
            !waiting.rows.is_empty()
        });
    }
}
