//! Refuses plans that are too large. A view or a WITH query is planned anew for each use, so a few lines can ask for any size.

use arrow::datatypes::DataType;

use super::Translator;
use crate::error::{Result, bail};
use crate::function::Expr;
use crate::sql::parse::limits::{MAX_TERMS, too_many_terms};
use crate::sql::plan::Plan;

pub const MAX_VIEW_DEPTH: usize = 100;
const MAX_STEPS: usize = 10_000;
const MAX_COLUMNS: usize = 1_000_000;
/// The fields of a computed type, at all its levels.
const MAX_FIELDS: usize = 10_000;

pub fn check_steps(steps: usize) -> Result<()> {
    if steps > MAX_STEPS {
        bail!(Invalid, "with its views and subqueries written out, the plan has more than {MAX_STEPS} steps");
    }
    Ok(())
}

impl Translator {
    pub(super) fn check_plan(&self, plan: &Plan) -> Result<()> {
        if self.next_column > MAX_COLUMNS {
            bail!(Invalid, "with its views written out, the statement has more than {MAX_COLUMNS} columns");
        }
        check_steps(plan.steps)
    }

    /// Counts an expression, which may hold copies of its operands. `before` was the count before them.
    pub(super) fn count_terms(&mut self, before: usize, expr: &Expr) -> Result<()> {
        self.terms = (self.terms + 1).max(before + expr.terms());
        if self.terms > MAX_TERMS {
            return Err(too_many_terms());
        }
        if matches!(expr, Expr::Call(_) | Expr::Literal(_)) && fields(&expr.data_type()) > MAX_FIELDS {
            bail!(Invalid, "a value's type has more than {MAX_FIELDS} fields");
        }
        Ok(())
    }
}

fn fields(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(own) => own.iter().map(|field| 1 + fields(field.data_type())).sum(),
        DataType::List(element) | DataType::Map(element, _) => fields(element.data_type()),
        _ => 0,
    }
}
