//! One subtask's share of a table's files.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};

use arrow::array::ArrayRef;

use super::FileSource;
use super::cursor::{Cursor, Piece};
use super::discovery::{Listing, Monitor};
use super::feed;
use super::file::TableFile;
use super::lines::Lines;
use super::look_ahead::{Chunks, LookAhead, Next};
use super::position::Position;
use crate::connector::feed::Feed;
use crate::connector::{
    Bookmark, DeadLetter, Lag, Positions, Progress, ReaderContext, Source, SourceEvent, SourceReader, SplitId,
};
use crate::error::{ErrorKind, Result};
use crate::format::Ignored;

/// How many files may keep their feeds. The others start again from their positions.
const MOST_FEEDS: usize = 32;
/// How many of the coming files are fed early, which hides the time that it takes to open them.
const EARLY_FEEDS: usize = 4;

/// A file that has more to read.
struct Split {
    file: TableFile,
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
    /// With the files that are pruned, which a job with other conditions may yet read.
    finished: BTreeMap<String, Position>,
    /// Finished files that were then written anew, and have been warned of.
    replaced: BTreeSet<String>,
    events: VecDeque<SourceEvent>,
    /// The split that was read last.
    current: Option<SplitId>,
    /// Of the files that are read directly, only one is open.
    cursor: Option<(SplitId, Cursor)>,
    /// The most recently used is last.
    feeds: Vec<(SplitId, Feed<Piece>)>,
    /// The file of the latest batch, its size, and where the rows start.
    latest: Option<(TableFile, u64, Vec<u64>)>,
    look_ahead: Option<LookAhead>,
    is_resting: bool,
    monitor: Monitor,
    ignored: Ignored,
    dead_letters: Vec<DeadLetter>,
}

