//! Rows as printable text.

use std::ops::Range;

use super::Shape;
use crate::data::Batch;
use crate::data::text::cast_to_text;
use crate::error::Result;
use crate::shell::text::{printable, width};

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub text: &'a str,
    pub width: usize,
    pub is_null: bool,
}

/// All their text is in one buffer.
pub struct Cells {
    shape: Shape,
    text: String,
    /// Row after row: where each cell's text is, how wide it is, and whether it is NULL.
    cells: Vec<(Range<usize>, usize, bool)>,
}

impl Cells {
    pub fn new(shape: Shape) -> Self {
        Self { shape, text: String::new(), cells: Vec::new() }
    }

    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        let columns = batch.columns().iter().map(|column| cast_to_text(column, self.shape.zone));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let mut columns: Vec<_> = columns.iter().map(IntoIterator::into_iter).collect();
        for _ in 0..batch.num_rows() {
            for value in columns.iter_mut().filter_map(Iterator::next) {
                let (start, text) = (self.text.len(), printable(value.unwrap_or("NULL")));
                self.text += &text;
                self.cells.push((start..self.text.len(), width(&text), value.is_none()));
            }
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.cells.clear();
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = impl Iterator<Item = Cell<'_>>> {
        self.cells.chunks(self.shape.schema.fields().len().max(1)).map(|row| {
            row.iter().map(|(range, width, is_null)| Cell {
                text: &self.text[range.clone()],
                width: *width,
                is_null: *is_null,
            })
        })
    }

    /// Of each column, that of its widest cell.
    pub fn widths(&self) -> Vec<usize> {
        let mut widths = vec![0; self.shape.schema.fields().len()];
        for row in self.rows() {
            widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width.max(*width));
        }
        widths
    }
}
