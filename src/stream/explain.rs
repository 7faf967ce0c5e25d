//! A job as text.

use super::Environment;
use crate::runtime::{Edge, Partitioning};

impl Environment {
    /// A line for each chain, which says where its rows come from, and below it one for each of its steps.
    pub fn explain(&self) -> Vec<String> {
        let (graph, mut lines) = (&self.graph, Vec::new());
        for chain in graph.chains() {
            let head = &graph.nodes[chain[0]];
            let origin = |edge: &Edge| match &edge.partitioning {
                Partitioning::Custom(partitioner) => format!(", from #{} by {}", edge.from + 1, partitioner.name()),
                Partitioning::Hash(_) if head.parallelism > 1 => format!(", from #{} by key", edge.from + 1),
                _ => format!(", from #{}", edge.from + 1),
            };
            lines.push(format!(
                "chain with parallelism {}{}",
                head.parallelism,
                String::from_iter(head.inputs.iter().map(origin))
            ));
            for (position, &node) in chain.iter().enumerate() {
                let branches_from = graph.chained_to(node).filter(|&from| from != chain[position - 1]);
                let after = branches_from.map_or_else(String::new, |from| format!("after #{}: ", from + 1));
                lines.push(format!("  #{} {after}{}", node + 1, graph.nodes[node].identity.name));
            }
        }
        lines
    }
}
