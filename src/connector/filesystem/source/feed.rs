//! Reads a file that cannot be read at any offset, and so is costly to open again.

use std::task::{Poll, Waker};

use super::FileSource;
use super::container::ContainerCursor;
use super::cursor::{Cursor, Piece, Text};
use super::file::TableFile;
use super::lines::Lines;
use super::position::Position;
use crate::connector::feed::{Feed, Supply};
use crate::error::Result;

/// The most rows of a feed's batches. It decodes ahead, so they are settled at its start.
#[derive(Clone, Copy)]
pub struct BatchRows {
    pub first: usize,
    pub later: usize,
}

pub enum FileFeed {
    /// It is remote or compressed, and has a thread of its own.
    Text(Feed<Piece>),
    Container(Box<ContainerCursor>),
}

impl FileFeed {
    pub fn start(source: &FileSource, file: &TableFile, from: &Position, rows: BatchRows) -> Self {
        if source.table.format.container().is_some() {
            return Self::Container(ContainerCursor::new(source, file, from, rows).into());
        }
        let (source, file, from) = (source.clone(), file.clone(), from.clone());
        Self::Text(Feed::start("reader", move |supply| read_text(&source, &file, from, rows, supply)))
    }

    /// Whether other threads decode it.
    pub fn is_helped(&self) -> bool {
        !matches!(self, Self::Container(cursor) if !cursor.is_helped())
    }

    /// The next rows, unless another thread is still decoding them.
    pub fn poll(&mut self, waker: &Waker) -> Result<Option<Piece>> {
        match self {
            Self::Container(cursor) => cursor.poll(waker),
            Self::Text(feed) => match feed.poll(waker) {
                Poll::Ready(piece) => piece,
                Poll::Pending => Ok(None),
            },
        }
    }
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
