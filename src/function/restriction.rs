//! What a condition demands of single columns, in terms that a file's statistics or a database can test.
//!
//! Each row that meets a condition meets its restriction. The reverse need not hold, so the condition is still applied.

use arrow::array::{Array, ArrayRef};

use super::Expr;

#[derive(Clone, Debug)]
pub enum Restriction {
    All(Vec<Restriction>),
    Any(Vec<Restriction>),
    Null { column: usize, is_null: bool },
    Compare(Comparison),
}

/// A column stands in a relation to at least one of some constants.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub column: usize,
    /// What is compared, over a batch of that column alone: the column, or a cast to a wider number, which keeps order.
    pub operand: Expr,
    /// One of `=`, `<`, `<=`, `>` and `>=`.
    pub relation: &'static str,
    /// Each is one value of the operand's type, and is not NULL.
    pub values: Vec<ArrayRef>,
}

impl Restriction {
    /// There is none if any row may meet the condition, as far as such terms can tell.
    pub fn of(condition: &Expr) -> Option<Self> {
        let Expr::Call(call) = condition else { return None };
        match (call.name, &call.args[..]) {
            ("AND", terms) => Self::all(terms.iter().filter_map(Self::of).collect()),
            ("OR", terms) => terms.iter().map(Self::of).collect::<Option<_>>().map(Self::Any),
            ("IS NULL", &[Expr::Column { index, .. }]) => Some(Self::Null { column: index, is_null: true }),
            ("IS NOT NULL", &[Expr::Column { index, .. }]) => Some(Self::Null { column: index, is_null: false }),
            ("IN", [operand, values @ ..]) => Self::compare(operand, "=", values),
            (relation, [value @ Expr::Literal(_), operand]) => {
                Self::compare(operand, mirrored(relation)?, std::slice::from_ref(value))
            }
            (relation, [operand, values @ ..]) if mirrored(relation).is_some() => {
                Self::compare(operand, relation, values)
            }
            _ => None,
        }
    }

    fn all(mut terms: Vec<Self>) -> Option<Self> {
        if terms.len() < 2 { terms.pop() } else { Some(Self::All(terms)) }
    }

    fn compare(operand: &Expr, relation: &'static str, values: &[Expr]) -> Option<Self> {
        let column = match operand {
            Expr::Call(call) if call.name == "CAST" && operand.is_cheap() => &call.args[0],
            other => other,
        };
        let &Expr::Column { index: column, .. } = column else { return None };
        let constant = |value: &Expr| match value {
            Expr::Literal(value) if value.logical_null_count() == 0 => Some(value.clone()),
            _ => None,
        };
        let values = values.iter().map(constant).collect::<Option<_>>()?;
        let mut operand = operand.clone();
        operand.renumber(&|_| 0);
        Some(Self::Compare(Comparison { column, operand, relation, values }))
    }
}

/// The relation that holds with the two sides exchanged.
fn mirrored(relation: &str) -> Option<&'static str> {
    Some(match relation {
        "=" => "=",
        "<" => ">",
        "<=" => ">=",
        ">" => "<",
        ">=" => "<=",
        _ => return None,
    })
}
