//! One subtask's share of a table's files.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Instant;

use arrow::array::ArrayRef;

use super::cursor::{Cursor, LONGEST_RECORD, Piece};
use super::look_ahead::{Chunks, LookAhead, Next};
use super::position::{Lines, Position, describe};
use super::{FileSource, discovery};
use crate::connector::{Bookmark, DeadLetter, Positions, ReaderContext, Source, SourceEvent, SourceReader, SplitId};
use crate::error::{ErrorKind, Result};
use crate::format::Ignored;

/// A file that has more to read.
struct Split {
    name: String,
    position: Position,
    constants: Vec<Option<ArrayRef>>,
    chunks: Chunks,
    /// Counted up to the latest dead letter.
    lines: Lines,
}

pub struct FileReader {
    source: FileSource,
    subtask: usize,
    parallelism: usize,
    batch_rows: usize,
    waker: Waker,
    /// The subtask of each file that was known at the start.
    owners: HashMap<String, usize>,
    splits: HashMap<SplitId, Split>,
    next_split: SplitId,
    /// The splits that are not paused, and those of them that have yet to give a batch.
    runnable: BTreeSet<SplitId>,
    unopened: BTreeSet<SplitId>,
    finished: BTreeMap<String, Position>,
    /// Finished files that were then written anew, and have been warned of.
    replaced: BTreeSet<String>,
    events: VecDeque<SourceEvent>,
    /// The split that was read last. No other file is open.
    current: Option<(SplitId, Cursor)>,
    /// Where the rows of the latest batch start.
    offsets: Vec<u64>,
    look_ahead: Option<LookAhead>,
    is_resting: bool,
    listed_at: Instant,
    ignored: Ignored,
    dead_letters: Vec<DeadLetter>,
}

impl FileReader {
    pub fn new(source: FileSource, context: &ReaderContext<'_>) -> Result<Self> {
        let files = context.positions.iter().map(|(name, saved)| Ok((name.clone(), Position::load(saved)?)));
        let files = files.collect::<Result<Vec<_>>>()?;
        let mut reader = Self {
            owners: share_out(&files, context.parallelism),
            source,
            subtask: context.subtask,
            parallelism: context.parallelism,
            batch_rows: context.batch_rows,
            waker: context.waker.clone(),
            splits: HashMap::new(),
            next_split: 0,
            runnable: BTreeSet::new(),
            unopened: BTreeSet::new(),
            finished: BTreeMap::new(),
            replaced: BTreeSet::new(),
            events: VecDeque::new(),
            current: None,
            offsets: Vec::new(),
            look_ahead: None,
            is_resting: false,
            listed_at: Instant::now(),
            ignored: Ignored::default(),
            dead_letters: Vec::new(),
        };
        for (name, position) in files {
            if reader.owns(&name) {
                reader.add(name, position)?;
            }
        }
        reader.set_resting(reader.splits.is_empty());
        Ok(reader)
    }

    /// The first reader takes all files of changes, which must keep their order. It also takes all new files: if
    /// several appear at once, they must hold the watermark back before any of them moves it.
    fn owns(&self, name: &str) -> bool {
        self.subtask == self.owners.get(name).copied().filter(|_| !self.source.is_updating()).unwrap_or(0)
    }

    fn add(&mut self, name: String, position: Position) -> Result<()> {
        if position.is_finished() {
            self.finished.insert(name, position);
            return Ok(());
        }
        let (id, constants) = (self.next_split, self.source.constants(&name)?);
        self.next_split += 1;
        self.runnable.insert(id);
        self.unopened.extend((!self.source.is_updating()).then_some(id));
        self.events.push_back(SourceEvent::Added(id, name.clone()));
        self.finished.remove(&name);
        self.splits.insert(id, Split { name, position, constants, chunks: Chunks::default(), lines: Lines::default() });
        Ok(())
    }

