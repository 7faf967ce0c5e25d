//! Brings a parsed query into the small form that the binder reads, and refuses the rest by name.
//!
//! DataFusion passes over some clauses in silence, so each is either moved to where it will be seen, or refused.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Distinct, Expr, FunctionArg, FunctionArgExpr, GroupByExpr, Ident, Join, JoinConstraint, LimitClause,
    NamedWindowExpr, ObjectName, OrderByKind, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr,
    SetQuantifier, TableAlias, TableFactor, TableVersion, TableWithJoins, UnaryOperator, Value, Visit, VisitMut,
    VisitorMut, WildcardAdditionalOptions,
};

use super::limits::{self, flow};
use super::syntax::{self, alias_of, call, text};
use super::{Name, expression, hint, unsupported};
use crate::data::types::unique_names;
use crate::error::{Error, Result, bail, error, suggestion};
use crate::sql::bind::hidden_sort_keys;

pub fn normalize<T: Visit + VisitMut>(mut syntax: T) -> Result<T> {
    limits::check(&syntax)?;
    match VisitMut::visit(&mut syntax, &mut Normalizer::default()) {
        ControlFlow::Continue(()) => Ok(syntax),
        ControlFlow::Break(error) => Err(error),
    }
}

#[derive(Default)]
struct Normalizer {
    unnamed_tables: usize,
    expanded_queries: usize,
    open_queries: usize,
    /// What the tables so far are called.
    table_names: Vec<String>,
}

impl VisitorMut for Normalizer {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        // Each change of operator in a run of set operations is a level too.
        self.open_queries += 1;
        flow(if self.open_queries > limits::MAX_NESTING { Err(limits::too_deep()) } else { before_query(query) })
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.open_queries -= 1;
        if let Some(OrderByKind::Expressions(items)) = query.order_by.as_mut().map(|order| &mut order.kind) {
            for item in items {
                if let Some(position) = expression::as_plain_number(&item.expr) {
                    item.expr = position;
                }
            }
        }
        if needs_expanding(query) || !hidden_sort_keys(query).is_empty() {
            self.expanded_queries += 1;
            let alias = format!("{}{}", syntax::TO_EXPAND, self.expanded_queries);
            let inner = Box::new(std::mem::replace(query, *syntax::select_all(None)));
            *query = *syntax::select_all(Some(syntax::derived(inner, &alias, &[])));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        for table in tables_of(select) {
            let name = match table {
                TableFactor::Table { name, alias: None, .. } => default_alias(name).ok(),
                other => alias_of(other).and_then(|alias| Some(alias.as_ref()?.name.value.clone())),
            };
            self.table_names.extend(name);
        }
        flow(before_select(select))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(after_select(select))
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.before_table(table))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        // The sign is part of the literal, or the lowest INT would be a BIGINT.
        if let Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } = expr
            && let Expr::Value(literal) = &**operand
            && let Value::Number(digits, _) = &literal.value
        {
            *expr = Expr::value(Value::Number(format!("-{digits}"), false));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let rewritten = expression::rewrite(std::mem::replace(expr, syntax::null()));
        flow(rewritten.map(|rewritten| *expr = self.with_fields_apart(rewritten)))
    }
}

fn refuse_any(clauses: &[(bool, &str)]) -> Result<()> {
    clauses.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, name)| Err(unsupported(name)))
}

fn before_query(query: &mut Query) -> Result<()> {
    let limit_by =
        matches!(&query.limit_clause, Some(LimitClause::LimitOffset { limit_by, .. }) if !limit_by.is_empty());
    refuse_any(&[
        (!query.locks.is_empty() || query.for_clause.is_some(), "a FOR clause after a query"),
        (query.settings.is_some() || query.format_clause.is_some() || limit_by, "SETTINGS, FORMAT or LIMIT BY"),
        (query.with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
        (query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties || fetch.percent), "FETCH with PERCENT or TIES"),
    ])?;
    if let Some(fetch) = query.fetch.take() {
        let count = fetch.quantity.unwrap_or_else(|| Expr::value(Value::Number("1".into(), false)));
        match query.limit_clause.get_or_insert(LimitClause::LimitOffset {
            limit: None,
            offset: None,
            limit_by: Vec::new(),
        }) {
            LimitClause::LimitOffset { limit: limit @ None, .. } => *limit = Some(count),
            _ => bail!(Invalid, "a query cannot have both LIMIT and FETCH"),
        }
    }
    // DataFusion would give these its own types, so they become table functions.
    let function = match std::mem::replace(&mut *query.body, *syntax::select_all(None).body) {
        SetExpr::Values(values) => call(syntax::VALUES, values.rows.into_iter().map(|row| call("ROW", row.content))),
        operation @ SetExpr::SetOperation { .. } => set_operation(operation)?,
        body @ (SetExpr::Select(_) | SetExpr::Query(_)) => {
            *query.body = body;
            return Ok(());
        }
        other => return Err(unsupported(format_args!("the query {other}"))),
    };
    query.body = syntax::select_all(Some(TableFactor::TableFunction { expr: function, alias: None })).body;
    Ok(())
}

