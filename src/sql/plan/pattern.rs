//! The plan of MATCH_RECOGNIZE.

use super::{Column, ColumnId, Order};
use crate::function::Expr;
use crate::operator::pattern::{Pattern, Term};

#[derive(Clone, Debug)]
pub struct Matching {
    pub keys: Vec<ColumnId>,
    pub time: ColumnId,
    /// Among rows of the same time.
    pub order: Vec<Order>,
    /// Its conditions, like the measures, are over the columns of the terms.
    pub pattern: Pattern,
    /// They refer to the input's columns by id.
    pub terms: Vec<(Column, Term)>,
    pub measures: Vec<Expr>,
}

impl Matching {
    /// The input columns that the conditions read.
    pub fn tested_columns(&self) -> Vec<ColumnId> {
        let conditions = self.pattern.variables.iter().flat_map(|variable| &variable.condition);
        let tested: Vec<_> = conditions.flat_map(Expr::columns).collect();
        self.terms
            .iter()
            .filter(|(column, _)| tested.contains(&column.id))
            .flat_map(|(_, term)| term.columns())
            .collect()
    }
}
