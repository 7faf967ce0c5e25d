//! One of a table's files, and how it is laid out.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use super::position::Position;
use crate::connector::filesystem::Table;
use crate::connector::filesystem::compression::Compression;
use crate::connector::filesystem::store::{Listed, cannot};
use crate::error::{Error, Result, bail};

const LOCAL_READ_BYTES: usize = 64 << 10;
const REMOTE_READ_BYTES: usize = 8 << 20;

type ByteCount = Rc<Cell<u64>>;

#[derive(Clone)]
pub struct TableFile {
    pub(super) table: Arc<Table>,
    pub name: String,
    compression: Compression,
}

impl TableFile {
    pub(super) fn new(table: &Arc<Table>, name: &str) -> Result<Self> {
        let compression =
            if table.format.container().is_some() { Ok(Compression::None) } else { Compression::of(name) };
        let compression = compression.map_err(|error| error.at(table.store.show(name)))?;
        Ok(Self { table: Arc::clone(table), name: name.into(), compression })
    }

    pub fn show(&self) -> String {
        self.table.store.show(&self.name)
    }

    pub fn is_plain_text(&self) -> bool {
        self.compression == Compression::None && self.table.format.container().is_none()
    }

    /// Its path, if it is plain text on this machine. Only such a file is read at any offset, and may grow.
    pub fn direct_path(&self) -> Option<PathBuf> {
        self.table.store.local_path(&self.name).filter(|_| self.is_plain_text())
    }

    pub fn start(&self, &Listed { size, modified, id, .. }: &Listed) -> Position {
        let end = if self.is_plain_text() || size == 0 { size } else { Position::UNKNOWN_END };
        Position { end, size, modified, id, ..Position::default() }
    }

    /// For a bounded table: the same place in the file as it is now, which may have been appended to, or mended further on.
    pub fn resume(&self, at: &Position, listed: &Listed) -> Result<Position> {
        let &Listed { size, modified, id, .. } = listed;
        match self.direct_path() {
            _ if at.offset == 0 && at.part.is_none() => Ok(self.start(listed)),
            None if size == at.size => Ok(at.clone()),
            Some(path) if File::open(&path).and_then(|file| at.fits(&file)).map_err(cannot("read", &path))? => {
                Ok(Position { end: size, size, modified, id, is_growing: false, ..at.clone() })
            }
            _ => bail!(State, "{} has changed within the part that was already read", self.show()),
        }
    }

    /// Its text from an offset on, decompressed, and a count of the bytes that the decompressor has taken.
    pub fn text(&self, size: u64, offset: u64) -> Result<(Box<dyn Read>, ByteCount)> {
        let mut file = self.table.store.open(&self.name, size)?;
        let buffer_bytes = if self.table.is_local() { LOCAL_READ_BYTES } else { REMOTE_READ_BYTES };
        let opened = (|| {
            let sought = file.seek(SeekFrom::Start(if self.is_plain_text() { offset } else { 0 }))?;
            let (file, count) = (BufReader::with_capacity(buffer_bytes.min(size as usize), file), Rc::default());
            let mut text = self.compression.unpack(Counted { file, count: Rc::clone(&count) })?;
            io::copy(&mut text.by_ref().take(offset - sought), &mut io::sink()).map(|_| (text, count))
        })();
        opened.map_err(|cause| Error::from(cause).at(self.show()))
    }
}

/// Counts what is taken from a buffer, which is how decompressors read.
struct Counted<R> {
    file: R,
    count: ByteCount,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer)
    }
}

impl<R: BufRead> BufRead for Counted<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.file.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.count.update(|count| count + length as u64);
        self.file.consume(length);
    }
}
