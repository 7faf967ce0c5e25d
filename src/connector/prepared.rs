//! Output between a sink's two phases.
//!
//! No checkpoint can fall within the work that one batch causes, and a join can make any amount of output from one
//! batch. So output is kept in pieces, which spill to disk, and all who handle it read one piece at a time.

use bytes::Bytes;

use crate::error::Result;
use crate::spill::{Block, BlockWriter, SpillFolder};
use crate::state::checkpoint::{Folder, Segment};

/// More output than this waits only if a checkpoint is overdue.
const MOST_HELD_BYTES: usize = 128 << 20;

/// What a writer hands to the committer through a checkpoint.
pub type Prepared = Vec<Piece>;

/// Some output, in the sink's own stable encoding.
#[derive(Clone)]
pub enum Piece {
    Held(Bytes),
    Spilled(Block),
    /// It is in a checkpoint's files.
    Saved(Box<(Folder, Segment)>),
}

impl From<Bytes> for Piece {
    fn from(bytes: Bytes) -> Self {
        Self::Held(bytes)
    }
}

impl Piece {
    pub fn saved(folder: &Folder, segment: Segment) -> Self {
        Self::Saved(Box::new((folder.clone(), segment)))
    }

    pub fn read(&self) -> Result<Bytes> {
        match self {
            Self::Held(bytes) => Ok(bytes.clone()),
            Self::Spilled(block) => block.read(),
            Self::Saved(saved) => saved.0.read_segment(&saved.1),
        }
    }
}

/// One writer's pieces for the next checkpoint. The first ones stay in memory, and the rest spill.
pub struct Spool {
    folder: SpillFolder,
    most_held: usize,
    pieces: Prepared,
    bytes: usize,
    file: Option<BlockWriter>,
}

impl Spool {
    /// It holds a quarter of the writer's memory, as the committer may still have the last checkpoint's pieces, and
    /// the writer has rows of its own.
    pub fn new(folder: &SpillFolder, buffer_bytes: usize) -> Self {
        let most_held = (buffer_bytes / 4).min(MOST_HELD_BYTES);
        Self { folder: folder.clone(), most_held, pieces: Vec::new(), bytes: 0, file: None }
    }

    /// How many bytes it keeps in memory at most.
    pub fn most_held(&self) -> usize {
        self.most_held
    }

    /// The size of all pieces, wherever they are.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, piece: Vec<u8>) -> Result<()> {
        self.bytes += piece.len();
        if self.bytes <= self.most_held {
            self.pieces.push(Piece::Held(piece.into()));
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BlockWriter::create(&self.folder)?),
        };
        self.pieces.push(Piece::Spilled(file.append(&piece)?));
        Ok(())
    }

    /// The file goes with the last of the pieces.
    pub fn take(&mut self) -> Prepared {
        self.bytes = 0;
        self.file = None;
        std::mem::take(&mut self.pieces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_beyond_the_memory_spill_and_keep_their_order() {
        let parent = tempfile::tempdir().unwrap();
        let mut spool = Spool::new(&SpillFolder::new(Some(parent.path())), 100);
        for _ in 0..2 {
            (0..5).for_each(|number| spool.push(vec![number; 10]).unwrap());
            assert_eq!(spool.bytes(), 50);
            let pieces = spool.take();
            assert_eq!(pieces.iter().filter(|piece| matches!(piece, Piece::Held(_))).count(), 2);
            assert!(pieces.iter().map(|piece| piece.read().unwrap()).eq((0..5).map(|number| vec![number; 10])));
        }
    }
}
