//! The sources that users write, and how subtasks share their splits.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::connector::{Positions, ReaderContext, Source, SourceEvent, SourceReader, SplitId, Start};
use crate::datastream::guard::guard;
use crate::datastream::records::Records;
use crate::datastream::{Data, Fallible, Persist};
use crate::error::Result;
use crate::state::{encode, load};

/// The clock is read after each of a batch's first records, and then after each so many.
const RECORDS_PER_LOOK: usize = 64;

/// What a source has to give.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next<T> {
    /// One more record.
    Record(T),
    /// Nothing for now. It is asked again within 100 ms, or as soon as its waker is woken.
    Pending,
    /// Nothing ever again.
    End,
}

impl<T> From<Option<T>> for Next<T> {
    /// `None` is the end, as with an iterator.
    fn from(record: Option<T>) -> Self {
        record.map_or(Self::End, Self::Record)
    }
}

/// Input that is divided into named splits, each in its own order. It is Flink's split enumerator.
///
/// Checkpoints hold each split's position under its name, so a job resumes at any parallelism.
pub trait SplitSource: Send + Sync + 'static {
    /// What reads one split.
    type Reader: SplitReader;

    /// The names of the splits that there are now. It is called at each start of the job.
    fn splits(&self) -> Fallible<Vec<String>>;

    /// How often each subtask calls [`splits`](Self::splits) again to find new ones. With one, the source never ends.
    fn discovery_interval(&self) -> Option<Duration> {
        None
    }

    /// Whether every split ends.
    fn is_bounded(&self) -> bool {
        false
    }

    /// Opens a split at a position that its reader gave earlier, or else at its start.
    fn open(&self, split: &str, position: Option<<Self::Reader as SplitReader>::Position>) -> Fallible<Self::Reader>;
}

/// Reads one split, on a thread that other operators share.
pub trait SplitReader: 'static {
    /// The records.
    type Item: Data;
    /// How far it has read.
    type Position: Persist;

    /// The next record. While it blocks its subtask does nothing else, so prefer [`Next::Pending`] to a long wait.
    fn next(&mut self, waker: &Waker) -> Fallible<Next<Self::Item>>;

    /// The position just after the records given so far.
    fn position(&self) -> Self::Position;
}

/// A split's position in a checkpoint.
#[derive(Serialize, Deserialize)]
enum Saved<P> {
    Unread,
    At(P),
    Finished,
}

pub struct Splits<S> {
    pub source: Arc<S>,
    pub buffer_timeout: Duration,
}

impl<S: SplitSource> Source for Splits<S> {
    fn location(&self) -> String {
        "the program".into()
    }

    fn is_bounded(&self) -> bool {
        self.source.is_bounded() && self.source.discovery_interval().is_none()
    }

    fn start(&self, start: &Start<'_>) -> Result<Positions> {
        let mut positions = start.restored.cloned().unwrap_or_default();
        for split in guard(|| self.source.splits())? {
            positions.entry(split).or_insert_with(|| encode(&Saved::<()>::Unread));
        }
        Ok(positions)
    }

    fn reader(&self, context: ReaderContext<'_>) -> Result<Box<dyn SourceReader>> {
        let ReaderContext { subtask, parallelism, positions, batch_rows, idle_timeout, waker, .. } = context;
        let mut reader = Reader {
            source: Arc::clone(&self.source),
            share: (subtask, parallelism),
            known: positions.keys().cloned().collect(),
            discovered_at: Instant::now(),
            splits: Vec::new(),
            turn: 0,
            events: VecDeque::new(),
            batch_rows,
            latest_rows: 0,
            buffer_timeout: self.buffer_timeout,
            idle_timeout,
            waker,
        };
        for (name, position) in positions.iter().skip(subtask).step_by(parallelism) {
            reader.add(name.clone(), load(&mut &position[..])?)?;
        }
        Ok(Box::new(reader))
    }
}

struct Reader<S: SplitSource> {
    source: Arc<S>,
    /// The subtask, and the parallelism.
    share: (usize, usize),
    /// The splits of all subtasks.
    known: HashSet<String>,
    discovered_at: Instant,
    splits: Vec<Split<S::Reader>>,
    /// The split that was read last.
    turn: SplitId,
    events: VecDeque<SourceEvent>,
    batch_rows: usize,
    latest_rows: usize,
    buffer_timeout: Duration,
    idle_timeout: Option<Duration>,
    waker: Waker,
}

