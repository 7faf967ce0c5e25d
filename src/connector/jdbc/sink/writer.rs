//! One subtask of the sink.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::apply::apply;
use super::changes::{Buffer, Changes};
use crate::connector::jdbc::Table;
use crate::connector::jdbc::link::{Agent, Link};
use crate::connector::{Prepared, SinkWriter};
use crate::data::Batch;
use crate::error::Result;
use crate::state;

/// With this much waiting for the write before it, the job slows down.
const BACKLOG_BYTES: usize = 4 << 20;

/// Keeps its rows until a checkpoint takes them to the committer.
pub struct HoldingWriter(Buffer);

impl HoldingWriter {
    pub fn new(table: &Table) -> Self {
        Self(Buffer::new(&table.columns, &table.primary_key))
    }
}

impl SinkWriter for HoldingWriter {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.0.push(batch)
    }

    fn poll_prepare(&mut self, _last: bool) -> Result<Poll<Prepared>> {
        Ok(Poll::Ready(self.0.take()?.iter().map(|changes| state::encode(changes).into()).collect()))
    }

    fn pending_bytes(&self) -> usize {
        self.0.bytes
    }
}

/// Writes its rows as they come, one transaction at a time. The next holds all that came meanwhile.
pub struct EagerWriter {
    table: Arc<Table>,
    buffer: Buffer,
    agent: Agent<Changes, ()>,
    is_writing: bool,
    last_write: Instant,
    /// Whether a checkpoint waits for the rows before it.
    flushes: bool,
    waker: Waker,
}

impl EagerWriter {
    pub fn start(table: &Arc<Table>, flushes: bool, waker: Waker) -> Self {
        let target = Arc::clone(table);
        let agent = Agent::start(Link::new(table, table.sink.retries).known_to_answer(), move |attempt, changes| {
            attempt.connection.begin()?;
            apply(attempt.connection, &target, std::slice::from_ref(changes))?;
            attempt.commit()
        });
        let buffer = Buffer::new(&table.columns, &table.primary_key);
        Self { table: Arc::clone(table), buffer, agent, is_writing: false, last_write: Instant::now(), flushes, waker }
    }

    fn is_due(&self) -> bool {
        let options = &self.table.sink;
        self.buffer.bytes >= BACKLOG_BYTES
            || options.flush_rows.is_some_and(|rows| self.buffer.rows >= rows.get())
            || options.flush_interval.is_some_and(|interval| self.last_write.elapsed() >= interval)
    }

    /// Starts the next write, if the last has ended and there is reason to. It is ready if none is running.
    fn advance(&mut self, takes_all: bool) -> Result<Poll<()>> {
        while !self.is_writing || self.agent.poll(&self.waker)?.is_ready() {
            self.is_writing = false;
            let changes = match takes_all {
                true => self.buffer.take()?,
                false if self.is_due() => self.buffer.take_whole_updates()?,
                false => None,
            };
            let Some(changes) = changes else { return Ok(Poll::Ready(())) };
            self.agent.request(changes);
            (self.is_writing, self.last_write) = (true, Instant::now());
        }
        Ok(Poll::Pending)
    }
}

impl SinkWriter for EagerWriter {
    fn poll_ready(&mut self) -> Result<Poll<()>> {
        let written = self.advance(false)?;
        Ok(if self.buffer.bytes < BACKLOG_BYTES { Poll::Ready(()) } else { written })
    }

    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.buffer.push(batch)
    }

    fn poll_prepare(&mut self, last: bool) -> Result<Poll<Prepared>> {
        let flushed = if self.flushes || last { self.advance(true)? } else { Poll::Ready(()) };
        Ok(flushed.map(|()| Vec::new()))
    }
}
