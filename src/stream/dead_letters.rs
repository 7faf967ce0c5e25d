//! A source's second output.

use std::sync::Arc;

use super::{Distribution, Environment, Stream, step};
use crate::connector::DeadLetter;
use crate::function::Expr;
use crate::operator::calc::Calc;
use crate::runtime::DEAD_LETTER_PORT;
use crate::state::checkpoint::StateIdentity;

/// Passes the letters on unchanged.
#[derive(Debug)]
struct Letters;

impl Letters {
    fn schema(&self) -> arrow::datatypes::SchemaRef {
        DeadLetter::schema()
    }

    fn build(&self) -> Box<dyn crate::operator::Operator> {
        let output = self.schema();
        let columns = output.fields().iter().enumerate().map(|(at, field)| Expr::column(at, field.data_type().clone()));
        Calc { condition: None, columns: columns.collect(), output: Arc::clone(&output) }.build()
    }
}

impl Environment {
    /// The records that a source could not read.
    pub fn dead_letters(&mut self, source: &Stream) -> Stream {
        let identity = StateIdentity { name: "dead letters".into(), ..StateIdentity::default() };
        let letters = self.apply(step!(identity, Letters), &[(source, Distribution::Any)]);
        self.graph.nodes[letters.nodes[0]].inputs[0].port = DEAD_LETTER_PORT;
        letters
    }
}
