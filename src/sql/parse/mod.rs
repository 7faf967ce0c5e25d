//! Text to statements. sqlparser reads queries, with a dialect for Flink's expressions; DDL is read here.
//!
//! Queries come out normalized: every operator and special form is a plain call (see [`syntax`]).

mod ddl;
mod dialect;
mod expression;
mod hint;
mod interval;
mod normalize;
mod parameter;
mod pattern;
mod quantified;
mod statement;
pub mod syntax;
mod types;

use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

pub use self::ddl::{ColumnDefinition, ColumnKind, CreateTable, CreateView, Like, LikePart, Merge};
use self::dialect::FlinkDialect;
pub use self::parameter::Parameter;
pub use self::statement::{Insert, Listing, Name, ObjectKind, Statement};
pub use self::types::{SqlType, parse_type};
use crate::error::{Error, ErrorKind, Result, error, suggestion};
use crate::secret;

/// How deep brackets and subqueries may nest.
const MAX_NESTING: usize = 100;

/// A statement and the line on which it begins.
#[derive(Clone, Debug)]
pub struct Located {
    pub line: u64,
    pub statement: Statement,
}

/// Parses statements that are separated by semicolons.
pub fn parse_script(sql: &str) -> Result<Vec<Located>> {
    parse_script_with(sql, &[])
}

pub fn parse_script_with(sql: &str, parameters: &[Parameter]) -> Result<Vec<Located>> {
    let mut parser = parser_for(sql.trim_start_matches('\u{feff}'), parameters)?;
    let mut statements = Vec::new();
    loop {
        while parser.consume_token(&Token::SemiColon) {}
        if parser.peek_token_ref().token == Token::EOF {
            return Ok(statements);
        }
        let line = parser.peek_token_ref().span.start.line;
        let first_token = parser.index();
        let statement = statement::parse(&mut parser).and_then(|statement| match parser.peek_token_ref().token {
            Token::SemiColon | Token::EOF => Ok(statement),
            _ => Err(unexpected(&parser, &["the end of the statement"])),
        });
        statements.push(Located { line, statement: statement.map_err(|error| discreet(error, &parser, first_token))? });
    }
}

/// A syntax error does not show the token that it found if there is a sign of a secret up to there, or just after.
/// A stray quote can turn any part of a password into that token.
fn discreet(error: Error, parser: &Parser<'_>, first_token: usize) -> Error {
    const LOOK_AHEAD: usize = 32;
    let text: String = (first_token..parser.index() + LOOK_AHEAD).map(|at| parser.token_at(at).to_string()).collect();
    match error.to_string().split_once(", found ") {
        Some((expected, _)) if secret::holds_secret(&text) => Error::new(error.kind(), expected),
        _ => Error::new(error.kind(), secret::redact(&error.to_string())),
    }
}

/// Whether typed text is ready to run: it ends with a semicolon outside any quote, comment or statement set.
pub fn is_complete(sql: &str) -> bool {
    let tokens = match Tokenizer::new(&FlinkDialect, sql).tokenize() {
        Ok(tokens) => tokens,
        Err(error) => return !["Unterminated", "EOF"].iter().any(|sign| error.message.contains(sign)),
    };
    let tokens: Vec<_> = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect();
    let is = |token: &Token, keyword| matches!(token, Token::Word(word) if word.keyword == keyword);
    let opened = tokens.windows(2).rposition(|pair| is(pair[0], Keyword::STATEMENT) && is(pair[1], Keyword::SET));
    let closed = tokens.windows(2).rposition(|pair| *pair[0] == Token::SemiColon && is(pair[1], Keyword::END));
    tokens.last().is_none_or(|last| **last == Token::SemiColon) && opened <= closed
}

/// Only LF ends a comment, so in a file with other line ends it would swallow the statements after it.
fn check_comment(token: &TokenWithSpan) -> Result<()> {
    match &token.token {
        Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) if comment.trim_end().contains('\r') => {
            Err(error!(Invalid, "line {}: it ends with CR alone; save the file with LF or CRLF", token.span.start.line))
        }
        _ => Ok(()),
    }
}

fn parser_for(sql: &str, parameters: &[Parameter]) -> Result<Parser<'static>> {
    let mut tokens = Tokenizer::new(&FlinkDialect, sql).tokenize_with_location().map_err(ParserError::from)?;
    parameter::bind(&mut tokens, parameters)?;
    tokens.iter().try_for_each(check_comment)?;
    // `>>` only ever closes two types.
    let split = pattern::rewrite(hint::attach_to_tables(tokens)?)?.into_iter().flat_map(|token| match token.token {
        Token::ShiftRight => vec![TokenWithSpan::new(Token::Gt, token.span); 2],
        _ => vec![token],
    });
    Ok(Parser::new(&FlinkDialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(split.collect()))
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        let message = match error {
            ParserError::TokenizerError(message) | ParserError::ParserError(message) => message,
            ParserError::RecursionLimitExceeded => format!("the statement nests more than {MAX_NESTING} levels deep"),
        };
        let message = message.replace("Expected: ", "expected ").replace(", found: ", ", found ");
        let placed = message
            .rsplit_once(" at Line: ")
            .map(|(what, place)| format!("line {}: {what}", place.replace("Column: ", "column ")));
        Self::new(ErrorKind::Invalid, placed.unwrap_or(message))
    }
}

