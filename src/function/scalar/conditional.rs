//! Logic and choices. An argument is evaluated only for the rows that reach it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::not;
use arrow::datatypes::DataType::Boolean;

use crate::error::Result;
use crate::function::binding::Param::{Any, Bool, More};
use crate::function::binding::{Binding, Function, function, operator};
use crate::function::choice::Choice;
use crate::function::expr::{Call, Expr};
use crate::function::registry;
use crate::function::scope::{Scope, Truth};

pub const FUNCTIONS: &[Function] = &[
    operator("AND", "boolean AND boolean: FALSE if either is, else NULL if either is.", &[Bool, More], |call| {
        flattened(call).returns_lazily(Boolean, |call, scope| connect(call, scope, false))
    }),
    operator("OR", "boolean OR boolean: TRUE if either is, else NULL if either is.", &[Bool, More], |call| {
        flattened(call).returns_lazily(Boolean, |call, scope| connect(call, scope, true))
    }),
    function("NOT boolean: The opposite.", &[Bool], |call| {
        call.returns_cheaply(Boolean, |args| Ok(Arc::new(not(args.arrays[0].as_boolean())?)))
    }),
    operator("IS TRUE", "boolean IS TRUE: Never NULL.", &[Bool], |call| is(call, true, true)),
    operator("IS NOT TRUE", "boolean IS NOT TRUE: FALSE or NULL.", &[Bool], |call| is(call, true, false)),
    operator("IS FALSE", "boolean IS FALSE: Never NULL.", &[Bool], |call| is(call, false, true)),
    operator("IS NOT FALSE", "boolean IS NOT FALSE: TRUE or NULL.", &[Bool], |call| is(call, false, false)),
    function(
        "CASE WHEN boolean THEN a … [ELSE b] END: The value of the first condition that holds.",
        &[Any, More],
        case,
    ),
    function("IF(boolean, a, b): `a` if the condition holds, else `b`.", &[Bool, Any, Any], case),
    function("COALESCE(a, …): The first that is not NULL.", &[Any, More], coalesce),
    function("IFNULL(a, b): `a`, or `b` if that is NULL.", &[Any, Any], coalesce),
    function("NULLIF(a, b): NULL if they are equal, else `a`.", &[Any, Any], |call| {
        let (null, value) = (Expr::null(&call.type_of(0)), call.args[0].clone());
        registry::call("CASE", vec![registry::call("=", call.args, call.env)?, null, value], call.env)
    }),
];

fn flattened(mut call: Binding<'_>) -> Binding<'_> {
    let name = call.name();
    let operands = |arg| match arg {
        Expr::Call(inner) if inner.name == name => inner.args,
        other => vec![other],
    };
    call.args = call.args.drain(..).flat_map(operands).collect();
    call
}

/// AND, which a FALSE decides, or OR, which a TRUE decides.
fn connect(call: &Call, scope: &Scope<'_>, decisive: bool) -> Result<ArrayRef> {
    let mut open = BooleanBuffer::new_set(scope.rows());
    let mut all_opposite = open.clone();
    for operand in &call.args {
        let Truth { is_true, is_false } = scope.truth(operand, &open)?;
        let (decided, opposite) = if decisive { (is_true, is_false) } else { (is_false, is_true) };
        open = &open ^ &decided;
        all_opposite = &all_opposite & &opposite;
    }
    let decided = !&open;
    let known = Some(NullBuffer::new(&decided | &all_opposite)).filter(|known| known.null_count() > 0);
    Ok(Arc::new(BooleanArray::new(if decisive { decided } else { all_opposite }, known)))
}

fn is(call: Binding<'_>, value: bool, wanted: bool) -> Result<Expr> {
    call.returns_cheaply(Boolean, move |args| {
        let given = args.arrays[0].as_boolean();
        let equal = if value { given.values().clone() } else { !given.values() };
        let equal = given.nulls().map_or(equal.clone(), |known| &equal & known.inner());
        Ok(Arc::new(BooleanArray::from(if wanted { equal } else { !&equal })))
    })
}

fn case(mut call: Binding<'_>) -> Result<Expr> {
    let last = call.args.len() - 1;
    call.require(last.is_multiple_of(2))?;
    for condition in (0..last).step_by(2) {
        call.require(call.given[condition] == Boolean || call.given[condition].is_null())?;
        call.coerce(condition, &Boolean)?;
    }
    let data_type = call.unify((1..last).step_by(2).chain([last]))?;
    call.returns_lazily(data_type, |call, scope| {
        let mut choice = Choice::new(scope.rows());
        for branch in call.args.chunks(2) {
            let (taken, value) = match branch {
                [condition, value] => (scope.truth(condition, &choice.open)?.is_true, value),
                _ => (choice.open.clone(), &branch[0]),
            };
            if taken.count_set_bits() > 0 && choice.settle(scope.value_where(value, &taken)?, &taken, &taken) {
                break;
            }
        }
        choice.finish()
    })
}

fn coalesce(mut call: Binding<'_>) -> Result<Expr> {
    let data_type = call.unify_all()?;
    call.returns_lazily(data_type, |call, scope| {
        let mut choice = Choice::new(scope.rows());
        for (index, arg) in call.args.iter().enumerate() {
            let wanted = choice.open.clone();
            let values = scope.value_where(arg, &wanted)?;
            let nulls = values.logical_nulls().filter(|_| index + 1 < call.args.len());
            let taken = nulls.map_or(wanted.clone(), |nulls| Scope::spread(nulls.inner(), &wanted));
            if taken.count_set_bits() > 0 && choice.settle(values, &wanted, &taken) {
                break;
            }
        }
        choice.finish()
    })
}
