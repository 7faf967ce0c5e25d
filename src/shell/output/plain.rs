//! Text with no frame and no colour, in which nothing is cut.

use super::cells::{Cell, Cells};
use super::{Printer, Shape};
use crate::data::Batch;
use crate::data::text::cast_to_text;
use crate::error::Result;
use crate::shell::screen::{self, Live};
use crate::shell::text::{printable, width};

/// A table whose columns are as wide as the values so far.
pub struct Plain {
    /// Until the first rows come.
    header: Option<Vec<String>>,
    widths: Vec<usize>,
    is_number: Vec<bool>,
    cells: Cells,
}

impl Plain {
    pub fn new(shape: Shape) -> Self {
        let fields = shape.schema.fields().iter();
        let (header, is_number): (Vec<_>, _) =
            fields.map(|field| (printable(field.name()).into_owned(), field.data_type().is_numeric())).unzip();
        let widths = header.iter().map(|name| width(name)).collect();
        Self { header: Some(header), widths, is_number, cells: Cells::new(shape) }
    }

    fn flush(&mut self) -> Result<()> {
        self.widths.iter_mut().zip(self.cells.widths()).for_each(|(width, &new)| *width = new.max(*width));
        let mut out = Vec::new();
        if let Some(header) = self.header.take() {
            for line in [header, self.widths.iter().map(|&width| "-".repeat(width)).collect()] {
                self.write_line(line.iter().map(|text| Cell { text, width: width(text), is_null: false }), &mut out);
            }
        }
        self.cells.rows().for_each(|row| self.write_line(row, &mut out));
        self.cells.clear();
        screen::print(&out)
    }

    fn write_line<'a>(&self, cells: impl Iterator<Item = Cell<'a>>, out: &mut Vec<u8>) {
        let mut gap = 0;
        for ((cell, width), &is_number) in cells.zip(&self.widths).zip(&self.is_number) {
            let padding = width - cell.width;
            out.extend(std::iter::repeat_n(b' ', gap + if is_number { padding } else { 0 }));
            out.extend(cell.text.as_bytes());
            gap = 2 + if is_number { 0 } else { padding };
        }
        out.push(b'\n');
    }
}

impl Printer for Plain {
    fn take(&mut self, batch: &Batch, _live: &mut Live) -> Result<()> {
        self.cells.add(batch)?;
        self.flush()
    }

    fn end(&mut self, _live: &mut Live) -> Result<()> {
        self.flush()
    }
}

/// The lines of a plan or a definition, ready to be copied.
pub struct Prose(pub Shape);

impl Printer for Prose {
    fn take(&mut self, batch: &Batch, _live: &mut Live) -> Result<()> {
        let lines = cast_to_text(batch.column(0), self.0.zone)?;
        screen::print(lines.iter().flat_map(|line| [line.unwrap_or_default(), "\n"]).collect::<String>().as_bytes())
    }
}
