//! Places in a file, as checkpoints hold them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::data::time::Millis;
use crate::error::{Result, error};
use crate::format::FileState;
use crate::state;

/// How many of the bytes before a position are hashed.
pub const FINGERPRINT_BYTES: u64 = 256;

/// A place between two records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    /// In bytes of text, after decompression. In a container it counts rows.
    pub offset: u64,
    /// Nothing beyond is read.
    pub end: u64,
    /// As the file was when it was listed.
    pub size: u64,
    pub modified: Millis,
    pub state: FileState,
    /// A hash of the bytes just before the offset, which shows whether this is still the same file. For a watched
    /// local file that is unread, compressed or a container, it is of the file's last bytes. It is 0 if there is none.
    pub fingerprint: u64,
    /// The listed file's id, or 0 if it is not known.
    #[serde(skip)]
    pub id: u64,
    /// More may be written after `end`, so a record that has not ended there is left for later.
    #[serde(skip)]
    pub is_growing: bool,
    /// Where the offset does not tell: roughly how many bytes of the file lie behind it.
    #[serde(skip)]
    pub passed_bytes: Option<u64>,
    /// Set if the split is only some of a container's rows.
    #[serde(skip)]
    pub part: Option<Part>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Part {
    /// Its first offset.
    pub start: u64,
    /// Roughly how much of the file it is.
    pub bytes: u64,
}

impl Position {
    /// The end of a compressed file or a container, until it is reached.
    pub const UNKNOWN_END: u64 = u64::MAX;

    pub fn load(saved: &[u8]) -> Result<Self> {
        let unreadable = |cause| error!(State, "unreadable position in a file: {cause}");
        let (position, rest) = postcard::take_from_bytes(saved).map_err(unreadable)?;
        // Format version 1 ends here.
        if rest.is_empty() {
            return Ok(position);
        }
        let ((id, is_growing), rest) = postcard::take_from_bytes(rest).map_err(unreadable)?;
        let part = (!rest.is_empty()).then(|| postcard::from_bytes(rest)).transpose().map_err(unreadable)?;
        Ok(Self { id, is_growing, part, ..position })
    }

    pub fn save(&self) -> Vec<u8> {
        let whole = (self, self.id, self.is_growing);
        self.part.map_or_else(|| state::encode(&whole), |part| state::encode(&(whole, part)))
    }

    /// The size of the file, or of the part.
    pub fn bytes(&self) -> u64 {
        self.part.map_or(self.size, |part| part.bytes)
    }

    /// Roughly how much there is still to read.
    pub fn left(&self) -> u64 {
        let left = self.end - self.offset;
        match self.part {
            Some(part) => (part.bytes as f64 * (left as f64 / (self.end - part.start).max(1) as f64)) as u64,
            None => left.min(self.size),
        }
    }

    /// The bytes of the file that are yet to be read. A restored place in a compressed file or a container does not tell.
    pub fn unread_bytes(&self) -> Option<u64> {
        match self.passed_bytes {
            _ if self.part.is_some() => Some(self.left()),
            Some(passed) if !self.is_finished() => Some(self.size.saturating_sub(passed)),
            _ => (self.offset == 0 || self.end == self.size || self.is_finished()).then(|| self.left()),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.offset == self.end
    }

    /// Whether a file of plain text still has the bytes that were read last, or before that those that were listed.
    pub fn fits(&self, file: &File) -> io::Result<bool> {
        match self.offset {
            0 => Ok(self.fingerprint == 0 || has_fingerprint(file, self.size, self.fingerprint)?),
            offset => has_fingerprint(file, offset, self.fingerprint),
        }
    }
}

pub fn fingerprint(file: &File, offset: u64) -> io::Result<u64> {
    let mut bytes = [0; FINGERPRINT_BYTES as usize];
    let bytes = &mut bytes[..offset.min(FINGERPRINT_BYTES) as usize];
    file.read_exact_at(bytes, offset - bytes.len() as u64)?;
    Ok(xxh3_64(bytes))
}

pub fn has_fingerprint(file: &File, offset: u64, expected: u64) -> io::Result<bool> {
    match fingerprint(file, offset) {
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        found => Ok(found? == expected),
    }
}
