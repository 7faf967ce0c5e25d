//! Bytes that are put aside in a spill file, and checked when they are read back.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::{SpillFile, SpillFolder};
use crate::error::{Result, bail};

/// Appends blocks to one file, which lasts as long as any of them.
pub struct BlockWriter {
    file: Arc<SharedFile>,
    length: u64,
}

struct SharedFile {
    file: SpillFile,
    folder: SpillFolder,
}

#[derive(Clone)]
pub struct Block {
    file: Arc<SharedFile>,
    offset: u64,
    length: usize,
    checksum: u64,
}

impl BlockWriter {
    pub fn create(folder: &SpillFolder) -> Result<Self> {
        Ok(Self { file: Arc::new(SharedFile { file: folder.create_file()?, folder: folder.clone() }), length: 0 })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<Block> {
        let SharedFile { file, folder } = &*self.file;
        let offset = self.length;
        file.file().write_all_at(bytes, offset).map_err(|cause| folder.failure(&cause))?;
        self.length += bytes.len() as u64;
        Ok(Block { file: Arc::clone(&self.file), offset, length: bytes.len(), checksum: xxh3_64(bytes) })
    }
}

impl Block {
    pub fn read(&self) -> Result<Bytes> {
        let SharedFile { file, folder } = &*self.file;
        let mut bytes = vec![0; self.length];
        file.file().read_exact_at(&mut bytes, self.offset).map_err(|cause| folder.failure(&cause))?;
        if xxh3_64(&bytes) != self.checksum {
            // No checkpoint needs the file, so a restart does without it.
            let (path, offset) = (file.path().display(), self.offset);
            bail!(Transient, "{path} is damaged: the checksum of the part at byte {offset} is wrong");
        }
        Ok(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_block_is_named_and_not_read() {
        let parent = tempfile::tempdir().unwrap();
        let mut writer = BlockWriter::create(&SpillFolder::new(Some(parent.path()))).unwrap();
        let blocks = [b"one", b"two"].map(|bytes| writer.append(bytes).unwrap());
        writer.file.file.file().write_all_at(b"x", 4).unwrap();
        assert_eq!(blocks[0].read().unwrap(), "one");
        assert!(blocks[1].read().unwrap_err().message().ends_with("the part at byte 3 is wrong"));
    }
}
