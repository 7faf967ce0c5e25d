//! Which subtask gets a record.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::Data;
use super::guard::guard;
use super::records::Records;
use crate::data::{Batch, KeyGroups, Keys, Rows};
use crate::error::{Result, bail, error};
use crate::runtime::{Fan, Partitioner, Partitioning};

/// Appends a record's encoded key.
pub type KeyWriter<T> = Arc<dyn Fn(&T, &mut Vec<u8>) + Send + Sync>;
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
            Self::Key(write) => Route::Key(Arc::new(move |record, out| write(part(record), out))),
            Self::Custom(choose) => Route::Custom(Arc::new(move |record, count| choose(part(record), count))),
        }
    }

    pub fn between(&self, Ends { senders, receivers, may_chain, target }: Ends<'_>) -> Result<Partitioning> {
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
            Partitioning::Custom(Arc::new(Router { route, target: target.to_owned() }))
        })
    }
}

struct Router<T> {
    route: Route<T>,
    /// The operator that the records go to.
    target: String,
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

    fn split(&self, batch: Batch, fan: &Fan) -> Result<Vec<Batch>> {
        let count = fan.receivers.len();
        if count == 1 || matches!(self.route, Route::Blind(Pattern::Broadcast)) {
            return Ok(vec![batch; count]);
        }
        let shares = guard(|| {
            Ok(match &self.route {
                Route::Key(write) => {
                    let (key_groups, keys) = (KeyGroups(fan.owners.len()), keys_of(Records::view(&batch), write));
                    let mut owners = keys.iter().map(|key| fan.owners[key_groups.group_of(key)]);
                    deal(batch, count, |_: &T| owners.next().unwrap_or_default())
                }
                Route::Custom(choose) => deal(batch, count, |record| choose(record, count)),
                Route::Blind(Pattern::Shuffle) => deal(batch, count, |_: &T| rand::random_range(0..count)),
                Route::Blind(_) => {
                    let mut turns = (0..count).cycle().skip(fan.turn % count);
                    deal(batch, count, |_: &T| turns.next().unwrap_or_default())
                }
            }?)
        });
        shares.map_err(|error| error.at(format_args!("the partitioning for {}", self.target)))
    }
}

/// All are written before any is hashed, as reading bytes that were just written one by one stalls the processor.
pub fn keys_of<T>(records: &[T], write: &KeyWriter<T>) -> Keys {
    let mut keys = Rows::default();
    records.iter().for_each(|record| keys.push_with(|bytes| write(record, bytes)));
    Keys::hashing(keys)
}

fn deal<T: Data>(batch: Batch, count: usize, mut choose: impl FnMut(&T) -> usize) -> Result<Vec<Batch>> {
    let records = Records::<T>::of(batch);
    let room = |length: usize| (length + length / 8) / count;
    let share = |_| Records::with_capacity(room(records.values.len()), room(records.stamps.len()));
    let mut shares: Vec<_> = (0..count).map(share).collect();
    for (value, stamp) in records {
        let to = choose(&value);
        let share = shares.get_mut(to).ok_or_else(|| error!(User, "it chose subtask {to}, but there are {count}"))?;
        share.push(value, stamp);
    }
    Ok(shares.into_iter().map(Records::into_batch).collect())
}
