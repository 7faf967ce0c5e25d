//! Expressions over the rows of a match.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::MatchRecognize;
use super::attempt::{Counts, Event, rows_of};
use crate::data::time::{self, Millis};
use crate::data::{Batch, Rows, types};
use crate::error::Result;
use crate::function::Expr;
use crate::function::aggregate::{AggregateCall, Aggregates, Step};
use crate::state::{Queue, Slot, Slots};

/// A value that is read off a match. A `variable` of `None` stands for all of its rows.
#[derive(Clone, Debug)]
pub enum Term {
    /// An input column in one row, or NULL if there is no such row.
    Value { variable: Option<usize>, navigation: Navigation, column: usize },
    /// The call's columns are the values of `operands`, which are over the input.
    Aggregate { variable: Option<usize>, call: AggregateCall, operands: Vec<Expr> },
    /// The event time at which the match became certain, as a timestamp in milliseconds.
    Time(DataType),
}

/// One row, by its distance from either end of a variable's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Navigation {
    First(usize),
    Last(usize),
}

impl Term {
    /// The input columns that it reads.
    pub fn columns(&self) -> Vec<usize> {
        match self {
            Self::Value { column, .. } => vec![*column],
            Self::Aggregate { operands, .. } => operands.iter().flat_map(Expr::columns).collect(),
            Self::Time(_) => Vec::new(),
        }
    }

    pub fn data_type(&self, input: &Schema) -> DataType {
        match self {
            Self::Value { column, .. } => input.field(*column).data_type().clone(),
            Self::Aggregate { call, .. } => call.data_type(),
            Self::Time(data_type) => data_type.clone(),
        }
    }
}

/// The rows of a match or of a part of one, and the variables that they are mapped to.
pub struct Mapping<'a> {
    pub events: &'a Queue<Event>,
    pub start: usize,
    pub counts: &'a Counts,
    pub time: Millis,
}

impl<'a> Mapping<'a> {
    fn rows(&self, variable: Option<usize>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let Range { start, end } = rows_of(self.counts, variable);
        self.events.range(self.start + start..self.start + end).map(|event| &*event.row)
    }

    fn row(&self, variable: Option<usize>, navigation: Navigation) -> Option<&'a [u8]> {
        let mut rows = rows_of(self.counts, variable);
        let row = match navigation {
            Navigation::First(distance) => rows.nth(distance),
            Navigation::Last(distance) => rows.nth_back(distance),
        };
        row.map(|row| &*self.events[self.start + row].row)
    }
}

/// Some expressions, with only the terms that they read.
pub struct Formulas {
    pub exprs: Vec<Expr>,
    input: SchemaRef,
    terms: Vec<Term>,
    schema: SchemaRef,
}

impl Formulas {
    pub fn new(spec: &MatchRecognize, mut exprs: Vec<Expr>) -> Self {
        let read = Expr::compact_columns(&mut exprs);
        let terms: Vec<_> = read.into_iter().map(|term| spec.terms[term].clone()).collect();
        let schema = types::schema(terms.iter().map(|term| ("term", term.data_type(&spec.input))));
        Self { exprs, input: Arc::clone(&spec.input), terms, schema }
    }

    /// What the expressions are evaluated on: a row of terms for each mapping.
    pub fn terms(&self, mappings: &[Mapping<'_>]) -> Result<Batch> {
        let columns = self.terms.iter().map(|term| match term {
            &Term::Value { variable, navigation, column } => {
                let nulls = Rows::all_null(column + 1);
                let rows = mappings.iter().map(|mapping| mapping.row(variable, navigation).unwrap_or(&nulls));
                Ok(self.decode(column + 1, rows)?.column(column).clone())
            }
            Term::Aggregate { variable, call, operands } => self.aggregate(*variable, call, operands, mappings),
            Term::Time(data_type) => time::from_ticks(mappings.iter().map(|mapping| mapping.time).collect(), data_type),
        });
        Batch::new(&self.schema, columns.collect::<Result<_>>()?, mappings.len())
    }

    fn aggregate(
        &self,
        variable: Option<usize>,
        call: &AggregateCall,
        operands: &[Expr],
        mappings: &[Mapping<'_>],
    ) -> Result<ArrayRef> {
        let (mut rows, mut steps) = (Vec::new(), Vec::new());
        for (slot, mapping) in (0..).zip(mappings) {
            rows.extend(mapping.rows(variable));
            steps.extend((steps.len()..rows.len()).map(|row| Step::add(row, slot)));
        }
        let width = operands.iter().flat_map(Expr::columns).max().map_or(0, |last| last + 1);
        let (rows, aggregates) =
            (self.decode(width, rows.into_iter())?, Aggregates::new(std::slice::from_ref(call), false));
        let values = aggregates.columns().iter().map(|&operand| operands[operand].evaluate(&rows));
        let mut accumulators = aggregates.accumulators();
        accumulators.grow(mappings.len());
        accumulators.apply(&aggregates.inputs(&values.collect::<Result<Vec<_>>>()?, rows.num_rows())?, &steps);
        Ok(accumulators.read(&Vec::from_iter(0..mappings.len() as Slot))?.remove(0))
    }

    /// The first columns of some input rows.
    fn decode<'a>(&self, width: usize, rows: impl ExactSizeIterator<Item = &'a [u8]>) -> Result<Batch> {
        Batch::decode(&Arc::new(Schema::new(&self.input.fields()[..width])), rows)
    }
}
