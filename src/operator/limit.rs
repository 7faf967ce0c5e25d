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
    use rand::prelude::*;

    use super::*;

    use crate::operator::testing::{Harness, insert, run, schema};

    #[test]
    fn the_count_goes_on_across_batches_and_restarts() {
        let (mut rng, rows) = (StdRng::seed_from_u64(1), Vec::from_iter((0..40).map(|n| insert([0, 0, n]))));
        for _ in 0..30 {
            let (offset, count) = (rng.random_range(0..45), rng.random_bool(0.8).then(|| rng.random_range(0..30)));
            let spec = Limit { input: schema(), offset, count };
            let expected = rows.iter().skip(offset as usize).take(count.map_or(usize::MAX, |count| count as usize));
            assert!(run(Harness::new(move || spec.build()), &rows, &mut rng).iter().eq(expected));
        }
    }
}
