//! One subtask's partitions, read in turn.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::Position;
use super::decoder::MessageDecoder;
use super::scout::{SURVEY_INTERVAL, Scout, Survey};
use super::split::{Fetch, Split};
use crate::connector::kafka::Table;
use crate::connector::kafka::client::{self, Cluster, Consumer};
use crate::connector::kafka::queue::{self, Queue};
use crate::connector::kafka::topics::Partition;
use crate::connector::{
    Attendee, DeadLetter, Lag, Positions, Progress, ReaderContext, SourceEvent, SourceReader, SplitId,
};
use crate::error::Result;
use crate::format::Ignored;

/// Surveys further apart than this show an outage or a stalled reader, which does not count towards idleness.
const LONGEST_GAP: Duration = SURVEY_INTERVAL.saturating_mul(3);

pub struct KafkaReader {
    table: Arc<Table>,
    subtask: usize,
    parallelism: usize,
    batch_rows: usize,
    idle_timeout: Option<Duration>,
    waker: Waker,
    /// Made for the first split.
    consumer: Option<Arc<Consumer>>,
    decoder: MessageDecoder,
    splits: Vec<Split>,
    /// The partitions of all subtasks.
    known: BTreeSet<Partition>,
    /// The split that was read last.
    turn: SplitId,
    events: VecDeque<SourceEvent>,
    scout: Arc<Scout>,
    surveyed_at: Option<Instant>,
    attendee: Attendee,
    /// This reader's roll call, while it holds rows back.
    call: Option<Instant>,
    /// Whether idleness was looked at since the other readers were last told.
    owes_answer: bool,
}

impl KafkaReader {
    pub fn new(
        table: Arc<Table>,
        scout: Arc<Scout>,
        decoder: MessageDecoder,
        positions: Vec<Position>,
        context: ReaderContext<'_>,
    ) -> Result<Self> {
        scout.subscribe(context.waker.clone());
        let mut reader = Self {
            subtask: context.subtask,
            parallelism: context.parallelism,
            batch_rows: context.batch_rows.min(table.properties.max_poll_records),
            idle_timeout: table.scan.idle_timeout.or(context.idle_timeout),
            attendee: context.roll_call.attend(context.waker.clone()),
            waker: context.waker,
            table,
            consumer: None,
            decoder,
            splits: Vec::new(),
            known: BTreeSet::new(),
            turn: 0,
            events: VecDeque::new(),
            scout,
            surveyed_at: None,
            call: None,
            owes_answer: false,
        };
        positions.into_iter().try_for_each(|position| reader.add(position))?;
        Ok(reader)
    }

    fn add(&mut self, position: Position) -> Result<()> {
        self.known.insert(position.partition.clone());
        if position.partition.subtask(self.parallelism) != self.subtask {
            return Ok(());
        }
        let split = Split::new(self.splits.len(), position);
        let (id, name, is_finished) = (split.id, split.position.partition.to_string(), split.has_reached_stop());
        self.splits.push(split);
        if !is_finished {
            self.events.push_back(SourceEvent::Added(id, name));
            self.open(id)?;
        }
        Ok(())
    }

    fn open(&mut self, id: SplitId) -> Result<()> {
        let consumer = match &self.consumer {
            Some(consumer) => consumer,
            None => self.consumer.insert(queue::consumer(&self.table.properties, None)?),
        };
        let Split { position, fetch, .. } = &mut self.splits[id];
        *fetch = Fetch::Running(Queue::open(consumer, &position.partition, position.next, self.waker.clone())?);
        Ok(())
    }

    /// Finds new partitions, lost offsets and idle splits.
    fn take_survey(&mut self, survey: &Survey, now: Instant) -> Result<()> {
        if let Some(consumer) = &self.consumer {
            consumer.serve_events();
        }
        for (partition, held) in &survey.offsets {
            if !self.known.contains(partition) {
                self.add(Position { partition: partition.clone(), next: held.start, stop: None })?;
            }
        }
        let follows_gap = self.surveyed_at.replace(survey.asked_at).is_none_or(|previous| now - previous > LONGEST_GAP);
        for id in 0..self.splits.len() {
            let split = &mut self.splits[id];
            let held = &survey.offsets[&split.position.partition];
            split.quiet_since.take_if(|_| follows_gap);
            self.events.extend(split.observe(held, survey.asked_at, self.idle_timeout));
            if matches!(split.fetch, Fetch::Interrupted(since) if since <= survey.asked_at) {
                split.check_position(held, self.table.scan.skips_lost_offsets)?;
                self.open(id)?;
            }
        }
        self.owes_answer = true;
        Ok(())
    }

