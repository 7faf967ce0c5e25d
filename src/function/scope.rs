//! Evaluation, on all rows of a batch or on those that a condition lets through.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_empty_array};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::compute::take;

use super::args::Args;
use super::expr::{Call, Expr, Nature};
use super::nested;
use crate::data::Batch;
use crate::error::{Result, error};

/// The rows that an expression is evaluated on.
pub struct Scope<'a> {
    pub batch: &'a Batch,
    /// `None` is all of them.
    selected: Option<UInt32Array>,
    /// The values of a [projection](super::Projection)'s repeated calls: one for each row of the batch, or one for all.
    shared: &'a [ArrayRef],
}

/// The outcome of a condition for each row. It is UNKNOWN where neither bit is set.
pub struct Truth {
    pub is_true: BooleanBuffer,
    pub is_false: BooleanBuffer,
}

impl<'a> Scope<'a> {
    pub fn of(batch: &'a Batch) -> Self {
        Self::sharing(batch, &[])
    }

    pub fn sharing(batch: &'a Batch, shared: &'a [ArrayRef]) -> Self {
        Self { batch, selected: None, shared }
    }

    /// The scope's values of a repeated call.
    pub fn shared(&self, index: usize) -> Result<ArrayRef> {
        let values = &self.shared[index];
        if values.len() == 1 { Ok(Arc::clone(values)) } else { self.select(values) }
    }

    pub fn rows(&self) -> usize {
        self.selected.as_ref().map_or(self.batch.num_rows(), Array::len)
    }

    /// A value for each row, or one for them all.
    pub fn value(&self, expr: &Expr) -> Result<ArrayRef> {
        match expr {
            _ if self.rows() == 0 => Ok(new_empty_array(expr.type_ref())),
            Expr::Literal(value) => Ok(Arc::clone(value)),
            Expr::Column { index, .. } => self.select(self.batch.column(*index)),
            // Picking rows out of one field is cheaper than picking them out of all.
            Expr::Field { .. } if self.selected.is_some() && is_stored(expr) => {
                self.select(&Self::of(self.batch).value(expr)?)
            }
            Expr::Field { row, name } => {
                let rows = self.value(row)?;
                let field = rows.as_struct_opt().and_then(|rows| rows.column_by_name(name));
                nested::masked(field.ok_or_else(|| error!(Internal, "the field '{name}' was pruned"))?, rows.nulls())
            }
            Expr::Call(call) => (call.kernel)(call, self),
        }
    }

    /// The scope's rows of a column of the batch.
    pub fn select(&self, column: &ArrayRef) -> Result<ArrayRef> {
        Ok(self.selected.as_ref().map_or_else(|| Ok(Arc::clone(column)), |rows| take(column, rows, None))?)
    }

    /// Evaluates all arguments of a call, and then the call. Its errors name it.
    pub fn apply(&self, call: &Call, compute: &dyn Fn(&Args<'_>) -> Result<ArrayRef>) -> Result<ArrayRef> {
        let arrays = call.args.iter().map(|arg| self.value(arg)).collect::<Result<Vec<_>>>()?;
        let varies =
            matches!(call.nature, Nature::Opaque | Nature::Volatile) || arrays.iter().any(|array| array.len() > 1);
        compute(&Args::new(&arrays, if varies { self.rows() } else { 1 }, &call.data_type)).map_err(|error| {
            let names: Vec<_> = self.batch.records().schema_ref().fields().iter().map(|f| f.name().clone()).collect();
            error.at(call.display(&names))
        })
    }

    /// Evaluates where it is wanted. The result has one value, one for each wanted row, or one for each row.
    pub fn value_where(&self, expr: &Expr, wanted: &BooleanBuffer) -> Result<ArrayRef> {
        if expr.is_cheap() || wanted.count_set_bits() == self.rows() {
            return self.value(expr);
        }
        let in_batch = |row: usize| self.selected.as_ref().map_or(row as u32, |selected| selected.value(row));
        let selected = UInt32Array::from(Vec::from_iter(wanted.set_indices().map(in_batch)));
        Self { selected: Some(selected), ..*self }.value(expr)
    }

    /// Spreads bits that describe a result of [`Self::value_where`] over all rows. Unwanted rows get zero.
    pub fn spread(bits: &BooleanBuffer, wanted: &BooleanBuffer) -> BooleanBuffer {
        match bits.len() {
            length if length == wanted.len() => bits & wanted,
            1 if bits.value(0) => wanted.clone(),
            0 | 1 => BooleanBuffer::new_unset(wanted.len()),
            _ => {
                let mut bits = bits.iter();
                let words = wanted.bit_chunks().iter_padded().map(|mut left: u64| {
                    let mut word = 0;
                    while left != 0 {
                        word |= u64::from(bits.next() == Some(true)) << left.trailing_zeros();
                        left &= left - 1;
                    }
                    word.to_le()
                });
                BooleanBuffer::new(Buffer::from_vec(words.collect()), 0, wanted.len())
            }
        }
    }

    /// Where a condition is TRUE.
    pub fn holds(&self, condition: &Expr) -> Result<BooleanArray> {
        Ok(self.truth(condition, &BooleanBuffer::new_set(self.rows()))?.is_true.into())
    }

    /// Evaluates a condition where it is wanted. It is UNKNOWN elsewhere.
    pub fn truth(&self, condition: &Expr, wanted: &BooleanBuffer) -> Result<Truth> {
        let values = self.value_where(condition, wanted)?;
        let known = match values.logical_nulls() {
            Some(nulls) => Self::spread(nulls.inner(), wanted),
            None => wanted.clone(),
        };
        let is_true =
            values.as_boolean_opt().map_or(known.clone(), |bits| &Self::spread(bits.values(), wanted) & &known);
        Ok(Truth { is_false: &known ^ &is_true, is_true })
    }
}

/// Whether the batch holds the expression's values as they are.
fn is_stored(expr: &Expr) -> bool {
    match expr {
        Expr::Field { row, .. } => is_stored(row),
        _ => matches!(expr, Expr::Column { .. }),
    }
}
