//! LIMIT and OFFSET without an order.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::{Context, Operator};
use crate::data::Batch;
use crate::error::Result;
use crate::state::{Cell, Store};

/// Skips `offset` rows of append-only input and passes the next `count`. It runs as one subtask.
#[derive(Clone, Debug)]
pub struct Limit {
    pub input: SchemaRef,
    pub offset: u64,
    /// `None` passes all the rest.
    pub count: Option<u64>,
}

impl Limit {
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.input)
    }

    pub fn build(&self) -> Box<dyn Operator> {
        let end = self.offset.saturating_add(self.count.unwrap_or(u64::MAX));
        Box::new(Limiter { start: self.offset, end, seen: Cell::new(0, |seen, earlier| *seen += earlier) })
    }
}

struct Limiter {
    start: u64,
    end: u64,
    seen: Cell<u64>,
}

impl Operator for Limiter {
    fn on_batch(&mut self, _input: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        let rows = batch.num_rows() as u64;
        let [start, end] = [self.start, self.end].map(|bound| bound.saturating_sub(*self.seen).min(rows) as usize);
        *self.seen += rows;
        context.emit(batch.slice(start, end - start));
        Ok(())
    }

    fn is_exhausted(&self) -> bool {
        *self.seen >= self.end
    }

    fn stores(&mut self) -> Vec<&mut dyn Store> {
        vec![&mut self.seen]
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use super::*;
    use crate::data::testing::batch;
    use crate::data::{RowKind, types};
    use crate::operator::testing::Harness;

    #[test]
    fn the_count_goes_on_across_batches_and_restarts() {
        let spec = Limit { input: types::schema([("n", DataType::Int64)]), offset: 4, count: Some(3) };
        let (schema, mut harness) = (spec.schema(), Harness::new(move || spec.build()));
        let rows: Vec<_> = (0..12).map(|n| (RowKind::Insert, vec![Some(n)])).collect();
        for part in rows.chunks(3) {
            harness.push(0, batch(&schema, part)).unwrap();
            harness.restart();
        }
        assert_eq!(harness.finish(), rows[4..7]);
    }
}
