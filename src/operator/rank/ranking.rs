//! The rows of one key in rank order, and what the output shows of them.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::{RankFunction, TopN};
use crate::data::{Row, RowKind};
use crate::state::ordered::Ordered;

/// The rank of a row that is not in the output.
const HIDDEN: u64 = 0;

/// A row's sort key, and a number that breaks ties.
type Place = (Row, u64);

#[derive(Default, Serialize, Deserialize)]
pub struct Ranking {
    entries: Ordered<Place, Entry>,
    /// For updating input, each row's hash and tie-breaker: a retraction need not search among ties.
    by_hash: Ordered<(u64, u64), ()>,
    arrivals: u64,
    /// How many entries the output shows.
    shown: usize,
    /// For append-only input, whether a row that sorts after all entries has no chance.
    is_full: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub row: Row,
    /// The row's position in the current batch, until it has proved worth encoding.
    #[serde(skip)]
    pub fresh: Option<u32>,
    /// The rank with which the output shows the row. It is 1 for all shown rows if there is no rank column.
    shown_as: u64,
}

/// Numbers sort keys, which it is given in order.
struct Counter<'a> {
    function: RankFunction,
    previous: Option<&'a Row>,
    rows: u64,
    rank: u64,
}

impl<'a> Counter<'a> {
    fn new(function: RankFunction) -> Self {
        Self { function, previous: None, rows: 0, rank: 0 }
    }

    /// The rank that the next row gets unless it ties.
    fn upcoming(&self) -> u64 {
        1 + if self.function == RankFunction::DenseRank { self.rank } else { self.rows }
    }

    fn next(&mut self, sort_key: &'a Row) -> u64 {
        if self.function == RankFunction::RowNumber || self.previous.replace(sort_key) != Some(sort_key) {
            self.rank = self.upcoming();
        }
        self.rows += 1;
        self.rank
    }
}

impl Ranking {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether a new row with this sort key can never be among the best.
    #[inline]
    pub fn rejects(&self, spec: &TopN, sort_key: &[u8]) -> bool {
        let loses_ties = spec.function == RankFunction::RowNumber && !spec.later_wins_ties;
        self.is_full
            && self.entries.last_key().is_none_or(|(last, _)| match sort_key.cmp(last) {
                std::cmp::Ordering::Equal => loses_ties,
                order => order.is_gt(),
            })
    }

    /// Takes rows of an append-only batch, by position and sort key. Shown rows that drop out go to `gone`.
    pub fn offer<'a>(&mut self, spec: &TopN, rows: impl Iterator<Item = (u32, &'a [u8])>, gone: &mut Vec<Entry>) {
        let by_count = spec.function == RankFunction::RowNumber;
        for (row, sort_key) in rows {
            if self.rejects(spec, sort_key) {
                continue;
            }
            if by_count && self.is_full {
                self.drop_last(gone);
            }
            self.insert(spec, sort_key, Entry { row: Row::default(), fresh: Some(row), shown_as: HIDDEN });
            self.is_full |= by_count && self.entries.len() as u64 >= spec.to;
        }
        if !by_count {
            let mut counter = Counter::new(spec.function);
            let kept = self.entries.range(..).take_while(|((key, _), _)| counter.next(key) <= spec.to).count();
            self.is_full = counter.upcoming() > spec.to;
            (kept..self.entries.len()).for_each(|_| self.drop_last(gone));
        }
    }

    /// The entries whose rows are still to be filled in.
    pub fn fresh(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.iter_mut().map(|(_, entry)| entry).filter(|entry| entry.fresh.is_some())
    }

    /// Takes a row of updating input.
    pub fn add(&mut self, spec: &TopN, sort_key: &[u8], row: &[u8]) {
        let tie = self.insert(spec, sort_key, Entry { row: row.into(), fresh: None, shown_as: HIDDEN });
        self.by_hash.insert((xxh3_64(row), tie), ());
    }

    /// Removes the lowest ranked copy of a row, and returns whether there was one.
    pub fn retract(&mut self, sort_key: &[u8], row: &[u8], gone: &mut Vec<Entry>) -> bool {
        let hash = xxh3_64(row);
        let mut place = (Row::from(sort_key), 0);
        let found = self.by_hash.range((hash, 0)..=(hash, u64::MAX)).rev().any(|(&(_, tie), ())| {
            place.1 = tie;
            self.entries.get_mut(&place).is_some_and(|entry| *entry.row == *row)
        });
        if found {
            self.by_hash.remove(&(hash, place.1));
            let entry = self.entries.remove(&place);
            self.note_gone(entry, gone);
        }
        found
    }

    /// Brings the output up to date, and empties `gone`.
    ///
    /// All retractions come first, so that the changes are right for a sink that is keyed by rank and for one
    /// that is keyed by row.
    pub fn settle(&mut self, spec: &TopN, gone: &mut Vec<Entry>, mut emit: impl FnMut(RowKind, &Entry, u64)) {
        let mut removed: SmallVec<[_; 16]> = gone.iter().map(|entry| (entry.shown_as, entry)).collect();
        let mut added = SmallVec::<[_; 16]>::new();
        let mut counter = Counter::new(spec.function);
        let mut shown_further_down = std::mem::take(&mut self.shown);
        for ((sort_key, _), entry) in self.entries.iter_mut() {
            let rank = counter.next(sort_key);
            if rank > spec.to && shown_further_down == 0 {
                break;
            }
            let label = if spec.with_rank { rank } else { 1 };
            let now = if (spec.from..=spec.to).contains(&rank) { label } else { HIDDEN };
            let before = std::mem::replace(&mut entry.shown_as, now);
            shown_further_down -= usize::from(before != HIDDEN);
            self.shown += usize::from(now != HIDDEN);
            if before != now {
                removed.extend((before != HIDDEN).then_some((before, &*entry)));
                added.extend((now != HIDDEN).then_some((now, &*entry)));
            }
        }
        removed.sort_unstable_by_key(|(rank, _)| *rank);

        // One row replaces another only where the key and the rank identify a row of the output.
        let is_keyed = spec.function == RankFunction::RowNumber && (spec.with_rank || spec.from == spec.to);
        let updates = if is_keyed { removed.len().min(added.len()) } else { 0 };
        for (index, (rank, entry)) in removed.into_iter().enumerate() {
            emit(if index < updates { RowKind::UpdateBefore } else { RowKind::Delete }, entry, rank);
        }
        for (index, (rank, entry)) in added.into_iter().enumerate() {
            emit(if index < updates { RowKind::UpdateAfter } else { RowKind::Insert }, entry, rank);
        }
        gone.clear();
    }

    /// Returns the entry's tie-breaker.
    fn insert(&mut self, spec: &TopN, sort_key: &[u8], entry: Entry) -> u64 {
        self.arrivals += 1;
        let tie = if spec.later_wins_ties { !self.arrivals } else { self.arrivals };
        self.entries.insert((sort_key.into(), tie), entry);
        tie
    }

    fn drop_last(&mut self, gone: &mut Vec<Entry>) {
        let last = self.entries.pop_last();
        self.note_gone(last.map(|(_, entry)| entry), gone);
    }

    fn note_gone(&mut self, entry: Option<Entry>, gone: &mut Vec<Entry>) {
        if let Some(entry) = entry.filter(|entry| entry.shown_as != HIDDEN) {
            self.shown -= 1;
            gone.push(entry);
        }
    }
}
