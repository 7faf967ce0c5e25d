//! A row as a block, with a line for each column.

use std::fmt::Write;

use super::cells::Cells;
use super::{Printer, Shape};
use crate::data::Batch;
use crate::error::Result;
use crate::shell::screen::{self, Live};
use crate::shell::terminal::{self, Stream};
use crate::shell::text::{Style, grouped, printable, width, wrap};

/// Values wrap at no less than this.
const LEAST_ROOM: usize = 10;

pub struct Expanded {
    names: Vec<String>,
    cells: Cells,
    rows: u64,
}

impl Expanded {
    pub fn new(shape: Shape) -> Self {
        let names = shape.schema.fields().iter().map(|field| printable(field.name()).into_owned()).collect();
        Self { names, cells: Cells::new(shape), rows: 0 }
    }
}

fn paint(style: Style, text: &str) -> std::borrow::Cow<'_, str> {
    if Stream::Out.is_terminal() { style.paint(text) } else { text.into() }
}

impl Printer for Expanded {
    fn take(&mut self, batch: &Batch, _live: &mut Live) -> Result<()> {
        self.cells.clear();
        self.cells.add(batch)?;
        let indent = self.names.iter().map(|name| width(name)).max().unwrap_or(0);
        let columns = if Stream::Out.is_terminal() { terminal::size().columns } else { usize::MAX };
        let (room, bar, mut out) =
            (columns.saturating_sub(indent + 3).max(LEAST_ROOM), paint(Style::Dim, "│"), String::new());
        for row in self.cells.rows() {
            self.rows += 1;
            _ = writeln!(out, "{}", paint(Style::Dim, &format!("── row {} ──", grouped(self.rows))));
            for (name, cell) in self.names.iter().zip(row) {
                let names = std::iter::once(name.as_str()).chain(std::iter::repeat(""));
                let lines = if cell.width <= room { vec![cell.text] } else { wrap(cell.text, room) };
                for (name, line) in names.zip(lines) {
                    let value = if cell.is_null { paint(Style::Dim, line) } else { line.into() };
                    _ = writeln!(out, "{}{} {bar} {value}", paint(Style::Bold, name), " ".repeat(indent - width(name)));
                }
            }
        }
        screen::print_styled(&out)
    }

    fn end(&mut self, _live: &mut Live) -> Result<()> {
        if self.rows > 0 { Ok(()) } else { screen::print_styled(&format!("{}\n", paint(Style::Dim, "0 rows"))) }
    }
}
