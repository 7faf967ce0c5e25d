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
const FINGERPRINT_BYTES: u64 = 256;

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
    /// A hash of the bytes just before the offset, which shows whether this is still the same file.
    pub fingerprint: u64,
    /// Where the offset does not tell: roughly how many bytes of the file lie behind it.
    #[serde(skip)]
    pub passed_bytes: Option<u64>,
}

impl Position {
    /// The end of a compressed file or a container, until it is reached.
    pub const UNKNOWN_END: u64 = u64::MAX;

    pub fn load(saved: &[u8]) -> Result<Self> {
        postcard::from_bytes(saved).map_err(|cause| error!(State, "unreadable position in a file: {cause}"))
    }

    pub fn save(&self) -> Vec<u8> {
        state::encode(self)
    }

    /// Roughly how much there is still to read.
    pub fn left(&self) -> u64 {
        (self.end - self.offset).min(self.size)
    }

    /// The bytes of the file that are yet to be read. A restored place in a compressed file or a container does not tell.
    pub fn unread_bytes(&self) -> Option<u64> {
        match self.passed_bytes {
            Some(passed) if !self.is_finished() => Some(self.size.saturating_sub(passed)),
            _ => (self.offset == 0 || self.end == self.size || self.is_finished()).then(|| self.left()),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.offset == self.end
    }
}

pub fn fingerprint(file: &File, offset: u64) -> io::Result<u64> {
    let mut bytes = [0; FINGERPRINT_BYTES as usize];
    let bytes = &mut bytes[..offset.min(FINGERPRINT_BYTES) as usize];
    file.read_exact_at(bytes, offset - bytes.len() as u64)?;
    Ok(xxh3_64(bytes))
}
