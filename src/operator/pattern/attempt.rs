//! One partition's rows, and the attempts to find a match that begins at each.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::{Pattern, Skip};
use crate::data::Row;
use crate::data::time::{self, Millis};
use crate::error::{Result, bail};
use crate::state::Queue;
use crate::state::ordered::Timeline;

/// How many rows each variable has taken, up to the one that is taking rows now.
pub type Counts = SmallVec<[u32; 6]>;

/// Where a variable's rows lie in a match. `None` stands for all variables.
pub fn rows_of(counts: &[u32], variable: Option<usize>) -> Range<usize> {
    let before = |variable: usize| counts.iter().take(variable).map(|&count| count as usize).sum();
    variable.map_or_else(|| 0..before(counts.len()), |variable| before(variable)..before(variable + 1))
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub time: Millis,
    pub row: Row,
}

pub struct Attempt {
    /// The positions of its first row, and of the row that it looks at next.
    pub rows: Range<usize>,
    /// The ways in which its rows fit the pattern so far. None is left once it is decided.
    pub branches: SmallVec<[Counts; 2]>,
    /// The time at which it was decided, and its match if it has one.
    outcome: Option<(Millis, Option<Counts>)>,
}

impl Attempt {
    /// Notes a match. Of those that are found at one row, Flink prefers the one whose early variables are longest.
    pub fn succeed(&mut self, pattern: &Pattern, mut counts: Counts, time: Millis) {
        counts.resize(pattern.variables.len(), 0);
        self.outcome = self.outcome.take().max(Some((time, Some(counts))));
    }

    /// As in Flink, the first match to be complete ends the attempt, though a longer one might follow.
    pub fn conclude(&mut self, time: Millis) {
        if self.outcome.is_some() || self.branches.is_empty() {
            self.outcome.get_or_insert((time, None));
            self.branches.clear();
        }
    }

    /// No more rows can join.
    fn close(&mut self, pattern: &Pattern, time: Millis) {
        for counts in std::mem::take(&mut self.branches) {
            if pattern.still_open(&counts).all(|(variable, count)| count >= variable.min) {
                self.succeed(pattern, counts, time);
            }
        }
        self.conclude(time);
    }
}

/// A match that nothing can overrule any more.
pub struct Found {
    pub start: usize,
    pub counts: Counts,
    /// When that became certain. It is [`time::END`] if it took the end of the input.
    pub time: Millis,
}

/// Only rows are saved. The attempts follow from them, and are made again after a restart.
#[derive(Default, Serialize, Deserialize)]
pub struct Partition {
    /// Rows that others may still come before, each after its sort key.
    pub waiting: Timeline<(Row, Row)>,
    /// Rows in their final order, from the first that may begin a match.
    pub events: Queue<Event>,
    /// The time by which all attempts before `attempts` were decided.
    decided_by: Option<Millis>,
    /// The time up to which all rows have left `waiting`.
    #[serde(skip)]
    complete_to: Millis,
    #[serde(skip)]
    pub attempts: VecDeque<Attempt>,
    /// Where the attempt after `attempts` begins.
    #[serde(skip)]
    next_start: usize,
}

impl Partition {
    /// Puts about `limit` of the rows up to `progress` in their final order, and returns how many.
    pub fn admit(&mut self, progress: Millis, limit: usize, peers: &mut Vec<(Row, Row)>) -> usize {
        let before = self.events.len();
        while self.events.len() - before < limit
            && let Some(time) = self.waiting.first_time().filter(|&time| time <= progress)
        {
            peers.extend(std::iter::from_fn(|| self.waiting.pop_until(time)));
            peers.sort_by(|a, b| a.0.cmp(&b.0));
            self.events.extend(peers.drain(..).map(|(_, row)| Event { time, row }));
        }
        self.complete_to = self.waiting.first_time().map_or(progress, |next| progress.min(next - 1));
        self.events.len() - before
    }

