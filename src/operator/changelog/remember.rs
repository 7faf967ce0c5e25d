//! Gives a retraction the values that its row had, where they cannot be computed or read a second time.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use crate::data::{Batch, Keys, Row, Rows, decode_rows};
use crate::error::Result;
use crate::operator::{Context, Operator};
use crate::state::ordered::Multiset;
use crate::state::{Memo, Store};

/// Passes each row on. A retraction gets the remembered columns of an earlier row that equals it in all others.
///
/// One that matches no row keeps its own values. A sink that deletes by key can still apply it.
#[derive(Clone, Debug)]
pub struct Remember {
    pub input: SchemaRef,
    /// What the stream is partitioned by. None of them is remembered.
    pub keys: Vec<usize>,
    pub remembered: Vec<usize>,
}

impl Remember {
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.input)
    }

    pub fn build(&self) -> Box<dyn Operator> {
        let others = (0..self.input.fields().len()).filter(|column| !self.remembered.contains(column)).collect();
        Box::new(Rememberer { spec: self.clone(), others, values: Memo::with_dated_parts() })
    }
}

struct Rememberer {
    spec: Remember,
    /// The columns by which a retraction finds its row.
    others: Vec<usize>,
    /// The remembered values of each copy of a row.
    values: Memo<Multiset<Row>>,
}

impl Operator for Rememberer {
    fn on_batch(&mut self, _input: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        let Remember { input, keys, remembered } = &self.spec;
        let encode = |columns: &[usize]| Rows::encode(&batch.select(columns), batch.num_rows());
        let (keys, others, own_values) = (Keys::of(&batch, keys), encode(&self.others), encode(remembered));
        self.values.prefetch(&keys);
        let mut values = Rows::default();
        let retracts = batch.kinds().is_some_and(|kinds| kinds.iter().any(|kind| kind.is_retraction()));
        for (row, own) in own_values.iter().enumerate() {
            self.values.revise(keys.get(row), others.get(row), |copies| {
                let (mut value, kind) = (Row::from(own), batch.kind(row));
                // Some metadata is the same on a row and its retraction, and then tells which copy is meant.
                if kind.is_retraction() && copies.get(&value).is_none() {
                    context.count_unmatched(copies.is_empty().into());
                    value = copies.first_key().cloned().unwrap_or(value);
                }
                if retracts {
                    values.push(&[&value]);
                }
                copies.add(value, kind.weight());
            });
        }
        if !retracts {
            context.emit(batch);
            return Ok(());
        }
        let mut columns = batch.columns().to_vec();
        let types = remembered.iter().map(|&column| input.field(column).data_type());
        for (&column, restored) in remembered.iter().zip(decode_rows(types, values.iter())?) {
            columns[column] = restored;
        }
        context.emit(batch.with_columns(input, columns)?);
        Ok(())
    }

    fn stores(&mut self) -> Vec<&mut dyn Store> {
        vec![&mut self.values]
    }
}
