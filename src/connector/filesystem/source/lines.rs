//! Names places in a file. Lines are only counted here, so that reading does not pay for them.

use std::io::{BufRead, BufReader, Read};

use super::cursor::Piece;
use super::file::TableFile;
use crate::error::Result;

/// Beyond this column, the line holds several records.
const DEEPEST_INDENT: u64 = 40;

/// How far a file's lines have been counted.
#[derive(Default)]
pub struct Lines {
    offset: u64,
    breaks: u64,
    /// The bytes since the last break, and the last byte of all.
    column: u64,
    previous: u8,
    /// The text from the offset on.
    text: Option<Box<dyn Read>>,
}

impl Lines {
    /// "orders.csv, line 12". Offsets that rise take one pass over the file between them.
    pub fn describe(&mut self, file: &TableFile, size: u64, offset: u64) -> String {
        if file.table.format.container().is_some() {
            return format!("{}, row {}", file.show(), offset + 1);
        }
        match self.count_to(file, size, offset).map(|()| (self.breaks + 1, self.column)) {
            Ok((line, column)) if column <= DEEPEST_INDENT => format!("{}, line {line}", file.show()),
            Ok((line, column)) => format!("{}, line {line}, byte {}", file.show(), column + 1),
            Err(_) => format!("{}, byte {}", file.show(), offset + 1),
        }
    }

    /// Gives a piece's dead letters their places.
    pub fn place_rejected(&mut self, file: &TableFile, mut piece: Piece) -> Piece {
        for (offset, letter) in &mut piece.rejected {
            letter.place = self.describe(file, piece.after.size, *offset);
        }
        // Such a file is cheap to open again, and a reader may have thousands.
        self.text.take_if(|_| file.direct_path().is_some());
        piece
    }

    fn count_to(&mut self, file: &TableFile, size: u64, offset: u64) -> Result<()> {
        let mut text = self.text.take().map_or_else(|| file.text(size, self.offset).map(|(text, _)| text), Ok)?;
        let mut blocks = BufReader::with_capacity(1 << 16, text.by_ref().take(offset - self.offset));
        while let block @ &[.., last] = blocks.fill_buf()? {
            let length = block.len();
            self.column += length as u64;
            for at in memchr::memchr2_iter(b'\n', b'\r', block) {
                let before = at.checked_sub(1).map_or(self.previous, |before| block[before]);
                self.breaks += u64::from([before, block[at]] != *b"\r\n");
                self.column = (length - at - 1) as u64;
            }
            (self.previous, self.offset) = (last, self.offset + length as u64);
            blocks.consume(length);
        }
        self.text = Some(text);
        Ok(())
    }
}
