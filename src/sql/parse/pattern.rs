//! Rewrites the tokens of MATCH_RECOGNIZE into the part of it that sqlparser reads.
//!
//! sqlparser takes only a named table before the clause, and has no WITHIN. So both become entries of DEFINE:
//! `t MATCH_RECOGNIZE (… WITHIN w DEFINE d)` is read as
//! `$INPUT MATCH_RECOGNIZE (… DEFINE $WITHIN AS w, d, $INPUT AS (SELECT * FROM t))`.

use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Whitespace};

use super::syntax::{PATTERN_INPUT, PATTERN_WITHIN};
use super::{bare_word, is_word, place_of, unsupported};
use crate::error::{Result, error};
use crate::sql::bind::is_aggregate;

pub fn rewrite(mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    if !tokens.iter().any(|token| is(token, "MATCH_RECOGNIZE")) {
        return Ok(tokens);
    }
    // The comments that are left are the hints of a SELECT.
    tokens.retain(|token| match &token.token {
        Token::Whitespace(space) => matches!(space, Whitespace::MultiLineComment(_)),
        _ => true,
    });
    let (mut result, mut rest) = (Vec::with_capacity(tokens.len()), &tokens[..]);
    while let Some(token) = rest.split_off_first() {
        let opens = is(token, "MATCH_RECOGNIZE") && rest.first().is_some_and(|next| next.token == Token::LParen);
        let Some(length) = opens.then(|| outermost(&rest[1..], Token::LParen).last()).flatten().map(|(last, _)| last)
        else {
            result.push(token.clone());
            continue;
        };
        let table = result.split_off(table_start(&result));
        if table.is_empty() || rest[1 + length].token != Token::RParen {
            let error = error!(Invalid, "MATCH_RECOGNIZE needs a table before it and its clauses in brackets");
            return Err(error.placed(place_of(token.span)));
        }
        result.extend([name(PATTERN_INPUT), token.clone(), rest[0].clone()]);
        result.extend(clauses(&rest[1..=length])?);
        result.extend([
            name(PATTERN_INPUT),
            keyword("AS"),
            symbol(Token::LParen),
            keyword("SELECT"),
            symbol(Token::Mul),
            keyword("FROM"),
        ]);
        result.extend(table.into_iter().chain([symbol(Token::RParen)]));
        rest = &rest[1 + length..];
    }
    Ok(result)
}

/// The inside of the brackets, ready for one more definition.
fn clauses(tokens: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>> {
    let word_at = |at: usize, word| tokens.get(at).is_some_and(|token| is(token, word));
    let outer: Vec<_> = outermost(tokens, Token::LParen).map(|(at, _)| at).collect();
    let opens = |at: usize| tokens.get(at).is_some_and(|token| token.token == Token::LParen);
    let Some(pattern) = outer.iter().position(|&at| word_at(at, "PATTERN") && opens(at + 1)) else {
        return Ok(tokens.to_vec());
    };
    let define = outer[pattern..].iter().copied().find(|&at| word_at(at, "DEFINE")).unwrap_or(tokens.len());
    let after_pattern = outer.get(pattern + 2).map_or(tokens.len(), |&at| at);
    if tokens[after_pattern..define].iter().any(|token| is(token, "SUBSET")) {
        return Err(unsupported("SUBSET in MATCH_RECOGNIZE"));
    }
    let mut result = Vec::new();
    for (at, token) in tokens[..after_pattern].iter().enumerate() {
        // With one row for each match, these two words change nothing in a measure.
        let navigates = |name: String| name == "FIRST" || name == "LAST" || is_aggregate(&name);
        let call_follows =
            opens(at + 2) && bare_word(&tokens[at + 1].token).map(str::to_uppercase).is_some_and(navigates);
        if !(call_follows && (is(token, "FINAL") || is(token, "RUNNING"))) {
            result.push(token.clone());
        }
        let skips_to = at > 0 && word_at(at - 1, "SKIP") && is(token, "TO");
        if skips_to && at + 2 == outer[pattern] {
            result.push(keyword("LAST"));
        }
    }
    match &tokens[after_pattern..define] {
        [] => result.push(keyword("DEFINE")),
        [within, length @ ..] if is(within, "WITHIN") => {
            result.extend([keyword("DEFINE"), name(PATTERN_WITHIN), keyword("AS")]);
            result.extend(length.iter().cloned().chain([symbol(Token::Comma)]));
        }
        [other, ..] => {
            return Err(error!(Invalid, "expected WITHIN or DEFINE, found {other}").placed(place_of(other.span)));
        }
    }
    if let Some(definitions) = tokens.get(define + 1..) {
        result.extend(definitions.iter().cloned().chain([symbol(Token::Comma)]));
    }
    Ok(result)
}

/// The tokens that are in no inner bracket, with their positions, up to the first bracket that has no partner.
/// An inner bracket is listed by its first token, which is `opening`.
fn outermost<'a>(
    tokens: impl IntoIterator<Item = &'a TokenWithSpan>,
    opening: Token,
) -> impl Iterator<Item = (usize, &'a TokenWithSpan)> {
    let with_depth = tokens.into_iter().enumerate().scan(0, move |depth: &mut i32, (at, token)| {
        let before = *depth;
        if matches!(token.token, Token::LParen | Token::RParen) {
            *depth += if token.token == opening { 1 } else { -1 };
        }
        (before >= 0).then_some((before, at, token))
    });
    with_depth.filter(|(depth, ..)| *depth == 0).map(|(_, at, token)| (at, token))
}

/// Where the last item of a FROM clause begins.
fn table_start(tokens: &[TokenWithSpan]) -> usize {
    let is_before = |token: &TokenWithSpan| {
        matches!(token.token, Token::Comma | Token::LParen) || is(token, "FROM") || is(token, "JOIN")
    };
    tokens.len()
        - outermost(tokens.iter().rev(), Token::RParen).find(|(_, token)| is_before(token)).map_or(0, |(back, _)| back)
}

fn is(token: &TokenWithSpan, word: &str) -> bool {
    is_word(&token.token, word)
}

fn symbol(token: Token) -> TokenWithSpan {
    TokenWithSpan::new(token, Span::empty())
}

fn keyword(word: &str) -> TokenWithSpan {
    symbol(Token::make_keyword(word))
}

fn name(name: &str) -> TokenWithSpan {
    symbol(Token::make_word(name, Some('`')))
}
