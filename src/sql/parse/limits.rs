//! Refuses SQL that is too large or too deep, before anything copies or plans it.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, GroupByExpr, Query, Select, Visit, Visitor};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{packed, place_of, syntax};
use crate::error::{Error, Result, bail, error};

/// How deep brackets, subqueries and CASE may nest. The parser takes two of these for a subquery.
pub const MAX_NESTING: usize = 256;
/// How deep an expression may be, as `a + b + c` is with each operator. A run of AND or OR is one level.
const MAX_DEPTH: usize = 1_000;
/// The names, literals, operators and calls in a statement, with all that stands for copies written out.
pub const MAX_TERMS: usize = 1_000_000;
pub const MAX_COLUMNS: usize = 4_096;
const MAX_TABLES: usize = 256;
const MAX_COMMON_TABLES: usize = 1_000;
const MAX_SET_OPERATORS: usize = 2_000;
/// Each grouping set takes some steps of the plan, and one column more would pass the limit on those.
const MAX_CUBE_COLUMNS: usize = 11;
const MAX_ROLLUP_COLUMNS: usize = 100;

pub fn too_deep() -> Error {
    error!(
        Invalid,
        "the statement nests too deeply: the limit is {MAX_NESTING} levels of brackets, or {MAX_DEPTH} operators in a row"
    )
}

pub fn too_many_terms() -> Error {
    error!(Invalid, "written out in full, the statement has more than {MAX_TERMS} names, literals and operators")
}

pub fn check_count(count: usize, limit: usize, what: &str) -> Result<()> {
    if count > limit {
        bail!(Invalid, "there are {count} {what}, and the limit is {limit}");
    }
    Ok(())
}

/// Checks what sqlparser nests without counting: set operations, and a pattern's groups and quantifiers.
pub fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut depth, mut symbols, mut in_braces, mut set_operators) = (0_usize, 0, false, 0);
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::Whitespace(_) => continue,
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen | Token::RBracket => depth = depth.saturating_sub(1),
            Token::Word(word) => {
                let operators = [Keyword::UNION, Keyword::EXCEPT, Keyword::INTERSECT, Keyword::MINUS];
                set_operators += usize::from(operators.contains(&word.keyword));
            }
            _ => {}
        }
        symbols = match token {
            Token::Plus | Token::Mul | Token::Placeholder(_) | Token::LBrace => symbols + 1,
            Token::Word(_) | Token::LParen => 0,
            Token::Comma if !in_braces => 0,
            _ => symbols,
        };
        in_braces = *token == Token::LBrace || (in_braces && *token != Token::RBrace);
        if depth > MAX_NESTING || symbols > MAX_DEPTH {
            return Err(too_deep().placed(place_of(*span)));
        }
    }
    check_count(set_operators, MAX_SET_OPERATORS, "set operators, such as UNION, in the statement")
}

/// Whether an expression can be the left operand of one more operator.
pub fn can_grow(left: &Expr) -> bool {
    struct LeftEdge(usize);

    impl Visitor for LeftEdge {
        type Break = ();

        fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
            self.0 += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
            ControlFlow::Break(())
        }
    }

    let mut edge = LeftEdge(0);
    _ = left.visit(&mut edge);
    edge.0 < MAX_DEPTH
}

/// Checks a piece of a statement as it was parsed.
pub fn check(syntax: &impl Visit) -> Result<()> {
    syntax.visit(&mut Measure::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Measure {
    /// The expressions around the one in hand: the depth of each, and the terms before it.
    open: Vec<(usize, usize)>,
    /// The terms of the finished operands of those expressions.
    operands: Vec<Vec<usize>>,
    terms: usize,
}

pub fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

impl Visitor for Measure {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let common_tables = query.with.as_ref().map_or(0, |with| with.cte_tables.len());
        flow(check_count(common_tables, MAX_COMMON_TABLES, "queries in a WITH"))
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        let tables = select.from.iter().map(|from| 1 + from.joins.len()).sum();
        flow(check_count(tables, MAX_TABLES, "tables in a FROM"))?;
        if let GroupByExpr::Expressions(groups, _) = &select.group_by {
            flow(check_count(groups.len(), MAX_COLUMNS, "columns in a GROUP BY"))?;
        }
        flow(check_count(select.projection.len(), MAX_COLUMNS, "columns in a SELECT"))
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        let levels = match expr {
            Expr::CompoundIdentifier(path) => path.len(),
            Expr::CompoundFieldAccess { access_chain, .. } => access_chain.len(),
            Expr::Cube(groups) => {
                flow(check_count(groups.len(), MAX_CUBE_COLUMNS, "columns in a CUBE")).map_continue(|()| 1)?
            }
            Expr::Rollup(groups) => {
                flow(check_count(groups.len(), MAX_ROLLUP_COLUMNS, "columns in a ROLLUP")).map_continue(|()| 1)?
            }
            _ => 1,
        };
        let depth = self.open.last().map_or(0, |(depth, _)| *depth) + levels;
        self.open.push((depth, self.terms));
        self.operands.push(Vec::new());
        if depth > MAX_DEPTH + 1 { ControlFlow::Break(too_deep()) } else { ControlFlow::Continue(()) }
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        let ((_, before), operands) = self.open.pop().zip(self.operands.pop()).expect("it has been entered");
        let (first, all) = (operands.first().copied().unwrap_or(0), self.terms - before);
        // The copies that rewriting it will make.
        self.terms += 1 + match expr {
            Expr::Identifier(name) if packed::is_run(name) => packed::RUN_ITEMS,
            Expr::Between { .. } => first,
            Expr::Case { operand: Some(_), conditions, .. } => first * conditions.len(),
            Expr::AllOp { .. } | Expr::AnyOp { .. } => all * 3,
            Expr::Rollup(groups) => all * groups.len(),
            Expr::Cube(groups) => all << groups.len(),
            _ if syntax::as_call(expr).is_some_and(|(name, _)| name == syntax::SYMMETRIC) => all * 3,
            _ => 0,
        };
        self.operands.last_mut().into_iter().for_each(|siblings| siblings.push(self.terms - before));
        if self.terms > MAX_TERMS { ControlFlow::Break(too_many_terms()) } else { ControlFlow::Continue(()) }
    }
}
