//! Reads a file on a thread of its own, if it is remote, compressed or a container.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::RecordBatch;

use super::FileSource;
use super::cursor::{Cursor, Piece, Text};
use super::file::TableFile;
use super::lines::Lines;
use super::position::Position;
use crate::connector::feed::{Feed, Supply};
use crate::error::{Result, error};
use crate::format::Ignored;
use crate::format::container::{Container, Reading};

/// The most rows of a feed's batches. It decodes ahead, so they are settled at its start.
#[derive(Clone, Copy)]
pub struct BatchRows {
    pub first: usize,
    pub later: usize,
}

pub fn start(source: &FileSource, file: &TableFile, from: &Position, rows: BatchRows) -> Feed<Piece> {
    let (source, file, from) = (source.clone(), file.clone(), from.clone());
    Feed::start("reader", move |supply| {
        let Some(container) = source.table.format.container() else {
            return read_text(&source, &file, from, rows, supply);
        };
        let reading =
            Reading { columns: &source.decoded_columns, skipped_rows: from.offset as usize, batch_rows: rows.later };
        // The libraries that decode containers panic at some kinds of damage.
        let read =
            catch_unwind(AssertUnwindSafe(|| read_container(container, &file, from, &reading, rows.first, supply)));
        let read = read.unwrap_or_else(|_| Err(error!(Data, "the file is too damaged to be decoded")));
        read.map_err(|error| error.at(file.show()))
    })
}

fn read_text(
    source: &FileSource,
    file: &TableFile,
    mut at: Position,
    rows: BatchRows,
    supply: &mut Supply<Piece>,
) -> Result<()> {
    let (text, packed_bytes) = file.text(at.size, at.offset)?;
    let (mut cursor, mut lines) = (Cursor::new(Text::Stream(text), source)?, Lines::default());
    let mut batch_rows = rows.first;
    while !at.is_finished() {
        let mut piece = cursor.decode(&at, at.end, batch_rows).map_err(|failure| failure.explain(file, at.size))?;
        piece.after.passed_bytes = (!file.is_plain_text()).then(|| packed_bytes.get());
        at = piece.after.clone();
        batch_rows = rows.later;
        supply.send(lines.place_rejected(file, piece))?;
    }
    Ok(())
}

/// Offsets count rows.
fn read_container(
    container: &dyn Container,
    file: &TableFile,
    mut at: Position,
    reading: &Reading<'_>,
    first_rows: usize,
    supply: &mut Supply<Piece>,
) -> Result<()> {
    let mut batches = container.read(file.table.store.open(&file.name, at.size)?, reading)?.fuse();
    let first_batches = match batches.next().transpose()? {
        Some((batch, passed_bytes)) if batch.num_rows() > first_rows => {
            let rest = batch.slice(first_rows, batch.num_rows() - first_rows);
            vec![(batch.slice(0, first_rows), passed_bytes), (rest, passed_bytes)]
        }
        whole => Vec::from_iter(whole),
    };
    let mut batches = first_batches.into_iter().map(Ok).chain(batches).peekable();
    while !at.is_finished() {
        let no_rows = || Ok((RecordBatch::new_empty(reading.columns.clone()).into(), at.size));
        let (batch, passed_bytes) = batches.next().unwrap_or_else(no_rows)?;
        let offsets = (at.offset..).take(batch.num_rows()).collect();
        (at.offset, at.passed_bytes) = (at.offset + batch.num_rows() as u64, Some(passed_bytes));
        if batches.peek().is_none() {
            at.end = at.offset;
        }
        supply.send(Piece { batch, offsets, ignored: Ignored::default(), rejected: Vec::new(), after: at.clone() })?;
    }
    Ok(())
}
