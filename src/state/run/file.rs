//! The local files that runs are read from.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::disk;
use crate::error::{Error, Result, error};
use crate::spill::SpillFile;

pub enum RunFile {
    /// One that this process has written or fetched.
    Spilled(SpillFile),
    /// One in a local checkpoint, which stays there for as long as the job needs it.
    Kept { file: File, path: PathBuf },
}

impl RunFile {
    pub fn file(&self) -> &File {
        match self {
            Self::Spilled(spilled) => spilled.file(),
            Self::Kept { file, .. } => file,
        }
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Spilled(spilled) => spilled.path(),
            Self::Kept { path, .. } => path,
        }
    }

    /// Has the system start to read these bytes.
    pub(super) fn request(&self, bytes: Range<u64>) {
        disk::will_read(self.file(), bytes);
    }

    /// Replaces the buffer's contents with these bytes.
    pub(super) fn read(&self, bytes: Range<u64>, buffer: &mut Vec<u8>) -> Result<()> {
        buffer.resize((bytes.end - bytes.start) as usize, 0);
        self.file().read_exact_at(buffer, bytes.start).map_err(|cause| match cause.kind() {
            ErrorKind::UnexpectedEof => {
                error!(State, "{} is damaged: it ends before byte {}", self.path().display(), bytes.end)
            }
            _ => error!(Transient, "cannot read {}: {cause}", self.path().display()),
        })
    }

    pub(super) fn damage_at(&self, offset: u64) -> Error {
        error!(State, "{} is damaged: the checksum of the block at byte {offset} is wrong", self.path().display())
    }
}
