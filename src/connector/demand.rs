//! What a job needs of a table's rows, so that a source can spare itself the others.

use chrono_tz::Tz;

use crate::error::Result;
use crate::function::{self, Env, Expr};

/// A source may give more than is demanded, as the job still applies its conditions and limits.
#[derive(Clone, Debug)]
pub struct Demand {
    /// The job wants a row if it meets all the conditions of one of these. They read the table's columns by position,
    /// the physical ones first.
    pub filters: Vec<Vec<Expr>>,
    /// Whether the job reads the event time. A row that no filter wants then still moves its split's watermark, so
    /// only whole splits may be left out.
    pub has_watermarks: bool,
    /// Whether a result may depend on the order of a split's rows.
    pub is_ordered: bool,
    /// The job wants no more than this many rows, and any will do that come first.
    pub limit: Option<u64>,
    /// How many subtasks will read.
    pub parallelism: usize,
}

impl Demand {
    /// Every row, in order.
    pub fn everything() -> Self {
        Self { filters: vec![Vec::new()], has_watermarks: true, is_ordered: true, limit: None, parallelism: 1 }
    }

    /// A condition that each wanted row meets, if single rows may be left out. `place` tells where the source has a
    /// column of the table, if it has it, and the condition reads those places.
    pub fn row_condition(&self, place: impl Fn(usize) -> Option<usize>) -> Result<Option<Expr>> {
        if self.has_watermarks {
            return Ok(None);
        }
        let mut alternatives = Vec::new();
        for conditions in &self.filters {
            let Some(all) = connect("AND", movable(conditions, &place))? else { return Ok(None) };
            alternatives.push(all);
        }
        connect("OR", alternatives)
    }
}

/// Those of some conditions that can be tried before all of them are, over the places of their columns.
fn movable(conditions: &[Expr], place: &impl Fn(usize) -> Option<usize>) -> Vec<Expr> {
    let mut moved = Vec::new();
    for (earlier, condition) in conditions.iter().enumerate() {
        let columns = condition.columns();
        let is_readable = !columns.is_empty() && columns.into_iter().all(|column| place(column).is_some());
        // A condition that may fail must not overtake one that guards it.
        let is_guarded = moved.len() == earlier || condition.is_cheap();
        if is_readable && is_guarded && condition.is_repeatable() {
            moved.push_mut(condition.clone()).renumber(&|column| place(column).unwrap_or_default());
        }
    }
    moved
}

fn connect(connective: &str, mut terms: Vec<Expr>) -> Result<Option<Expr>> {
    // The zone means nothing to AND and OR.
    if terms.len() < 2 { Ok(terms.pop()) } else { function::call(connective, terms, &Env { zone: Tz::UTC }).map(Some) }
}
