//! Decodes one file from a position onwards.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::FileSource;
use super::position::{Position, describe, fingerprint};
use crate::connector::filesystem::cannot;
use crate::data::Batch;
use crate::error::{Error, Result, error};
use crate::format::{Decoder, Ignored};

/// Small enough to still be in the core's cache when it is decoded.
const READ_BYTES: usize = 128 << 10;
/// A batch ends after this much input, however few rows it has.
const BATCH_BYTES: u64 = 4 << 20;
/// Keeps a quote that is never closed from drawing a whole file into memory.
pub const LONGEST_RECORD: usize = 256 << 20;

/// The rows between two positions, which may be none.
pub struct Piece {
    pub batch: Batch,
    /// Where each row's record starts.
    pub offsets: Vec<u64>,
    pub ignored: Ignored,
    /// The records that could not be read, each after its offset.
    pub rejected: Vec<(u64, Error, Vec<u8>)>,
    pub after: Position,
}

pub struct Cursor {
    /// Whether a bad record is passed over and kept.
    keeps_rejects: bool,
    path: PathBuf,
    file: File,
    decoder: Box<dyn Decoder>,
    longest_record: usize,
    buffer: Vec<u8>,
    /// The part of the file that the buffer holds.
    buffered: Range<u64>,
}

/// An error, and the offset of the record that is at fault if there is one.
pub struct Failure(Error, Option<u64>);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error, None)
    }
}

impl Cursor {
    pub fn open(path: PathBuf, source: &FileSource, longest_record: usize) -> Result<Self> {
        let (decoder, keeps_rejects) = (source.decoder()?, source.table.dead_letter_table.is_some());
        let file = File::open(&path).map_err(cannot("read", &path))?;
        Ok(Self { path, file, decoder, keeps_rejects, longest_record, buffer: Vec::new(), buffered: 0..0 })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Decodes the next batch. It ends at `stop` at the latest, unless that lies within a record.
    pub fn decode(&mut self, from: &Position, stop: u64, batch_rows: usize) -> Result<Piece, Failure> {
        let (mut at, ignored_before) = (from.clone(), self.decoder.ignored());
        let (mut offsets, mut rejected) = (Vec::new(), Vec::new());
        if !self.buffered.contains(&at.offset) {
            self.buffered = at.offset..at.offset;
        }
        // The decoder would pass over white space beyond `stop`, so it only sees that if a record needs it.
        let mut limit = stop;
        while at.offset < stop.min(from.offset + BATCH_BYTES) && offsets.len() + rejected.len() < batch_rows {
            let visible = self.buffered.end.min(limit);
            let text =
                &self.buffer[(at.offset - self.buffered.start) as usize..(visible - self.buffered.start) as usize];
            let length = match text {
                [] => Ok(0),
                _ => self.decoder.decode_next(text, visible == at.end, &mut at.state),
            };
            let length = length.or_else(|error| match self.decoder.failed_length().filter(|_| self.keeps_rejects) {
                Some(length) => {
                    let record = text[..length]
                        .strip_suffix(b"\n")
                        .map_or(&text[..length], |line| line.strip_suffix(b"\r").unwrap_or(line));
                    rejected.push((at.offset, error, record.to_vec()));
                    Ok(length)
                }
                None => Err(Failure(error, Some(at.offset))),
            });
            match length? {
                0 if visible == limit && limit < at.end => limit = at.end,
                0 => self.read_more(&at)?,
                length => {
                    offsets.resize(self.decoder.rows(), at.offset);
                    at.offset += length as u64;
                }
            }
        }
        if at.is_finished() {
            self.decoder.end_file(&at.state).map_err(|error| Failure(error, Some(at.offset)))?;
        }
        at.fingerprint = fingerprint(&self.file, at.offset).map_err(|cause| self.unreadable(cause))?;
        Ok(Piece {
            batch: self.decoder.finish()?,
            offsets,
            ignored: self.decoder.ignored() - ignored_before,
            rejected,
            after: at,
        })
    }

    /// Keeps the record that starts at `at`, and adds at least as much again, so that a long one is parsed few times.
    fn read_more(&mut self, at: &Position) -> Result<(), Failure> {
        let (start, kept) = ((at.offset - self.buffered.start) as usize, (self.buffered.end - at.offset) as usize);
        if kept >= self.longest_record || self.buffered.end == at.end {
            let error = error!(Data, "the record has not ended after {kept} bytes; is a quote or bracket left open?");
            return Err(Failure(error, Some(at.offset)));
        }
        self.buffer.copy_within(start..start + kept, 0);
        let filled = at.left().min((kept + kept.max(READ_BYTES)) as u64) as usize;
        self.buffer.resize(self.buffer.len().max(filled), 0);
        let read = self.file.read_exact_at(&mut self.buffer[kept..filled], self.buffered.end);
        self.buffered = at.offset..at.offset + filled as u64;
        Ok(read.map_err(|cause| self.unreadable(cause))?)
    }

    /// The start of the first line after `offset`, if that is near.
    pub fn line_after(&self, offset: u64) -> Option<u64> {
        let mut block = [0; 4 << 10];
        (offset..offset + READ_BYTES as u64).step_by(block.len()).find_map(|start| {
            let read = self.file.read_at(&mut block, start).ok()?;
            Some(start + memchr::memchr(b'\n', &block[..read])? as u64 + 1)
        })
    }

    /// Names the line of a failure, which takes a pass over the file.
    pub fn explain(&self, Failure(error, offset): Failure) -> Error {
        match offset {
            Some(offset) => error.at(describe(&self.path, offset)),
            None => error,
        }
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => error!(External, "{} has shrunk while it was read", self.path.display()),
            _ => cannot("read", &self.path)(cause),
        }
    }
}