    /// Adds the files that are new or have grown, and forgets finished ones that are gone.
    fn discover(&mut self) -> Result<()> {
        let mut listed = discovery::list(&self.source.table)?;
        self.listed_at = Instant::now();
        self.finished.retain(|name, _| listed.contains_key(name));
        self.replaced.retain(|name| listed.contains_key(name));
        for split in self.splits.values() {
            listed.remove(&split.name);
        }
        for (name, file) in listed {
            let known = self.finished.get(&name);
            if known.is_some_and(|known| known.end == file.size) || !self.owns(&name) || self.replaced.contains(&name) {
                continue;
            }
            let path = self.source.path(&name);
            match known.map_or(Ok(Position::before(file.size)), |known| known.resume(&path, file.size)) {
                Ok(position) if file.looks_complete(&path) => self.add(name, position)?,
                Ok(_) => {}
                Err(changed) if changed.kind() == ErrorKind::State => {
                    tracing::warn!("{changed}; it is not read again unless it gets a new name");
                    self.replaced.insert(name);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Each file first gives one batch, so that it has a watermark. Then a file is read until it is paused.
    fn choose(&self) -> Option<SplitId> {
        if self.source.is_updating() {
            let oldest = self.splits.keys().min();
            return oldest.copied().filter(|oldest| self.runnable.contains(oldest));
        }
        let current = self.current.as_ref().map(|(id, _)| id).filter(|id| self.runnable.contains(id));
        self.unopened.first().or(current).or(self.runnable.first()).copied()
    }

    /// A split's next rows, unless another thread is still decoding them.
    fn read(&mut self, id: SplitId) -> Result<Option<Piece>> {
        let split = self.splits.get_mut(&id).expect("a chosen split is unfinished");
        let (_, cursor) = match &mut self.current {
            Some(current) if current.0 == id => current,
            other => other.insert((id, Cursor::open(self.source.path(&split.name), &self.source, LONGEST_RECORD)?)),
        };
        if self.source.resting_readers.load(Ordering::Relaxed) > 0 && LookAhead::is_worthwhile(&split.position) {
            let look_ahead = match &mut self.look_ahead {
                Some(started) => started,
                none => none.insert(LookAhead::start(&self.source, self.parallelism, self.batch_rows, &self.waker)?),
            };
            look_ahead.extend(&mut split.chunks, &split.position, cursor);
        }
        match split.chunks.next(&split.position) {
            Next::Take(piece) => Ok(Some(piece)),
            Next::Wait => Ok(None),
            Next::DecodeUpTo(stop) => {
                let decoded = cursor.decode(&split.position, stop, self.batch_rows);
                decoded.map(Some).map_err(|failure| cursor.explain(failure))
            }
        }
    }

    /// Moves a split past a piece, and returns its rows if it has any.
    fn advance(&mut self, id: SplitId, piece: Piece) -> Result<Option<SourceEvent>> {
        let split = self.splits.get_mut(&id).expect("a chosen split is unfinished");
        let batch = self.source.complete(&piece.batch, &split.constants)?;
        for (offset, cause, record) in piece.rejected {
            let place = split.lines.describe(&self.source.path(&split.name), offset);
            self.dead_letters.push(DeadLetter { place, cause, record: Some(record), key: None });
        }
        (split.position, self.offsets, self.ignored) = (piece.after, piece.offsets, self.ignored + piece.ignored);
        self.unopened.remove(&id);
        if split.position.is_finished() {
            self.finished.extend(self.splits.remove(&id).map(|split| (split.name, split.position)));
            self.runnable.remove(&id);
            self.events.push_back(SourceEvent::Finished(id));
        }
        Ok((!batch.is_empty()).then_some(SourceEvent::Rows(id, batch)))
    }

    fn set_resting(&mut self, is_resting: bool) {
        match (std::mem::replace(&mut self.is_resting, is_resting), is_resting) {
            (false, true) => drop(self.source.resting_readers.fetch_add(1, Ordering::Relaxed)),
            (true, false) => drop(self.source.resting_readers.fetch_sub(1, Ordering::Relaxed)),
            _ => {}
        }
    }
}

/// Gives each file, from the largest down, to the subtask that has the least to read.
fn share_out(files: &[(String, Position)], parallelism: usize) -> HashMap<String, usize> {
    let mut by_size: Vec<_> = files.iter().collect();
    by_size.sort_by_key(|(_, position)| Reverse(position.left()));
    let mut loads = vec![0; parallelism];
    let owners = by_size.into_iter().map(|(name, position)| {
        let owner = (0..parallelism).min_by_key(|&subtask| loads[subtask]).unwrap_or(0);
        loads[owner] += position.left();
        (name.clone(), owner)
    });
    owners.collect()
}

impl SourceReader for FileReader {
    fn poll(&mut self) -> Result<SourceEvent> {
        let interval = self.source.table.discovery.interval;
        if interval.is_some_and(|interval| self.listed_at.elapsed() >= interval) {
            self.discover()?;
        }
        self.set_resting(self.splits.is_empty());
        if let Some(event) = self.events.pop_front() {
            return Ok(event);
        }
        let Some(id) = self.choose() else {
            self.current.take_if(|(id, _)| !self.splits.contains_key(id));
            return Ok(if self.is_resting && interval.is_none() { SourceEvent::End } else { SourceEvent::Pending });
        };
        let Some(piece) = self.read(id)? else { return Ok(SourceEvent::Pending) };
        Ok(self.advance(id, piece)?.or_else(|| self.events.pop_front()).unwrap_or_else(|| {
            // A long stretch without rows must not hold up the worker.
            self.waker.wake_by_ref();
            SourceEvent::Pending
        }))
    }

    fn locate(&self, row: usize) -> String {
        self.bookmark(row)()
    }

    fn bookmark(&self, row: usize) -> Bookmark {
        let (_, cursor) = self.current.as_ref().expect("the file of the latest batch is open");
        let (path, offset) = (cursor.path().to_owned(), self.offsets[row]);
        Arc::new(move || describe(&path, offset))
    }

    fn dead_letters(&mut self) -> Vec<DeadLetter> {
        std::mem::take(&mut self.dead_letters)
    }

    fn set_paused(&mut self, split: SplitId, paused: bool) {
        if paused {
            self.runnable.remove(&split);
        } else if self.splits.contains_key(&split) {
            self.runnable.insert(split);
        }
    }

    fn positions(&self) -> Positions {
        let unfinished = self.splits.values().map(|split| (&split.name, &split.position));
        self.finished.iter().chain(unfinished).map(|(name, position)| (name.clone(), position.save())).collect()
    }

    fn ignored(&self) -> Ignored {
        self.ignored
    }
}

impl Drop for FileReader {
    fn drop(&mut self) {
        self.set_resting(false);
    }
}
