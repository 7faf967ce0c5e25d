//! SQL functions that are written in Rust.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use serde::de::DeserializeOwned;

use super::convert::{Layout, column, sql_type, traced};
use super::guard::guard;
use super::{AggregateFunction, Fallible, Persist};
use crate::data::Batch;
use crate::error::{Result, bail};
use crate::function::aggregate::{Fold, accumulator};
use crate::function::{Body, Rowwise, UserFunction};
use crate::session::Session;

impl Session {
    /// Adds a scalar function. It takes a tuple of its arguments, or the only one, as [serde types](crate::datastream#types).
    ///
    /// If an argument is NULL and not an `Option`, the result is NULL. The same arguments may give another result
    /// each time, unless it is [marked as deterministic](Self::mark_deterministic).
    pub fn register_scalar<Args: DeserializeOwned + 'static, R: Persist>(
        &mut self,
        name: &str,
        function: impl Fn(Args) -> Fallible<R> + Send + Sync + 'static,
    ) -> Result<()> {
        self.register_rowwise(name, function, Body::Scalar)
    }

    /// Adds a table function, for `LATERAL TABLE(name(…))`. A struct or tuple is a row of several columns.
    /// Its arguments are those of [`register_scalar`](Self::register_scalar).
    pub fn register_table_function<Args: DeserializeOwned + 'static, R: Persist>(
        &mut self,
        name: &str,
        function: impl Fn(Args) -> Fallible<Vec<R>> + Send + Sync + 'static,
    ) -> Result<()> {
        self.register_rowwise(name, function, Body::Table)
    }

    /// Adds an aggregate function for GROUP BY and windows. It takes no DISTINCT, FILTER or OVER.
    /// A row is skipped if an argument is NULL and not an `Option`. With no rows, the result is NULL.
    pub fn register_aggregate<Args, A>(&mut self, name: &str, function: A) -> Result<()>
    where
        Args: DeserializeOwned + Clone + 'static,
        A: AggregateFunction<Args, Accumulator: Clone, Out: Persist>,
    {
        let (arguments, result) = (Arguments::<Args>::new()?, sql_type(&*traced::<A::Out>()?)?);
        let parameters = arguments.types();
        let fold = UserFold { name: name.to_uppercase(), function, arguments, result: result.clone() };
        let body = Body::Aggregate(Arc::new(move || accumulator(fold.clone())));
        self.add_function(UserFunction::new(name, parameters, result, body))
    }

    fn register_rowwise<Args: DeserializeOwned + 'static, R: Persist>(
        &mut self,
        name: &str,
        function: impl Fn(Args) -> Fallible<R> + Send + Sync + 'static,
        body: fn(Arc<Rowwise>) -> Body,
    ) -> Result<()> {
        let (arguments, result) = (Arguments::<Args>::new()?, sql_type(&*traced::<R>()?)?);
        let (parameters, data_type) = (arguments.types(), result.clone());
        let compute = move |columns: &[ArrayRef], rows: usize| {
            let rows = arguments.read(columns, rows)?.into_iter();
            column(
                &data_type,
                guard(|| rows.map(|args| args.map(&function).transpose()).collect::<Fallible<Vec<_>>>())?,
            )
        };
        self.add_function(UserFunction::new(name, parameters, result, body(Arc::new(compute))))
    }
}

struct Arguments<Args> {
    layout: Layout<Args>,
    /// The positions of those that cannot be NULL.
    required: Vec<usize>,
}

impl<Args> Clone for Arguments<Args> {
    fn clone(&self) -> Self {
        Self { layout: self.layout.clone(), required: self.required.clone() }
    }
}

impl<Args: DeserializeOwned> Arguments<Args> {
    fn new() -> Result<Self> {
        let field = traced::<Args>()?;
        let fields = match field.data_type() {
            DataType::Struct(fields) => fields.to_vec(),
            DataType::Null => bail!(Invalid, "a function must take an argument"),
            _ => vec![field],
        };
        let required = (0..fields.len()).filter(|&position| !fields[position].is_nullable()).collect();
        Ok(Self { layout: Layout::new(None)?, required })
    }

    fn types(&self) -> Vec<DataType> {
        self.layout.schema.fields().iter().map(|field| field.data_type().clone()).collect()
    }

    /// Each row's arguments, unless one that is required is NULL.
    fn read(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<Option<Args>>> {
        let is_complete = |row| Some(self.required.iter().all(|&position| columns[position].is_valid(row)));
        let complete = (0..rows).map(is_complete).collect();
        let batch = Batch::new(&self.layout.schema, columns.to_vec(), rows)?.filter(&complete)?;
        let mut values = self.layout.values(batch.records())?.into_iter();
        Ok(complete.values().iter().map(|is_complete| is_complete.then(|| values.next()).flatten()).collect())
    }
}

#[derive(Clone)]
struct UserFold<Args, A> {
    name: String,
    function: A,
    arguments: Arguments<Args>,
    result: DataType,
}

impl<Args, A> UserFold<Args, A> {
    fn guarded<T>(&self, work: impl FnOnce() -> Fallible<T>) -> T {
        guard(work).unwrap_or_else(|error| error.at(&self.name).raise())
    }
}

impl<Args, A> Fold for UserFold<Args, A>
where
    Args: DeserializeOwned + Clone + 'static,
    A: AggregateFunction<Args, Accumulator: Clone, Out: Persist>,
{
    type Input = Vec<Option<Args>>;
    /// With its number of rows, since the operators also read groups that have none.
    type State = (i64, A::Accumulator);
    type Output = Option<A::Out>;

    fn input(&self, operands: &[ArrayRef]) -> Result<Self::Input> {
        self.arguments.read(operands, operands[0].len())
    }

    fn change(&self, (rows, accumulator): &mut Self::State, input: &Self::Input, row: usize, weight: i64) {
        let Some(args) = input[row].clone() else { return };
        *rows += weight;
        let function = &self.function;
        self.guarded(|| {
            if weight > 0 { Ok(function.add(accumulator, args)) } else { function.retract(accumulator, args) }
        });
    }

    fn merge(&self, (rows, accumulator): &mut Self::State, later: &Self::State) {
        *rows += later.0;
        self.guarded(|| Ok(self.function.merge(accumulator, later.1.clone())));
    }

    fn output(&self, (rows, accumulator): &Self::State) -> Self::Output {
        self.guarded(|| Ok((*rows > 0).then(|| self.function.result(accumulator))))
    }

    fn column(&self, outputs: Vec<Self::Output>) -> Result<ArrayRef> {
        column(&self.result, outputs)
    }
}
