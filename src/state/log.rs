//! Records on their way into a snapshot.

/// A chunk is closed once it has this many bytes, so that none is ever copied to make it grow.
pub const CHUNK_BYTES: usize = 4 << 20;

/// Whole records, in chunks.
#[derive(Default)]
pub struct Log {
    closed: Vec<Vec<u8>>,
    open: Vec<u8>,
    bytes: usize,
}

impl Log {
    /// Adds the record that `write` appends, and returns its size.
    #[inline]
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        if self.open.len() >= CHUNK_BYTES {
            self.close_chunk();
            self.expect_much();
        }
        let start = self.open.len();
        write(&mut self.open);
        self.bytes += self.open.len() - start;
        self.open.len() - start
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes room for a whole chunk and the record that completes it.
    pub fn expect_much(&mut self) {
        self.open.reserve_exact((CHUNK_BYTES + CHUNK_BYTES / 8).saturating_sub(self.open.len()));
    }

    pub fn move_to(&mut self, chunks: &mut Vec<Vec<u8>>) {
        self.close_chunk();
        chunks.append(&mut self.closed);
        self.bytes = 0;
    }

    fn close_chunk(&mut self) {
        self.closed.extend(Some(std::mem::take(&mut self.open)).filter(|chunk| !chunk.is_empty()));
    }
}
