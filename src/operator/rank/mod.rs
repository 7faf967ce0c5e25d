//! Operators that pick some rows of each key: Top-N and deduplication.

mod keep_first;
mod keep_last;
mod ranking;
mod shortlist;
#[cfg(test)]
mod tests;
mod top_n;
mod window;

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};

pub use keep_first::KeepFirst;
pub use keep_last::KeepLast;
pub use shortlist::Shortlist;
pub use window::WindowTopN;

use super::Operator;
use crate::data::{SortOrder, types};

/// Saved state is found by these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RankFunction {
    RowNumber = 0,
    Rank = 1,
    DenseRank = 2,
}

/// The rows of each key whose rank is in `from..=to`, as a changelog.
#[derive(Clone, Debug)]
pub struct TopN {
    pub input: SchemaRef,
    pub keys: Vec<usize>,
    pub order: Vec<SortOrder>,
    pub function: RankFunction,
    /// Ranks start at 1.
    pub from: u64,
    pub to: u64,
    /// Whether the rank is appended to each row, as a BIGINT.
    pub with_rank: bool,
    /// Whether the input may retract rows. Then all rows are kept, and not only the best.
    pub updating: bool,
    /// Whether a row goes before the earlier rows that it ties with.
    pub later_wins_ties: bool,
    /// Whether a retraction for a key that has no rows is passed on, as a sink may still hold one.
    pub passes_unmatched: bool,
}

impl TopN {
    /// Shows for each key the latest row that has not been retracted.
    ///
    /// An update that changes the key by which a stream is partitioned reaches two workers, so its
    /// halves can overtake each other. This puts them right before a sink that overwrites by `keys`.
    pub fn materialize(input: SchemaRef, keys: Vec<usize>) -> Self {
        Self {
            input,
            keys,
            order: Vec::new(),
            function: RankFunction::RowNumber,
            from: 1,
            to: 1,
            with_rank: false,
            updating: true,
            later_wins_ties: true,
            passes_unmatched: true,
        }
    }

    /// Whether a row that ties with the last one in the output stays out.
    fn later_loses_ties(&self) -> bool {
        self.function == RankFunction::RowNumber && !self.later_wins_ties
    }

    pub fn schema(&self) -> SchemaRef {
        let rank = self.with_rank.then(|| types::field("rank", DataType::Int64));
        Arc::new(Schema::new(self.input.fields().iter().cloned().chain(rank).collect::<Vec<_>>()))
    }

    pub fn build(&self) -> Box<dyn Operator> {
        Box::new(top_n::Ranker::new(self))
    }
}
