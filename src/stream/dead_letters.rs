//! A source's second output.

use super::{Distribution, Environment, Stream, step};
use crate::connector::DeadLetter;
use crate::function::Expr;
use crate::operator::calc::Calc;
use crate::runtime::DEAD_LETTER_PORT;
use crate::state::checkpoint::StateIdentity;

impl Environment {
    /// The records that a source could not read.
    pub fn dead_letters(&mut self, source: &Stream) -> Stream {
        let identity = StateIdentity { name: "dead letters".into(), ..StateIdentity::default() };
        let output = DeadLetter::schema();
        let columns = output.fields().iter().enumerate().map(|(at, field)| Expr::column(at, field.data_type().clone()));
        let unchanged = Calc { condition: None, columns: columns.collect(), output };
        let letters = self.apply(step!(identity, unchanged), &[(source, Distribution::Any)]);
        self.graph.nodes[letters.nodes[0]].inputs[0].port = DEAD_LETTER_PORT;
        letters
    }
}
