//! Reads a file on a thread of its own, if it is remote, compressed or a container.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::task::Waker;

use super::FileSource;
use super::cursor::{Cursor, Piece, Text};
use super::file::TableFile;
use super::lines::Lines;
use super::position::Position;
use crate::connector::filesystem::spawn;
use crate::data::Batch;
use crate::error::{Result, error};
use crate::format::Ignored;
use crate::format::container::{Container, Reading};

/// The thread ends when this is dropped.
pub struct Feed(Receiver<Result<Piece>>);

impl Feed {
    pub fn start(
        source: &FileSource,
        file: &TableFile,
        from: &Position,
        batch_rows: usize,
        waker: &Waker,
    ) -> Result<Self> {
        let (source, file, from, waker) = (source.clone(), file.clone(), from.clone(), waker.clone());
        let (sender, pieces) = mpsc::sync_channel(2);
        spawn("reader", move || {
            let send = |piece| sender.send(piece).map(|()| waker.wake_by_ref()).is_ok();
            let outcome = match source.table.format.container() {
                Some(container) => {
                    let reading =
                        Reading { columns: &source.decoded_columns, skipped_rows: from.offset as usize, batch_rows };
                    read_container(container, &file, from, &reading, &send).map_err(|error| error.at(file.show()))
                }
                None => read_text(&source, &file, from, batch_rows, &send),
            };
            if let Err(error) = outcome {
                send(Err(error));
            }
        })?;
        Ok(Self(pieces))
    }

    pub fn next(&self, file: &TableFile) -> Result<Option<Piece>> {
        match self.0.try_recv() {
            Ok(piece) => piece.map(Some),
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => {
                Err(error!(Data, "{}: the file is too damaged to be decoded", file.show()))
            }
        }
    }
}

/// Returns whether anyone still listens.
type Send<'a> = &'a dyn Fn(Result<Piece>) -> bool;

fn read_text(source: &FileSource, file: &TableFile, mut at: Position, batch_rows: usize, send: Send<'_>) -> Result<()> {
    let mut cursor = Cursor::new(Text::Stream(file.text(at.size, at.offset)?), source)?;
    let mut lines = Lines::default();
    while !at.is_finished() {
        let piece = cursor.decode(&at, at.end, batch_rows).map_err(|failure| failure.explain(file, at.size))?;
        at = piece.after.clone();
        if !send(Ok(lines.place_rejected(file, piece))) {
            break;
        }
    }
    Ok(())
}

/// Offsets count rows.
fn read_container(
    container: &dyn Container,
    file: &TableFile,
    mut at: Position,
    reading: &Reading<'_>,
    send: Send<'_>,
) -> Result<()> {
    let mut batches = container.read(file.table.store.open(&file.name, at.size)?, reading)?.peekable();
    while !at.is_finished() {
        let no_rows = || Ok(Batch::from(arrow::array::RecordBatch::new_empty(reading.columns.clone())));
        let batch = batches.next().unwrap_or_else(no_rows)?;
        let offsets = (at.offset..).take(batch.num_rows()).collect();
        at.offset += batch.num_rows() as u64;
        if batches.peek().is_none() {
            at.end = at.offset;
        }
        if !send(Ok(Piece { batch, offsets, ignored: Ignored::default(), rejected: Vec::new(), after: at.clone() })) {
            break;
        }
    }
    Ok(())
}
