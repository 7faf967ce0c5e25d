//! Lets the smaller side of a join be read first, so that the join need not keep the rows of the larger.
//!
//! A source waits while the other side of one of its joins has fewer rows left than it has. That only changes the order
//! of reading, and a source that waits still takes part in checkpoints. It cannot wait for ever:
//!
//! - Each source waits only for smaller ones, so the smallest never waits.
//! - A source that is waited for may stall, or be paused for the sake of another. It then stops counting as small.
//! - A source that never ends waits only in the first seconds of an attempt.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::graph::{JobGraph, NodeId};
use crate::connector::Progress;

/// A source whose reader has had nothing to give for this long, in all, is not waited for any more.
const LONGEST_STALL: Duration = Duration::from_millis(500);
/// How long a source may wait if its rows come as they happen.
const LONGEST_LIVE_WAIT: Duration = Duration::from_secs(5);
/// Asking a reader for its progress may visit all its splits, so a source asks only this often.
const ESTIMATE_INTERVAL: Duration = Duration::from_millis(20);

/// What a source has yet to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Remainder {
    /// An estimate, which is 0 only once it has ended.
    Rows(u64),
    /// It will end, but cannot tell when.
    Unknown,
    /// It never ends, or its rows come slowly.
    Live,
}

impl Remainder {
    pub const NOTHING: Self = Self::Rows(0);

    pub fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Live, _) | (_, Self::Live) => Self::Live,
            (Self::Rows(own), Self::Rows(other)) => Self::Rows(own.saturating_add(other)),
            _ => Self::Unknown,
        }
    }

    /// Whether there is something to read, and it is known to be less than `other`.
    fn goes_before(self, other: Self) -> bool {
        match (self, other) {
            (Self::NOTHING | Self::Live, _) => false,
            (Self::Rows(own), Self::Rows(other)) => own < other,
            (_, other) => other == Self::Live,
        }
    }
}

/// One subtask's part in this.
pub struct Precedence {
    source: NodeId,
    /// For each join that keeps this source's rows until its other side ends, the sources of that side.
    awaited: Vec<Vec<NodeId>>,
    /// Whether any source of the job may wait.
    is_needed: bool,
    remainder: Remainder,
    /// When the reader was first polled. It has added its splits then, and has shown how fast it gets on.
    began: Option<Instant>,
    rows: u64,
    /// How far the reader was when it began, which is not at 0 in a job that resumes.
    done_before: u64,
    next_estimate: Instant,
    stalled_since: Option<Instant>,
    stalled: Duration,
}

impl Precedence {
    pub fn new(graph: &JobGraph, source: NodeId, is_bounded: bool, progress: Option<Progress>) -> Self {
        let joins = graph.sources_in_order();
        let awaited = joins.iter().filter(|(_, then)| then.contains(&source)).map(|(first, _)| first.clone());
        Self {
            source,
            awaited: awaited.collect(),
            is_needed: !joins.is_empty(),
            remainder: if is_bounded { Remainder::Unknown } else { Remainder::Live },
            began: None,
            rows: 0,
            done_before: progress.map_or(0, |progress| progress.done),
            next_estimate: Instant::now(),
            stalled_since: None,
            stalled: Duration::ZERO,
        }
    }

    /// Whether the source should not read now. `remainder_of` adds up all subtasks of a source.
    pub fn waits(&self, now: Instant, remainder_of: impl Fn(NodeId) -> Remainder) -> bool {
        let Some(began) = self.began.filter(|_| !self.awaited.is_empty()) else { return false };
        let own = remainder_of(self.source);
        if own == Remainder::Live && now - began >= LONGEST_LIVE_WAIT {
            return false;
        }
        let total = |sources: &Vec<NodeId>| {
            sources.iter().map(|&source| remainder_of(source)).fold(Remainder::NOTHING, Remainder::plus)
        };
        self.awaited.iter().any(|sources| total(sources).goes_before(own))
    }

    /// The reader has been polled, and has given this many rows. Returns what this subtask has yet to read.
    pub fn note_poll(&mut self, now: Instant, rows: usize, progress: impl FnOnce() -> Option<Progress>) -> Remainder {
        self.began.get_or_insert(now);
        if !self.is_needed || self.remainder == Remainder::Live {
            return self.remainder;
        }
        self.rows += rows as u64;
        self.stalled += self.stalled_since.map_or(Duration::ZERO, |since| now - since);
        self.stalled_since = (rows == 0).then_some(now);
        if self.stalled >= LONGEST_STALL {
            self.remainder = Remainder::Live;
        } else if rows > 0 && (self.remainder == Remainder::Unknown || now >= self.next_estimate) {
            self.next_estimate = now + ESTIMATE_INTERVAL;
            self.remainder = progress().and_then(|progress| self.rows_left(progress)).unwrap_or(Remainder::Unknown);
        }
        self.remainder
    }

