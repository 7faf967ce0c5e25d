//! What the processes of a job must agree on.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::runtime::graph::{JobGraph, Task};
use crate::runtime::settings::JobSettings;
use crate::secret;

/// A job as lines of text, so that a difference can be shown.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan(Vec<String>);

impl Plan {
    pub fn of(graph: &JobGraph, settings: &JobSettings) -> Self {
        let mut lines = settings.declarations.clone();
        lines.push(format!("a 'parallelism.default' that makes {} workers", graph.workers()));
        lines.push(if settings.checkpoints.is_some() { "checkpoints" } else { "no checkpoints" }.to_owned());
        for (number, node) in (1..).zip(&graph.nodes) {
            let location = match &node.task {
                Task::Source(source, _) => Some(source.location()),
                Task::Sink(sink) => sink.location(),
                Task::Operator(_) => None,
            };
            let place = location.map(|location| format!(" at {location}")).unwrap_or_default();
            let wiring = xxh3_64(format!("{:?} {:?}", node.identity, node.inputs).as_bytes());
            let step =
                format!("#{number} {}{place} (parallelism {}, {wiring:016x})", node.identity.name, node.parallelism);
            lines.push(secret::redact(&step));
        }
        Self(lines)
    }

    pub fn digest(&self) -> u64 {
        xxh3_64(self.0.join("\n").as_bytes())
    }

    /// The first line that another plan lacks.
    pub fn first_not_in(&self, other: &Self) -> Option<&str> {
        self.0.iter().find(|line| !other.0.contains(line)).map(String::as_str)
    }
}
