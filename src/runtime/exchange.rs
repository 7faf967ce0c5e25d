//! Events between chains: how they are addressed, and how a receiver merges them.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::UInt32Array;
use serde::{Deserialize, Serialize};

use super::graph::{Fan, Partitioning};
use super::input_progress::InputProgress;
use super::pace::Time;
use super::watermark::Watermarks;
use crate::data::{BATCH_BYTES, Batch, KeyGroups, Keys, time};
use crate::error::Result;
use crate::operator::Event;

/// An event for one worker. Timely counts envelopes, so a watermark weighs as much as a batch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Envelope {
    pub to: usize,
    pub from: usize,
    pub event: Event,
}

/// One subtask's end of an edge between chains.
pub struct Sender {
    from: usize,
    partitioning: Partitioning,
    fan: Fan,
    pub outbox: Vec<Envelope>,
}

impl Sender {
    pub fn new(
        partitioning: &Partitioning,
        (from, senders): (usize, usize),
        receivers: usize,
        key_groups: KeyGroups,
    ) -> Self {
        let owners = (0..receivers).flat_map(|to| key_groups.owned_by(to, receivers).map(move |_| to)).collect();
        let fan = Fan { receivers: partitioning.receivers((from, senders), receivers), owners, turn: from };
        Self { from, partitioning: partitioning.clone(), fan, outbox: Vec::new() }
    }

    pub fn send(&mut self, event: Event) -> Result<()> {
        let (from, receivers) = (self.from, self.fan.receivers.clone());
        let Event::Batch(batch) = event else {
            self.outbox.extend(receivers.map(|to| Envelope { to, from, event: event.clone() }));
            return Ok(());
        };
        let rows = batch.num_rows();
        let shares = match &self.partitioning {
            Partitioning::Custom(partitioner) => partitioner.split(batch, &self.fan)?,
            Partitioning::Hash(key) if receivers.len() > 1 => by_key(&batch, key, &self.fan, |_| false)?,
            Partitioning::HashOrTruncate(key) if receivers.len() > 1 => {
                by_key(&batch, key, &self.fan, |row| batch.is_truncate(row, key[key.len() - 1]))?
            }
            _ => vec![batch],
        };
        self.fan.turn += rows;
        let shares = receivers.zip(shares).filter(|(_, share)| !share.is_empty());
        self.outbox.extend(shares.map(|(to, share)| Envelope { to, from, event: Event::Batch(share) }));
        Ok(())
    }
}

fn by_key(batch: &Batch, columns: &[usize], fan: &Fan, is_for_all: impl Fn(usize) -> bool) -> Result<Vec<Batch>> {
    let key_groups = KeyGroups(fan.owners.len());
    let usual_rows = batch.num_rows() / fan.receivers.len() * 9 / 8;
    let mut rows: Vec<_> = fan.receivers.clone().map(|_| Vec::with_capacity(usual_rows)).collect();
    for (row, key) in (0..).zip(Keys::of(batch, columns).iter()) {
        if is_for_all(row as usize) {
            rows.iter_mut().for_each(|share| share.push(row));
        } else {
            rows[fan.owners[key_groups.group_of(key)]].push(row);
        }
    }
    let share = |rows: Vec<u32>| {
        if rows.len() == batch.num_rows() { Ok(batch.clone()) } else { batch.take(&UInt32Array::from(rows)) }
    };
    rows.into_iter().map(share).collect()
}

impl Partitioning {
    /// The subtasks that a sender may send rows to, and so sends its watermarks to.
    pub(super) fn receivers(&self, (sender, senders): (usize, usize), parallelism: usize) -> Range<usize> {
        match self {
            Self::Forward => sender % parallelism..sender % parallelism + 1,
            Self::Hash(_) | Self::HashOrTruncate(_) => 0..parallelism,
            Self::Custom(partitioner) => partitioner.receivers(sender, senders, parallelism),
        }
    }
}

struct Arrival {
    time: Time,
    channel: usize,
    event: Event,
}

/// How much some batches hold.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub rows: usize,
    pub bytes: usize,
}

impl Load {
    fn add(&mut self, event: &Event) {
        if let Event::Batch(batch) = event {
            self.rows += batch.num_rows();
            self.bytes += batch.bytes();
        }
    }

    pub fn exceeds(self, limit: Self) -> bool {
        self.rows > limit.rows || self.bytes > limit.bytes
    }
}

/// The receiving end of all edges into one subtask of a chain.
pub struct Inbox {
    /// The operator input that each edge feeds.
    inputs: Vec<usize>,
    senders_per_edge: usize,
    queue: VecDeque<Arrival>,
    /// What was sent after the checkpoint that this chain has yet to take.
    held: Vec<Arrival>,
    pub queue_load: Load,
    pub held_load: Load,
    watermarks: Watermarks,
    progress: InputProgress,
    open_channels: usize,
    idle: bool,
    ended: bool,
}