    /// The source waits, so it does not stall, whatever its last poll came to.
    pub fn note_wait(&mut self) {
        self.stalled_since = None;
    }

    fn rows_left(&self, Progress { done, total }: Progress) -> Option<Remainder> {
        let left = u128::from(self.rows) * u128::from(total.saturating_sub(done));
        let rows = left.checked_div(done.saturating_sub(self.done_before).into())?;
        Some(Remainder::Rows(u64::try_from(rows).unwrap_or(u64::MAX).max(1)))
    }
}

impl JobGraph {
    /// For each input whose rows are kept only until the operator's other input ends: the sources of that other input,
    /// and those that may wait for them.
    fn sources_in_order(&self) -> Vec<(Vec<NodeId>, Vec<NodeId>)> {
        let inputs = self.operators().flat_map(|(id, operator)| {
            operator.facts.kept_until_other_ends.iter().map(move |&input| (&self.nodes[id], input))
        });
        let inputs: Vec<_> = inputs.collect();
        let upstream = if inputs.is_empty() { Vec::new() } else { self.upstream_sources() };
        let is_bounded = |id: &NodeId| self.sources().any(|(source, reads)| source == *id && reads.is_bounded());
        let mut orders = Vec::new();
        for (node, input) in inputs {
            let sources = |is_own: bool| -> Vec<NodeId> {
                let edges = node.inputs.iter().filter(|edge| (edge.input == input) == is_own);
                edges.flat_map(|edge| upstream[edge.from].iter().copied()).collect()
            };
            let (first, mut then) = (sources(false), sources(true));
            // A source that shares event-time state with one that waits would be paused, or fill that state.
            let aligned: Vec<_> = first.iter().flat_map(|&source| self.aligned_with(source)).collect();
            then.retain(|source| !first.contains(source) && !aligned.contains(source));
            if first.iter().all(is_bounded) {
                orders.push((first, then));
            }
        }
        orders
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Source 0 of a join with source 1.
    fn source(is_bounded: bool) -> Precedence {
        Precedence {
            awaited: vec![vec![1]],
            is_needed: true,
            ..Precedence::new(&JobGraph::default(), 0, is_bounded, None)
        }
    }

    #[test]
    fn a_source_waits_only_for_one_that_is_known_to_be_smaller() {
        use Remainder::{Live, Rows, Unknown};
        let (mut source, now) = (source(true), Instant::now());
        assert!(!source.waits(now, |id| [Live, Rows(1)][id]));
        source.note_poll(now, 1, || None);
        let all = [Rows(0), Rows(5), Rows(9), Unknown, Live];
        let pairs = all.into_iter().flat_map(|own| all.map(|other| [own, other]));
        let waiting: Vec<_> = pairs.filter(|pair| source.waits(now, |id| pair[id])).collect();
        assert_eq!(waiting, [[Rows(9), Rows(5)], [Live, Rows(5)], [Live, Rows(9)], [Live, Unknown]]);
    }

    #[test]
    fn a_live_source_waits_only_at_first() {
        let (mut source, now) = (source(false), Instant::now());
        let own = source.note_poll(now, 0, || None);
        let waits = |later| source.waits(now + later, |id| [own, Remainder::Unknown][id]);
        assert!(waits(LONGEST_LIVE_WAIT / 2) && !waits(LONGEST_LIVE_WAIT));
    }

    #[test]
    fn a_source_that_stalls_now_and_then_stops_counting_as_small() {
        let (mut source, began) = (source(true), Instant::now());
        let progress = || Some(Progress { done: 10, total: 30 });
        assert_eq!(source.note_poll(began, 100, progress), Remainder::Rows(200));
        let at = |tenths: u32| began + LONGEST_STALL * tenths / 10;
        for (tenths, rows) in [(0, 0), (6, 100), (20, 0)] {
            assert_ne!(source.note_poll(at(tenths), rows, progress), Remainder::Live);
        }
        assert_eq!(source.note_poll(at(26), 100, progress), Remainder::Live);
    }
}
