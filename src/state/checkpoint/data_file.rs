//! The files that hold small runs, state without keys, and prepared output.
//!
//! On a local disk, the page cache would cost thirty times the CPU that writing past it does, for data that is seldom
//! read. Such a write needs whole blocks, both in memory and in the file. So a large part is put where the two agree.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::disk::{self, BLOCK};

const LARGE: usize = 64 * BLOCK;
static PADDING: [u8; BLOCK] = [0; BLOCK];

/// Bytes with their checksum, which is cheapest on the core that has just made them.
pub struct Chunk {
    pub(super) bytes: Bytes,
    pub(super) checksum: u64,
}

impl From<Bytes> for Chunk {
    fn from(bytes: Bytes) -> Self {
        Self { checksum: xxh3_64(&bytes), bytes }
    }
}

/// The contents of a file that is yet to be written.
#[derive(Default)]
pub struct DataFile {
    pub(super) parts: Vec<Bytes>,
    length: usize,
}

impl DataFile {
    pub fn length(&self) -> usize {
        self.length
    }

    /// Returns the part's offset.
    pub fn add(&mut self, part: Bytes) -> usize {
        let padding = if part.len() < LARGE { 0 } else { part.as_ptr().addr().wrapping_sub(self.length) % BLOCK };
        let offset = self.length + padding;
        self.length = offset + part.len();
        self.parts.extend([Bytes::from_static(&PADDING[..padding]), part].into_iter().filter(|part| !part.is_empty()));
        offset
    }

    /// Writes it to a local disk and flushes it. Half a file does no harm, as no manifest names it yet.
    pub(super) fn write_to(&self, path: &Path) -> io::Result<()> {
        let folder = path.parent().expect("a data file is in a folder");
        disk::create_folder(folder)?;
        let file = File::create(path)?;
        let (direct, mut offset) = (disk::open_direct(path), 0);
        for part in &self.parts {
            let head = if part.len() < LARGE { part.len() } else { part.as_ptr().align_offset(BLOCK) };
            let (head, rest) = part.split_at(head);
            let (blocks, tail) = rest.split_at(rest.len() / BLOCK * BLOCK);
            for (bytes, direct) in [(head, None), (blocks, direct.as_ref()), (tail, None)] {
                // Some file systems refuse only now. Any other fault comes again.
                if direct.is_none_or(|direct| direct.write_all_at(bytes, offset).is_err()) {
                    file.write_all_at(bytes, offset)?;
                }
                offset += bytes.len() as u64;
            }
        }
        file.sync_all()?;
        disk::sync(folder)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn parts_of_any_size_and_address_are_found_at_their_offsets() {
        let (mut rng, mut file, folder) = (StdRng::seed_from_u64(1), DataFile::default(), tempfile::tempdir().unwrap());
        let mut noise = vec![0; 3 * LARGE];
        rng.fill_bytes(&mut noise);
        let noise = Bytes::from(noise);
        let placed = [0, 1, LARGE, BLOCK, LARGE + 1, LARGE - 1, 2 * LARGE, 7].map(|length| {
            let part = noise.slice(rng.random_range(0..LARGE)..).slice(..length);
            (file.add(part.clone()), part)
        });
        let path = folder.path().join("new/folders/1.data");
        file.write_to(&path).unwrap();
        let written = std::fs::read(path).unwrap();
        assert_eq!(written, file.parts.concat());
        assert!(placed.iter().all(|(offset, part)| written[*offset..].starts_with(part)));
    }
}
