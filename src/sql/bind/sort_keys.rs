//! ORDER BY `t.x`, where the SELECT list calls something else `x`. DataFusion takes the two for one name.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Ident, OrderByKind, Query, SelectItem, SetExpr, visit_expressions};

/// With a number, the name of a column that is only there to sort by.
pub const SORT_KEY: &str = "$SORT_KEY";

/// The positions of the items of ORDER BY that read a column which the SELECT list hides.
pub fn hidden_sort_keys(query: &Query) -> Vec<usize> {
    let (SetExpr::Select(select), Some(OrderByKind::Expressions(items))) =
        (&*query.body, query.order_by.as_ref().map(|order| &order.kind))
    else {
        return Vec::new();
    };
    let named = |name: &Ident| {
        select.projection.iter().find_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } if alias.value == name.value => Some(expr),
            _ => None,
        })
    };
    let reads = |item: &Expr, is_wanted: &dyn Fn(&Expr) -> bool| {
        visit_expressions(item, |part| if is_wanted(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            .is_break()
    };
    let is_hidden = |part: &Expr| matches!(part, Expr::CompoundIdentifier(path) if path.iter().skip(1).any(|name| named(name).is_some()));
    // Within the SELECT list, such a name would mean the input's column.
    let is_alias =
        |part: &Expr| matches!(part, Expr::Identifier(name) if named(name).is_some_and(|value| value != part));
    let is_selected = |key: &Expr| {
        select.projection.iter().any(|item| matches!(item, SelectItem::ExprWithAlias { expr, .. } if expr == key))
    };
    let can_move = |key: &Expr| !reads(key, &is_alias) && (select.distinct.is_none() || is_selected(key));
    (0..items.len()).filter(|&at| reads(&items[at].expr, &is_hidden) && can_move(&items[at].expr)).collect()
}

/// Makes each such item a last column of the query, and sorts by that.
pub fn add_as_columns(query: &mut Query) {
    for position in hidden_sort_keys(query) {
        if let (SetExpr::Select(select), Some(OrderByKind::Expressions(items))) =
            (&mut *query.body, query.order_by.as_mut().map(|order| &mut order.kind))
        {
            let alias = Ident::new(format!("{SORT_KEY}{position}"));
            let expr = std::mem::replace(&mut items[position].expr, Expr::Identifier(alias.clone()));
            select.projection.push(SelectItem::ExprWithAlias { expr, alias });
        }
    }
}
