//! Output that mixes rows of the input batch with rows from state.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{interleave, take_arrays};
use arrow::datatypes::SchemaRef;

use super::Context;
use crate::data::{Batch, RowKind, Rows};
use crate::error::Result;

const STORED: usize = 0;
const FRESH: usize = 1;

#[derive(Default)]
pub struct Changes {
    kinds: Vec<RowKind>,
    /// Where each row is: stored or fresh, and its position there.
    sources: Vec<(usize, usize)>,
    stored: Rows,
    /// The input row that has caused each, if those rows have watermarks to hand on.
    causes: Option<Vec<u32>>,
}

impl Changes {
    /// For changes that all have their [cause](Self::caused_by) in a batch.
    pub fn caused_in(input: &Batch) -> Self {
        Self { causes: input.watermarks().map(|_| Vec::new()), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    /// Adds a row of the input batch.
    #[inline]
    pub fn fresh(&mut self, kind: RowKind, row: u32) {
        self.kinds.push(kind);
        self.sources.push((FRESH, row as usize));
    }

    /// Adds an encoded row.
    #[inline]
    pub fn stored(&mut self, kind: RowKind, row: &[u8]) {
        self.kinds.push(kind);
        self.sources.push((STORED, self.stored.len()));
        self.stored.push(&[row]);
    }

    /// Names the row of the input batch that has caused the changes since the last call.
    #[inline]
    pub fn caused_by(&mut self, row: u32) {
        if let Some(causes) = &mut self.causes {
            causes.resize(self.kinds.len(), row);
        }
    }

    /// Emits changes that were [caused in](Self::caused_in) `input`.
    pub fn emit(mut self, schema: &SchemaRef, input: &Batch, context: &mut Context<'_>) -> Result<()> {
        let causes = self.causes.take().unwrap_or_default();
        context.emit_caused_by(self.finish(schema, Some(input))?, input, &causes);
        Ok(())
    }

    /// `input` is the batch that the fresh rows are from.
    pub fn finish(self, schema: &SchemaRef, input: Option<&Batch>) -> Result<Batch> {
        let stored = || Batch::decode(schema, self.stored.iter());
        let Some(input) = input.filter(|_| self.stored.len() < self.len()) else {
            return Ok(stored()?.with_kinds(self.kinds));
        };
        let columns = if self.stored.is_empty() {
            let rows: UInt32Array = self.sources.iter().map(|&(_, row)| row as u32).collect();
            take_arrays(input.columns(), &rows, None)?
        } else {
            let mix = |(stored, fresh): (&ArrayRef, &ArrayRef)| interleave(&[stored, fresh], &self.sources);
            stored()?.columns().iter().zip(input.columns()).map(mix).collect::<Result<_, _>>()?
        };
        Ok(Batch::new(schema, columns, self.len())?.with_kinds(self.kinds))
    }
}

/// Some rows of a batch, encoded.
pub struct Picked<'a> {
    rows: &'a [u32],
    encoded: Rows,
    /// Whether the whole batch was encoded, which is cheaper than first copying most of it.
    is_whole: bool,
}

impl<'a> Picked<'a> {
    pub fn encode(batch: &Batch, rows: &'a [u32]) -> Result<Self> {
        let is_whole = rows.len() * 2 > batch.num_rows();
        let encoded = if is_whole {
            Rows::encode(batch.columns(), batch.num_rows())
        } else {
            Rows::encode(&take_arrays(batch.columns(), &UInt32Array::from(rows.to_vec()), None)?, rows.len())
        };
        Ok(Self { rows, encoded, is_whole })
    }

    /// The rows in the order in which they were picked.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let rows = self.rows.iter().enumerate();
        rows.map(|(index, &row)| self.encoded.get(if self.is_whole { row as usize } else { index }))
    }
}
