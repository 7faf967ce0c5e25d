//! Merging rows into sessions, and the SESSION table function on its own.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::datatypes::SchemaRef;
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::clock::{wall_clock, window_columns};
use super::{WindowAssign, closes_at};
use crate::data::time::{self, Millis};
use crate::data::{Batch, Keys, Row, RowKind, Rows};
use crate::error::Result;
use crate::operator::Context;
use crate::operator::timed::Timed;
use crate::state::{KeyedStore, Slot, Slots, Store};

/// A window and what it holds.
#[derive(Serialize, Deserialize)]
pub(super) struct Span<T> {
    pub start: Millis,
    pub end: Millis,
    pub contents: T,
}

/// One key's windows, in order of their ends.
pub(super) type Spans<T> = VecDeque<Span<T>>;

/// Merges a row's own window with the sessions that it touches, and returns the place of the session that results.
/// That has the contents of the first of them, and the contents of the others go to `absorbed`.
///
/// Sessions that `watermark` has closed are left alone, though they may not have fired yet. The row is late,
/// and the result `None`, if it touches no open session and its own window is closed.
#[inline]
pub(super) fn join_sessions<T: Default>(
    sessions: &mut Spans<T>,
    own: Range<Millis>,
    watermark: Millis,
    zone: Option<Tz>,
    absorbed: &mut Vec<T>,
) -> Option<usize> {
    let is_closed = |end: Millis| closes_at(end, zone) <= watermark;
    let is_behind = |session: &Span<T>| session.end < own.start || is_closed(session.end);
    // Most rows extend the newest session.
    if let Some(newest) = sessions.len().checked_sub(1)
        && sessions[newest].start <= own.start
        && !is_behind(&sessions[newest])
        && (newest == 0 || is_behind(&sessions[newest - 1]))
    {
        sessions[newest].end = own.end.max(sessions[newest].end);
        return Some(newest);
    }
    let (place, mut merged, mut contents) = (sessions.partition_point(is_behind), own.clone(), None);
    while sessions.get(place).is_some_and(|session| session.start <= own.end) {
        let session = sessions.remove(place)?;
        merged = merged.start.min(session.start)..merged.end.max(session.end);
        if contents.is_none() { contents = Some(session.contents) } else { absorbed.push(session.contents) }
    }
    if is_closed(merged.end) {
        return None;
    }
    let place = sessions.partition_point(|session| session.end <= merged.end);
    sessions.insert(place, Span { start: merged.start, end: merged.end, contents: contents.unwrap_or_default() });
    Some(place)
}

/// Sets a key's timer for the end of its first window, or removes the key if it has none left.
pub(super) fn await_end<S: Slots>(store: &mut KeyedStore<S>, slot: Slot, end: Option<Millis>, zone: Option<Tz>) {
    match end {
        Some(end) => store.wake_at(slot, closes_at(end, zone)),
        None => store.remove(slot),
    }
}

type Changes = Vec<(RowKind, Row)>;

/// Holds rows until their session has closed, as its bounds are not known before.
pub(super) struct SessionAssign {
    spec: WindowAssign,
    schema: SchemaRef,
    zone: Option<Tz>,
    gap: Millis,
    sessions: KeyedStore<Vec<Spans<Changes>>>,
    /// The rows of closed sessions that did not fit the last batch.
    ready: VecDeque<Span<(RowKind, Row)>>,
}

impl SessionAssign {
    pub fn new(spec: &WindowAssign, gap: Millis) -> Self {
        let (schema, zone) = (spec.schema(), spec.window_zone());
        Self { spec: spec.clone(), schema, zone, gap, sessions: KeyedStore::default(), ready: VecDeque::new() }
    }
}

impl Timed for SessionAssign {
    fn accept(&mut self, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        let times = wall_clock(self.spec.time.times(&batch, context)?, self.zone);
        let (keys, rows) = (Keys::of(&batch, &self.spec.keys), Rows::encode(batch.columns(), times.len()));
        let mut absorbed = Vec::new();
        for (row, &time) in times.iter().enumerate() {
            let (slot, progress) =
                (self.sessions.entry(keys.get(row)), self.spec.time.progress_at(&batch, row, context));
            let sessions = self.sessions.get_mut(slot);
            match join_sessions(sessions, time..time + self.gap, progress, self.zone, &mut absorbed) {
                Some(place) => {
                    let change = (batch.kind(row), rows.get(row).into());
                    sessions[place].contents.extend(absorbed.drain(..).flatten().chain([change]));
                }
                None => context.count_late(1),
            }
            let end = sessions.front().map(|session| session.end);
            await_end(&mut self.sessions, slot, end, self.zone);
        }
        Ok(())
    }

    fn next_due(&self) -> Option<Millis> {
        if self.ready.is_empty() { self.sessions.next_due() } else { Some(time::START) }
    }

    fn fire(&mut self, progress: Millis, context: &mut Context<'_>) -> Result<()> {
        while self.ready.len() < context.batch_rows
            && let Some(slot) = self.sessions.pop_due(progress)
        {
            let sessions = self.sessions.get_mut(slot);
            if let Some(Span { start, end, contents }) =
                sessions.pop_front_if(|session| closes_at(session.end, self.zone) <= progress)
            {
                self.ready.extend(contents.into_iter().map(|contents| Span { start, end, contents }));
            }
            let end = sessions.front().map(|session| session.end);
            await_end(&mut self.sessions, slot, end, self.zone);
        }
        let rows: Vec<_> = self.ready.drain(..self.ready.len().min(context.batch_rows)).collect();
        let mut columns = Batch::decode(&self.spec.input, rows.iter().map(|row| &*row.contents.1))?.columns().to_vec();
        let (starts, ends) = rows.iter().map(|row| (row.start, row.end)).unzip();
        columns.extend(window_columns(starts, ends, self.zone));
        let kinds = rows.iter().map(|row| row.contents.0).collect();
        context.emit(Batch::new(&self.schema, columns, rows.len())?.with_kinds(kinds));
        Ok(())
    }

    fn stores(&mut self) -> Vec<&mut dyn Store> {
        vec![&mut self.sessions]
    }
}
