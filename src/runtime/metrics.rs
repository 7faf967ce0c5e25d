//! Counters that workers write and the supervisor reads.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::graph::{JobGraph, NodeId};
use super::suspects::Suspect;
use crate::data::time::Millis;

/// What one source, operator or sink has done since the job last started. Each list has a count for each subtask.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OperatorMetrics {
    /// Its name, as the plan shows it.
    pub name: String,
    /// The records that it has taken.
    pub records_in: Vec<u64>,
    /// The records that it has emitted, to side outputs too.
    pub records_out: Vec<u64>,
    /// The records that it has dropped as late.
    pub late_records: Vec<u64>,
}

/// By node and subtask.
pub struct Metrics(Vec<Vec<SubtaskMetrics>>);

/// Aligned so that no two workers write to one cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct SubtaskMetrics {
    pub rows_in: Counter,
    pub rows_out: Counter,
    pub late_rows: Counter,
    pub skipped_records: Counter,
    pub nulled_fields: Counter,
    pub dead_letters: Counter,
    /// A source's rows that were too far ahead of the clock to move the watermark.
    pub future_rows: Counter,
    /// One of those, and the row that has left most others behind. Reporting them takes them.
    pub future_row: Mutex<Option<Suspect>>,
    pub overtaker: Mutex<Option<Suspect>>,
    /// A source's split that its watermark waits for, with that split's watermark.
    pub slowest_split: Mutex<Option<(Millis, String)>>,
}

/// A number with one writer.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn add(&self, more: u64) {
        self.set(self.get() + more);
    }
}

impl Metrics {
    pub fn new(graph: &JobGraph) -> Self {
        let subtasks = |count| std::iter::repeat_with(SubtaskMetrics::default).take(count).collect();
        Self(graph.nodes.iter().map(|node| subtasks(node.parallelism)).collect())
    }

    pub fn of(&self, node: NodeId) -> &[SubtaskMetrics] {
        &self.0[node]
    }

    pub fn by_operator(&self, graph: &JobGraph) -> Vec<OperatorMetrics> {
        let operators = graph.nodes.iter().zip(&self.0).map(|(node, subtasks)| OperatorMetrics {
            name: node.identity.name.clone(),
            records_in: subtasks.iter().map(|subtask| subtask.rows_in.get()).collect(),
            records_out: subtasks.iter().map(|subtask| subtask.rows_out.get()).collect(),
            late_records: subtasks.iter().map(|subtask| subtask.late_rows.get()).collect(),
        });
        operators.collect()
    }

    /// A counter's sum over a node's subtasks.
    pub fn total(&self, node: NodeId, counter: fn(&SubtaskMetrics) -> &Counter) -> u64 {
        self.of(node).iter().map(|subtask| counter(subtask).get()).sum()
    }
}
