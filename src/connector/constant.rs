//! A source of rows that are already in memory.

use std::collections::VecDeque;

use super::{Positions, ReaderContext, Source, SourceEvent, SourceReader};
use crate::data::Batch;
use crate::error::Result;

const SPLIT: &str = "values";

pub struct Constant {
    pub location: String,
    pub batch: Batch,
}

impl Source for Constant {
    fn location(&self) -> String {
        self.location.clone()
    }

    fn is_bounded(&self) -> bool {
        true
    }

    fn reader(&self, context: ReaderContext<'_>) -> Result<Box<dyn SourceReader>> {
        let mut events = VecDeque::new();
        if context.subtask == 0 && !context.positions.contains_key(SPLIT) {
            events.extend([
                SourceEvent::Added(0, SPLIT.into()),
                SourceEvent::Rows(0, self.batch.clone()),
                SourceEvent::Finished(0),
            ]);
        }
        Ok(Box::new(Reader { events }))
    }
}

struct Reader {
    events: VecDeque<SourceEvent>,
}

impl SourceReader for Reader {
    fn poll(&mut self) -> Result<SourceEvent> {
        Ok(self.events.pop_front().unwrap_or(SourceEvent::End))
    }

    fn locate(&self, row: usize) -> String {
        format!("row {}", row + 1)
    }

    fn set_paused(&mut self, _split: usize, _paused: bool) {}

    /// The split has a position once its rows are out.
    fn positions(&self) -> Positions {
        let is_read = !self.events.iter().any(|event| matches!(event, SourceEvent::Rows(..)));
        is_read.then(|| (SPLIT.to_owned(), Vec::new())).into_iter().collect()
    }
}
