//! Filters rows and computes their columns.

use arrow::array::Array;
use arrow::datatypes::{DataType, SchemaRef};

use super::{Context, Operator};
use crate::data::{BATCH_BYTES, Batch, types};
use crate::error::{Result, bail};
use crate::function::{Expr, Projection};

/// Functions such as REPEAT can make any row wide. So this many rows are computed first, to see how wide they come out.
const FIRST_STEP_ROWS: usize = 64;
/// A step has at most this many times the rows of the one before.
const STEP_GROWTH: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Calc {
    pub condition: Option<Expr>,
    /// Computed only for the rows that pass.
    pub columns: Vec<Expr>,
    pub output: SchemaRef,
}

impl Calc {
    pub fn schema(&self) -> SchemaRef {
        self.output.clone()
    }

    pub fn build(&self) -> Box<dyn Operator> {
        let (mut paths, mut columns) = (Vec::new(), self.columns.clone());
        columns.iter_mut().for_each(|column| extract_paths(column, &mut paths));
        let can_widen = |column: &Expr| !is_path(column) && !is_fixed_width(&column.data_type());
        Box::new(Calculator {
            step_rows: self.columns.iter().any(can_widen).then_some(FIRST_STEP_ROWS),
            unfinished: None,
            reads_watermark: self.condition.iter().chain(&self.columns).any(reads_watermark),
            path_schema: None,
            condition: self.condition.clone().map(|condition| Projection::new(vec![condition])),
            output: self.output.clone(),
            paths,
            columns: Projection::new(columns),
        })
    }
}

pub fn reads_watermark(expr: &Expr) -> bool {
    matches!(expr, Expr::Call(call) if call.name == "CURRENT_WATERMARK") || expr.children().iter().any(reads_watermark)
}

/// Rewrites an expression to read the columns and fields that it uses from a batch of only those.
fn extract_paths(expr: &mut Expr, paths: &mut Vec<Expr>) {
    if !is_path(expr) {
        return expr.children_mut().iter_mut().for_each(|child| extract_paths(child, paths));
    }
    let position = paths.iter().position(|path| path == expr).unwrap_or_else(|| {
        paths.push(expr.clone());
        paths.len() - 1
    });
    *expr = Expr::column(position, expr.data_type());
}

fn is_path(expr: &Expr) -> bool {
    matches!(expr, Expr::Column { .. }) || matches!(expr, Expr::Field { row, .. } if is_path(row))
}

fn is_fixed_width(data_type: &DataType) -> bool {
    data_type.is_primitive() || *data_type == DataType::Boolean
}

struct Calculator {
    condition: Option<Projection>,
    /// What the columns read. Only that is copied for the rows that pass.
    paths: Vec<Expr>,
    /// It is made of the first batch's names, which errors show.
    path_schema: Option<SchemaRef>,
    columns: Projection,
    output: SchemaRef,
    reads_watermark: bool,
    /// How many rows are computed at once. `None` if no column can be wider than its input.
    step_rows: Option<usize>,
    /// The rows that have passed, and how many of them are done.
    unfinished: Option<(Batch, usize)>,
}

impl Operator for Calculator {
    fn on_batch(&mut self, _input: usize, mut batch: Batch, context: &mut Context<'_>) -> Result<()> {
        if self.reads_watermark {
            let watermarks = (0..batch.num_rows()).map(|row| batch.watermark_at(row, context.watermark)).collect();
            batch = batch.with_watermarks(watermarks);
        }
        let path_schema = self.path_schema.get_or_insert_with(|| {
            let names: Vec<_> =
                batch.records().schema_ref().fields().iter().map(|field| field.name().clone()).collect();
            types::schema(self.paths.iter().map(|path| (path.display(&names), path.data_type())))
        });
        let paths = self.paths.iter().map(|path| path.evaluate(&batch)).collect::<Result<_>>()?;
        let mut kept = batch.with_columns(path_schema, paths)?;
        if let Some(condition) = &self.condition {
            kept = kept.filter(&condition.holds(&batch)?)?;
        }
        self.unfinished = (!kept.is_empty()).then_some((kept, 0));
        self.resume(context)
    }

    fn is_busy(&self) -> bool {
        self.unfinished.is_some()
    }

    fn resume(&mut self, context: &mut Context<'_>) -> Result<()> {
        let Some((kept, done)) = self.unfinished.take() else { return Ok(()) };
        let left = kept.num_rows() - done;
        // Rust values cannot be sliced.
        let rows = self.step_rows.filter(|_| kept.payload().is_none()).map_or(left, |most| most.min(left));
        let step = if rows == kept.num_rows() { &kept } else { &kept.slice(done, rows) };
        let computed = step.with_columns(&self.output, self.columns.evaluate(step)?)?;
        if let Some(step_rows) = &mut self.step_rows {
            // A full batch that only grows a little is not worth cutting.
            let fitting = 2 * BATCH_BYTES / computed.bytes().div_ceil(rows).max(1);
            *step_rows = fitting.clamp(1, step_rows.saturating_mul(STEP_GROWTH));
        }
        context.emit(computed);
        self.unfinished = (rows < left).then_some((kept, done + rows));
        Ok(())
    }
}

/// Fails on a NULL in any of some columns, which a table declares NOT NULL.
#[derive(Clone, Debug)]
pub struct RequireValues {
    pub input: SchemaRef,
    pub columns: Vec<usize>,
    /// Those of them that a retraction must have too, as it may hold only its key.
    pub key: Vec<usize>,
}

impl RequireValues {
    pub fn schema(&self) -> SchemaRef {
        self.input.clone()
    }

    pub fn build(&self) -> Box<dyn Operator> {
        Box::new(self.clone())
    }
}

impl Operator for RequireValues {
    fn on_batch(&mut self, _input: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        let lacks_value = |&&column: &&usize| {
            let nulls = batch.column(column).logical_nulls().filter(|nulls| nulls.null_count() > 0);
            let needs_value = |row: usize| !batch.kind(row).is_retraction() || self.key.contains(&column);
            nulls.is_some_and(|nulls| (0..nulls.len()).any(|row| nulls.is_null(row) && needs_value(row)))
        };
        if let Some(&column) = self.columns.iter().find(lacks_value) {
            bail!(
                Data,
                "column '{}' is NOT NULL, but a row has NULL there. To drop such rows, SET 'table.exec.sink.not-null-enforcer' = 'DROP'",
                self.input.field(column).name()
            );
        }
        context.emit(batch);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::datatypes::Int32Type;

    use super::*;
    use crate::data::{RowKind, testing};
    use crate::operator::testing::Harness;

    #[test]
    fn rows_that_come_out_wide_are_computed_a_few_at_a_time() {
        let input = types::schema([("n", DataType::Int32)]);
        let output = types::schema([("n", DataType::Int32), ("wide", DataType::Utf8)]);
        let columns = vec![Expr::column(0, DataType::Int32), Expr::text(&"x".repeat(BATCH_BYTES / 50))];
        let spec = Calc { condition: None, columns, output };
        let mut harness = Harness::new(move || spec.build());
        let rows: Vec<_> = (0..300).map(|n| (RowKind::Insert, vec![Some(n)])).collect();
        harness.push(0, testing::batch(&input, &rows)).unwrap();
        let batches = || harness.output.batches.iter().map(|(_, batch)| batch);
        assert!(batches().all(|batch| batch.bytes() <= 2 * BATCH_BYTES));
        assert!(batches().flat_map(|batch| batch.column(0).as_primitive::<Int32Type>().values().to_vec()).eq(0..300));
    }
}
