//! An aggregate with a combiner before its exchange.

use super::{Distribution, Environment, Step, Stream, step};
use crate::operator::aggregate::{Combine, PARTIALS};
use crate::state::checkpoint::StateIdentity;

impl Environment {
    /// Runs an aggregate by these keys. It gets its combiner if rows would otherwise cross between several workers.
    pub fn aggregate(&mut self, step: Step, combine: Option<Combine>, input: &Stream, keys: Vec<usize>) -> Stream {
        let crosses = self.width(input) > 1 && (keys.is_empty() || !input.keyed_by.contains(&keys));
        let Some(combine) = combine.filter(|_| crosses) else {
            return self.apply(step, &[(input, Distribution::Keyed(keys))]);
        };
        let identity = StateIdentity { name: "combine while behind".into(), ..StateIdentity::default() };
        let (partial_schema, partial_keys) = (combine.partial_schema(), (0..keys.len()).collect());
        let rows = self.apply(step!(identity, combine), &[(input, Distribution::Any)]);
        let partials = Stream::of(rows.nodes.clone(), partial_schema);
        let inputs = [(&rows, Distribution::Keyed(keys)), (&partials, Distribution::Keyed(partial_keys))];
        let output = self.apply(step, &inputs);
        self.graph.nodes[output.nodes[0]].inputs[PARTIALS].port = PARTIALS;
        output
    }
}
