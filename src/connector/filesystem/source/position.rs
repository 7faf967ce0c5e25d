//! Places in a file: as checkpoints hold them, and as messages show them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::connector::filesystem::cannot;
use crate::error::{Result, bail, error};
use crate::format::FileState;

/// How many of the bytes before a position are hashed.
const FINGERPRINT_BYTES: u64 = 256;

/// A place between two records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    pub offset: u64,
    /// The file's size when it was listed. Nothing beyond is read.
    pub end: u64,
    pub state: FileState,
    /// A hash of the bytes just before the offset, which shows whether this is still the same file.
    pub fingerprint: u64,
}

impl Position {
    /// The start of a file of this size.
    pub fn before(end: u64) -> Self {
        Self { end, ..Self::default() }
    }

    pub fn load(saved: &[u8]) -> Result<Self> {
        postcard::from_bytes(saved).map_err(|cause| error!(State, "unreadable position in a file: {cause}"))
    }

    pub fn save(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a position serializes")
    }

    pub fn left(&self) -> u64 {
        self.end - self.offset
    }

    pub fn is_finished(&self) -> bool {
        self.left() == 0
    }

    /// The same place in the file as it is now, which may have been appended to, or mended further on.
    pub fn resume(&self, path: &Path, size: u64) -> Result<Self> {
        let found = || File::open(path).and_then(|file| fingerprint(&file, self.offset)).map_err(cannot("read", path));
        if self.offset > 0 && (size < self.offset || found()? != self.fingerprint) {
            bail!(State, "{} has changed within the {} bytes that were already read", path.display(), self.offset)
        }
        Ok(Self { end: size, ..self.clone() })
    }
}

pub fn fingerprint(file: &File, offset: u64) -> io::Result<u64> {
    let mut bytes = [0; FINGERPRINT_BYTES as usize];
    let bytes = &mut bytes[..offset.min(FINGERPRINT_BYTES) as usize];
    file.read_exact_at(bytes, offset - bytes.len() as u64)?;
    Ok(xxh3_64(bytes))
}

/// "orders.csv, line 12". Lines are only counted here, so that reading does not pay for them.
pub fn describe(path: &Path, offset: u64) -> String {
    Lines::default().describe(path, offset)
}

/// How far a file's lines have been counted.
#[derive(Default)]
pub struct Lines {
    offset: u64,
    breaks: u64,
    /// The bytes since the last break, and the last byte of all.
    column: u64,
    previous: u8,
}

impl Lines {
    /// [`describe`] for offsets that rise, with one pass over the file for them all.
    pub fn describe(&mut self, path: &Path, offset: u64) -> String {
        /// Beyond this, the line holds several records.
        const DEEPEST_INDENT: u64 = 40;
        match self.count_to(path, offset).map(|()| (self.breaks + 1, self.column)) {
            Ok((line, column)) if column <= DEEPEST_INDENT => format!("{}, line {line}", path.display()),
            Ok((line, column)) => format!("{}, line {line}, byte {}", path.display(), column + 1),
            Err(_) => format!("{}, byte {}", path.display(), offset + 1),
        }
    }

    fn count_to(&mut self, path: &Path, offset: u64) -> io::Result<()> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(self.offset))?;
        let mut text = BufReader::with_capacity(1 << 16, file.take(offset - self.offset));
        loop {
            let block = text.fill_buf()?;
            let (length, Some(&last)) = (block.len(), block.last()) else { return Ok(()) };
            self.column += length as u64;
            for at in memchr::memchr2_iter(b'\n', b'\r', block) {
                let before = at.checked_sub(1).map_or(self.previous, |before| block[before]);
                self.breaks += u64::from([before, block[at]] != *b"\r\n");
                self.column = (length - at - 1) as u64;
            }
            (self.previous, self.offset) = (last, self.offset + length as u64);
            text.consume(length);
        }
    }
}