    /// Whether rows must wait, because a split has woken and the job's idle splits are yet to be looked at.
    fn awaits_roll_call(&mut self, now: Instant) -> bool {
        if self.call.is_none() {
            let wake = |woke, split: &mut Split| split.wake(now, |event| self.events.push_back(event)) || woke;
            self.call = self.splits.iter_mut().fold(false, wake).then(|| self.attendee.call());
        }
        if let Some(call) = self.attendee.open_call() {
            self.scout.request(call);
        }
        self.call.take_if(|call| self.attendee.is_answered(*call));
        self.call.is_some()
    }

    /// Reads the splits in turn, until one has rows.
    fn read(&mut self, now: Instant) -> Result<()> {
        for _ in 0..self.splits.len() {
            self.turn = (self.turn + 1) % self.splits.len();
            let split = &mut self.splits[self.turn];
            let before = split.position.next;
            let change = split.read(&mut self.decoder, self.batch_rows, now)?;
            let batch = self.decoder.finish(&split.position.partition)?;
            if let Some(batch) = batch {
                // The position has moved, so the rows go out with this poll, before any checkpoint.
                self.events.push_front(SourceEvent::Rows(split.id, batch));
                self.events.extend(change);
                break;
            }
            self.events.extend(change);
            if split.position.next != before {
                // More may wait behind what was skipped, and nothing would announce it.
                self.waker.wake_by_ref();
            }
        }
        Ok(())
    }
}

impl SourceReader for KafkaReader {
    fn poll(&mut self) -> Result<SourceEvent> {
        if let Some(event) = self.events.pop_front() {
            return Ok(event);
        }
        if std::mem::take(&mut self.owes_answer) {
            self.attendee.answer(self.surveyed_at.filter(|_| self.splits.iter().any(|split| split.idle)));
        }
        if self.table.scan.stop.is_some() && self.splits.iter().all(|split| matches!(split.fetch, Fetch::Finished)) {
            self.attendee.answer(None);
            return Ok(SourceEvent::End);
        }
        let (survey, now) = (self.scout.latest()?, Instant::now());
        if let Some(survey) = survey.filter(|survey| Some(survey.asked_at) > self.surveyed_at) {
            self.take_survey(&survey, now)?;
            // The runtime passes idleness on when nothing is left to poll. Only then may the others be told.
            self.events.push_back(SourceEvent::Pending);
            self.waker.wake_by_ref();
        } else if !self.awaits_roll_call(now) && self.events.is_empty() {
            self.read(now)?;
        }
        Ok(self.events.pop_front().unwrap_or(SourceEvent::Pending))
    }

    fn locate(&self, row: usize) -> String {
        format!("{} offset {}", self.splits[self.turn].position.partition, self.decoder.offset_of(row))
    }

    fn dead_letters(&mut self) -> Vec<DeadLetter> {
        self.decoder.dead_letters.as_mut().map(std::mem::take).unwrap_or_default()
    }

    fn set_paused(&mut self, split: SplitId, paused: bool) {
        self.splits[split].paused = paused;
    }

    fn positions(&self) -> Positions {
        self.splits.iter().map(|split| split.position.entry()).collect()
    }

    fn ignored(&self) -> Ignored {
        self.decoder.ignored()
    }

    fn lag(&self, split: SplitId) -> Lag {
        let Position { partition, next, stop } = &self.splits[split].position;
        let end = stop.or_else(|| Some(self.scout.latest().ok()??.offsets.get(partition)?.end));
        Lag { records: end.map(|end| (end - next).max(0).unsigned_abs()), bytes: None }
    }

    fn progress(&self) -> Option<Progress> {
        self.table.scan.stop.as_ref().map(|_| self.splits.iter().map(Split::progress).sum())
    }
}

impl Drop for KafkaReader {
    fn drop(&mut self) {
        self.splits.clear();
        client::dispose(self.consumer.take());
    }
}