/// A run of one operator becomes one call, so that a long UNION ALL stays shallow.
fn set_operation(mut body: SetExpr) -> Result<Expr> {
    let (mut operands, mut name) = (Vec::new(), None);
    while let SetExpr::SetOperation { op, set_quantifier, .. } = &body {
        let this = match set_quantifier {
            SetQuantifier::All => format!("{op} ALL"),
            SetQuantifier::Distinct | SetQuantifier::None => op.to_string(),
            other => return Err(unsupported(format_args!("{op} {other}"))),
        };
        if *name.get_or_insert_with(|| this.clone()) != this {
            break;
        }
        let SetExpr::SetOperation { left, right, .. } = body else { unreachable!("matched above") };
        operands.push(*right);
        body = *left;
    }
    operands.push(body);
    let operands = operands.into_iter().rev().map(|operand| Expr::Subquery(syntax::query(operand)));
    Ok(call(syntax::SET_OPERATION, name.map(text).into_iter().chain(operands)))
}

fn before_select(select: &mut Select) -> Result<()> {
    let has_options = |item: &SelectItem| match item {
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
            *options != WildcardAdditionalOptions::default()
        }
        _ => false,
    };
    refuse_any(&[
        (matches!(select.distinct, Some(Distinct::On(_))), "DISTINCT ON"),
        (select.top.is_some(), "TOP"),
        (select.into.is_some(), "SELECT INTO"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (select.prewhere.is_some() || !select.connect_by.is_empty(), "PREWHERE or CONNECT BY"),
        (
            !select.cluster_by.is_empty() || !select.distribute_by.is_empty() || !select.sort_by.is_empty(),
            "CLUSTER, DISTRIBUTE or SORT BY",
        ),
        (
            !matches!(&select.group_by, GroupByExpr::Expressions(_, modifiers) if modifiers.is_empty()),
            "GROUP BY ALL or WITH",
        ),
        (select.exclude.is_some() || select.projection.iter().any(has_options), "an option after *"),
    ])?;
    name_columns(&mut select.projection);
    select.from.iter_mut().flat_map(|from| &mut from.joins).try_for_each(before_join)
}

/// Names every column as Flink does: `EXPR$n` if it has none, and with a number if its name is taken.
fn name_columns(items: &mut [SelectItem]) {
    let (mut columns, mut names) = (Vec::new(), Vec::new());
    for (position, item) in items.iter_mut().enumerate() {
        let (name, expr) = match item {
            SelectItem::ExprWithAlias { expr, alias } => (alias.value.clone(), expr),
            SelectItem::UnnamedExpr(expr) => (own_name(expr).unwrap_or_else(|| format!("EXPR${position}")), expr),
            _ => continue,
        };
        let expr = std::mem::replace(expr, syntax::null());
        columns.push((item, expr));
        names.push(name);
    }
    for ((item, expr), name) in columns.into_iter().zip(unique_names(names)) {
        *item = SelectItem::ExprWithAlias { expr, alias: Ident::new(name) };
    }
}

fn own_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(path) => path.last().map(|name| name.value.clone()),
        Expr::Nested(inner) => own_name(inner),
        _ => None,
    }
}

/// A table's own name, or `events` for `'logs/events.json'`.
fn default_alias(name: &ObjectName) -> Result<String> {
    let stem = |path: &str| Some(path.rsplit('/').find(|part| !part.is_empty())?.split('.').next()?.to_owned());
    let stem = syntax::as_path(name).and_then(stem).filter(|stem| !stem.is_empty());
    Ok(stem.unwrap_or(Name::with_hint(name)?.0.object))
}

fn before_join(join: &mut Join) -> Result<()> {
    let constraint = syntax::constraint_of(&mut join.join_operator)?;
    if let TableFactor::Table { version, .. } = &mut join.relation
        && let JoinConstraint::On(condition) = constraint
        && let Some(TableVersion::ForSystemTimeAsOf(time)) =
            version.take_if(|version| matches!(version, TableVersion::ForSystemTimeAsOf(_)))
    {
        *condition = call("AND", [call(syntax::AS_OF, [time]), condition.clone()]);
    }
    Ok(())
}

fn tables_of(select: &mut Select) -> impl Iterator<Item = &mut TableFactor> {
    select.from.iter_mut().flat_map(|from| {
        std::iter::once(&mut from.relation).chain(from.joins.iter_mut().map(|join| &mut join.relation))
    })
}

