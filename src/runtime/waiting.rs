//! Watches the operators that wait for the watermark, and warns if one is silent or its watermark has stalled.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::diagnosis::{Diagnosis, diagnose};
use super::graph::{JobGraph, NodeId, TimeUse};
use super::journal::Journal;
use super::metrics::Metrics;
use super::recent::{Recent, has_moved};
use super::snapshot::{OperatorSnapshot, Stall};
use crate::data::time::Millis;

/// How long an operator may be silent, or a watermark stand, before that is explained. The wait then doubles.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
/// However often the input has paused, a pause of this length is reported.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub struct Waiting {
    waiters: Vec<Waiter>,
    recent: Recent,
}

struct Waiter {
    node: NodeId,
    sources: BTreeSet<NodeId>,
    /// If its results wait for the watermark, and not only the clearing of its state.
    silence: Option<Silence>,
    stand: Stand,
    /// Operators with the same sources stall together, so only one of them reports it.
    reports_stalls: bool,
}

/// An operator takes rows and emits none.
struct Silence {
    /// Its rows in and out when it last emitted or was explained.
    seen: (u64, u64),
    /// When rows were first seen to have come since then.
    since: Option<Instant>,
    patience: Duration,
}

/// An operator's watermark does not move.
struct Stand {
    watermark: Option<Millis>,
    since: Instant,
    /// How long it had stood when that was last reported.
    reported: Option<Duration>,
    /// How long it may stand while no rows come. It outlasts a move, or sparse input would get a warning per row.
    allowed_pause: Duration,
}

impl Waiting {
    pub fn new(graph: &JobGraph) -> Self {
        let (upstream, plan) = (graph.upstream_sources(), graph.describe());
        let mut waiters = Vec::<Waiter>::new();
        for time_use in [TimeUse::Emits, TimeUse::DropsState] {
            for (node, _) in graph.operators().filter(|(_, operator)| operator.time_use == time_use) {
                let (sources, emits) = (upstream[node].clone(), time_use == TimeUse::Emits);
                // A program's function may have no event time at all.
                if emits || sources.iter().any(|&source| plan[source].event_time) {
                    let silence = emits.then_some(Silence { seen: (0, 0), since: None, patience: FIRST_PATIENCE });
                    let stand =
                        Stand { watermark: None, since: Instant::now(), reported: None, allowed_pause: FIRST_PATIENCE };
                    let reports_stalls = waiters.iter().all(|earlier| earlier.sources != sources);
                    waiters.push(Waiter { node, sources, silence, stand, reports_stalls });
                }
            }
        }
        Self { waiters, recent: Recent::default() }
    }

    pub fn check(&mut self, metrics: &Metrics, now: Instant) {
        if self.waiters.is_empty() {
            return;
        }
        let operators = metrics.operators();
        self.recent.note(&operators, now);
        let check = |waiter: &mut Waiter| waiter.check(&operators, &self.recent, &metrics.journal, now);
        metrics.set_stall(self.waiters.iter_mut().filter_map(check).min_by_key(|stall| !stall.rows_come));
    }
}

impl Waiter {
    fn check(
        &mut self,
        operators: &[OperatorSnapshot],
        recent: &Recent,
        journal: &Journal,
        now: Instant,
    ) -> Option<Stall> {
        let operator = &operators[self.node];
        let stood = self.stand.measure(operator, now);
        let silent_for = self.silence.as_mut().and_then(|silence| silence.check(operator, now));
        if silent_for.is_none() && stood < FIRST_PATIENCE {
            return None;
        }
        let (name, Diagnosis { awaited, cause }) =
            (&operator.name, diagnose(operators, recent, self.node, &self.sources));
        if let Some(length) = silent_for.filter(|_| self.stand.reported.is_none()) {
            journal.warn(&format!("{name} has taken rows and emitted none for {length:?}: {cause}"));
            // The stall that may follow in a moment has the same cause.
            self.stand.reported = (stood >= FIRST_PATIENCE / 2).then_some(stood.max(FIRST_PATIENCE));
        }
        let rows_come = self.sources.iter().any(|&source| recent.of(source).rows > 0);
        // Without new rows, only results that are held back do harm.
        if stood < FIRST_PATIENCE || !(rows_come || self.silence.is_some()) {
            return None;
        }
        if self.stand.take_report(stood, rows_come) && self.reports_stalls {
            journal.warn(&format!("the watermark of {name} has stalled for {}s: {cause}", stood.as_secs()));
        }
        Some(Stall { operator: self.node, awaited, millis: stood.as_millis() as u64, rows_come, cause })
    }
}

impl Silence {
    /// How long it has lasted, if it is time to explain that.
    fn check(&mut self, operator: &OperatorSnapshot, now: Instant) -> Option<Duration> {
        let rows = (operator.total(|subtask| subtask.rows_in), operator.total(|subtask| subtask.rows_out));
        if rows.1 > self.seen.1 {
            (self.seen, self.since) = (rows, None);
        }
        let length = self.patience;
        if rows.0 == self.seen.0 || now - *self.since.get_or_insert(now) < length {
            return None;
        }
        (self.seen, self.since, self.patience) = (rows, None, length * 2);
        Some(length)
    }
}

impl Stand {
    /// How long the watermark has stood. That counts from the operator's first row until its end.
    fn measure(&mut self, operator: &OperatorSnapshot, now: Instant) -> Duration {
        let is_at_work =
            operator.total(|subtask| subtask.rows_in) > 0 && !operator.subtasks.iter().all(|subtask| subtask.ended);
        let watermark = operator.watermark();
        if !is_at_work || has_moved(self.watermark, watermark, now - self.since) {
            (self.watermark, self.since, self.reported) = (watermark, now, None);
        }
        now - self.since
    }

    /// Whether a report is due, which then counts as made. A pause in the input gets only one.
    fn take_report(&mut self, stood: Duration, rows_come: bool) -> bool {
        let is_due = match self.reported {
            Some(reported) => rows_come && stood >= reported * 2,
            None => rows_come || stood >= self.allowed_pause,
        };
        if is_due {
            self.reported = Some(stood);
            if !rows_come {
                self.allowed_pause = LONGEST_PAUSE.min(self.allowed_pause * 2);
            }
        }
        is_due
    }
}