/// An error at the next token.
fn error_here(parser: &Parser<'_>, kind: ErrorKind, message: impl std::fmt::Display) -> Error {
    match parser.peek_token_ref().span.start {
        place if place.line == 0 => Error::new(kind, message.to_string()),
        place => Error::new(kind, format!("line {}, column {}: {message}", place.line, place.column)),
    }
}

fn unexpected(parser: &Parser<'_>, expected: &[&str]) -> Error {
    let found = parser.peek_token_ref().to_string();
    let hint = if found.len() > 2 { suggestion(&found, expected) } else { String::new() };
    error_here(parser, ErrorKind::Invalid, format_args!("expected {}, found {found}{hint}", expected.join(", ")))
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    error!(Unsupported, "{what} is not supported")
}

/// Flink has many words that sqlparser has no keyword for, so all are matched by their text.
trait Words {
    /// The next token in upper case, if it is a word without quotes.
    fn peek_word(&self) -> Option<String>;
    /// Takes these words, which spaces separate, if all of them come next.
    fn eat(&mut self, words: &str) -> bool;
    /// Takes the first of these phrases that comes next.
    fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str>;
    fn require_any(&mut self, phrases: &[&'static str]) -> Result<&'static str>;
    fn require(&mut self, words: &'static str) -> Result<()>;
    fn string(&mut self) -> Result<String>;
    fn identifier(&mut self) -> Result<String>;
    /// One or more items with commas between them, in round brackets.
    fn bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>>;
}

fn bare_word(token: &Token) -> Option<&str> {
    match token {
        Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
        _ => None,
    }
}

impl Words for Parser<'_> {
    fn peek_word(&self) -> Option<String> {
        bare_word(&self.peek_token_ref().token).map(str::to_uppercase)
    }

    fn eat(&mut self, words: &str) -> bool {
        let is_next = |(n, word)| {
            bare_word(&self.peek_nth_token_ref(n).token).is_some_and(|next| next.eq_ignore_ascii_case(word))
        };
        let found = words.split(' ').enumerate().all(is_next);
        if found {
            words.split(' ').for_each(|_| self.advance_token());
        }
        found
    }

    fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    fn require_any(&mut self, phrases: &[&'static str]) -> Result<&'static str> {
        self.eat_any(phrases).ok_or_else(|| unexpected(self, phrases))
    }

    fn require(&mut self, words: &'static str) -> Result<()> {
        self.require_any(&[words]).map(drop)
    }

    fn string(&mut self) -> Result<String> {
        let Token::SingleQuotedString(text) = self.peek_token().token else {
            return Err(unexpected(self, &["text in single quotes"]));
        };
        self.advance_token();
        Ok(text)
    }

    fn identifier(&mut self) -> Result<String> {
        let Token::Word(word) = self.peek_token().token else { return Err(unexpected(self, &["a name"])) };
        self.advance_token();
        Ok(word.value)
    }

    fn bracketed<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        if self.consume_token(&Token::RParen) { Ok(items) } else { Err(unexpected(self, &["',' or ')'"])) }
    }
}

/// `('key' = 'value', …)`.
fn parse_options(parser: &mut Parser<'_>) -> Result<Vec<(String, String)>> {
    if parser.consume_tokens(&[Token::LParen, Token::RParen]) {
        return Ok(Vec::new());
    }
    parser.bracketed(parse_option)
}

fn parse_option(parser: &mut Parser<'_>) -> Result<(String, String)> {
    let key = parser.string()?;
    parser.expect_token(&Token::Eq)?;
    Ok((key, parser.string()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_is_complete_at_a_semicolon_outside_quotes_and_sets() {
        for complete in ["SELECT 1;", "SELECT ';'; -- done", "", "BEGIN STATEMENT SET; INSERT INTO a SELECT 1; END;"] {
            assert!(is_complete(complete), "{complete}");
        }
        for open in
            ["SELECT 1", "SELECT ';", "SELECT 1 -- ;", "/* ;", "EXECUTE STATEMENT SET BEGIN INSERT INTO a SELECT 1;"]
        {
            assert!(!is_complete(open), "{open}");
        }
    }

    #[test]
    fn a_syntax_error_names_its_place_and_the_nearest_word() {
        let message = parse_script("SELECT 1;\nCREATE TABEL t (a INT)").unwrap_err().to_string();
        assert!(
            message.starts_with("line 2, column 8: expected TABLE") && message.ends_with("did you mean 'TABLE'?"),
            "{message}"
        );
    }
}
