//! What each node has done in the last seconds.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::graph::NodeId;
use super::snapshot::{OperatorKind, OperatorSnapshot};
use crate::data::time::Millis;

/// How far back it looks.
const SPAN: Duration = Duration::from_secs(7);
/// Younger rows are left out, as their watermark may still be on its way.
const SETTLING_TIME: Duration = Duration::from_secs(2);
/// The years from 2001 to 2096 in seconds. As milliseconds they are some weeks of 1970.
const EPOCH_SECONDS: Range<Millis> = 1_000_000_000..4_000_000_000;

#[derive(Default)]
pub struct Recent {
    /// The oldest is first. Each has a sample for each node.
    samples: VecDeque<(Instant, Vec<Sample>)>,
}

struct Sample {
    rows: u64,
    future_rows: u64,
    watermark: Option<Millis>,
}

pub struct Activity {
    /// The rows that a source has read, or that an operator has taken.
    pub rows: u64,
    pub future_rows: u64,
    pub watermark_has_moved: bool,
}

impl Recent {
    pub fn note(&mut self, operators: &[OperatorSnapshot], now: Instant) {
        let sample = |node: &OperatorSnapshot| Sample {
            rows: node
                .total(|subtask| if node.kind == OperatorKind::Source { subtask.rows_out } else { subtask.rows_in }),
            future_rows: node.total(|subtask| subtask.future_rows),
            watermark: node.watermark(),
        };
        self.samples.push_back((now, operators.iter().map(sample).collect()));
        while self.samples.get(1).is_some_and(|(at, _)| now - *at >= SPAN) {
            self.samples.pop_front();
        }
    }

    /// There must have been a [`note`](Self::note).
    pub fn of(&self, node: NodeId) -> Activity {
        let ((began, first), (now, last)) = (&self.samples[0], &self.samples[self.samples.len() - 1]);
        let settled = self.samples.iter().rfind(|(at, _)| *now - *at >= SETTLING_TIME);
        let (first, settled) = (&first[node], &settled.map_or(first, |(_, samples)| samples)[node]);
        Activity {
            rows: settled.rows.saturating_sub(first.rows),
            future_rows: settled.future_rows.saturating_sub(first.future_rows),
            watermark_has_moved: has_moved(first.watermark, last[node].watermark, *now - *began),
        }
    }
}

pub fn looks_like_seconds(watermark: Millis) -> bool {
    EPOCH_SECONDS.contains(&watermark)
}

/// Seconds that are read as milliseconds move a watermark at a thousandth of the clock's pace, which does not count.
pub fn has_moved(from: Option<Millis>, to: Option<Millis>, within: Duration) -> bool {
    match from.zip(to) {
        Some((from, to)) if looks_like_seconds(to) => u128::from(to.abs_diff(from)) > within.as_millis() / 100,
        _ => from != to,
    }
}
