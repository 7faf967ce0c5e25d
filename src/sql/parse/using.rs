//! `SELECT *` over a join with USING.
//!
//! The shared columns come first, with the left side's values. DataFusion would leave each where it is, and take it
//! from the table whose name sorts first.

use sqlparser::ast::{
    ExceptSelectItem, Expr, Ident, JoinConstraint, JoinOperator, Select, SelectItem, SetExpr, TableAlias, TableFactor,
    TableWithJoins, WildcardAdditionalOptions,
};

use super::syntax;
use crate::error::{Result, bail};

/// Wraps the SELECT in one that puts its columns right.
pub fn put_shared_columns_first(select: &mut Select) -> Result<()> {
    let Some(star) = select.projection.iter().position(|item| matches!(item, SelectItem::Wildcard(_))) else {
        return Ok(());
    };
    let mut shared = Vec::new();
    select.from.iter().rev().try_for_each(|from| shared_columns(from, &mut shared))?;
    if shared.is_empty() {
        return Ok(());
    }
    let mut leading = Vec::new();
    for item in &select.projection[..star] {
        let SelectItem::ExprWithAlias { alias, .. } = item else {
            bail!(Unsupported, "t.* before * is not supported with USING")
        };
        leading.push((alias.clone(), alias.clone()));
    }
    let renamed = |from: &Ident, to: &Ident| SelectItem::ExprWithAlias {
        expr: Expr::Identifier(from.clone()),
        alias: to.clone(),
    };
    for name in &shared {
        let copy = Ident::new(format!("$USING {}", name.value));
        select.projection.push(renamed(name, &copy));
        leading.push((copy, name.clone()));
    }
    let first_element = shared.remove(0);
    let additional_elements = shared.into_iter().chain(leading.iter().map(|(inner, _)| inner.clone())).collect();
    let rest = WildcardAdditionalOptions {
        opt_except: Some(ExceptSelectItem { first_element, additional_elements }),
        ..Default::default()
    };
    let alias = Some(TableAlias { explicit: true, name: Ident::new("$USING"), columns: Vec::new(), at: None });
    let subquery = syntax::query(SetExpr::Select(Box::new(select.clone())));
    if let SetExpr::Select(outer) =
        *syntax::select_all(Some(TableFactor::Derived { lateral: false, subquery, alias, sample: None })).body
    {
        *select = *outer;
        select.projection =
            leading.iter().map(|(inner, name)| renamed(inner, name)).chain([SelectItem::Wildcard(rest)]).collect();
    }
    Ok(())
}

/// The last join's come first.
fn shared_columns(from: &TableWithJoins, shared: &mut Vec<Ident>) -> Result<()> {
    use JoinOperator::{Inner, Join, Left, LeftOuter};
    for join in from.joins.iter().rev() {
        match &join.join_operator {
            Join(JoinConstraint::Natural)
            | Inner(JoinConstraint::Natural)
            | Left(JoinConstraint::Natural)
            | LeftOuter(JoinConstraint::Natural) => {
                bail!(Unsupported, "SELECT * is not supported over a NATURAL join; name the columns, or write USING")
            }
            Join(JoinConstraint::Using(names))
            | Inner(JoinConstraint::Using(names))
            | Left(JoinConstraint::Using(names))
            | LeftOuter(JoinConstraint::Using(names)) => {
                for name in names.iter().filter_map(|name| name.0.last()?.as_ident()) {
                    shared.extend(shared.iter().all(|known| known.value != name.value).then(|| name.clone()));
                }
            }
            _ => {}
        }
        if let TableFactor::NestedJoin { table_with_joins, .. } = &join.relation {
            let mut within = Vec::new();
            shared_columns(table_with_joins, &mut within)?;
            if !within.is_empty() {
                bail!(
                    Unsupported,
                    "SELECT * is not supported over USING in brackets on the right of a join; name the columns"
                );
            }
        }
    }
    match &from.relation {
        TableFactor::NestedJoin { table_with_joins, .. } => shared_columns(table_with_joins, shared),
        _ => Ok(()),
    }
}