fn after_select(select: &mut Select) -> Result<()> {
    for definition in &mut select.named_window {
        if let NamedWindowExpr::WindowSpec(window) = &mut definition.1 {
            expression::restore_frame(window)?;
        }
    }
    // `GROUP BY (a, b)` and `GROUP BY ()` are lists, not rows.
    if let GroupByExpr::Expressions(items, _) = &mut select.group_by {
        let spread = |item: &Expr| match syntax::as_call(item) {
            Some(("ROW", fields)) => fields.into_iter().cloned().collect(),
            _ => vec![item.clone()],
        };
        *items = items.iter().flat_map(spread).collect();
    }
    let hinted = hint::state_time_to_live(&std::mem::take(&mut select.optimizer_hints))?;
    let mut aliases: Vec<_> = tables_of(select).filter_map(|table| alias_of(table)?.as_mut()).collect();
    for (table, duration) in hinted {
        let Some(position) = aliases.iter().position(|alias| alias.name.value == table) else {
            let hint = suggestion(&table, aliases.iter().map(|alias| &alias.name.value));
            return Err(
                error!(Invalid, "STATE_TTL names '{table}', which is not in this SELECT's FROM{hint}").about(table)
            );
        };
        // The binder finds it there. Flink has no use for that part of an alias.
        aliases[position].at = Some(Ident::new(duration));
    }
    Ok(())
}

/// Whether the binder must write the query's `*` or USING out.
fn needs_expanding(query: &Query) -> bool {
    fn shares_columns(from: &TableWithJoins) -> bool {
        let is_nested = |table: &TableFactor| matches!(table, TableFactor::NestedJoin { table_with_joins, .. } if shares_columns(table_with_joins));
        let is_using = |join: &Join| {
            matches!(
                syntax::constraint_of(&mut join.join_operator.clone()),
                Ok(JoinConstraint::Using(_) | JoinConstraint::Natural)
            )
        };
        is_nested(&from.relation) || from.joins.iter().any(|join| is_using(join) || is_nested(&join.relation))
    }
    let SetExpr::Select(select) = &*query.body else { return false };
    let stars = select.projection.iter().filter(|item| !matches!(item, SelectItem::ExprWithAlias { .. })).count();
    let may_repeat = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { expr, .. } => !matches!(expr, Expr::Function(function) if function.over.is_some()),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
            name.0.len() > 1 || stars > 1
        }
        _ => stars > 1,
    };
    select.from.iter().any(shares_columns) || (stars > 0 && select.projection.iter().any(may_repeat))
}

impl Normalizer {
    /// DataFusion takes no field of an outer query's column, so `table.column.field` has its field taken by a call.
    fn with_fields_apart(&self, expr: Expr) -> Expr {
        match expr {
            Expr::CompoundIdentifier(mut path) if path.len() > 2 && self.table_names.contains(&path[0].value) => {
                let fields = path.split_off(2);
                fields
                    .into_iter()
                    .fold(Expr::CompoundIdentifier(path), |row, name| call(syntax::FIELD, [row, text(name.value)]))
            }
            other => other,
        }
    }

    /// Gives every table an alias, and window functions one form.
    fn before_table(&mut self, table: &mut TableFactor) -> Result<()> {
        let mut own_name = None;
        match table {
            TableFactor::Table {
                name, alias, args, with_hints, version, with_ordinality, partitions, sample, ..
            } => {
                refuse_any(&[
                    (version.is_some(), "FOR SYSTEM_TIME AS OF anywhere but on the right of a JOIN … ON"),
                    (sample.is_some(), "TABLESAMPLE"),
                    (
                        !with_hints.is_empty() || *with_ordinality || !partitions.is_empty(),
                        "WITH or PARTITION after a table",
                    ),
                ])?;
                if let Some(args) = args.take() {
                    let mut function = call(&name.to_string(), []);
                    if let Expr::Function(sqlparser::ast::Function {
                        args: sqlparser::ast::FunctionArguments::List(list),
                        ..
                    }) = &mut function
                    {
                        list.args = args.args;
                    }
                    *table = TableFactor::TableFunction { expr: function, alias: alias.take() };
                } else {
                    own_name = Some(default_alias(name)?);
                }
            }
            TableFactor::Derived { sample: Some(_), .. } => return Err(unsupported("TABLESAMPLE")),
            TableFactor::NestedJoin { table_with_joins, .. } => {
                table_with_joins.joins.iter_mut().try_for_each(before_join)?
            }
            TableFactor::Derived { .. } | TableFactor::TableFunction { .. } | TableFactor::MatchRecognize { .. } => {}
            TableFactor::UNNEST { with_offset: false, .. } => {}
            TableFactor::Function { name, args, alias, with_ordinality: false, .. }
                if let [FunctionArg::Unnamed(FunctionArgExpr::Expr(function))] = &args[..]
                    && name.to_string().eq_ignore_ascii_case("TABLE") =>
            {
                *table = TableFactor::UNNEST {
                    array_exprs: vec![call(syntax::LATERAL_TABLE, [function.clone()])],
                    alias: alias.take(),
                    with_offset: false,
                    with_offset_alias: None,
                    with_ordinality: false,
                };
            }
            other => return Err(unsupported(format_args!("{other} in FROM"))),
        }
        if let Some(alias) = alias_of(table) {
            self.unnamed_tables += 1;
            let name = Ident::new(own_name.unwrap_or_else(|| format!("EXPR${}", self.unnamed_tables)));
            alias.get_or_insert(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        Ok(())
    }
}
