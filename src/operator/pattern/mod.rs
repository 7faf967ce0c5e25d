//! MATCH_RECOGNIZE: finding runs of consecutive rows that fit a pattern.
//!
//! Every row begins an attempt. Attempts do not affect each other until they are decided, so many of them
//! take their next row together, and each condition is evaluated once for them all.

mod attempt;
mod formula;
mod operator;
#[cfg(test)]
mod tests;

use arrow::datatypes::SchemaRef;

pub use formula::{Navigation, Term};

use super::Operator;
use super::input::named_columns;
use super::timed::{TimeSource, Timed};
use crate::data::time::Millis;
use crate::data::{SortOrder, types};
use crate::error::{Result, bail};
use crate::function::Expr;

/// Emits the keys and then the measures, once for each match. Input and output are append-only.
#[derive(Clone, Debug)]
pub struct MatchRecognize {
    /// Conditions are cheapest if the columns that they read come first.
    pub input: SchemaRef,
    /// The partition.
    pub keys: Vec<usize>,
    pub time: TimeSource,
    /// The order of rows that have the same time. Arrival decides the rest.
    pub order: Vec<SortOrder>,
    pub pattern: Pattern,
    /// What the columns of the conditions and measures stand for.
    pub terms: Vec<Term>,
    pub measures: Vec<(String, Expr)>,
}

#[derive(Clone, Debug)]
pub struct Pattern {
    /// Each takes its rows after the one before it.
    pub variables: Vec<Variable>,
    /// A match's last row is less than this after its first.
    pub within: Option<Millis>,
    pub skip: Skip,
}

/// A pattern variable with its quantifier.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub min: u32,
    /// `u32::MAX` if there is no limit.
    pub max: u32,
    pub greedy: bool,
    /// It sees the row under test as the variable's last. Without one, every row fits.
    pub condition: Option<Expr>,
}

/// The first row at which another match may begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    PastLastRow,
    ToNextRow,
    /// The first row of the variable at this position.
    ToFirst(usize),
    ToLast(usize),
}

impl MatchRecognize {
    pub fn schema(&self) -> SchemaRef {
        let measures = self.measures.iter().map(|(name, value)| (name.clone(), value.data_type()));
        types::schema(named_columns(&self.input, self.keys.iter().copied()).chain(measures))
    }

    pub fn build(&self) -> Box<dyn Operator> {
        operator::Matcher::new(self).driven_by(self.time)
    }
}

impl Pattern {
    /// The operator takes only patterns that pass this.
    pub fn validate(&self) -> Result<()> {
        for Variable { name, min, max, .. } in &self.variables {
            if min > max || *max == 0 {
                bail!(Invalid, "the quantifier of {name} must allow some rows, and {{{min},{max}}} does not");
            }
        }
        if self.variables.iter().all(|variable| variable.min == 0) {
            bail!(Unsupported, "a pattern that can match no rows is not supported; make one variable required");
        }
        if let Some(within @ ..=0) = self.within {
            bail!(Invalid, "WITHIN must be positive, but is {within} ms");
        }
        Ok(())
    }
}

impl Variable {
    /// Whether no later variable may begin with a row that fits this one. That is what greedy means in Flink,
    /// where it does not apply to `?` and `{n}`.
    fn is_possessive(&self) -> bool {
        self.greedy && self.max > self.min.max(1)
    }
}
