//! Framed tables for a terminal: one that scrolls, and one that changes in place.

use super::cells::Cells;
use super::folded::Folded;
use super::grid::{BOTTOM, Grid};
use super::{Presentation, Printer, Shape};
use crate::data::Batch;
use crate::error::Result;
use crate::shell::screen::Live;
use crate::shell::terminal;
use crate::shell::text::{Style, counted, cut};

/// Rows wait for the next frame, to be laid out together, unless there are this many.
const MOST_WAITING: usize = 2_000;
/// The header, the foot, and one line to spare.
const LINES_AROUND_ROWS: usize = 7;

/// The bottom of the frame, and what there is to say below it.
fn foot(grid: &Grid, rows: String, how: Presentation, room: usize) -> [String; 2] {
    let (shown, all) = grid.shown();
    let columns = (shown < all).then(|| format!("{shown} of {all} columns"));
    let switch = if how.is_interactive { r"\x" } else { "-x" };
    let hint = (shown < all || grid.has_cut).then(|| format!("{switch} shows whole rows"));
    let remarks: Vec<_> = [Some(rows), columns, hint].into_iter().flatten().collect();
    [grid.rule(BOTTOM, room), Style::Dim.paint(&cut(&remarks.join(" · "), room)).into_owned()]
}

pub struct Scrolling {
    grid: Grid,
    how: Presentation,
    noun: &'static str,
    waiting: Cells,
    printed: u64,
}

impl Scrolling {
    pub fn new(shape: Shape, how: Presentation) -> Self {
        let noun = if shape.has_op { "change" } else { "row" };
        Self { grid: Grid::new(&shape), how, noun, waiting: Cells::new(shape), printed: 0 }
    }
}

impl Printer for Scrolling {
    fn take(&mut self, batch: &Batch, live: &mut Live) -> Result<()> {
        self.waiting.add(batch)?;
        if self.waiting.rows().len() >= MOST_WAITING { self.refresh(live) } else { Ok(()) }
    }

    fn refresh(&mut self, live: &mut Live) -> Result<()> {
        let (room, new_rows) = (terminal::size().columns, self.waiting.rows().len() as u64);
        let (mut finished, mut body) = (String::new(), Vec::new());
        if new_rows > 0 {
            let old_bottom = (self.printed > 0).then(|| self.grid.rule(BOTTOM, room));
            if self.grid.fit(&self.waiting, room) || self.printed == 0 {
                finished.extend(old_bottom.into_iter().chain(self.grid.header(room)).map(|line| line + "\n"));
            }
            self.grid.write_rows(&self.waiting, &mut finished);
            self.printed += new_rows;
            self.waiting.clear();
        } else if self.printed == 0 {
            // The header can still change with the first rows.
            self.grid.fit(&self.waiting, room);
            body = self.grid.header(room);
            body.pop();
        }
        body.extend(foot(&self.grid, counted(self.printed, self.noun), self.how, room));
        live.show(&finished, body)
    }
}

/// As many of an updating table's first rows as the terminal has room for.
pub struct InPlace {
    grid: Grid,
    how: Presentation,
    cells: Cells,
    /// A final table is still to come, for which this one must not be taken.
    is_provisional: bool,
}

impl InPlace {
    pub fn new(shape: Shape, how: Presentation, is_provisional: bool) -> Self {
        Self { grid: Grid::new(&shape), how, cells: Cells::new(shape), is_provisional }
    }

    pub fn draw(&mut self, table: &Folded, status_lines: usize, live: &mut Live) -> Result<()> {
        let size = terminal::size();
        self.cells.clear();
        if let Some(first) = table.batches(size.rows.saturating_sub(LINES_AROUND_ROWS + status_lines).max(1)).next() {
            self.cells.add(&first?)?;
        }
        self.grid.fit(&self.cells, size.columns);
        self.grid.has_cut = false;
        let mut body = self.grid.header(size.columns);
        let mut rows = String::new();
        self.grid.write_rows(&self.cells, &mut rows);
        body.extend(rows.lines().map(str::to_owned));
        let (shown, all) = (self.cells.rows().len() as u64, counted(table.len(), "row"));
        let rows = if shown < table.len() { format!("{shown} of {all}") } else { all };
        let rows = rows + if self.is_provisional { " · not final" } else { "" };
        body.extend(foot(&self.grid, rows, self.how, size.columns));
        live.show("", body)
    }
}
