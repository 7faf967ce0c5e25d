//! Which subtask gets a record.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::Data;
use super::codec::Codecs;
use super::guard::guard;
use super::records::Records;
use crate::data::{Batch, KeyGroups, Keys};
use crate::error::{Error, Result, bail};
use crate::runtime::{Codec, Fan, Partitioner, Partitioning};

pub type KeyWriter<T> = Arc<dyn WriteKey<T>>;

pub trait WriteKey<T>: Send + Sync {
    /// Appends a record's encoded key.
    fn write(&self, record: &T, out: &mut Vec<u8>);

    /// Has the closure inlined, which a loop over [`write`](Self::write) outside this trait would not.
    fn keys(&self, records: &[T]) -> Keys {
        Keys::encode(records, |record, out| self.write(record, out))
    }
}

impl<T, F: Fn(&T, &mut Vec<u8>) + Send + Sync> WriteKey<T> for F {
    #[inline]
    fn write(&self, record: &T, out: &mut Vec<u8>) {
        self(record, out);
    }
}

/// Picks one of so many subtasks.
pub type Chooser<T> = Arc<dyn Fn(&T, usize) -> usize + Send + Sync>;

#[derive(Clone)]
pub enum Route<T> {
    Blind(Pattern),
    Key(KeyWriter<T>),
    Custom(Chooser<T>),
}

/// The routes that do not look at the records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pattern {
    /// Forward if both ends have the same parallelism, and otherwise rebalance.
    Default,
    Forward,
    Rebalance,
    Rescale,
    Shuffle,
    Broadcast,
    Global,
}

/// The two ends of an edge.
pub struct Ends<'a> {
    pub senders: usize,
    pub receivers: usize,
    pub may_chain: bool,
    pub target: &'a str,
    pub codecs: &'a Codecs,
}

impl<T: Data> Route<T> {
    pub const DEFAULT: Self = Self::Blind(Pattern::Default);

    pub fn is_default(&self) -> bool {
        matches!(self, Self::Blind(Pattern::Default))
    }

    /// The same route for records that each hold one of these.
    pub fn within<U: Data>(&self, part: fn(&U) -> &T) -> Route<U> {
        match self.clone() {
            Self::Blind(pattern) => Route::Blind(pattern),
            Self::Key(key) => Route::Key(Arc::new(move |record: &U, out: &mut Vec<u8>| key.write(part(record), out))),
            Self::Custom(choose) => Route::Custom(Arc::new(move |record, count| choose(part(record), count))),
        }
    }

    pub fn between(&self, Ends { senders, receivers, may_chain, target, codecs }: Ends<'_>) -> Result<Partitioning> {
        let route = match self {
            Self::Blind(Pattern::Default | Pattern::Forward) if senders == receivers => Self::Blind(Pattern::Forward),
            Self::Blind(Pattern::Forward) => {
                bail!(Invalid, "forward needs the same parallelism at both ends, not {senders} and {receivers}")
            }
            Self::Blind(Pattern::Default) => Self::Blind(Pattern::Rebalance),
            route => route.clone(),
        };
        let stays = matches!(route, Self::Blind(Pattern::Forward)) || (senders, receivers) == (1, 1);
        Ok(if stays && may_chain {
            Partitioning::Forward
        } else {
            Partitioning::Custom(Arc::new(Router { route, target: target.to_owned(), codec: codecs.of::<T>() }))
        })
    }
}

struct Router<T> {
    route: Route<T>,
    /// The operator that the records go to.
    target: String,
    codec: Result<Arc<dyn Codec>>,
}

impl<T: Data> fmt::Debug for Router<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl<T: Data> Partitioner for Router<T> {
    fn name(&self) -> &str {
        match self.route {
            Route::Blind(Pattern::Default | Pattern::Forward) => "forward",
            Route::Blind(Pattern::Rebalance) => "rebalance",
            Route::Blind(Pattern::Rescale) => "rescale",
            Route::Blind(Pattern::Shuffle) => "shuffle",
            Route::Blind(Pattern::Broadcast) => "broadcast",
            Route::Blind(Pattern::Global) => "global",
            Route::Key(_) => "key",
            Route::Custom(_) => "custom",
        }
    }

    fn receivers(&self, sender: usize, senders: usize, parallelism: usize) -> Range<usize> {
        match self.route {
            Route::Blind(Pattern::Forward | Pattern::Rescale) => {
                let first = sender * parallelism / senders;
                first..((sender + 1) * parallelism / senders).max(first + 1)
            }
            Route::Blind(Pattern::Global) => 0..1,
            _ => 0..parallelism,
        }
    }

    fn codec(&self) -> Result<&dyn Codec> {
        self.codec.as_deref().map_err(Clone::clone)
    }

    fn split(&self, batch: Batch, fan: &Fan) -> Result<Vec<Batch>> {
        let count = fan.receivers.len();
        if count == 1 || matches!(self.route, Route::Blind(Pattern::Broadcast)) {
            return Ok(vec![batch; count]);
        }
        let placed = |error: Error| error.at(format_args!("the partitioning for {}", self.target));
        let shares = match &self.route {
            Route::Key(key) => {
                let keys = guard(|| Ok(key.keys(Records::view(&batch)))).map_err(placed)?;
                let key_groups = KeyGroups(fan.owners.len());
                Records::<T>::of(batch).deal(keys.iter().map(|key| fan.owners[key_groups.group_of(key)]), count)
            }
            Route::Custom(choose) => {
                let owners = chosen(choose, Records::view(&batch), count).map_err(placed)?;
                Records::<T>::of(batch).deal(owners.into_iter(), count)
            }
            Route::Blind(Pattern::Shuffle) => {
                Records::<T>::of(batch).deal(std::iter::repeat_with(|| rand::random_range(0..count)), count)
            }
            Route::Blind(_) => Records::<T>::of(batch).deal((0..count).cycle().skip(fan.turn % count), count),
        };
        Ok(shares.into_iter().map(Records::into_batch).collect())
    }
}

/// The subtask that the program picks for each record.
fn chosen<T>(choose: &Chooser<T>, records: &[T], count: usize) -> Result<Vec<usize>> {
    let owners: Vec<_> = guard(|| Ok(records.iter().map(|record| choose(record, count)).collect()))?;
    match owners.iter().find(|&&owner| owner >= count) {
        Some(owner) => bail!(User, "it chose subtask {owner}, but there are {count}"),
        None => Ok(owners),
    }
}
