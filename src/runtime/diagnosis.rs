//! Says what an operator's watermark waits for.

use std::collections::BTreeSet;

use super::graph::NodeId;
use super::recent::{Activity, Recent, looks_like_seconds};
use super::snapshot::{OperatorSnapshot, SplitSnapshot, SubtaskSnapshot};
use super::summary::{Holdback, STALLED_AFTER_MILLIS};
use crate::data::time;

const IDLE_TIMEOUT_ADVICE: &str = "A quiet table holds the watermark, so that no result misses its rows. To stop \
    waiting, SET 'table.exec.source.idle-timeout'; the rows that it then delivers may be late";

pub struct Diagnosis {
    /// The source that is waited for, or else the operator itself.
    pub awaited: NodeId,
    pub cause: String,
}

/// `sources` are those whose rows reach `node`.
pub fn diagnose(
    operators: &[OperatorSnapshot],
    recent: &Recent,
    node: NodeId,
    sources: &BTreeSet<NodeId>,
) -> Diagnosis {
    let timed = || sources.iter().copied().filter(|&source| operators[source].event_time);
    // If no source makes watermarks, a later step does, and splits tell nothing.
    let holdback = Holdback::among(operators, |source| sources.contains(&source))
        .filter(|holdback| timed().next().is_some() && !is_new(&holdback.split));
    // A table can hold the watermark with no split to show for it, such as a folder that waits for files.
    let is_waiting = |subtask: &&SubtaskSnapshot| !subtask.idle && !subtask.ended;
    let slowest_table = timed()
        .filter(|&table| operators[table].splits().all(|split| split.idle || is_new(split)))
        .flat_map(|table| {
            operators[table].subtasks.iter().filter(is_waiting).map(move |subtask| (subtask.watermark, table))
        })
        .min()
        .filter(|(watermark, _)| holdback.as_ref().is_none_or(|holdback| *watermark < holdback.split.watermark));
    let others_wait = sources.len() > 1 || holdback.as_ref().is_some_and(|holdback| holdback.stalled);
    let (awaited, holdback) = match (slowest_table, holdback) {
        (Some((_, table)), _) => (table, None),
        (None, Some(holdback)) => (holdback.operator, Some(holdback)),
        (None, None) => (timed().find(|&table| recent.of(table).rows > 0).unwrap_or(node), None),
    };
    let (table, activity) = (&operators[awaited], recent.of(awaited));
    let has_rows = activity.rows > 0
        && holdback.as_ref().is_none_or(|holdback| holdback.split.quiet_millis < STALLED_AFTER_MILLIS);
    let cause = match (fault_in_times(table, &activity).filter(|_| has_rows), holdback) {
        (Some(fault), _) => fault,
        (None, Some(holdback)) => holdback.to_string(),
        (None, None) if has_rows => format!("the watermark waits for later rows in {}", table.name),
        (None, None) if awaited == node => "no rows come, and the watermark waits for a row with a later time".into(),
        (None, None) => format!("the watermark waits for new input in {}", table.name),
    };
    let is_quiet = table.splits().all(|split| split.is_quiet() && split.lag.records.unwrap_or(0) == 0);
    let timeout_helps = is_quiet && !has_rows && awaited != node && !table.bounded && others_wait;
    Diagnosis { awaited, cause: if timeout_helps { format!("{cause}. {IDLE_TIMEOUT_ADVICE}") } else { cause } }
}

/// A file that has just been found holds the watermark only until it is read.
fn is_new(split: &SplitSnapshot) -> bool {
    split.rows == 0 && split.quiet_millis < STALLED_AFTER_MILLIS
}

/// Why the rows that come do not move the watermark as they should, if that is so.
fn fault_in_times(table: &OperatorSnapshot, activity: &Activity) -> Option<String> {
    let name = &table.name;
    match table.watermark() {
        Some(watermark) if looks_like_seconds(watermark) => Some(format!(
            "the times of {name} look like seconds that are read as milliseconds. The watermark is at {}, and in \
             seconds would be at {}",
            time::display(watermark),
            time::display(watermark * 1_000)
        )),
        _ if activity.watermark_has_moved => None,
        _ if 2 * activity.future_rows > activity.rows => Some(format!(
            "the rows of {name} are too far ahead of the clock to move the watermark. Check the unit and the time \
             zone of their times"
        )),
        Some(watermark) => Some(format!(
            "the new rows of {name} have no later times, so the watermark stays at {}",
            time::display(watermark)
        )),
        None => Some(format!("the rows of {name} have not made a watermark yet")),
    }
}
