//! Functions as DataFusion sees them: names without types. Flink's types are given to them afterwards.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::{Column, Result, TableReference, internal_err};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::planner::{ExprPlanner, PlannerResult};
use datafusion_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, TypeSignature, Volatility, lit,
};

use crate::sql::parse::syntax;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Placeholder {
    name: String,
    signature: Signature,
}

impl Placeholder {
    fn new(name: &str) -> Self {
        let any_arguments = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
        Self { name: name.to_owned(), signature: Signature::one_of(any_arguments, Volatility::Immutable) }
    }
}

pub fn scalar(name: &str) -> Arc<ScalarUDF> {
    Arc::new(Placeholder::new(name).into())
}

pub fn aggregate(name: &str) -> Arc<AggregateUDF> {
    Arc::new(Placeholder::new(name).into())
}

macro_rules! untyped {
    () => {
        fn name(&self) -> &str {
            &self.name
        }

        fn signature(&self) -> &Signature {
            &self.signature
        }

        fn return_type(&self, _: &[DataType]) -> Result<DataType> {
            Ok(DataType::Null)
        }
    };
}

impl ScalarUDFImpl for Placeholder {
    untyped!();

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("DataFusion only binds {}", self.name)
    }
}

impl AggregateUDFImpl for Placeholder {
    untyped!();

    fn accumulator(&self, _: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        internal_err!("DataFusion only binds {}", self.name)
    }
}

/// Reads the rest of `column.a.b` as fields.
#[derive(Debug)]
pub struct FieldAccess;

impl ExprPlanner for FieldAccess {
    fn plan_compound_identifier(
        &self,
        field: &Field,
        qualifier: Option<&TableReference>,
        names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let column = Expr::Column(Column::new(qualifier.cloned(), field.name()));
        let access = |row, name: &String| scalar(syntax::FIELD).call(vec![row, lit(name)]);
        Ok(PlannerResult::Planned(names.iter().fold(column, access)))
    }
}
