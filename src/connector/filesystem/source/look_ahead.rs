//! Decodes the coming chunks of a file on cores that have no file of their own.
//!
//! A chunk starts at a line, on the guess that a record does too and that the decoder's state is still the same.
//! Its rows are only used if the reader arrives at exactly that position. Otherwise, and after any failure, the
//! reader decodes the chunk itself, so quoted line breaks and errors come out as they would on one core.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use super::FileSource;
use super::cursor::{Cursor, Piece};
use super::position::Position;
use crate::connector::feed::spawn;
use crate::error::Result;

const CHUNK_BYTES: u64 = if cfg!(test) { 4 << 10 } else { 4 << 20 };
/// Enough that a thread has its next chunk while the reader's worker is busy with other things.
const CHUNKS_PER_THREAD: usize = 3;

struct Task {
    path: PathBuf,
    from: Position,
    stop: u64,
    reply: Sender<Vec<Piece>>,
}

struct Chunk {
    from: Position,
    stop: u64,
    /// Is closed with no reply if the chunk fails.
    pieces: Receiver<Vec<Piece>>,
    _ticket: Arc<()>,
}

/// The chunks of one file that have been handed out, in order.
#[derive(Default)]
pub struct Chunks {
    queue: VecDeque<Chunk>,
    /// The rest of the chunk that the reader is in.
    ready: VecDeque<Piece>,
}

/// How a reader gets the rows at its position.
pub enum Next {
    Take(Box<Piece>),
    Wait,
    /// It decodes them itself, no further than this offset.
    DecodeUpTo(u64),
}

impl Chunks {
    pub fn next(&mut self, at: &Position) -> Next {
        loop {
            if let Some(piece) = self.ready.pop_front() {
                return Next::Take(piece.into());
            }
            let Some(Chunk { from, pieces, .. }) = self.queue.front() else { return Next::DecodeUpTo(at.end) };
            if from.offset > at.offset {
                return Next::DecodeUpTo(from.offset);
            }
            if from.offset == at.offset && from.state == at.state {
                match pieces.try_recv() {
                    Ok(pieces) => self.ready = pieces.into(),
                    Err(TryRecvError::Empty) => return Next::Wait,
                    Err(TryRecvError::Disconnected) => {}
                }
            }
            self.queue.pop_front();
        }
    }
}

/// One reader's threads. They end when this is dropped.
pub struct LookAhead {
    tasks: Sender<Task>,
    /// Each chunk holds a clone, so that their number is known across files.
    tickets: Arc<()>,
    most_chunks: usize,
}

impl LookAhead {
    pub fn is_worthwhile(at: &Position) -> bool {
        at.offset > 0 && at.left() > CHUNK_BYTES
    }

    pub fn start(source: &FileSource, threads: usize, batch_rows: usize, waker: &Waker) -> Result<Self> {
        let (tasks, queue) = mpsc::channel::<Task>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..threads {
            let (source, queue, waker) = (source.clone(), Arc::clone(&queue), waker.clone());
            let next_task = move || queue.lock().ok()?.recv().ok();
            spawn("decoder", move || {
                while let Some(task) = next_task() {
                    task.run(&source, batch_rows);
                    waker.wake_by_ref();
                }
            })?;
        }
        Ok(Self { tasks, tickets: Arc::default(), most_chunks: threads * CHUNKS_PER_THREAD })
    }

    /// Hands out the next chunks of the file that `cursor` reads.
    pub fn extend(&self, chunks: &mut Chunks, at: &Position, cursor: &Cursor, path: &Path) {
        while Arc::strong_count(&self.tickets) <= self.most_chunks {
            let reached = chunks.ready.back().map_or(at.offset, |piece| piece.after.offset);
            let start = chunks.queue.back().map_or(reached, |chunk| chunk.stop.max(reached));
            let stop = if start + CHUNK_BYTES < at.end { cursor.line_after(start + CHUNK_BYTES) } else { Some(at.end) };
            let Some(stop) = stop.filter(|&stop| start < stop && stop <= at.end) else { return };
            let (from, (reply, pieces)) = (Position { offset: start, ..at.clone() }, mpsc::channel());
            // If the threads are gone, the chunk counts as failed.
            self.tasks.send(Task { path: path.to_owned(), from: from.clone(), stop, reply }).ok();
            chunks.queue.push_back(Chunk { from, stop, pieces, _ticket: Arc::clone(&self.tickets) });
        }
    }
}

impl Task {
    fn run(self, source: &FileSource, batch_rows: usize) -> Option<()> {
        let mut cursor = Cursor::open(&self.path, source).ok()?;
        cursor.longest_record = CHUNK_BYTES as usize;
        let (mut pieces, mut at) = (Vec::new(), self.from);
        while at.offset < self.stop.min(at.end) {
            let piece = cursor.decode(&at, self.stop, batch_rows).ok()?;
            at = piece.after.clone();
            pieces.push(piece);
        }
        self.reply.send(pieces).ok()
    }
}
