//! One partition that a reader reads: how far it is, and whether it is idle.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::Position;
use super::decoder::MessageDecoder;
use crate::connector::kafka::queue::{Fetched, Queue};
use crate::connector::{Progress, SourceEvent, SplitId};
use crate::error::{ErrorKind, Result, bail};

const IDLE_AFTER: Duration = Duration::from_secs(60);
const IDLE_AFTER_IF_EMPTY: Duration = Duration::from_secs(5);
/// A split that has had no message for this long wakes with a roll call.
const SILENCE: Duration = Duration::from_secs(1);
const BATCH_BYTES: usize = 4 << 20;

pub enum Fetch {
    Running(Queue),
    /// It waits for a survey from after this time to show where it can go on.
    Interrupted(Instant),
    Finished,
}

pub struct Split {
    pub id: SplitId,
    pub position: Position,
    /// The offset at which this reader began.
    first: i64,
    pub fetch: Fetch,
    pub paused: bool,
    pub idle: bool,
    /// The first of an unbroken series of surveys that found nothing left to read.
    pub quiet_since: Option<Instant>,
    /// When it last had a message, if it has had one.
    heard_at: Option<Instant>,
    /// Whether it has woken, and its message is yet to be read.
    woken: bool,
}

impl Split {
    pub fn new(id: SplitId, position: Position) -> Self {
        Self {
            id,
            first: position.next,
            position,
            fetch: Fetch::Finished,
            paused: false,
            idle: false,
            quiet_since: None,
            heard_at: None,
            woken: false,
        }
    }

    pub fn has_reached_stop(&self) -> bool {
        self.position.stop.is_some_and(|stop| self.position.next >= stop)
    }

    /// The offsets of a bounded scan that this reader has passed.
    pub fn progress(&self) -> Progress {
        let total = self.position.stop.map_or(0, |stop| (stop - self.first).max(0));
        Progress { done: (self.position.next - self.first).clamp(0, total).unsigned_abs(), total: total.unsigned_abs() }
    }

    fn queue(&mut self) -> Option<&mut Queue> {
        if let Fetch::Running(queue) = &mut self.fetch { Some(queue) } else { None }
    }

    fn is_silent(&self, now: Instant) -> bool {
        !self.woken && (self.idle || self.heard_at.is_none_or(|heard_at| now - heard_at >= SILENCE))
    }

    /// Whether a message has come after a silence. It can then be read, and the watermark waits for it.
    pub fn wake(&mut self, now: Instant, mut emit: impl FnMut(SourceEvent)) -> bool {
        let wakes = !self.paused && self.is_silent(now) && self.queue().is_some_and(Queue::has_message);
        if wakes {
            self.woken = true;
            if std::mem::take(&mut self.idle) {
                emit(SourceEvent::Awake(self.id));
            }
        }
        wakes
    }

    /// Decodes up to a batch of what has arrived, and returns what then has become of the split.
    pub fn read(&mut self, decoder: &mut MessageDecoder, rows: usize, now: Instant) -> Result<Option<SourceEvent>> {
        let silent = self.is_silent(now);
        let (Fetch::Running(queue), false) = (&mut self.fetch, self.paused) else { return Ok(None) };
        let Position { partition, next, stop } = &mut self.position;
        let (stop, mut bytes, mut caught_up) = (stop.unwrap_or(i64::MAX), 0, false);
        while *next < stop && decoder.rows() < rows && bytes < BATCH_BYTES && !(silent && queue.has_message()) {
            match queue.pop() {
                None => break,
                Some(Fetched::Message(message)) if message.offset() >= stop => *next = stop,
                Some(Fetched::Message(message)) => {
                    let offset = message.offset();
                    decoder
                        .add(message)
                        .or_else(|cause| decoder.reject(message, format!("{partition} offset {offset}"), cause))?;
                    (*next, caught_up) = (offset + 1, false);
                    (self.heard_at, self.quiet_since, self.woken) = (Some(now), None, false);
                    // Even an empty message counts, so that a run of tombstones ends the turn.
                    bytes += 64 + message.value().map_or(0, <[u8]>::len);
                }
                Some(Fetched::End(offset)) => (*next, caught_up) = (offset.min(stop).max(*next), true),
                Some(Fetched::Failed(error)) if error.kind() != ErrorKind::Transient => return Err(error),
                Some(interruption) => {
                    if let Fetched::Failed(error) = interruption {
                        tracing::warn!("{error}; trying again");
                    }
                    self.fetch = Fetch::Interrupted(now);
                    return Ok(None);
                }
            }
        }
        if self.has_reached_stop() {
            (self.fetch, self.idle) = (Fetch::Finished, false);
            return Ok(Some(SourceEvent::Finished(self.id)));
        }
        Ok(caught_up.then_some(SourceEvent::CaughtUp(self.id)))
    }

    /// Fails unless the partition still holds the next offset, or the table lets a gap be skipped.
    pub fn check_position(&mut self, held: &Range<i64>, skips: bool) -> Result<()> {
        let Position { partition, next, .. } = &mut self.position;
        let loss = if *next < held.start {
            format!("offsets {next} to {} of {partition} were deleted before they were read", held.start - 1)
        } else if *next > held.end {
            format!("{partition} ends at offset {}, but was to be read from offset {next}", held.end)
        } else {
            return Ok(());
        };
        if !skips {
            bail!(External, "{loss}. To go on at its earliest offset, give the table 'scan.lost-offsets' = 'skip'");
        }
        tracing::warn!("{loss}; going on at offset {}", held.start);
        *next = held.start;
        Ok(())
    }

    /// Takes note of what the partition held at some time. A timeout of zero turns idleness off.
    pub fn observe(&mut self, held: &Range<i64>, at: Instant, timeout: Option<Duration>) -> Option<SourceEvent> {
        if self.queue().is_none_or(Queue::has_message) || self.position.next < held.end {
            self.quiet_since = None;
            return std::mem::take(&mut self.idle).then_some(SourceEvent::Awake(self.id));
        }
        let is_empty = held.is_empty() && self.heard_at.is_none();
        let timeout = timeout.unwrap_or(if is_empty { IDLE_AFTER_IF_EMPTY } else { IDLE_AFTER });
        let is_due = !timeout.is_zero() && at - *self.quiet_since.get_or_insert(at) >= timeout;
        (is_due && !std::mem::replace(&mut self.idle, true)).then_some(SourceEvent::Idle(self.id))
    }
}
