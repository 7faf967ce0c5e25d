//! Finds out when no more rows can come that a row of a regular join could match.

use arrow::datatypes::{DataType, TimeUnit};

use super::expr::take_range;
use super::join::shift;
use super::{Clock, Column, ColumnId, Op, Plan, Role, TableScan};
use crate::data::time::Millis;
use crate::function::Expr;
use crate::operator::window::Window;

/// Whether one input ends for good, and may do so long before the other. One that reads all the other's tables does not.
pub fn can_end_before(input: &Plan, other: &Plan) -> bool {
    let own = scans(input);
    let is_shared = |scan: &TableScan| own.iter().any(|own| own.identity == scan.identity);
    input.bounded
        && !own.iter().any(|scan| scan.connector.may_go_on_after_its_end())
        && !(other.bounded && scans(other).into_iter().all(is_shared))
}

fn scans(plan: &Plan) -> Vec<&TableScan> {
    match &plan.op {
        Op::Scan(scan) => vec![scan],
        _ => plan.inputs.iter().flat_map(scans).collect(),
    }
}

/// Says that `other <= own + millis`, where `other` is a bound of windows that are emitted as they close.
pub struct Reach {
    pub own: ColumnId,
    pub other: ColumnId,
    pub millis: Millis,
    /// In the rows that follow a watermark, `other` is later than that watermark less this.
    pub lag: Millis,
}

/// How far ahead the rows of a side can match, by a join's conditions.
///
/// A time attribute of the other side would not do, as its rows may be late, and a regular join takes those too.
pub fn reach(inputs: &[Plan], side: usize, conditions: &[Expr]) -> Option<Reach> {
    let is_timestamp = |column: &&Column| matches!(column.data_type, DataType::Timestamp(_, None));
    let bounds = closed_window_bounds(&inputs[1 - side]);
    bounds.into_iter().find_map(|(other, lag)| {
        inputs[side].columns.iter().filter(is_timestamp).find_map(|own| {
            let distance = |of_other: &Expr, of_own: &Expr| shift(of_own, own.id)?.checked_sub(shift(of_other, other)?);
            let (_, millis) = take_range(&mut conditions.to_vec(), distance);
            // The join rounds a time down to milliseconds, but a bound of 1 ms is still less than a time of 1.5 ms.
            let is_rounded =
                matches!(own.data_type, DataType::Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _));
            Some(Reach { own: own.id, other, millis: millis?.saturating_add(is_rounded.into()), lag })
        })
    })
}

/// The window columns of an aggregate in event time, each with its [lag](Reach::lag).
fn closed_window_bounds(mut plan: &Plan) -> Vec<(ColumnId, Millis)> {
    while let Op::Compute(_) | Op::Filter(_) = plan.op {
        plan = &plan.inputs[0];
    }
    let Op::Aggregate { keys, .. } = &plan.op else { return Vec::new() };
    let Some(bounds) = plan.inputs[0].bounds_among(keys) else { return Vec::new() };
    let windowing = bounds.windowing;
    let size = match windowing.window {
        _ if windowing.clock != Clock::Event || windowing.local => return Vec::new(),
        Window::Tumble { size, .. } | Window::Hop { size, .. } | Window::Cumulate { size, .. } => size,
        Window::Session { .. } => return Vec::new(),
    };
    let mut columns = vec![(bounds.end, 0), (bounds.start, size)];
    let times = plan.columns.iter().filter(|column| column.role == Some(Role::WindowTime(windowing)));
    columns.extend(times.map(|column| (column.id, 0)));
    columns
}