struct Split<R> {
    name: String,
    /// There is none once the split has finished.
    reader: Option<R>,
    paused: bool,
    activity: Activity,
}

#[derive(Clone, Copy)]
enum Activity {
    Reading,
    QuietSince(Instant),
    Idle,
}

impl<S: SplitSource> Reader<S> {
    fn add(&mut self, name: String, saved: Saved<<S::Reader as SplitReader>::Position>) -> Result<()> {
        let open = |position| guard(|| self.source.open(&name, position)).map_err(|error| error.at(place(&name)));
        let reader = match saved {
            Saved::Unread => Some(open(None)?),
            Saved::At(position) => Some(open(Some(position))?),
            Saved::Finished => None,
        };
        self.events.extend(reader.as_ref().map(|_| SourceEvent::Added(self.splits.len(), name.clone())));
        self.splits.push(Split { name, reader, paused: false, activity: Activity::Reading });
        Ok(())
    }

    /// A split that appears later goes to a subtask by its name, on which all agree without asking each other.
    fn discover(&mut self) -> Result<()> {
        self.discovered_at = Instant::now();
        let (subtask, parallelism) = self.share;
        for name in guard(|| self.source.splits())? {
            if self.known.insert(name.clone()) && xxh3_64(name.as_bytes()) % parallelism as u64 == subtask as u64 {
                self.add(name, Saved::Unread)?;
            }
        }
        Ok(())
    }

    /// Reads up to a batch from one split, and notes what has come of it.
    fn read(&mut self, id: SplitId) -> Result<()> {
        let Split { name, reader: open, paused: false, activity } = &mut self.splits[id] else { return Ok(()) };
        let Some(reader) = open else { return Ok(()) };
        let (began, mut records) = (Instant::now(), Vec::with_capacity(self.latest_rows));
        let stop = guard(|| {
            loop {
                match reader.next(&self.waker)? {
                    Next::Record(record) => records.push(record),
                    stop => return Ok(Some(stop)),
                }
                let looks = records.len() < RECORDS_PER_LOOK || records.len() % RECORDS_PER_LOOK == 0;
                if records.len() == self.batch_rows || (looks && began.elapsed() >= self.buffer_timeout) {
                    return Ok(None);
                }
            }
        });
        let stop = stop.map_err(|error| error.at(place(name)))?;
        self.latest_rows = records.len();
        if !records.is_empty() {
            *activity = Activity::Reading;
            self.events.push_back(SourceEvent::Rows(id, Records::from(records).into_batch()));
        }
        match (stop, *activity) {
            (Some(Next::End), _) => {
                *open = None;
                self.events.push_back(SourceEvent::Finished(id));
            }
            (Some(_), Activity::Reading) => {
                *activity = Activity::QuietSince(began);
                self.events.push_back(SourceEvent::CaughtUp(id));
            }
            (Some(_), Activity::QuietSince(since))
                if self.idle_timeout.is_some_and(|timeout| began - since >= timeout) =>
            {
                *activity = Activity::Idle;
                self.events.push_back(SourceEvent::Idle(id));
            }
            _ => {}
        }
        Ok(())
    }
}

fn place(split: &str) -> String {
    format!("split '{split}'")
}

impl<S: SplitSource> SourceReader for Reader<S> {
    fn poll(&mut self) -> Result<SourceEvent> {
        let interval = self.source.discovery_interval();
        if interval.is_some_and(|interval| self.discovered_at.elapsed() >= interval) {
            self.discover()?;
        }
        for _ in 0..self.splits.len() {
            if self.events.is_empty() {
                self.turn = (self.turn + 1) % self.splits.len();
                self.read(self.turn)?;
            }
        }
        let has_ended = || interval.is_none() && self.splits.iter().all(|split| split.reader.is_none());
        Ok(self.events.pop_front().unwrap_or_else(|| if has_ended() { SourceEvent::End } else { SourceEvent::Pending }))
    }

    fn locate(&self, _row: usize) -> String {
        place(&self.splits[self.turn].name)
    }

    fn set_paused(&mut self, split: SplitId, paused: bool) {
        self.splits[split].paused = paused;
    }

    fn positions(&self) -> Positions {
        let saved = |split: &Split<S::Reader>| {
            split.reader.as_ref().map_or(Saved::Finished, |reader| Saved::At(reader.position()))
        };
        self.splits.iter().map(|split| (split.name.clone(), encode(&saved(split)))).collect()
    }
}