impl FileReader {
    pub fn new(source: FileSource, context: &ReaderContext<'_>) -> Result<Self> {
        let files = context.positions.iter().map(|(name, saved)| Ok((name.clone(), Position::load(saved)?)));
        let files = files.collect::<Result<Vec<_>>>()?;
        let mut reader = Self {
            owners: share_out(files.iter().filter(|(name, _)| !source.is_pruned(name)), context.parallelism),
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
            cursor: None,
            feeds: Vec::new(),
            latest: None,
            look_ahead: None,
            is_resting: false,
            monitor: Monitor::new(),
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
        if position.is_finished() || self.source.is_pruned(&name) {
            self.finished.insert(name, position);
            return Ok(());
        }
        let file = TableFile::new(&self.source.table, &name)?;
        let (id, constants) = (self.next_split, self.source.constants(&file, &position)?);
        self.next_split += 1;
        self.runnable.insert(id);
        self.unopened.extend((!self.source.is_updating()).then_some(id));
        self.events.push_back(SourceEvent::Added(id, name.clone()));
        self.finished.remove(&name);
        self.splits.insert(id, Split { file, position, constants, chunks: Chunks::default(), lines: Lines::default() });
        Ok(())
    }

    /// Adds the files that are new or have grown, and forgets finished ones that are gone.
    fn discover(&mut self, mut listed: Listing) -> Result<()> {
        self.finished.retain(|name, _| listed.contains_key(name));
        self.replaced.retain(|name| listed.contains_key(name));
        for split in self.splits.values() {
            listed.remove(&split.file.name);
        }
        for (name, now) in listed {
            let known = self.finished.get(&name);
            if known.is_some_and(|known| known.size == now.size) || !self.owns(&name) || self.replaced.contains(&name) {
                continue;
            }
            let file = TableFile::new(&self.source.table, &name)?;
            match known.map_or(Ok(file.start(&now)), |known| file.resume(known, &now)) {
                Ok(position) if file.looks_complete(&now) => self.add(name, position)?,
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
        let current = self.current.as_ref().filter(|id| self.runnable.contains(id));
        self.unopened.first().or(current).or(self.runnable.first()).copied()
    }

    /// A split's next rows, unless another thread is still decoding them.
    fn read(&mut self, id: SplitId) -> Result<Option<Piece>> {
        self.current = Some(id);
        if let Some(path) = self.splits[&id].file.direct_path() {
            return self.read_directly(id, &path);
        }
        let is_fed = |id: &&SplitId| self.splits[*id].file.direct_path().is_none();
        let coming: Vec<_> = self.unopened.iter().take(EARLY_FEEDS).filter(is_fed).copied().collect();
        coming.into_iter().chain([id]).for_each(|id| self.keep_fed(id));
        match self.feeds.last_mut().map(|(_, feed)| feed.poll(&self.waker)) {
            Some(Poll::Ready(piece)) => piece,
            _ => Ok(None),
        }
    }

    /// Makes a split's feed the last one.
    fn keep_fed(&mut self, id: SplitId) {
        let Split { file, position, .. } = &self.splits[&id];
        let feed = match self.feeds.iter().position(|(fed, _)| *fed == id) {
            Some(at) => self.feeds.remove(at),
            None => (id, feed::start(&self.source, file, position, self.batch_rows)),
        };
        self.feeds.drain(..self.feeds.len().saturating_sub(MOST_FEEDS - 1));
        self.feeds.push(feed);
    }

    fn read_directly(&mut self, id: SplitId, path: &Path) -> Result<Option<Piece>> {
        let split = self.splits.get_mut(&id).expect("a chosen split is unfinished");
        let (_, cursor) = match &mut self.cursor {
            Some(open) if open.0 == id => open,
            other => other.insert((id, Cursor::open(path, &self.source)?)),
        };
        if self.source.resting_readers.load(Ordering::Relaxed) > 0 && LookAhead::is_worthwhile(&split.position) {
            let look_ahead = match &mut self.look_ahead {
                Some(started) => started,
                none => none.insert(LookAhead::start(&self.source, self.parallelism, self.batch_rows, &self.waker)?),
            };
            look_ahead.extend(&mut split.chunks, &split.position, cursor, path);
        }
        let piece = match split.chunks.next(&split.position) {
            Next::Take(piece) => *piece,
            Next::Wait => return Ok(None),
            Next::DecodeUpTo(stop) => {
                let decoded = cursor.decode(&split.position, stop, self.batch_rows);
                decoded.map_err(|failure| failure.explain(&split.file, split.position.size))?
            }
        };
        Ok(Some(split.lines.place_rejected(&split.file, piece)))
    }

    /// Moves a split past a piece, and returns its rows if it has any.
    fn advance(&mut self, id: SplitId, piece: Piece) -> Result<Option<SourceEvent>> {
        let split = self.splits.get_mut(&id).expect("a chosen split is unfinished");
        let batch = self.source.complete(&piece.batch, &split.constants)?;
        self.dead_letters.extend(piece.rejected.into_iter().map(|(_, letter)| letter));
        self.latest = Some((split.file.clone(), piece.after.size, piece.offsets));
        (split.position, self.ignored) = (piece.after, self.ignored + piece.ignored);
        self.unopened.remove(&id);
        if split.position.is_finished() {
            self.finished.extend(self.splits.remove(&id).map(|split| (split.file.name, split.position)));
            self.cursor.take_if(|(open, _)| *open == id);
            self.feeds.retain(|(fed, _)| *fed != id);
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

/// Gives each file, from the largest down, to the subtask that has the least to read. Files of about one size go by
/// name, so that those of one period, which are read together, have different readers.
fn share_out<'a>(files: impl Iterator<Item = &'a (String, Position)>, parallelism: usize) -> HashMap<String, usize> {
    let mut by_size: Vec<_> = files.collect();
    by_size.sort_by_key(|(_, position)| Reverse(position.left().checked_ilog2()));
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
        let may_find_files = self.subtask == 0 || !self.finished.is_empty();
        if may_find_files && let Some(listing) = self.monitor.poll(&self.source.table, &self.waker)? {
            self.discover(listing)?;
        }
        self.set_resting(self.splits.is_empty());
        if let Some(event) = self.events.pop_front() {
            return Ok(event);
        }
        let Some(id) = self.choose() else {
            return Ok(if self.is_resting && self.source.is_bounded() {
                SourceEvent::End
            } else {
                SourceEvent::Pending
            });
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
        let (file, size, offsets) = self.latest.as_ref().expect("there has been a batch");
        let (file, size, offset) = (file.clone(), *size, offsets[row]);
        Arc::new(move || Lines::default().describe(&file, size, offset))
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
        let unfinished = self.splits.values().map(|split| (&split.file.name, &split.position));
        self.finished.iter().chain(unfinished).map(|(name, position)| (name.clone(), position.save())).collect()
    }

    fn ignored(&self) -> Ignored {
        self.ignored
    }

    fn lag(&self, split: SplitId) -> Lag {
        Lag { records: None, bytes: self.splits.get(&split).and_then(|split| split.position.unread_bytes()) }
    }

    fn progress(&self) -> Option<Progress> {
        if !self.source.is_bounded() {
            return None;
        }
        let finished = self.finished.values().filter(|position| position.is_finished());
        let files = finished.chain(self.splits.values().map(|split| &split.position));
        let done = |file: &Position| file.unread_bytes().map_or(0, |unread| file.size - unread);
        Some(files.map(|file| Progress { done: done(file), total: file.size }).sum())
    }
}

impl Drop for FileReader {
    fn drop(&mut self) {
        self.set_resting(false);
    }
}
