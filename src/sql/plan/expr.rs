//! Reading and rewriting expressions whose columns are ids.

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};

use super::ColumnId;
use crate::error::Result;
use crate::function::{self, Env, Expr};

pub fn as_column(expr: &Expr) -> Option<ColumnId> {
    match expr {
        Expr::Column { index, .. } => Some(*index),
        _ => None,
    }
}

pub fn as_call(expr: &Expr) -> Option<(&'static str, &[Expr])> {
    match expr {
        Expr::Call(call) => Some((call.name, &call.args)),
        _ => None,
    }
}

/// The value of a constant integer.
pub fn as_integer(expr: &Expr) -> Option<i64> {
    constant(expr, DataType::is_integer)
}

/// The milliseconds of a constant day-time interval.
pub fn as_millis(expr: &Expr) -> Option<i64> {
    constant(expr, |data_type| matches!(data_type, DataType::Duration(_)))
}

fn constant(expr: &Expr, is_wanted: fn(&DataType) -> bool) -> Option<i64> {
    let Expr::Literal(value) = expr else { return None };
    let value =
        cast(value, &DataType::Int64).ok().filter(|number| is_wanted(value.data_type()) && number.is_valid(0))?;
    Some(value.as_primitive::<Int64Type>().value(0))
}

pub fn reads_only(expr: &Expr, allowed: &dyn Fn(ColumnId) -> bool) -> bool {
    as_column(expr).is_none_or(allowed) && expr.children().iter().all(|child| reads_only(child, allowed))
}

pub fn is_constant(expr: &Expr) -> bool {
    reads_only(expr, &|_| false)
}

/// The expression with some of its columns replaced.
pub fn substitute(expr: &Expr, replacement: &dyn Fn(ColumnId) -> Option<Expr>) -> Expr {
    fn replace(expr: &mut Expr, replacement: &dyn Fn(ColumnId) -> Option<Expr>) {
        match as_column(expr).and_then(replacement) {
            Some(new) => *expr = new,
            None => expr.children_mut().iter_mut().for_each(|child| replace(child, replacement)),
        }
    }
    let mut expr = expr.clone();
    replace(&mut expr, replacement);
    expr
}

/// Whether it is `PROCTIME()`.
pub fn is_clock(expr: &Expr) -> bool {
    matches!(as_call(expr), Some(("PROCTIME", _)))
}

/// An expression with each column shown by its text.
pub fn show<'a>(expr: &Expr, text: impl Fn(ColumnId) -> Option<&'a String>) -> String {
    let mut expr = expr.clone();
    let read = Expr::compact_columns(std::slice::from_mut(&mut expr));
    expr.display(&Vec::from_iter(read.into_iter().map(|id| text(id).cloned().unwrap_or_else(|| format!("${id}")))))
}

/// The conditions joined by AND, if there are any.
pub fn all_of(mut conditions: Vec<Expr>, env: &Env) -> Result<Option<Expr>> {
    if conditions.len() < 2 { Ok(conditions.pop()) } else { function::call("AND", conditions, env).map(Some) }
}

/// The conditions that AND joins, in order, without those that always hold.
pub fn conjuncts(condition: Expr) -> Vec<Expr> {
    match condition {
        Expr::Call(call) if call.name == "AND" => call.args.into_iter().flat_map(conjuncts).collect(),
        always if always.is_true() => Vec::new(),
        other => vec![other],
    }
}

/// A comparison in both its spellings: `a < b` and `b > a`.
pub fn comparisons(condition: &Expr) -> Vec<(&Expr, &'static str, &Expr)> {
    let Some((name, [left, right])) = as_call(condition) else { return Vec::new() };
    let mirrored = match name {
        "=" | "IS NOT DISTINCT FROM" => name,
        "<" => ">",
        "<=" => ">=",
        ">" => "<",
        ">=" => "<=",
        _ => return Vec::new(),
    };
    vec![(left, name, right), (right, mirrored, left)]
}

/// The whole numbers, lowest and highest, that satisfy `x operator limit`.
fn range_of(operator: &str, limit: i64) -> Option<(Option<i64>, Option<i64>)> {
    Some(match operator {
        "=" => (Some(limit), Some(limit)),
        "<" => (None, Some(limit.saturating_sub(1))),
        "<=" => (None, Some(limit)),
        ">" => (Some(limit.saturating_add(1)), None),
        ">=" => (Some(limit), None),
        _ => return None,
    })
}

/// Takes the conditions that limit a number out of a list, and returns the range that they leave.
pub fn take_range(
    conditions: &mut Vec<Expr>,
    limit: impl Fn(&Expr, &Expr) -> Option<i64>,
) -> (Option<i64>, Option<i64>) {
    let (mut lowest, mut highest) = (None, None);
    conditions.retain(|condition| {
        let range = comparisons(condition).into_iter().find_map(|(a, operator, b)| range_of(operator, limit(a, b)?));
        let Some((low, high)) = range else { return true };
        (lowest, highest) = (lowest.max(low), highest.into_iter().chain(high).min());
        false
    });
    (lowest, highest)
}

/// Whether a condition cannot hold where all of some columns are NULL.
pub fn rejects_nulls(condition: &Expr, is_null: &dyn Fn(ColumnId) -> bool) -> bool {
    match as_call(condition) {
        Some(("AND", terms)) => terms.iter().any(|term| rejects_nulls(term, is_null)),
        Some(("OR", terms)) => terms.iter().all(|term| rejects_nulls(term, is_null)),
        Some(("IS NOT NULL" | "IS TRUE" | "IS FALSE", [value])) => yields_null(value, is_null),
        Some(("NOT", [term])) if matches!(as_call(term), Some(("IS NULL", _))) => {
            yields_null(&term.children()[0], is_null)
        }
        _ => yields_null(condition, is_null),
    }
}

fn yields_null(expr: &Expr, is_null: &dyn Fn(ColumnId) -> bool) -> bool {
    const STRICT: [&str; 14] = ["=", "<>", "<", "<=", ">", ">=", "+", "-", "*", "/", "NOT", "CAST", "LIKE", "NEGATE"];
    match expr {
        Expr::Column { index, .. } => is_null(*index),
        Expr::Literal(_) => false,
        Expr::Field { row, .. } => yields_null(row, is_null),
        Expr::Call(call) if call.name == "IN" => yields_null(&call.args[0], is_null),
        Expr::Call(call) => STRICT.contains(&call.name) && call.args.iter().any(|arg| yields_null(arg, is_null)),
    }
}