    /// Hands over the matches that are certain, and begins attempts until there are `width`.
    /// Returns whether any of the first `width` has a row to look at.
    pub fn settle(&mut self, pattern: &Pattern, width: usize, mut emit: impl FnMut(Found)) -> Result<bool> {
        loop {
            while self.attempts.len() < width && self.next_start < self.events.len() {
                let rows = self.next_start..self.next_start;
                self.attempts.push_back(Attempt { rows, branches: smallvec![smallvec![0]], outcome: None });
                self.next_start += 1;
            }
            let Some(first) = self.attempts.front_mut() else { return Ok(false) };
            let deadline = pattern.deadline(self.events[first.rows.start].time);
            if self.events.get(first.rows.end).map_or(self.complete_to >= deadline, |next| next.time > deadline) {
                first.close(pattern, deadline);
            }
            let Some((time, matched)) = first.outcome.take() else { return Ok(self.ready(pattern, width).count() > 0) };
            let (start, time) = (first.rows.start, self.decided_by.map_or(time, |earlier| earlier.max(time)));
            self.decided_by = Some(time);
            let resume = start + matched.as_ref().map_or(Ok(1), |counts| pattern.skipped(counts))?;
            while self.attempts.pop_front_if(|attempt| attempt.rows.start < resume).is_some() {}
            self.next_start = self.next_start.max(resume);
            if let Some(counts) = matched {
                emit(Found { start, counts, time });
            }
        }
    }

    /// Those of the first `width` attempts that have a row to look at, with their positions.
    pub fn ready(&self, pattern: &Pattern, width: usize) -> impl Iterator<Item = (usize, &Attempt)> {
        self.attempts.iter().take(width).enumerate().filter(|(_, Attempt { rows, branches, .. })| {
            let deadline = pattern.deadline(self.events[rows.start].time);
            !branches.is_empty() && self.events.get(rows.end).is_some_and(|next| next.time <= deadline)
        })
    }

    /// Drops the rows that can be in no further match.
    pub fn trim(&mut self) {
        let unused = self.attempts.front().map_or(self.next_start, |first| first.rows.start);
        for _ in 0..unused {
            self.events.pop_front();
        }
        self.next_start -= unused;
        for Attempt { rows, .. } in &mut self.attempts {
            *rows = rows.start - unused..rows.end - unused;
        }
    }

    /// When there is more to do, before the end of the input. The partition must be trimmed.
    pub fn next_due(&self, pattern: &Pattern) -> Option<Millis> {
        let deadline = self.events.front().map(|first| pattern.deadline(first.time));
        deadline.filter(|&deadline| deadline != time::END).into_iter().chain(self.waiting.first_time()).min()
    }
}

impl Pattern {
    /// The latest time of a row in a match that begins at `start`.
    fn deadline(&self, start: Millis) -> Millis {
        self.within.map_or(time::END, |within| start.saturating_add(within - 1))
    }

    /// The variable that is taking rows and those after it, each with its count.
    fn still_open(&self, counts: &[u32]) -> impl Iterator<Item = (&super::Variable, u32)> {
        let current = counts.len() - 1;
        self.variables[current..].iter().zip(std::iter::once(counts[current]).chain(std::iter::repeat(0)))
    }

    /// Whether these rows are a match whatever row comes next.
    pub(super) fn is_complete(&self, counts: &[u32]) -> bool {
        self.still_open(counts)
            .all(|(variable, count)| count >= variable.min && (!variable.is_possessive() || count == variable.max))
    }

    /// How many rows of a match can begin no other.
    fn skipped(&self, counts: &[u32]) -> Result<usize> {
        let (variable, row) = match self.skip {
            Skip::PastLastRow => return Ok(rows_of(counts, None).end),
            Skip::ToNextRow => return Ok(1),
            Skip::ToFirst(variable) => (variable, rows_of(counts, Some(variable)).next()),
            Skip::ToLast(variable) => (variable, rows_of(counts, Some(variable)).next_back()),
        };
        let name = &self.variables[variable].name;
        match row {
            None => bail!(Data, "AFTER MATCH cannot skip to {name}, which has no row in a match"),
            Some(0) => bail!(Data, "AFTER MATCH cannot skip to {name} at the first row of a match, which would repeat"),
            Some(row) => Ok(row),
        }
    }
}
