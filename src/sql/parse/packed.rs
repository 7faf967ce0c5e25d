//! Long runs of literals, which stay text until they are translated.
//!
//! On its way through sqlparser and DataFusion a literal takes several kilobytes. So as the tokens of a long VALUES or
//! IN list are read, each run of [`RUN_ITEMS`] items that are all literals becomes one token, a name in square brackets,
//! which nobody can write. That is normalized to a call of [`syntax::PACKED`]. The translator [unpacks](rows) one such
//! run at a time.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Ident, visit_expressions};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::normalize::normalize;
use super::script::{check_comment, is_space, without_comments};
use super::tokens::Piece;
use super::{is_word, parser_for, parser_of, syntax};
use crate::error::Result;
use crate::stack::with_room;

pub const RUN_ITEMS: usize = if cfg!(test) { 3 } else { 500 };

const QUOTE: char = '[';

/// The calls that only make literals.
const CONSTRUCTORS: [&str; 6] =
    [syntax::CAST, syntax::DAY_TIME_INTERVAL, syntax::YEAR_MONTH_INTERVAL, "ROW", "ARRAY", "MAP"];

/// The run that a token stands for: its tokens' texts, with one space between them.
pub fn run_in(token: &Token) -> Option<&str> {
    match token {
        Token::Word(word) if word.quote_style == Some(QUOTE) => Some(&word.value),
        _ => None,
    }
}

pub fn is_run(name: &Ident) -> bool {
    name.quote_style == Some(QUOTE)
}

/// The rows of a run in VALUES, normalized.
pub fn rows(run: &str) -> Result<Vec<Vec<Expr>>> {
    List::Values.parse(&mut parser_for(run)?)
}

/// The items of a run in an IN list, normalized, as one row.
pub fn items(run: &str) -> Result<Vec<Vec<Expr>>> {
    List::In.parse(&mut parser_for(run)?)
}

/// What the parser reads for a token. A run is put in brackets, where it may be a row of VALUES or an expression.
pub fn for_parser(token: &TokenWithSpan) -> impl Iterator<Item = TokenWithSpan> {
    let bracket = |bracket| run_in(&token.token).map(|_| TokenWithSpan::new(bracket, token.span));
    [bracket(Token::LParen), Some(token.clone()), bracket(Token::RParen)].into_iter().flatten()
}

#[derive(Clone, Copy, PartialEq)]
enum List {
    Values,
    In,
}

impl List {
    /// An IN list is one row.
    fn parse(self, parser: &mut Parser<'_>) -> Result<Vec<Vec<Expr>>> {
        let rows = match self {
            Self::Values => parser.parse_values(false, false)?.rows.into_iter().map(|row| row.content).collect(),
            Self::In => vec![parser.parse_comma_separated(Parser::parse_expr)?],
        };
        parser.expect_token(&Token::EOF)?;
        normalize(rows)
    }

    /// Whether the list goes on after this token, which is not within an item's brackets.
    fn goes_on_after(self, token: &Token) -> bool {
        match self {
            Self::Values => matches!(token, Token::Comma | Token::LParen) || is_word(token, "ROW"),
            Self::In => {
                *token != Token::SemiColon
                    && !["SELECT", "TABLE", "ORDER", "LIMIT"].iter().any(|word| is_word(token, word))
            }
        }
    }
}

/// A list whose tokens are arriving.
struct OpenList {
    list: List,
    /// Where the run in hand starts. The first item is in none, so that the binder sees how wide VALUES is.
    start: Option<usize>,
    items: usize,
}

/// Collects a script's tokens, and packs the runs among them.
#[derive(Default)]
pub struct Packer {
    pub pieces: Vec<Piece>,
    /// The list directly within the innermost brackets.
    open: Option<OpenList>,
    /// Those of the brackets around.
    outer: Vec<Option<OpenList>>,
    follows_in: bool,
}

impl Packer {
    pub fn push(&mut self, piece: Piece) {
        let token = &piece.0.token;
        if is_space(&piece.0) {
            return self.pieces.push(piece);
        }
        let open = |list| OpenList { list, start: None, items: 0 };
        self.open.take_if(|open| !open.list.goes_on_after(token));
        match token {
            Token::LParen | Token::LBracket => {
                self.outer.push(self.open.take());
                self.open = (self.follows_in && *token == Token::LParen).then(|| open(List::In));
            }
            Token::RParen | Token::RBracket => self.open = self.outer.pop().flatten(),
            Token::Comma => self.end_item(),
            _ if is_word(token, "VALUES") => self.open = Some(open(List::Values)),
            _ => {}
        }
        self.follows_in = is_word(token, "IN");
        self.pieces.push(piece);
    }

    /// A comma comes next.
    fn end_item(&mut self) {
        let Some(open) = &mut self.open else { return };
        open.items += 1;
        if let Some(start) = open.start {
            if open.items < RUN_ITEMS {
                return;
            }
            if with_room(|| are_literals(open.list, &self.pieces[start..])) {
                let run = pack(&self.pieces.split_off(start));
                self.pieces.push(run);
            }
        }
        open.start = Some(self.pieces.len() + 1);
        open.items = 0;
    }
}

/// Whether some items parse, and have no name, query, variable or mark for a parameter in them.
fn are_literals(list: List, pieces: &[Piece]) -> bool {
    let is_plain =
        |(token, text): &Piece| !text.contains("${") && !text.starts_with("/*+") && check_comment(token).is_ok();
    let is_literal = |expr: &Expr| match syntax::as_call(expr) {
        Some((name, _)) => CONSTRUCTORS.contains(&name),
        None => matches!(expr, Expr::Value(_)),
    };
    let check = |expr: &Expr| if is_literal(expr) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let parse = || list.parse(&mut parser_of(pieces.iter().map(|(token, _)| token.clone()).collect())?);
    pieces.iter().all(is_plain) && parse().is_ok_and(|rows| visit_expressions(&rows, check).is_continue())
}

fn pack(pieces: &[Piece]) -> Piece {
    let written = || pieces.iter().filter(|(token, _)| !is_space(token));
    let words: Vec<_> = written().map(|(_, text)| text.as_str()).collect();
    let span = Span::union_iter(written().map(|(token, _)| token.span));
    (TokenWithSpan::new(Token::make_word(&words.join(" "), Some(QUOTE)), span), without_comments(pieces))
}
