//! The window table functions on their own.

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::SchemaRef;
use chrono_tz::Tz;

use super::clock::{wall_clock, window_columns, window_fields, zone_of};
use super::grid::{Grid, Layout, WindowId};
use super::sessions::SessionAssign;
use super::{TimeSource, Window};
use crate::data::time::Millis;
use crate::data::{Batch, types};
use crate::error::Result;
use crate::operator::input::named_columns;
use crate::operator::timed::Timed;
use crate::operator::{Context, Operator};

/// Emits each row once for each of its windows, with `window_start`, `window_end` and `window_time`.
///
/// Only SESSION has state and drops late rows. It emits a row when the row's session closes.
#[derive(Clone, Debug)]
pub struct WindowAssign {
    pub input: SchemaRef,
    /// SESSION's partition.
    pub keys: Vec<usize>,
    pub window: Window,
    pub time: TimeSource,
    /// The session's zone, which windows over TIMESTAMP_LTZ and processing time follow.
    pub zone: Tz,
}

impl WindowAssign {
    pub fn schema(&self) -> SchemaRef {
        types::schema(named_columns(&self.input, 0..self.input.fields().len()).chain(window_fields(self.window_zone())))
    }

    pub fn build(&self) -> Box<dyn Operator> {
        match self.window.layout() {
            Layout::Grid(grid) => {
                let (schema, zone) = (self.schema(), self.window_zone());
                Box::new(GridAssign { schema, time: self.time, zone, grid, unfinished: None })
            }
            Layout::Sessions { gap } => SessionAssign::new(self, gap).driven_by(self.time),
        }
    }

    pub(super) fn window_zone(&self) -> Option<Tz> {
        zone_of(self.time, &self.input, self.zone)
    }
}

struct GridAssign {
    schema: SchemaRef,
    time: TimeSource,
    zone: Option<Tz>,
    grid: Grid,
    unfinished: Option<Cursor>,
}

/// How far a batch has been emitted.
struct Cursor {
    batch: Batch,
    times: ScalarBuffer<Millis>,
    row: usize,
    /// How many of that row's windows are done.
    done: WindowId,
}

impl Operator for GridAssign {
    fn on_batch(&mut self, _input: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        let times = wall_clock(self.time.times(&batch, context)?, self.zone);
        self.unfinished = Some(Cursor { batch, times, row: 0, done: 0 });
        self.resume(context)
    }

    fn is_busy(&self) -> bool {
        self.unfinished.is_some()
    }

    fn resume(&mut self, context: &mut Context<'_>) -> Result<()> {
        let Some(mut cursor) = self.unfinished.take() else { return Ok(()) };
        let (mut rows, mut starts, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        while cursor.row < cursor.times.len() && rows.len() < context.batch_rows {
            let mut windows = self.grid.windows_at(cursor.times[cursor.row]);
            windows.start += cursor.done;
            for window in windows.by_ref().take(context.batch_rows - rows.len()) {
                let bounds = self.grid.bounds(window);
                rows.push(cursor.row as u32);
                starts.push(bounds.start);
                ends.push(bounds.end);
                cursor.done += 1;
            }
            if windows.is_empty() {
                (cursor.row, cursor.done) = (cursor.row + 1, 0);
            }
        }
        let each_once = rows.iter().copied().eq(0..cursor.times.len() as u32);
        let rows = if each_once { cursor.batch.clone() } else { cursor.batch.take(&rows.into())? };
        let columns = rows.columns().iter().cloned().chain(window_columns(starts, ends, self.zone));
        context.emit(rows.with_columns(&self.schema, columns.collect())?);
        self.unfinished = (cursor.row < cursor.times.len()).then_some(cursor);
        Ok(())
    }
}