impl Inbox {
    /// `edges` has each edge's operator input, and the workers that send here along it.
    pub fn new(edges: &[(usize, Vec<usize>)], workers: usize) -> Self {
        let mut watermarks = Watermarks::default();
        let mut channels = Vec::new();
        for (edge, (input, senders)) in edges.iter().enumerate() {
            channels.extend(senders.iter().map(|sender| (edge * workers + sender, *input)));
        }
        channels.iter().for_each(|&(channel, _)| watermarks.add(channel, time::START));
        Self {
            inputs: edges.iter().map(|(input, _)| *input).collect(),
            senders_per_edge: workers,
            queue: VecDeque::new(),
            held: Vec::new(),
            queue_load: Load::default(),
            held_load: Load::default(),
            watermarks,
            open_channels: channels.len(),
            progress: InputProgress::new(channels.into_iter()),
            idle: false,
            ended: false,
        }
    }

    pub fn receive(&mut self, edge: usize, time: Time, envelope: Envelope, epoch: u64) {
        let arrival = Arrival { time, channel: edge * self.senders_per_edge + envelope.from, event: envelope.event };
        if time.epoch() > epoch {
            self.held_load.add(&arrival.event);
            self.held.push(arrival);
        } else {
            self.enqueue(arrival);
        }
    }

    fn enqueue(&mut self, arrival: Arrival) {
        self.queue_load.add(&arrival.event);
        self.queue.push_back(arrival);
    }

    /// The chain has taken its checkpoint.
    pub fn release_held(&mut self) {
        self.held_load = Load::default();
        std::mem::take(&mut self.held).into_iter().for_each(|arrival| self.enqueue(arrival));
    }

    /// The earliest time of anything that waits.
    pub fn earliest(&self) -> Option<Time> {
        self.queue.iter().chain(&self.held).map(|arrival| arrival.time).min()
    }

    /// Moves the next events to the chain's first operator, with their input. Returns whether there were any.
    ///
    /// Small batches are merged. The watermarks between them take effect after the merged batch,
    /// which changes no result, because a row that is late carries its own watermark.
    pub fn deliver(&mut self, batch_rows: usize, to: &mut VecDeque<(usize, Event)>) -> Result<bool> {
        let waiting = self.queue.len();
        let most_merged = Load { rows: batch_rows / 4, bytes: BATCH_BYTES / 4 };
        let mut batches = Vec::new();
        let mut merged = Load::default();
        let mut input = 0;
        while let Some(Arrival { channel, event, .. }) = self.queue.front() {
            match *event {
                Event::Batch(ref batch) => {
                    let next_input = self.inputs[channel / self.senders_per_edge];
                    let mut with_next = merged;
                    with_next.add(event);
                    // Rust values are not merged, which would copy them.
                    let merges = next_input == input && batch.payload().is_none() && !with_next.exceeds(most_merged);
                    if merged.rows > 0 && !merges {
                        break;
                    }
                    merged = with_next;
                    input = next_input;
                    batches.push(batch.clone());
                }
                Event::Watermark(watermark) => self.watermarks.raise(*channel, watermark),
                Event::Idle(idle) => self.watermarks.set_idle(*channel, idle),
                Event::End => self.open_channels -= 1,
                Event::InputProgress(_) => {}
            }
            self.progress.note(*channel, event);
            self.queue.pop_front();
        }
        self.queue_load.rows -= merged.rows;
        self.queue_load.bytes -= merged.bytes;
        let idle = self.watermarks.are_all_idle();
        let was_idle = std::mem::replace(&mut self.idle, idle);
        let watermark = if self.watermarks.is_empty() { Some(time::END) } else { self.watermarks.advance() };
        let ends = self.open_channels == 0 && !std::mem::replace(&mut self.ended, true);
        if self.queue.len() == waiting && !ends {
            return Ok(false);
        }
        to.extend((was_idle && !idle).then_some((0, Event::Idle(false))));
        if merged.rows > 0 {
            to.push_back((input, Event::Batch(Batch::concat(&batches)?)));
        }
        if !ends {
            to.extend(self.progress.news());
        }
        to.extend(watermark.map(|watermark| (0, Event::Watermark(watermark))));
        to.extend((idle && !was_idle).then_some((0, Event::Idle(true))));
        to.extend(ends.then_some((0, Event::End)));
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;
    use arrow::datatypes::DataType;

    use super::*;
    use crate::data::types;

    #[test]
    fn wide_rows_count_by_their_bytes_and_are_not_merged_into_a_large_batch() {
        let wide = Arc::new(StringArray::from(vec!["x".repeat(BATCH_BYTES / 10)]));
        let batch = Batch::new(&types::schema([("wide", DataType::Utf8)]), vec![wide], 1).unwrap();
        let mut inbox = Inbox::new(&[(0, vec![0])], 1);
        for epoch in [0, 0, 0, 1] {
            inbox.receive(0, Time::new(epoch, 0), Envelope { to: 0, from: 0, event: Event::Batch(batch.clone()) }, 0);
        }
        assert_eq!((inbox.queue_load.bytes, inbox.held_load.bytes), (3 * batch.bytes(), batch.bytes()));
        let mut delivered = VecDeque::new();
        inbox.deliver(8192, &mut delivered).unwrap();
        assert!(matches!(&delivered[0], (0, Event::Batch(merged)) if merged.num_rows() == 2));
        inbox.release_held();
        assert_eq!((inbox.queue_load.bytes, inbox.held_load.bytes), (2 * batch.bytes(), 0));
    }
}
